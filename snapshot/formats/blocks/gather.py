"""Copies many ranges of bytes out of one piece of memory in a few calls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from snapshot import _memory
from snapshot.formats.wire import Array

_WIDE_BYTES = 16 << 10  # Beside copying so many, a Python call for the row costs nothing.
_LONG_BYTES = 1 << 10  # Beside copying so many several times over, that call is the cheaper.
_MANY, _SHORT = 768, 200  # For so many rows of fewer bytes than this, whole-column passes beat a Python call for each.


def _every(memory: Array, width: int) -> Array:
    """A view whose item `i` is the `width` bytes from `i` on."""
    return np.ndarray(len(memory) - width + 1, f"V{width}", memory.data, strides=(1,))


def windows(memory: Array, starts: Array, width: int) -> Array:
    """A new matrix with the `width` bytes at each start. What lies past the end of `memory` is left undefined."""
    if 0 < width < _WIDE_BYTES and starts.max() <= len(memory) - width:
        return _every(memory, width)[starts].view(np.uint8).reshape(-1, width)
    matrix = _memory.take(len(starts) * width).reshape(len(starts), width)
    for row, start in zip(matrix, starts.tolist()) if width else ():
        row[: len(memory) - start] = memory[start : start + width]
    return matrix


def stacks(memory: Array, starts: Array, width: int) -> Iterator[Array]:
    """For each row of `starts`, the ranges of `width` bytes there, back to back in memory of their own.

    Memory that holds just one such row is no window's, which always has slack, and is handed out as it is.
    """
    if (
        len(starts) == 1
        and len(memory) == starts.size * width > 0
        and (starts[0] == np.arange(starts.size) * width).all()
    ):
        return iter([memory if memory.flags.writeable else memory.copy()])
    if not 0 < width < _WIDE_BYTES:
        return (windows(memory, row, width).reshape(-1) for row in starts)
    source = _every(memory, width)
    return (source[row].view(np.uint8) for row in starts)


def padded(
    memory: Array, starts: Array, lengths: Array, widths: list[int], dtype: np.dtype[Any], filler: Array
) -> Iterator[Array]:
    """For each row of `starts`, a matrix of the runs of `dtype` there, cast to `filler`'s type and padded with it.

    Each run is copied with whatever follows it, and then masked, which is several times faster than `where=`.
    """
    most = max(widths) * filler.itemsize
    ramp = np.zeros(2 * most, np.uint8)
    ramp[:most] = 255
    pattern = filler.tobytes()
    fill = np.frombuffer(pattern * max(widths), np.uint8) if any(pattern) else None
    for origins, edges, width in zip(starts, most - lengths * filler.itemsize, widths):
        matrix = windows(memory, origins, width * dtype.itemsize).view(dtype).astype(filler.dtype, copy=False)
        bits = matrix.view(np.uint8)
        if fill is not None:
            bits ^= fill[: bits.shape[1]]
        bits &= _every(ramp, bits.shape[1])[edges].view(np.uint8).reshape(bits.shape)
        if fill is not None:
            bits ^= fill[: bits.shape[1]]
        yield matrix


def are_many_and_short(lengths: Array) -> bool:
    return len(lengths) >= _MANY and bool(lengths.sum() < _SHORT * len(lengths))


def joined(memory: Array, starts: Array, lengths: Array) -> Array:
    """New memory with the ranges back to back."""
    if (longest := int(lengths.max())) == lengths.min():
        return windows(memory, starts, longest).reshape(-1)
    if are_many_and_short(lengths):
        return spaced(memory, starts, lengths, 0)
    view = memory.data
    pieces = [view[a:b] for a, b in zip(starts.tolist(), (starts + lengths).tolist())]
    return np.frombuffer(bytearray().join(pieces), np.uint8)


def spaced(memory: Array, starts: Array, lengths: Array, gap: int) -> Array:
    """New memory with the ranges in order, each followed by `gap` zero bytes."""
    steps = lengths + gap
    places = steps.cumsum()
    result = np.zeros(places[-1], np.uint8)
    places -= steps
    scatter(memory, starts, lengths, result, places)
    return result


def scatter(memory: Array, starts: Array, lengths: Array, result: Array, places: Array) -> None:
    """Copies each range to its place in `result`.

    A range of 2^k bytes or up to twice that is covered by its first 2^k and its last, so two calls copy them all.
    """
    if lengths.sum() >= _LONG_BYTES * len(lengths):
        ours, theirs = memory.data, result.data
        for origin, place, length in zip(starts.tolist(), places.tolist(), lengths.tolist()):
            theirs[place : place + length] = ours[origin : origin + length]
        return
    classes = np.frexp(lengths)[1].astype(np.uint8)
    order, start = classes.argsort(kind="stable"), 0
    starts, places, lengths = starts.take(order), places.take(order), lengths.take(order)
    for number, stop in enumerate(np.bincount(classes).cumsum().tolist()):
        if number and stop > start:
            width = 1 << (number - 1)
            source, target = _every(memory, width), _every(result, width)
            origin, place, shift = starts[start:stop], places[start:stop], lengths[start:stop] - width
            target[place] = source[origin]
            target[place + shift] = source[origin + shift]
        start = stop
