"""Rectangular parts of a tensor, and the keys under which checkpoints store them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snapshot.formats.protos.bundle_pb2 import TensorSliceProto


class Box(NamedTuple):
    offset: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def intersection(self, other: "Box") -> "Box":
        starts = tuple(map(max, self.offset, other.offset))
        stops = (min(a + m, b + n) for a, m, b, n in zip(*self, *other))
        return Box(starts, tuple(max(stop - start, 0) for start, stop in zip(starts, stops)))

    def within(self, outer: "Box") -> tuple[slice, ...]:
        """The index of this box in an array that holds `outer`."""
        return tuple(slice(a - b, a - b + n) for a, n, b in zip(*self, outer.offset))


def whole(shape: tuple[int, ...]) -> Box:
    return Box((0,) * len(shape), shape)


def to_proto(box: Box, full_shape: Sequence[int]) -> TensorSliceProto:
    proto = TensorSliceProto()
    for start, length, size in zip(*box, full_shape):
        proto.extent.add(**({} if length == size else {"start": start, "length": length}))
    return proto


def from_proto(proto: TensorSliceProto, full_shape: Sequence[int]) -> Box:
    extents = [
        (extent.start, extent.length) if extent.HasField("length") and extent.length != -1 else (0, size)
        for extent, size in zip(proto.extent, full_shape, strict=True)
    ]
    if any(start < 0 or length < 0 or start + length > size for (start, length), size in zip(extents, full_shape)):
        raise ValueError("a slice lies outside its tensor")
    return Box(tuple(start for start, _ in extents), tuple(length for _, length in extents))


def overlapping(boxes: Sequence[Box]) -> tuple[Box, Box] | None:
    boxes = [box for box in boxes if box.size]
    starts = np.array([box.offset for box in boxes], np.int64)
    stops = starts + np.array([box.shape for box in boxes], np.int64)
    for i in range(1, len(boxes)):
        if len(hits := np.flatnonzero(((starts[:i] < stops[i]) & (starts[i] < stops[:i])).all(axis=1))):
            return boxes[hits[0]], boxes[i]
    return None


def _signed(value: int) -> bytes:
    if value < 0:
        return bytes(byte ^ 0xFF for byte in _signed(-value - 1))
    count = value.bit_length() // 7 + 1
    return (value | ((1 << count) - 1) << (7 * count)).to_bytes(count, "big")


def key(name: bytes, proto: TensorSliceProto) -> bytes:
    """From the proto as it is stored: an explicit extent over a whole axis has another key than an empty one."""
    escaped = b"".join({0: b"\x00\xff", 255: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = len(proto.extent).to_bytes((len(proto.extent).bit_length() + 7) // 8, "big")
    extents = (_signed(e.start) + _signed(e.length if e.HasField("length") else -1) for e in proto.extent)
    return b"\x00" + escaped + b"\x00\x01" + bytes([len(rank)]) + rank + b"".join(extents)
