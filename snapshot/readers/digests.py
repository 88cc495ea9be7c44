"""Digests of stored elements that the manifest does not hold: of a prefix, or in another format version's way."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from snapshot.formats import digest, old_digest
from snapshot.formats import structure as st
from snapshot.formats.columns import Columns, Numbers, Ranges
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout


def _digest(columns: Columns, resolver: Resolver, algorithm: Any) -> int:
    """Only rows of another structure are decoded, so the elements' classes need not be there."""
    hashes = np.full(columns.rows, algorithm.outline_hash(columns.structure), np.uint64)
    for position, column in enumerate(columns.leaves):
        if isinstance(column, Ranges):
            memory = column.memory.data
            cells = [memory[start:end] for start, end in zip(column.starts.tolist(), column.ends.tolist())]
            hashes += algorithm.column_hashes(position, column.leaf, cells, column.shapes, column.valid)
        elif isinstance(column, Numbers) and column.leaf != st.NULL:
            hashes += algorithm.column_hashes(position, column.leaf, column.values, None, column.valid)
    if (overflow := columns.overflow) is not None:
        for row, element in enumerate(overflow.decoded(resolver)):
            if overflow.valid is None or overflow.valid[row]:
                hashes[row] = algorithm.row_hash(*st.flatten(element, resolver.allow_pickle))
    return int(algorithm.of_hashes(hashes))


def _each(reader: ElementReader, spans: Iterable[Span], algorithm: Any) -> Iterator[int]:
    with closing(reader.blocks.stream(spans)) as stream:
        for span, columns in stream:
            with reader.blocks.decoding(span):
                found = _digest(columns, reader.resolver, algorithm)
            yield found


def _of_span(reader: ElementReader, span: Span, algorithm: Any, rows: int) -> int:
    columns = reader.cached(span)
    with reader.blocks.decoding(span):
        return _digest(columns.select(slice(rows)), reader.resolver, algorithm)


def of_first(reader: ElementReader, spans: SpanTable, count: int, old: bool) -> int:
    """Of the first `count` elements. It reads one block at most, unless the table has the other kind of digests."""
    algorithm = old_digest if old else digest
    index, rows = (len(spans), 0) if count >= spans.count else spans.locate(count)
    if old == spans.has_old_digests:
        found = spans.digest if index == len(spans) else spans.digest_before(index)
    else:
        digests = np.fromiter(_each(reader, islice(spans, index), algorithm), np.uint64, index)
        found = algorithm.concatenate_all(digests, spans.starts[:index])
    if rows:
        found = algorithm.concatenate(found, count - rows, _of_span(reader, spans[index], algorithm, rows))
    return int(found)


def renewed(reader: ElementReader, spans: list[Span]) -> list[Span]:
    """Spans from a record of format version 1, fit for a new manifest."""
    return [span._replace(digest=_of_span(reader, span, digest, span.rows)) for span in spans]


def current_spans(version: Version, reader: ElementReader) -> SpanTable:
    """A version's spans with today's digests. For format version 1 they are worked out once, and kept beside it."""
    spans = version.manifest.spans
    if spans.has_old_digests:
        digests = version.read_aside(layout.DIGESTS, "digests")
        if digests is None or digests.dtype != np.uint64 or digests.shape != (len(spans),):
            digests = np.fromiter(_each(reader, spans, digest), np.uint64, len(spans))
            version.write_aside(layout.DIGESTS, "digests", digests)
        spans = version.manifest.spans = SpanTable(spans.shards, spans.columns | {"digest": digests})
    return spans
