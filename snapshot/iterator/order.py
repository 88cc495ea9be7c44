"""The order of an epoch, over element numbers. It is permanent: the same seed gives it in every release.

It uses integer arithmetic of our own, so that no NumPy version changes it, and only the count and logical size
of the elements, so that no layout does. docs/format.md defines it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from snapshot.formats.wire import Array
from snapshot.iterator.options import Options
from snapshot.views.base import View
from snapshot.views.orders.permutations import derive, permutation, permuted

Intervals: TypeAlias = list[tuple[int, int]]  # Of positions in the epoch's sequence.

_RUN_BYTES = 3 << 20
_MIN_RUNS, _MAX_RUNS = 3, 64
_SMALL_BYTES, _MIN_SMALL_RUNS = 32 << 20, 8  # Short runs reread blocks, which costs a small snapshot little.
_SORTED = 1 << 20  # Up to so many numbers, a full shuffle sorts them all at once.
_FIRST_WINDOW = 1 << 16  # Of a longer one. Later windows grow, so that the first batch comes at once.


def cuts(count: int, parts: int) -> Array:
    """Bounds of nearly equal parts, the longer ones first."""
    numbers = np.arange(parts + 1, dtype=np.int64)
    return numbers * (count // parts) + np.minimum(numbers, count % parts)


def part(intervals: Intervals, start: int, stop: int) -> Intervals:
    found = []
    for a, b in intervals:
        if max(start, 0) < min(stop, b - a):
            found.append((a + max(start, 0), a + min(stop, b - a)))
        start, stop = start - (b - a), stop - (b - a)
    return found


def length(intervals: Intervals) -> int:
    return sum(b - a for a, b in intervals)


def remaining(count: int, stages: Sequence[Sequence[Any]]) -> Intervals:
    """What is left of an epoch after stages of (ranks, elements consumed: one number for all, or one for each)."""
    intervals = [(0, count)]
    for ranks, consumed in stages:
        bounds = cuts(length(intervals), ranks).tolist()
        each = consumed if isinstance(consumed, list) else [consumed] * ranks
        intervals = [found for (a, b), n in zip(pairwise(bounds), each) for found in part(intervals, a + n, b)]
    return intervals


def share(intervals: Intervals, rank: int, ranks: int, equal: bool) -> Intervals:
    """A rank's contiguous share. If `equal`, a share that is one short repeats an element at its end."""
    total = length(intervals)
    start, stop = cuts(total, ranks)[rank : rank + 2].tolist()
    own = part(intervals, start, stop)
    if equal and stop - start < -(-total // ranks):
        own += part(own, 0, 1) or part(intervals, rank % total, rank % total + 1)
    return own


class Shuffle:
    """The epoch's sequence is cut into windows that fit the buffer, and each window is permuted.

    With several windows, the snapshot is cut into equal strata, each stratum into one run for each window, and the
    runs are dealt out at random. So every window draws on the whole snapshot, and lies in one rank's share.
    """

    def __init__(self, count: int, weight: int, seed: int, epoch: int, buffer_bytes: int, ranks: int) -> None:
        self._count, self._key = count, (seed, epoch)
        self._bounds = np.array([0, count])
        self._runs: tuple[Array, Array] | None = None
        if weight > buffer_bytes and count > 1:
            each = min(-(-weight // (ranks * buffer_bytes)), -(-count // ranks))
            shares = cuts(count, ranks).tolist()
            self._bounds = np.concatenate([a + cuts(b - a, each)[:-1] for a, b in pairwise(shares)] + [[count]])
            self._runs = self._deal(ranks * each, weight)

    def _deal(self, windows: int, weight: int) -> tuple[Array, Array]:
        """The first element of each run in the order dealt, and the position at which each starts."""
        least = _MIN_SMALL_RUNS if weight <= _SMALL_BYTES else _MIN_RUNS
        strata = min(max(weight // windows // _RUN_BYTES, least), _MAX_RUNS)
        total = strata * windows
        numbers = np.arange(total + 1, dtype=np.int64)
        edges = numbers * (self._count // total) + numbers * (self._count % total) // total
        dealt = np.stack(
            [k * windows + permutation(windows, derive(*self._key, 1, k)) for k in range(strata)], 1
        ).ravel()
        return edges[dealt], np.concatenate([[0], (edges[dealt + 1] - edges[dealt]).cumsum()])

    def _window(self, number: int) -> Array:
        start, stop = self._bounds[number : number + 2].tolist()
        positions = permutation(stop - start, derive(*self._key, 0, number))
        if self._runs is None:
            return positions
        firsts, starts = self._runs
        a, b = int(starts.searchsorted(start, "right")) - 1, int(starts.searchsorted(stop))
        elements = np.repeat(firsts[a:b] - starts[a:b], np.diff(starts[a : b + 1].clip(start, stop)))
        # The rotation moves the edges of the runs from one epoch to the next.
        elements += np.arange(start, stop) + derive(*self._key, 2) % self._count
        elements %= self._count
        return elements[positions]

    def windows(self, intervals: Intervals) -> Iterator[Array]:
        """The element numbers at these positions. Stretches of one window that follow each other come together."""
        held, elements = -1, np.empty(0, np.int64)
        pieces: list[Array] = []
        for start, stop in intervals:
            while start < stop:
                number = int(self._bounds.searchsorted(start, "right")) - 1
                if number != held:
                    if pieces:
                        yield np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
                    held, elements, pieces = number, self._window(number), []
                origin = int(self._bounds[number])
                pieces.append(elements[start - origin : stop - origin])
                start += len(pieces[-1])
        if pieces:
            yield np.concatenate(pieces) if len(pieces) > 1 else pieces[0]


class FullShuffle:
    """A uniform permutation of any size, which depends on neither the buffer nor the ranks."""

    def __init__(self, count: int, seed: int, epoch: int, window: int) -> None:
        """`window` is the number of elements that may be read together."""
        self._count, self._key, self._window = count, derive(seed, epoch, 4), min(window, _SORTED)

    def windows(self, intervals: Intervals) -> Iterator[Array]:
        whole = permutation(self._count, self._key) if self._count <= _SORTED else None
        size = self._window if whole is not None else min(self._window, _FIRST_WINDOW)
        for start, last in intervals:
            while start < last:
                stop = min(start + size, last)
                yield permuted(start, stop, self._count, self._key) if whole is None else whole[start:stop]
                start, size = stop, min(4 * size, self._window)


def shuffled(view: View, options: Options, epoch: int, ranks: int, positions: Intervals) -> Iterator[Array]:
    """The element numbers at these positions, by window. `ranks` is how many began the epoch."""
    if options.shuffle == "full":
        window = max(options.buffer_bytes // view.average, 1)
        return FullShuffle(view.count, options.seed, epoch, window).windows(positions)
    return Shuffle(view.count, view.weight, options.seed, epoch, options.buffer_bytes, ranks).windows(positions)
