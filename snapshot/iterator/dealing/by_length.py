"""Epochs under `bucket_by` or `max_tokens`, in which each rank gets a stretch of the batches of a plan."""

from collections.abc import Generator, Iterator
from contextlib import closing

from snapshot.formats.wire import Array
from snapshot.iterator.dealing.epochs import Epochs, Step, UnreadBatch
from snapshot.iterator.dealing.planner import Planner
from snapshot.iterator.options import Options
from snapshot.iterator.position import Position
from snapshot.provider.base import Provider
from snapshot.views.base import View
from snapshot.views.reader import RowReader


class PlannedEpochs(Epochs):
    def __init__(self, provider: Provider, view: View, options: Options, by_first_axis: bool) -> None:
        super().__init__(view, options)
        self._planner = Planner(provider, view, options, by_first_axis)
        self.plan_words = self._planner.words

    def _share(self, epoch: int, stages: list[list[int]]) -> Array:
        return self._planner.plan(epoch).share(stages, self.options.rank, self.options.world_size)

    def size(self, epoch: int) -> int:
        starts, stops = self._share(epoch, []).T
        return int((stops - starts).sum())

    def length(self, epoch: int) -> int:
        return len(self._share(epoch, []))

    def batches(self, position: Position) -> Iterator[UnreadBatch]:
        left = self._share(position.epoch, position.finished_stages)[position.consumed :]
        for consumed, numbers in enumerate(self._planner.plan(position.epoch).numbers(left), position.consumed + 1):
            yield UnreadBatch(numbers.tolist(), consumed)

    def steps(
        self, reader: RowReader, position: Position, consumed: int, size: int | None
    ) -> Generator[Step, None, None]:
        epoch, plan = position.epoch, self._planner.plan(position.epoch)
        left = self._share(epoch, position.finished_stages)[consumed:]
        window = max(self.options.buffer_bytes // self.view.average, 1)
        is_random = self.options.shuffle == "full" or plan.pool_size > window
        with closing(reader.batches(plan.windows(left, window), is_random)) as steps:
            for start, rows in enumerate(steps, consumed):
                yield Step(rows, self.view.resolver, epoch, start, start + 1)
