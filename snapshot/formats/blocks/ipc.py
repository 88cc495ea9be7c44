"""Arrow IPC record batch messages, handled directly.

pyarrow would copy every buffer on the way in and return read-only ones on the way out, and replay would wait for
its import. A record batch's header is one small flatbuffer of a fixed shape.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from snapshot.formats.wire import Buffer

ALIGNMENT = 64
_CONTINUATION = 0xFFFFFFFF
_METADATA_V5, _SCHEMA, _RECORD_BATCH = 4, 1, 3
_NODES_AT = 76


class Layout(NamedTuple):
    rows: int
    buffers: tuple[tuple[int, int], ...]  # The offset and the size of each, in the body.
    size: int  # Of the body.


def record_batch(
    rows: int, nodes: Sequence[tuple[int, int]], buffers: Sequence[list[Buffer]], offset: int
) -> list[Buffer]:
    """The pieces of a message that starts at `offset` in its block. Each buffer is given as a list of pieces."""
    body: list[Buffer] = []
    places, size = [], 0
    for pieces in buffers:
        length = sum(map(len, pieces))
        places.append((size, length))
        body += pieces
        body.append(bytes(-length % ALIGNMENT))
        size += length + len(body[-1])
    buffers_at = _NODES_AT + 8 + 16 * len(nodes)
    header = b"".join(
        [
            struct.pack("<I6H", 16, 12, 24, 4, 6, 8, 16),  # the root's offset; Message's vtable
            struct.pack("<ihBxI4xq", 12, _METADATA_V5, _RECORD_BATCH, 28, size),  # Message, at 16
            struct.pack("<5H2x", 10, 20, 4, 12, 16),  # RecordBatch's vtable, at 40
            struct.pack("<iqII4x", 12, rows, _NODES_AT - 64, buffers_at - 68),  # RecordBatch, at 52
            struct.pack("<I", len(nodes)) + np.array(nodes, "<i8").tobytes(),
            struct.pack("<4xI", len(places)) + np.array(places, "<i8").tobytes(),
        ]
    )
    header += bytes(-(offset + 8 + len(header)) % ALIGNMENT)
    return [struct.pack("<II", _CONTINUATION, len(header)) + header, *body]


def _field(header: bytes, table: int, number: int) -> int:
    """Where a field of a flatbuffer table lies."""
    vtable = table - struct.unpack_from("<i", header, table)[0]
    return table + int(struct.unpack_from("<H", header, vtable + 4 + 2 * number)[0])


def _follow(header: bytes, position: int) -> int:
    return position + int(struct.unpack_from("<I", header, position)[0])


@lru_cache(8)  # Blocks of elements of one size have the same header.
def _layout(header: bytes) -> Layout | None:
    """None for a schema."""
    message = _follow(header, 0)
    if (kind := header[_field(header, message, 1)]) == _SCHEMA:
        return None
    if kind != _RECORD_BATCH:
        raise ValueError("no Arrow record batch")
    batch = _follow(header, _field(header, message, 2))
    (rows,) = struct.unpack_from("<q", header, _field(header, batch, 0))
    vector = _follow(header, _field(header, batch, 2))
    (count,) = struct.unpack_from("<I", header, vector)
    places = struct.unpack_from(f"<{2 * count}Q", header, vector + 4)
    buffers = tuple(zip(places[::2], places[1::2]))
    return Layout(rows, buffers, max(map(sum, buffers), default=0))


def parse(block: memoryview) -> tuple[Layout, int]:
    """The block's record batch, and where in `block` its body starts."""
    position = 0
    for _ in range(2):  # A shard's first block starts with the schema.
        marker, length = struct.unpack_from("<II", block, position)
        position += 8 + length
        if marker == _CONTINUATION and (layout := _layout(block[position - length : position].tobytes())):
            if not 0 <= layout.rows <= len(block) or position + layout.size > len(block):
                raise ValueError("an Arrow buffer lies outside its block")
            return layout, position
    raise ValueError("no Arrow record batch")
