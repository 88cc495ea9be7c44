"""The rest of one epoch of a view, as steps."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from snapshot.formats.values.classes import Resolver
from snapshot.iterator import order
from snapshot.iterator.epochs import Epochs
from snapshot.iterator.position import Position
from snapshot.readers.rows import Rows
from snapshot.views.base import View
from snapshot.views.reader import RowReader


class Step(NamedTuple):
    """Rows that were read together: one or more batches, or without batches any number of elements."""

    rows: Rows
    resolver: Resolver
    epoch: int
    start: int  # What was consumed before it.
    consumed: int  # After this step. Under a plan both count batches, and else elements.

    def positions(self, size: int) -> list[int]:
        """What has been consumed after each of its batches."""
        return [*range(self.start + size, self.start + len(self.rows.numbers), size), self.consumed]


def replayed(
    epochs: Epochs, reader: RowReader, position: Position, consumed: int, size: int | None
) -> Generator[Step, None, None]:
    """From `consumed` on, in this rank's share of the position's epoch."""
    view, options, epoch, stages = epochs.view, epochs.options, position.epoch, position.finished_stages
    is_random = options.shuffle == "full"
    if options.is_planned:
        plan, window = epochs.plan(epoch), max(options.buffer_bytes // view.average, 1)
        batches = plan.share(stages, options.rank, options.world_size)[consumed:]
        is_random = is_random or plan.pool_size > window
        with closing(reader.batches(plan.windows(batches, window), is_random)) as steps:
            for start, rows in enumerate(steps, consumed):
                yield Step(rows, view.resolver, epoch, start, start + 1)
        return
    wanted, longest = epochs.positions(stages, consumed, size)
    if options.shuffle and wanted:
        steps = reader.gathered(epochs.shuffled(epoch, stages, wanted), size, is_random)
    else:
        steps = _elements(view, wanted) if size is None else reader.in_order(wanted, size)
    with closing(steps):
        for rows in steps:
            # A short last batch counts in full, since ranks with a longer share consumed more in that step.
            rounded_up = len(rows.numbers) + -len(rows.numbers) % (size or 1)
            start, consumed = consumed, min(consumed + rounded_up, longest)
            yield Step(rows, view.resolver, epoch, start, consumed)


def _elements(view: View, intervals: order.Intervals) -> Generator[Rows, None, None]:
    """Nothing needs gathering, so arrays can be views of their blocks."""
    for start, stop in intervals:
        with closing(view.runs(start, stop)) as runs:
            for count, elements in runs:
                yield Rows(np.arange(start, start + count), [list(elements)])
                start += count
