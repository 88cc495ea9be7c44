"""Arrow IPC record batch messages, handled directly.

pyarrow would copy every buffer on the way in and return read-only ones on the way out, and replay would wait for
its import. A record batch's header is one small flatbuffer of a fixed shape.
"""

import struct
from collections.abc import Sequence

import numpy as np

from snapshot.formats.wire import Array, Buffer

ALIGNMENT = 64
_CONTINUATION = 0xFFFFFFFF
_METADATA_V5, _SCHEMA, _RECORD_BATCH = 4, 1, 3
_NODES_AT = 76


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


def _field(data: Array, table: int, number: int) -> int:
    """Where a field of a flatbuffer table lies."""
    vtable = table - struct.unpack_from("<i", data.data, table)[0]
    return table + int(struct.unpack_from("<H", data.data, vtable + 4 + 2 * number)[0])


def _follow(data: Array, position: int) -> int:
    return position + int(struct.unpack_from("<I", data.data, position)[0])


def parse(block: Array) -> tuple[int, list[list[int]]]:
    """The rows of the block's record batch, and the start and end in `block` of each of its buffers."""
    position = 0
    for _ in range(2):  # A shard's first block starts with the schema.
        marker, length = struct.unpack_from("<II", block.data, position)
        message = _follow(block, position + 8)
        position += 8 + length
        kind = block[_field(block, message, 1)]
        if marker != _CONTINUATION or kind != _SCHEMA:
            break
    if marker != _CONTINUATION or kind != _RECORD_BATCH:
        raise ValueError("no Arrow record batch")
    batch = _follow(block, _field(block, message, 2))
    (rows,) = struct.unpack_from("<q", block.data, _field(block, batch, 0))
    vector = _follow(block, _field(block, batch, 2))
    (count,) = struct.unpack_from("<I", block.data, vector)
    places = np.frombuffer(block, "<i8", 2 * count, vector + 4).reshape(-1, 2).tolist()
    bounds = [[position + start, position + start + size] for start, size in places]
    if not 0 <= rows <= len(block) or not all(position <= start <= end <= len(block) for start, end in bounds):
        raise ValueError("an Arrow buffer lies outside its block")
    return rows, bounds
