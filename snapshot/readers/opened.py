"""A finished version, ready to be read in any order."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from snapshot.errors import CorruptError
from snapshot.formats.blocks.entries import LARGE_BYTES, WIDE_BYTES
from snapshot.formats.spans import SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.readers import format1
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.readers.local_copy import memory_copy
from snapshot.readers.local_copy.downloads import Downloads
from snapshot.storage.local_cache import LocalCache

if TYPE_CHECKING:
    from snapshot.readers.local_copy.picker import Picker


class Opened:
    def __init__(self, version: Version, resolver: Resolver, cache: LocalCache | None) -> None:
        format1.convert(version, resolver)
        self.version, self.cache = version, cache
        is_downloaded = cache is not None and version.store.remote and (cache.parent or version.store.asks_for_cache)
        self.downloads = Downloads(version, cache) if cache is not None and is_downloaded else None
        self.reader = ElementReader(version.store, resolver, self.downloads)

    @property
    def spans(self) -> SpanTable:
        return self.version.manifest.spans

    @cached_property
    def picker(self) -> "Picker":
        from snapshot.readers.local_copy.picker import Picker

        return Picker(self.version, self.reader, self.cache)

    def has_block(self, damage: CorruptError) -> bool:
        """Whether it needs the block that is damaged."""
        where, spans = self.version.store.where, self.spans
        shards = [number for number, shard in enumerate(spans.shards) if where(shard.path) == damage._shard]
        return bool((np.isin(spans.columns["shard"], shards) & (spans.columns["offset"] == damage._offset)).any())

    @cached_property
    def weights(self) -> Array:
        """Of an element of each span, on average."""
        return self.spans.columns["weight"] // self.spans.columns["rows"]

    def prefers_copy(self, skips_fields: bool = False) -> bool:
        """Whether entries serve better than blocks. A copy is made for that only where the user has named one."""
        spans, least = self.spans, LARGE_BYTES if skips_fields else WIDE_BYTES
        if spans.weight < max(least * spans.count, memory_copy.ALLOWANCE_BYTES):
            return False
        is_slow = self.version.store.remote or any(shard.compressed for shard in spans.shards)
        return (is_slow or skips_fields) and self._has_copy

    @cached_property
    def _has_copy(self) -> bool:
        """Or may make one."""
        if self.cache is None or (slots := self.picker.unpacked.slots) is None:
            return False
        is_named = self.cache.parent is not None
        return slots.are_filled() or (is_named and slots.has_room(times=1 if self.downloads is None else 2))
