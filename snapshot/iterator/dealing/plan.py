"""The batches of an epoch under `bucket_by` or `max_tokens`. It is permanent; docs/format.md defines it.

The batches do not depend on the ranks, which divide them as they would divide elements. So a position counts batches,
and resumes exactly on any number of ranks.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.wire import Array
from snapshot.iterator.options import Options
from snapshot.views.jobs.lengths import Lengths
from snapshot.views.orders.permutations import derive, permutation

_POOL_BATCHES = 512  # So many are sorted together. Fewer would pad more where a few elements are far the longest.


class Plan:
    def __init__(self, sequence: Array, measured: Lengths, options: Options, epoch: int) -> None:
        """`sequence` has the element numbers in the epoch's order."""
        self._options, self._numbers, limit, multiple = options, sequence, options.max_tokens, options.pad_to or 1
        lengths = measured.sorted_by
        widths = np.maximum(-(-measured.limited.astype(np.int64) // multiple) * multiple, 1)
        if limit is not None and (is_long := widths > limit).any():
            raise UsageError(
                f"Element {is_long.argmax()} takes {widths[is_long.argmax()]} tokens, and max_tokens is {limit}. Raise "
                f"max_tokens to {widths.max()}, or truncate or filter the elements."
            )
        rows = options.batch_size or max((limit or 0) * len(widths) // max(int(widths.sum()), 1), 1)
        if options.bucket_by is None and not options.shuffle:
            self.pool_size, batches = rows, [self._cut(widths)]
        else:
            self.pool_size = _POOL_BATCHES * rows
            starts = range(0, len(sequence), self.pool_size)
            batches = [start + self._pool(start, lengths, widths, epoch) for start in starts]
        self.batches = np.concatenate([np.empty((0, 2), np.int64), *batches])  # The bounds of each, in `_numbers`.

    def _pool(self, start: int, lengths: Array, widths: Array, epoch: int) -> Array:
        """Sorts one pool, and gives its batches in their order."""
        options, numbers = self._options, self._numbers[start : start + self.pool_size]
        if options.drop_last and options.batch_size:  # Before sorting, or the shortest would always be the ones.
            numbers = numbers[: len(numbers) - len(numbers) % options.batch_size]
        places = np.argsort(-lengths[numbers].astype(np.int64), kind="stable")
        numbers[:] = numbers[places]
        cuts = self._cut(widths[numbers])
        if options.shuffle or not len(cuts):
            return cuts[permutation(len(cuts), derive(options.seed, epoch, 8, start // self.pool_size))]
        return cuts[np.minimum.reduceat(places, cuts[:, 0]).argsort()]

    def _cut(self, widths: Array) -> Array:
        size, limit, bounds = self._options.batch_size, self._options.max_tokens or 0, [0]
        while (start := bounds[-1]) < len(widths):
            if size is None:
                ahead = np.maximum.accumulate(widths[start : start + limit // widths.item(start)])
                start += int(np.count_nonzero(ahead * np.arange(1, len(ahead) + 1) <= limit))
            bounds.append(min(start + (size or 0), len(widths)))
        return np.array(list(pairwise(bounds)), np.int64).reshape(-1, 2)

    def share(self, stages: Sequence[Sequence[int]], rank: int, ranks: int) -> Array:
        """A rank's batches, after stages of (ranks, batches that each consumed)."""
        left = self.batches
        for earlier_ranks, consumed in stages:
            left = self._divided(left, earlier_ranks)[:, consumed:].reshape(-1, 2)
        shares = self._divided(left, ranks)
        if not self._options.equal_ranks and len(np.unique(shares[..., 0])) < shares[..., 0].size:
            raise UsageError(
                f"With bucket_by or max_tokens all ranks take as many steps, and {ranks} ranks cannot divide the "
                f"{len(left)} batches that are left without repeating one. Pass equal_ranks=True or drop_last=True."
            )
        return shares[rank]  # type: ignore[no-any-return]

    def _divided(self, batches: Array, ranks: int) -> Array:
        """As many for each rank. Only if too few can be halved to that end do some come twice."""
        if self._options.drop_last:
            batches = batches[: len(batches) - len(batches) % ranks]
        batches = halved(batches, -len(batches) % ranks)
        return np.resize(batches, (ranks, -(-len(batches) // ranks), 2))

    def numbers(self, batches: Array) -> Iterator[Array]:
        return (self._numbers[start:stop] for start, stop in batches.tolist())

    def windows(self, batches: Array, size: int) -> Iterator[list[Array]]:
        """The numbers of each batch, in groups of about `size` elements."""
        held: list[Array] = []
        count = 0
        for numbers in self.numbers(batches):
            if held and count + len(numbers) > size:
                yield held
                held, count = [], 0
            held.append(numbers)
            count += len(numbers)
        if held:
            yield held


def halved(batches: Array, more: int) -> Array:
    """Makes so many `more` batches by halving the largest, and of equal ones the last, while any has two elements."""
    while more > 0 and (sizes := batches[:, 1] - batches[:, 0]).max(initial=0) > 1:
        chosen = np.sort(sizes.argsort(kind="stable")[::-1][: min(more, np.count_nonzero(sizes > 1))])
        middles = batches[chosen, 0] + (sizes[chosen] + 1) // 2
        batches = np.insert(batches.ravel(), np.repeat(2 * chosen + 1, 2), np.repeat(middles, 2)).reshape(-1, 2)
        more -= len(chosen)
    return batches
