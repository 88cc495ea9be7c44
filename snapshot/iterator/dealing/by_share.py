"""Epochs in which each rank gets a stretch of one sequence of all the elements."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice, starmap

import numpy as np

from snapshot.formats.wire import Array
from snapshot.iterator import order
from snapshot.iterator.dealing.epochs import Epochs, Step, UnreadBatch
from snapshot.iterator.position import Position
from snapshot.readers.rows import Rows
from snapshot.views.reader import RowReader


class SharedEpochs(Epochs):
    def _share(self, left: order.Intervals, consumed: int) -> order.Intervals:
        """The positions that this rank has still to take, of those `left` when the present ranks divided them."""
        options = self.options
        own = order.share(left, options.rank, options.world_size, options.equal_ranks)
        count = max(order.length(own) - consumed, 0)
        if options.drop_last:
            count -= count % (options.batch_size or 1)
        return order.part(own, consumed, consumed + count)

    def _left(self, position: Position) -> order.Intervals:
        return order.remaining(self.view.count, position.finished_stages)

    def _longest_share(self, left: order.Intervals) -> int:
        return -(-order.length(left) // self.options.world_size)

    def _shuffled(self, position: Position, wanted: order.Intervals) -> Iterator[Array]:
        stages = position.finished_stages
        first_ranks = stages[0][0] if stages else self.options.world_size
        return order.shuffled(self.view, self.options, position.epoch, first_ranks, wanted)

    def _numbers(self, position: Position, wanted: order.Intervals) -> Iterator[int]:
        if self.options.shuffle and wanted:
            return chain.from_iterable(window.data for window in self._shuffled(position, wanted))
        return chain.from_iterable(starmap(range, wanted))

    def size(self, epoch: int) -> int:
        return order.length(self._share([(0, self.view.count)], 0))

    def batches(self, position: Position) -> Iterator[UnreadBatch]:
        left, consumed, size = self._left(position), position.consumed, self.options.batch_size or 1
        numbers, longest = self._numbers(position, self._share(left, consumed)), self._longest_share(left)
        while batch := list(islice(numbers, size)):
            consumed = min(consumed + size, longest)
            yield UnreadBatch(batch, consumed)

    def last_step_of_all(self, position: Position) -> tuple[list[int], list[int]] | None:
        """If one step is left: its elements on all ranks in turn, and the repeats that would make the shares equal."""
        left, ranks, consumed = self._left(position), self.options.world_size, position.consumed
        longest = self._longest_share(left)
        if not 0 < longest - consumed <= (self.options.batch_size or 1):
            return None
        elements, repeats = order.Intervals(), order.Intervals()
        bounds = order.cuts(order.length(left), ranks).tolist()
        for rank in range(ranks):
            elements += order.part(left, bounds[rank] + consumed, bounds[rank + 1])
            if bounds[rank + 1] - bounds[rank] < longest:
                first = min(bounds[rank], order.length(left) - 1)
                repeats += order.part(left, first, first + 1)
        return list(self._numbers(position, elements)), list(self._numbers(position, repeats))

    def steps(
        self, reader: RowReader, position: Position, consumed: int, size: int | None
    ) -> Generator[Step, None, None]:
        epoch, left = position.epoch, self._left(position)
        wanted, longest = self._share(left, consumed), self._longest_share(left)
        if self.options.shuffle and wanted:
            steps = reader.gathered(self._shuffled(position, wanted), size, is_random=self.options.shuffle == "full")
        elif size is None:
            steps = self._elements(wanted)
        else:
            steps = reader.in_order(wanted, size)
        with closing(steps):
            for rows in steps:
                # A short last batch counts in full, since ranks with a longer share consumed more in that step.
                rounded_up = len(rows.numbers) + -len(rows.numbers) % (size or 1)
                start, consumed = consumed, min(consumed + rounded_up, longest)
                yield Step(rows, self.view.resolver, epoch, start, consumed)

    def _elements(self, intervals: order.Intervals) -> Generator[Rows, None, None]:
        """Nothing needs gathering, so arrays can be views of their blocks."""
        for start, stop in intervals:
            with closing(self.view.runs(start, stop)) as runs:
                for count, elements in runs:
                    yield Rows(np.arange(start, start + count), [list(elements)])
                    start += count
