"""One Arrow record batch to columns that are views of it.

It runs for each block, just after that block has emptied the processor's caches, when a NumPy call takes several
microseconds. So what can be told by comparing bytes is told that way.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from snapshot.formats.blocks import ipc
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Column, Columns, Numbers, Ranges
from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.wire import Array


@lru_cache(16)
def _even_offsets(rows: int, step: int) -> bytes:
    return (np.arange(rows + 1, dtype="<i4") * step).tobytes()


class _Parser:
    def __init__(self, memory: Array, start: int, stop: int) -> None:
        self._memory, self._view = memory, memory.data
        layout, body = ipc.parse(self._view[start:stop])
        self.rows, self._body, self._buffers = layout.rows, start + body, iter(layout.buffers)

    def _next(self) -> tuple[int, int]:
        for offset, size in self._buffers:
            return self._body + offset, self._body + offset + size
        raise ValueError("a block has fewer buffers than its structure")

    def _bytes(self) -> memoryview:
        start, stop = self._next()
        return self._view[start:stop]

    def _flags(self, bits: Any) -> Array | None:
        if not bits:
            return None
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=self.rows, bitorder="little").view(bool)

    def overflow(self) -> Column | None:
        bits = self._bytes().tobytes()
        return None if bits and bits.count(0) == len(bits) else self._ranges(st.VALUE, self._flags(bits))

    def _ranges(self, leaf: Leaf, valid: Array | None) -> Ranges:
        listed, unit, rows = self._bytes(), 1, self.rows
        if leaf.is_arrow_list:
            unit = leaf.carrier.itemsize
            self._next()
        start, stop = self._next()
        (step,) = struct.unpack_from("<i", listed, 4)
        if leaf.ndim and 0 < step * unit * rows == stop - start and listed.tobytes() == _even_offsets(rows, step):
            offsets = np.arange(start, stop + 1, step * unit)
            shape = (step * unit // leaf.carrier.itemsize,) if leaf.ndim == 1 else None
            return Ranges(leaf, valid, self._memory, offsets[:-1], offsets[1:], None, shape)
        offsets = np.multiply(np.frombuffer(listed, "<i4", rows + 1), unit, dtype=np.int64)
        offsets += start
        starts, ends = offsets[:-1], offsets[1:]
        if offsets.item(0) != start or offsets.item(-1) > stop or np.count_nonzero(ends < starts):
            raise ValueError("offsets lie outside their buffer")
        return Ranges(leaf, valid, self._memory, starts, ends, None, None)

    def column(self, leaf: Leaf) -> Column:
        rows = self.rows
        if leaf == st.NULL:
            return Numbers(leaf, np.zeros(rows, bool), np.zeros(rows, np.uint8))
        valid = self._flags(self._bytes())
        if leaf.is_number:
            data, carrier = self._bytes(), leaf.carrier
            values = self._flags(data) if carrier.kind == "b" else np.frombuffer(data, carrier, rows)
            if values is None:
                raise ValueError("a column has no values")
            return Numbers(leaf, valid, values)
        if leaf.ndim < 2:
            return self._ranges(leaf, valid)
        self._next()
        column = self._ranges(leaf, valid)
        self._next()
        self._next()
        listed = self._bytes()
        first = listed[: 8 * leaf.ndim].tobytes()
        shape = struct.unpack(f"<{leaf.ndim}q", first) if listed.tobytes() == first * rows else None
        return Ranges(*column[:5], np.ndarray((rows, leaf.ndim), "<i8", listed), shape)


def parse(structure: Structure, memory: Array, start: int, stop: int) -> Columns:
    """The columns of the block at `memory[start:stop]`."""
    parser = _Parser(memory, start, stop)
    columns = list(map(parser.column, st.leaves(structure)))
    return Columns(structure, parser.rows, columns, parser.overflow())
