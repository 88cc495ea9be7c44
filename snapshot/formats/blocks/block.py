"""Rows to one Arrow record batch."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from snapshot.formats import digest
from snapshot.formats.blocks import ipc
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.blocks.parser import parse
from snapshot.formats.blocks.rows import Cells, RowBuffer
from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.wire import Array, Buffer, flat_bytes

OVERFLOW = "__overflow__"


class Block(NamedTuple):
    """A record batch before it is framed. Item `n` of `digests` and `weights` describes the first `n` rows."""

    structure: Structure
    rows: int
    nodes: list[tuple[int, int]]
    buffers: list[list[Buffer]]
    digests: Array
    weights: Array
    is_mostly_ints: bool  # By size, lists of Python ints.
    texts: list[tuple[Leaf, bytes]]  # The data of the columns that do not hold plain numbers.

    def pieces(self, with_schema: bool) -> list[Buffer]:
        schema = schema_message(self.structure) if with_schema else b""
        return [schema, *ipc.record_batch(self.rows, self.nodes, self.buffers, len(schema))]


def schema_message(structure: Structure) -> bytes:
    import pyarrow as pa

    def arrow_type(leaf: Leaf) -> Any:
        if leaf.is_number:
            return pa.null() if leaf == st.NULL else pa.from_numpy_dtype(np.dtype(leaf.carrier.str))
        if leaf.is_arrow_list:
            data = pa.list_(pa.from_numpy_dtype(np.dtype(leaf.carrier.str)))
        else:
            data = pa.string() if leaf == st.STR else pa.binary()
        return pa.struct([("data", data), ("shape", pa.list_(pa.int64(), leaf.ndim))]) if leaf.ndim > 1 else data

    fields = [(st.column_name(path), arrow_type(leaf)) for path, leaf in st.walk(structure)]
    schema = pa.schema([*fields, (OVERFLOW, pa.binary())], {"snapshot.structure": st.to_text(structure)})
    return bytes(schema.serialize().to_pybytes())


def _bits(flags: Array) -> list[Buffer]:
    return [np.packbits(flags, bitorder="little")]


class _Builder:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.nodes: list[tuple[int, int]] = []
        self.buffers: list[list[Buffer]] = []
        self.int_bytes = 0
        self.texts: list[tuple[Leaf, bytes]] = []

    def field(self, length: int, valid: Array | None, *buffers: list[Buffer]) -> None:
        self.nodes.append((length, 0 if valid is None else length - int(np.count_nonzero(valid))))
        self.buffers += [[] if valid is None else _bits(valid), *buffers]

    def ranges(self, leaf: Leaf, cells: list[bytes], valid: Array | None) -> Array:
        lengths = np.fromiter(map(len, cells), np.int32, self.rows)
        offsets = np.zeros(self.rows + 1, "<i4")
        np.cumsum(lengths, out=offsets[1:])
        data = [b"".join(cells)] if offsets[-1] < 4096 * self.rows else cells
        if leaf.is_arrow_list:
            offsets //= leaf.carrier.itemsize
            self.field(self.rows, valid, [flat_bytes(offsets)])
            self.field(int(offsets[-1]), None, data)
        else:
            self.field(self.rows, valid, [flat_bytes(offsets)], data)
            self.texts += [(leaf, text) for text in data]
        return lengths

    def column(self, position: int, leaf: Leaf, cells: list[Any], hashes: Array, weights: Array) -> None:
        if leaf == st.NULL:
            self.nodes.append((self.rows, self.rows))
            return
        valid = shapes = None
        if type(None) in set(map(type, cells)):
            valid = np.array([cell is not None for cell in cells])
            blank = leaf.carrier.type(0) if leaf.is_number else (b"", (0,) * leaf.ndim) if leaf.ndim > 1 else b""
            cells = [blank if cell is None else cell for cell in cells]
        if leaf.is_number:
            values = np.fromiter(cells, leaf.carrier, self.rows)
            self.field(self.rows, valid, _bits(values) if values.dtype.kind == "b" else [flat_bytes(values)])
            hashes += digest.column_hashes(position, leaf, values, None, valid)
            return
        if leaf.ndim > 1:
            shapes, cells = np.array([cell[1] for cell in cells], "<i8"), [cell[0] for cell in cells]
            self.field(self.rows, valid)
            lengths = self.ranges(leaf, cells, None)
            self.field(self.rows, None)
            self.field(shapes.size, None, [flat_bytes(shapes)])
        else:
            lengths = self.ranges(leaf, cells, valid)
        weights += lengths
        if leaf.kind == "list" and leaf.carrier.kind == "i":
            self.int_bytes += int(lengths.sum())
        hashes += digest.column_hashes(position, leaf, cells, shapes, valid)


def build(rows: Cells) -> Block:
    *columns, overflow = rows.cells
    count = len(overflow)
    builder = _Builder(count)
    hashes = np.full(count, digest.outline_hash(rows.structure), np.uint64)
    weights = np.zeros(count + 1, np.int64)
    weights[1:] = digest.LEAF_WEIGHT * max(len(columns), 1)
    for position, (leaf, cells) in enumerate(zip(st.leaves(rows.structure), columns)):
        builder.column(position, leaf, cells, hashes, weights[1:])
    if overflow.count(None) == count:
        builder.field(count, np.zeros(count, bool), [bytes(4 * count + 4)], [])
    else:
        valid = np.array([row is not None for row in overflow])
        builder.ranges(st.VALUE, [row.data if row else b"" for row in overflow], valid)
        hashes[valid] = np.array([row.hash for row in overflow if row], np.uint64)
        weights[1:][valid] = [row.weight for row in overflow if row]
    digests, sums = digest.prefix_digests(hashes), weights.cumsum()
    is_mostly_ints = 2 * builder.int_bytes > sums[-1]
    return Block(rows.structure, count, builder.nodes, builder.buffers, digests, sums, is_mostly_ints, builder.texts)


class Tally:
    """Counts elements and digests them as a snapshot of them would."""

    def __init__(self, allow_pickle: bool) -> None:
        self._buffer = RowBuffer(self._absorb, threading.RLock(), allow_pickle)
        self._count = self._digest = 0
        self.kept: list[Columns] | None = None  # Set it to a list to get copies of the rows.

    def add(self, element: Any) -> None:
        self._buffer.add(element)

    def _absorb(self) -> None:
        if (rows := self._buffer.take()) is not None:
            block = build(rows)
            self._digest = digest.concatenate(self._digest, self._count, int(block.digests[-1]))
            self._count += block.rows
            if self.kept is not None:
                memory = np.frombuffer(bytearray().join(block.pieces(with_schema=False)), np.uint8)
                self.kept.append(parse(block.structure, memory, 0, len(memory)))

    def result(self) -> tuple[int, int]:
        """The count and the digest."""
        self._absorb()
        return self._count, self._digest


def to_columns(elements: Iterable[Any], allow_pickle: bool) -> list[Columns]:
    """Copies of the elements, as if they had been stored and read again."""
    tally, kept = Tally(allow_pickle), list[Columns]()
    tally.kept = kept
    for element in elements:
        tally.add(element)
    tally.result()
    return kept
