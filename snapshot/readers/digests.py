"""Digests of stored elements that the manifest does not hold."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from snapshot.formats import digest
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Columns, Numbers, Ranges
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.readers.elements import ElementReader


def _hashes(columns: Columns, resolver: Resolver, algorithm: Any) -> Array:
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
    return hashes


def of_elements(reader: ElementReader, spans: Iterable[Span]) -> Array:
    """A hash of each."""
    with closing(reader.blocks.stream(spans)) as stream:
        found = [np.empty(0, np.uint64)]
        for span, columns in stream:
            with reader.blocks.decoding(span):
                found.append(_hashes(columns, reader.resolver, digest))
    return np.concatenate(found)


def of_each(reader: ElementReader, spans: Iterable[Span], algorithm: Any = digest) -> Array:
    with closing(reader.blocks.stream(spans)) as stream:
        found = []
        for span, columns in stream:
            with reader.blocks.decoding(span):
                found.append(int(algorithm.of_hashes(_hashes(columns, reader.resolver, algorithm))))
    return np.array(found, np.uint64)


def whole_spans_before(spans: SpanTable, count: int) -> tuple[int, list[Span]]:
    """How many spans the first `count` elements fill, and the start of the next if they end within one."""
    index, rows = (len(spans), 0) if count >= spans.count else spans.locate(count)
    return index, [spans[index]._replace(rows=rows)] if rows else []


def of_first(reader: ElementReader, spans: SpanTable, count: int) -> int:
    """Of the first `count` elements. It reads one block at most."""
    index, rest = whole_spans_before(spans, count)
    found = spans.digest if index == len(spans) else spans.digest_before(index)
    for span, own in zip(rest, of_each(reader, rest).tolist()):
        found = digest.concatenate(found, count - span.rows, own)
    return int(found)
