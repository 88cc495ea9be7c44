"""Epochs under `shuffle="parts"`. Each step takes the next places of one stream, and each rank its slice of those."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from snapshot.formats.wire import Array
from snapshot.iterator.dealing.epochs import Epochs, Step, UnreadBatch
from snapshot.iterator.options import Options
from snapshot.iterator.position import Position
from snapshot.views.base import View
from snapshot.views.derived import streams
from snapshot.views.derived.streams import MixStream
from snapshot.views.reader import RowReader

_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 16, 1 << 20  # In elements. They grow, so that the first batch comes at once.


class StreamedEpochs(Epochs):
    """An epoch is as long as the mix, in whole steps. It only marks time, since the stream runs on through it."""

    def __init__(self, view: View, options: Options) -> None:
        super().__init__(view, options)
        self.parts = streams.parts_of_mix(view)
        self._numbered: tuple[MixStream, View] | None = None

    def _size_after(self, taken: int) -> int:
        """What one rank gets of an epoch of which all ranks have taken so many elements."""
        size = self.options.batch_size or 1
        steps, rest = divmod(max(self.view.count - taken, 0), size * self.options.world_size)
        if rest and not self.options.drop_last:
            steps += 1
        return steps * size

    def size(self, epoch: int) -> int:
        return self._size_after(0)

    def _start(self, position: Position) -> int:
        """The place at which the present ranks began their part of this epoch."""
        passed = (position.epoch - position.mark.epoch) * self.size(0) * self.options.world_size
        since = 0 if position.stream is None else position.stream.since
        return max(position.mark.place + passed + position.taken_earlier, since)

    def place(self, position: Position) -> int:
        """Of the next element."""
        return self._start(position) + position.consumed * self.options.world_size

    def stream(self, position: Position) -> MixStream:
        earlier = position.stream or MixStream(self.options.seed, since=0, parts=tuple(self.parts))
        return earlier.continued_by(self.parts, self._start(position))

    def numbered_view(self, position: Position) -> View:
        stream = self.stream(position)
        if self._numbered is None or self._numbered[0] != stream:
            self._numbered = stream, streams.streamed(self.view, stream)
        return self._numbered[1]

    def _windows(self, position: Position, consumed: int) -> Iterator[Array]:
        """This rank's places, in whole batches."""
        options, size = self.options, self.options.batch_size or 1
        first = self._start(position) + options.rank * size
        step, end = consumed // size, self._size_after(position.taken_earlier) // size
        most = min(options.buffer_bytes // self.view.average, _LARGEST_WINDOW)
        count = min(_FIRST_WINDOW, most)
        while step < end:
            steps = np.arange(step, min(step + max(count // size, 1), end))
            yield (first + steps[:, None] * size * options.world_size + np.arange(size)).ravel()
            step, count = step + len(steps), min(4 * count, most)

    def batches(self, position: Position) -> Iterator[UnreadBatch]:
        consumed, size = position.consumed, self.options.batch_size or 1
        for window in self._windows(position, consumed):
            for places in window.reshape(-1, size):
                consumed += size
                yield UnreadBatch(places.tolist(), consumed)

    def steps(
        self, reader: RowReader, position: Position, consumed: int, size: int | None
    ) -> Generator[Step, None, None]:
        epoch = position.epoch
        with closing(reader.gathered(self._windows(position, consumed), size, is_random=True)) as steps:
            for rows in steps:
                start, consumed = consumed, consumed + len(rows.numbers)
                yield Step(rows, reader.view.resolver, epoch, start, consumed)
