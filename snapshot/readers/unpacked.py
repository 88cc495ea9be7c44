"""A version's blocks laid out as entries on first use: in memory if the version is small, else in the local cache."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import filterfalse
from operator import add, getitem, sub
from typing import Any, NamedTuple

import numpy as np

from snapshot import _threads
from snapshot._process import held
from snapshot.formats import entries, structure
from snapshot.formats.structure import Structure
from snapshot.formats.wire import Array
from snapshot.readers.catalog import Version
from snapshot.readers.downloads import Downloads
from snapshot.readers.elements import ElementReader
from snapshot.readers.slots import Blocks, Slots
from snapshot.storage.local_cache import LocalCache, OpenFile

_SMALL_BYTES = 64 << 20  # Of unpacked blocks. So much is held in memory, and nothing is written.
_MOST_OFFSETS = 1 << 24  # In memory. Past them, a block's offsets cost a second read.


class Ready(NamedTuple):
    """Where the entries of one block are: in `memory`, or else at `place` in the file at `path`."""

    offsets: Sequence[int]
    memory: bytearray | None
    path: str
    place: int
    key: int
    decode: Callable[[bytearray], Any]


class Places(NamedTuple):
    """For each of some entries in files: where it is, and what its checksum must come to."""

    files: list[OpenFile]
    offsets: list[int]
    sizes: list[int]
    keys: list[int]


class Unpacked:
    """It serves any number of threads."""

    def __init__(self, version: Version, reader: ElementReader, cache: LocalCache | None) -> None:
        self._reader, self._table = reader, (table := version.manifest.spans)
        self.blocks, columns = Blocks.of(table), table.columns
        firsts, texts = self.blocks.first_spans, [shard.structure for shard in table.shards]
        self._rows = np.zeros(len(firsts), np.int64)  # Of each block, up to the last that the version has.
        np.maximum.at(self._rows, self.blocks.of_span, columns["first"].astype(np.int64) + columns["rows"])
        self._texts, kinds = np.unique(np.array(texts, object), return_inverse=True)
        self._kinds = kinds[columns["shard"][firsts]]  # The structure of each block, among those.
        self.ready: dict[int, Ready] = {}
        self._offsets_held = 0
        sizes = columns["raw_size"][firsts].astype(np.int64)
        self.is_small, self._slots = bool(sizes.sum() <= _SMALL_BYTES), None
        if cache is not None and not self.is_small:
            room = np.array([entries.room_for_row(structure.from_text(text)) for text in self._texts])
            sizes += self._rows * room[self._kinds]
            salt, subject = f"{entries.VERSION} {self._texts.tolist()}", version.store.where(version.home)
            self._slots = Slots(cache, subject, "entries", columns["checksum"][firsts], sizes, salt)
            if isinstance(source := reader.blocks.source, Downloads):  # It may be filled from these.
                self._slots.spared |= source.slots.spared

    @property
    def is_all_ready(self) -> bool:
        """All that can be."""
        return len(self.ready) == len(self._rows) or not (self.is_small or self._slots is not None)

    def holds_all(self) -> bool:
        """Whether every element can be read by itself."""
        return self.is_small or (self._slots is not None and self._slots.all_fit())

    def structure_of(self, blocks: Array) -> Structure | None:
        kinds = self._kinds[blocks]
        return structure.from_text(self._texts[kinds[0]]) if (kinds == kinds[0]).all() else None

    def file(self, path: str) -> OpenFile:
        if self._slots is None or (file := self._slots.file(path)) is None:
            raise FileNotFoundError(path)
        return file

    def places(self, blocks: Array, rows: Array) -> Places:
        """Raises `KeyError` if a block is not ready."""
        offsets, _, paths, places, keys, _ = zip(*map(self.ready.__getitem__, blocks.tolist()))
        starts, ends = (list(map(getitem, offsets, listed.tolist())) for listed in (rows, rows + 1))
        files = {path: held.cache_files.get(path) or self.file(path) for path in set(paths)}
        return Places(
            list(map(files.__getitem__, paths)),
            list(map(add, places, starts)),
            list(map(sub, ends, starts)),
            list(map(add, keys, rows.tolist())),
        )

    def open(self, block: int) -> Ready | None:
        """None if it has nowhere to go."""
        return self.fill(block) if self._needs_filling(block) else self.ready.get(block)

    def open_together(self, blocks: Array) -> None:
        """Those that must be unpacked, or even downloaded, are fetched on threads."""
        if not self.is_all_ready:
            unfilled = list(filter(self._needs_filling, filterfalse(self.ready.__contains__, set(blocks.tolist()))))
            threads = self._reader.blocks.threads
            deque(
                _threads.map_ahead(self.fill, unfilled, threads, 2 * threads)
                if unfilled[1:]
                else map(self.fill, unfilled),
                0,
            )

    def _needs_filling(self, block: int) -> bool:
        """False if it has nowhere to go, or if it is found filled, by another process perhaps."""
        if self._slots is None:
            return self.is_small
        slot = self._slots[block]
        if (file := self._slots.file(slot.path)) is None:
            return False
        with suppress(OSError):
            listed = os.pread(file.descriptor, size := 4 * (self._rows.item(block) + 1), slot.offset)
            if len(listed) == size and (offsets := entries.offsets_in(listed, slot.size)) is not None:
                self._remember(block, offsets, None, slot.path, slot.offset)
                return False
        return True

    def fill(self, block: int) -> Ready | None:
        self.ready.pop(block, None)
        slots, rows = self._slots, self._rows.item(block)
        if slots is not None and (file := slots.file(slots[block].path)) is None:
            return None
        span = self._table[self.blocks.first_spans[block]]
        data = entries.pack(self._reader.blocks.columns(span._replace(first=0, rows=rows)), span.checksum >> 1)
        offsets = memoryview(data[: 4 * (rows + 1)].tobytes()).cast("I")
        if slots is None:
            return self._remember(block, offsets, bytearray(data.data), "", 0)
        assert file is not None
        try:
            file.write(data, slots[block].offset)
        except OSError as error:
            slots.give_up(slots[block].path, error)
            return None
        return self._remember(block, offsets, None, *slots[block][:2])

    def _remember(self, block: int, offsets: Sequence[int], memory: bytearray | None, path: str, place: int) -> Ready:
        self._offsets_held += len(offsets)
        if self._offsets_held > _MOST_OFFSETS and memory is None:
            self.ready, self._offsets_held = {}, len(offsets)
        key = self._table.columns["checksum"].item(self.blocks.first_spans[block]) >> 1
        decode = entries.decoder(structure.from_text(self._texts[self._kinds[block]]), self._reader.resolver)
        ready = self.ready[block] = Ready(offsets, memory, path, place, key, decode)
        return ready
