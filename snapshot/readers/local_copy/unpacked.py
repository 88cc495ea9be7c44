"""A version's blocks laid out as entries on first use: in the local cache, or else in memory."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import filterfalse
from operator import add, getitem, sub
from typing import Any, NamedTuple

import numpy as np

from snapshot import _memory, _threads
from snapshot._process import held
from snapshot.formats.blocks import entries, structure
from snapshot.formats.blocks.structure import Structure
from snapshot.formats.wire import Array, Buffer
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.readers.local_copy.downloads import Downloads
from snapshot.readers.local_copy.memory_copy import BlocksInMemory
from snapshot.readers.local_copy.slots import Blocks, BlockSlot, Slots
from snapshot.storage.local_cache import LocalCache, OpenFile, most_open_files

_MOST_OFFSETS = 1 << 24  # In memory. Past them, a block's offsets cost a second read.


class Ready(NamedTuple):
    """Where the entries of one block are: in `memory`, or else at `place` in the file at `path`."""

    offsets: Sequence[int]
    memory: memoryview | None
    path: str
    place: int
    key: int
    decode: Callable[[Buffer], Any]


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
        self._decoders: dict[int, Callable[[Buffer], Any]] = {}
        self._offsets_held, self._in_memory = 0, BlocksInMemory(self.ready)
        room = np.array([entries.room_for_row(structure.from_text(text)) for text in self._texts], np.int64)
        self._sizes = columns["raw_size"][firsts].astype(np.int64) + self._rows * room[self._kinds]  # At most.
        self.is_small, self.slots = self._in_memory.reserve(int(self._sizes.sum())), None
        if cache is not None and not self.is_small and len(firsts):
            salt, subject = f"{entries.VERSION} {self._texts.tolist()}", version.store.where(version.home)
            sizes = self._sizes + entries.room_for_table(self._sizes)
            self.slots = Slots(cache, subject, "entries", columns["checksum"][firsts], sizes, salt)
            if isinstance(source := reader.blocks.source, Downloads):  # It may be filled from these.
                self.slots.spared |= source.slots.spared

    @property
    def is_all_ready(self) -> bool:
        """All that can be."""
        return len(self.ready) == len(self._rows) or not (self.is_small or self.slots is not None)

    def holds_all(self) -> bool:
        """Whether no block has to be unpacked twice."""
        return self.is_small or (self.slots is not None and self.slots.all_fit())

    def structure(self, block: int) -> Structure:
        return structure.from_text(self._texts[self._kinds[block]])

    def table_of(self, block: int, ready: Ready) -> int:
        """Where in its file the checksums of its pieces begin."""
        return ready.place + int(self._sizes[block])

    def structure_of(self, blocks: Array) -> Structure | None:
        kinds = self._kinds[blocks]
        return structure.from_text(self._texts[kinds[0]]) if (kinds == kinds[0]).all() else None

    def file(self, path: str) -> OpenFile:
        if self.slots is None or (file := self.slots.file(path)) is None:
            raise FileNotFoundError(path)
        return file

    def places(self, blocks: Array, rows: Array) -> Places:
        """Raises `KeyError` if a block is not in a file, and `OSError` if their files cannot all be open."""
        offsets, memories, paths, places, keys, _ = zip(*map(self.ready.__getitem__, blocks.tolist()))
        if any(memories):
            raise KeyError("a block is in memory")
        starts, ends = (list(map(getitem, offsets, listed.tolist())) for listed in (rows, rows + 1))
        if len(set(paths)) > most_open_files():
            raise OSError("too many files")
        files = {path: held.cache_files.get(path) or self.file(path) for path in set(paths)}
        return Places(
            list(map(files.__getitem__, paths)),
            list(map(add, places, starts)),
            list(map(sub, ends, starts)),
            list(map(add, keys, rows.tolist())),
        )

    def open(self, block: int) -> Ready:
        return self._found(block) or self.fill(block)

    def open_together(self, blocks: Array) -> None:
        """Those that must be unpacked, or even downloaded, are fetched on threads."""
        if self.is_all_ready:
            return
        unknown = list(filterfalse(self.ready.__contains__, dict.fromkeys(blocks.tolist())))
        if self.slots is not None and len(unknown) > 1:
            self.slots.expect(unknown)
        unfilled = [block for block in unknown if self._found(block) is None and self._has_place(block)]
        if len(unfilled) > 1:
            threads = self._reader.blocks.threads
            deque(_threads.map_ahead(self.fill, unfilled, threads, 2 * threads), maxlen=0)
        elif unfilled:
            self.fill(unfilled[0])

    def _file_of(self, block: int) -> OpenFile | None:
        return None if self.slots is None else self.slots.file(self.slots[block].path)

    def _has_place(self, block: int) -> bool:
        """Where it stays. Any other block is unpacked only as it is read."""
        return self.is_small or self._file_of(block) is not None

    def _found(self, block: int) -> Ready | None:
        """If it is in its file already, from another process perhaps."""
        if self.slots is None or (file := self.slots.file((slot := self.slots[block]).path)) is None:
            return None
        with suppress(OSError):
            listed = os.pread(file.descriptor, size := 4 * (self._rows.item(block) + 1), slot.offset)
            if len(listed) == size and (offsets := entries.offsets_in(listed, slot.size)) is not None:
                return self._remember(block, self._ready(block, offsets, None))
        return None

    def read_whole(self, block: int) -> Ready | None:
        """From its file into new memory, with no entry verified yet. None if it is not there."""
        if self.slots is None or (file := self.slots.file((slot := self.slots[block]).path)) is None:
            return None
        with suppress(OSError):
            data, listed = _memory.take(int(self._sizes[block])), 4 * (self._rows.item(block) + 1)
            size = os.preadv(file.descriptor, [data.data], slot.offset)
            if (offsets := entries.offsets_in(data[:listed].tobytes(), size)) is not None:
                return self._ready(block, offsets, data)
        return None

    def fill(self, block: int) -> Ready:
        """The result is in memory, so a disk that never gives back what it took causes no loop."""
        self.ready.pop(block, None)
        span, rows = self._table[self.blocks.first_spans[block]], self._rows.item(block)
        data = entries.pack(self._reader.blocks.columns(span._replace(first=0, rows=rows)), span.checksum >> 1)
        offsets = memoryview(data[: 4 * (rows + 1)].tobytes()).cast("I")
        in_memory = self._ready(block, offsets, data)
        if self._write(block, data, in_memory):
            self._remember(block, self._ready(block, offsets, None))
        else:
            self.ready[block] = in_memory
            self._in_memory.count(block, len(data))
        return in_memory

    def _write(self, block: int, data: Array, ready: Ready) -> bool:
        if self.slots is None or (file := self._file_of(block)) is None:
            return False
        try:
            if np.diff(ready.offsets).max() >= entries.LARGE_BYTES:
                table = np.array(entries.checksums_of_pieces(data, 0, ready.key), "<u8")
                file.write(table.tobytes(), self.table_of(block, ready))
            file.write(data, ready.place)
        except OSError as error:
            self.slots.give_up(ready.path, error)
            return False
        return True

    def _ready(self, block: int, offsets: Sequence[int], memory: Array | None) -> Ready:
        slot = BlockSlot("", 0, 0) if self.slots is None else self.slots[block]
        return Ready(
            offsets=offsets,
            memory=None if memory is None else memory.data,
            path=slot.path,
            place=slot.offset,
            key=self._table.columns["checksum"].item(self.blocks.first_spans[block]) >> 1,
            decode=self._decoder(block),
        )

    def _decoder(self, block: int) -> Callable[[Buffer], Any]:
        if (kind := self._kinds.item(block)) not in self._decoders:
            self._decoders[kind] = entries.decoder(self.structure(block), self._reader.resolver)
        return self._decoders[kind]

    def _remember(self, block: int, ready: Ready) -> Ready:
        self._offsets_held += len(ready.offsets)
        if self._offsets_held > _MOST_OFFSETS:
            self.ready.clear()
            self._offsets_held = len(ready.offsets)
        self.ready[block] = ready
        return ready
