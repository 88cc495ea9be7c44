"""The rest of one epoch of a view, as steps."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from snapshot.formats.values.classes import Resolver
from snapshot.iterator import order
from snapshot.iterator.options import Options
from snapshot.iterator.position import Position
from snapshot.readers.rows import Rows
from snapshot.views.base import RowReader, View


class Step(NamedTuple):
    """Rows that were read together: one or more batches, or without batches any number of elements."""

    rows: Rows
    resolver: Resolver
    epoch: int
    start: int  # What was consumed before it.
    consumed: int  # After this step.

    def positions(self, size: int) -> list[int]:
        """What has been consumed after each of its batches."""
        return [*range(self.start + size, self.start + len(self.rows.numbers), size), self.consumed]


def replayed(
    view: View, reader: RowReader, options: Options, position: Position, consumed: int, size: int | None
) -> Generator[Step, None, None]:
    """From `consumed` on, in this rank's share of the position's epoch."""
    epoch, stages = position.epoch, position.finished_stages
    left = order.remaining(view.count, stages)
    longest = -(-order.length(left) // options.world_size)
    own = order.share(left, options.rank, options.world_size, options.equal_ranks)
    count = max(order.length(own) - consumed, 0)
    count -= count % (size or 1) if options.drop_last else 0
    wanted = order.part(own, consumed, consumed + count)
    if options.shuffle and count:
        ranks = stages[0][0] if stages else options.world_size
        shuffle = order.Shuffle(view.count, view.weight, options.seed, epoch, options.buffer_bytes, ranks)
        steps = reader.gathered(shuffle.windows(wanted), size)
    else:
        steps = reader.in_order(wanted, size)
    with closing(steps):
        for rows in steps:
            # A short last batch counts in full, since ranks with a longer share consumed more in that step.
            rounded_up = len(rows.numbers) + -len(rows.numbers) % (size or 1)
            start, consumed = consumed, min(consumed + rounded_up, longest)
            yield Step(rows, view.resolver, epoch, start, consumed)
