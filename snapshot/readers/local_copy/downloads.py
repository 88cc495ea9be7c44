"""A source of blocks that downloads each one once, and from then on reads it from the local cache."""

import os
import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import groupby, repeat

import numpy as np

from snapshot import _memory
from snapshot._process import held
from snapshot.formats import shard
from snapshot.formats.spans import Span
from snapshot.formats.wire import Array, Buffer
from snapshot.readers.catalog import Version
from snapshot.readers.local_copy.slots import Blocks, BlockSlot, Slots
from snapshot.readers.sources import StoreBlocks, expand
from snapshot.storage.local_cache import LocalCache


class Downloads:
    """Blocks are kept as the store has them, so the manifest's checksums verify the copies too."""

    is_remote = True

    def __init__(self, version: Version, cache: LocalCache) -> None:
        self._version, self._cache, self._origin = version, cache, StoreBlocks(version.store)

    @cached_property
    def _layout(self) -> tuple[Slots, Array, Array]:
        """The slots, the blocks' checksums in ascending order, and the block that has each."""
        table, version = self._version.manifest.spans, self._version
        firsts = Blocks.of(table).first_spans
        checksums, sizes = table.columns["checksum"][firsts], table.columns["size"][firsts].astype(np.int64)
        slots = Slots(self._cache, version.store.where(version.home), "blocks", checksums, sizes, "")
        return slots, *np.unique(checksums, return_index=True)

    @property
    def slots(self) -> Slots:
        return self._layout[0]

    def _slot(self, span: Span) -> BlockSlot:
        slots, checksums, blocks = self._layout
        return slots[blocks[checksums.searchsorted(np.uint64(span.checksum))]]

    def fill(self, run: list[Span], targets: list[Array] | None = None) -> list[Array]:
        return list(map(expand, run, self.stored(run), targets or repeat(None)))

    def fetch(self, run: list[Span]) -> None:
        """Only brings them here."""
        self.stored(run)

    def stored(self, run: list[Span]) -> list[Buffer]:
        found = {span: self._copy(span) for span in run}
        with ExitStack() as locks:  # Another thread or process may be downloading the same blocks just now.
            for slot in sorted({self._slot(span) for span in run if found[span] is None}):
                locks.enter_context(held.downloads.setdefault(slot, threading.Lock()))
                if (file := self.slots.file(slot.path)) is not None:
                    locks.enter_context(file.locked(slot.offset, slot.size))
            found = {span: self._copy(span) if stored is None else stored for span, stored in found.items()}
            for is_missing, group in groupby(run, lambda span: found[span] is None):
                if is_missing:
                    spans = list(group)
                    for span, stored in zip(spans, self._origin.stored(spans)):
                        found[span] = stored
                        self._keep(span, stored)
        return [found[span] for span in run]

    def _copy(self, span: Span) -> Buffer | None:
        slot = self._slot(span)
        if (file := self.slots.file(slot.path)) is not None:
            with suppress(OSError, ValueError):
                stored = _memory.take(span.size).data
                shard.verify(stored[: os.preadv(file.descriptor, [stored], slot.offset)], span.size, span.checksum)
                return stored
        return None

    def _keep(self, span: Span, stored: Buffer) -> None:
        slot = self._slot(span)
        if (file := self.slots.file(slot.path)) is not None:
            try:
                file.write(stored, slot.offset)
            except OSError as error:
                self.slots.give_up(slot.path, error)
