"""Reading in order: the elements of spans, block by block."""

import os
import threading
from collections import OrderedDict
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from snapshot.formats.blocks.columns import Columns
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.readers.blocks import BlockReader
from snapshot.readers.sources import BlockSource
from snapshot.storage.base import Store

_RUN_ROWS = 2048  # The objects of more rows at once would take fresh pages from the system each time.
_SMALL_SHARE = 8  # Arrays that take less than this part of a block are copied, so that keeping one keeps little.
_CACHE_BYTES = 64 << 20  # Of the blocks from which a build takes earlier results, which come in any order.


class _Cached(NamedTuple):
    """A block, and the span of it that was asked for last."""

    whole: Columns
    span: Span
    rows: Columns


class ElementReader:
    def __init__(self, store: Store, resolver: Resolver, source: BlockSource | None = None) -> None:
        self.blocks = BlockReader(store, source)
        self.resolver = resolver
        self._cache: OrderedDict[tuple[str, int], _Cached] = OrderedDict()
        self._cached_bytes = 0
        self._lock, self._pid = threading.Lock(), os.getpid()

    def decode(self, span: Span, columns: Columns) -> Iterator[Any]:
        with self.blocks.decoding(span):
            return columns.elements(self.resolver)

    def runs(self, spans: SpanTable, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        """The elements between two numbers, in runs within a block, each after its length."""
        if start >= stop:
            return
        (index, skip), (last, _) = spans.locate(start), spans.locate(stop - 1)
        left = stop - start + skip  # From the first row of the next span.
        with closing(self.blocks.stream(islice(spans.after(index), last + 1 - index))) as stream:
            for span, columns in stream:
                columns = columns.with_small_copied(span.raw_size // _SMALL_SHARE)
                for first in range(skip, end := min(span.rows, left), _RUN_ROWS):
                    count = min(end - first, _RUN_ROWS)
                    rows = columns if count == span.rows else columns.select(slice(first, first + count))
                    yield count, self.decode(span, rows)
                skip, left = 0, left - span.rows

    def cached(self, span: Span) -> Columns:
        """The rows of a span in a block that is kept for the next call. They must be copied before they are edited."""
        if self._pid != os.getpid():
            self._lock, self._pid = threading.Lock(), os.getpid()
        with self._lock:
            entry = self._cache.pop(span.block, None)
            if entry is None:
                whole = self.blocks.whole(span, self.blocks.fill([span])[0])
                entry = _Cached(whole, span, self.blocks.select(span, whole))
                self._cached_bytes += span.raw_size
            elif entry.span != span:
                entry = _Cached(entry.whole, span, self.blocks.select(span, entry.whole))
            while self._cache and self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[1].span.raw_size
            self._cache[span.block] = entry
        return entry.rows

    def copies(self, span: Span) -> Iterator[Any]:
        return self.decode(span, self.cached(span).copied())
