"""Reads many elements of a view by column, in steps: whole batches, a short last one alone, or any number."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np

from snapshot import _threads
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.wire import Array
from snapshot.readers.rows import Cursor, Rows
from snapshot.readers.windows import Window
from snapshot.views.base import View

_SEQUENTIAL_BYTES = 8 << 20  # In one window. More would leave the processor's cache before it is gathered.
_CHUNK_ROWS = 8192  # In a step. The objects of more rows at once would take fresh pages from the system.
_SKEW = 8  # Where some blocks have elements of so many times the average, counts of elements say little of bytes.
_BATCHES_BYTES, _ELEMENTS_BYTES = 2 << 20, 512 << 10  # In a step. Its elements' arrays share one piece of memory.


def _weights(stored: View, numbers: Array) -> Array:
    (opened,) = stored.versions
    return opened.weights.take(opened.spans.starts.searchsorted(numbers, "right") - 1)


class RowReader:
    """Keeps its memory from one epoch to the next, so that data which fits the buffer is decompressed only once.

    It raises `CorruptError`, and after the view's `repair` another reader is needed.
    """

    def __init__(self, view: View, buffer_bytes: int = 256 << 20) -> None:
        self.view, self._buffer_bytes, versions = view, buffer_bytes, view.versions
        self._pool = _threads.Pool("read", max((opened.reader.blocks.threads for opened in versions), default=1))
        is_remote = any(opened.reader.blocks.source.is_remote for opened in versions)
        self._windows = [Window(self._pool) for _ in range(6 if is_remote else 3)]
        heaviest = max((int(opened.weights.max(initial=0)) for opened in versions), default=0)
        self._is_skewed = heaviest > _SKEW * view.average and not view.is_unfinished
        self._downloads = any(opened.downloads for opened in versions)

    def in_order(self, intervals: list[tuple[int, int]], size: int | None) -> Generator[Rows, None, None]:
        budget = min(self._buffer_bytes, 4 * _SEQUENTIAL_BYTES)
        return self._steps(self._loaded(self._stretches(intervals, size or 1), False, len(self._windows), budget), size)

    def in_bulk(self, start: int) -> Generator[Rows, None, None]:
        """The elements from `start` on, in steps of one part that are as large as those of batches."""
        return self.in_order([(start, self.view.count)], 1)

    def gathered(self, windows: Iterator[Array], size: int | None, is_random: bool) -> Generator[Rows, None, None]:
        """The elements with these numbers. Those of one window fit the buffer together."""
        return self._steps(self._loaded(windows, is_random, 1, self._buffer_bytes), size)

    def batches(self, windows: Iterable[list[Array]], is_random: bool) -> Generator[Rows, None, None]:
        """The same for batches of any sizes, one in each step."""
        pending: deque[list[Array]] = deque()

        def joined() -> Iterator[Array]:
            for window in windows:
                pending.append(window)
                yield np.concatenate(window)

        with closing(self._loaded(joined(), is_random, 1, self._buffer_bytes)) as loaded:
            for _, cursor in loaded:
                for numbers in pending.popleft():
                    yield Rows(numbers, [cursor.take(len(numbers))])

    def _steps(
        self, loaded: Generator[tuple[Array, Cursor], None, None], size: int | None
    ) -> Generator[Rows, None, None]:
        limit = _BATCHES_BYTES if size else _ELEMENTS_BYTES
        most = min(max(limit // self.view.average, 1), _CHUNK_ROWS)
        if self.view.is_unfinished:
            most = self.view.at_once
        held = Rows(np.empty(0, np.int64), [])
        with closing(loaded):
            for numbers, cursor in loaded:
                at = 0
                while at < len(numbers):
                    chunk = self._within(numbers[at : at + most], limit) if self._is_skewed else most
                    step = size or chunk
                    whole = min(chunk, len(numbers) - at) // step * step if not held.parts else 0
                    chosen = numbers[at : at + (whole or step - len(held.numbers))]
                    part = cursor.take(len(chosen))
                    at += len(chosen)
                    if size is None or whole or len(chosen) == size:
                        yield Rows(chosen, [part])
                        continue
                    part = part.packed() if isinstance(part, Columns) else part
                    held = Rows(np.concatenate([held.numbers, chosen]), [*held.parts, part])
                    if len(held.numbers) == size:
                        yield held
                        held = Rows(held.numbers[:0], [])
        if held.parts:
            yield held

    def _within(self, numbers: Array, limit: int) -> int:
        """How many of the first of these elements take no more bytes than that. At least one."""
        return max(int(self.view.traced(numbers, _weights).cumsum().searchsorted(limit, "right")), 1)

    def _stretches(self, intervals: list[tuple[int, int]], multiple: int) -> Iterator[Array]:
        """Stretches of whole batches that grow from one batch to a few megabytes."""
        limit = 0
        for start, stop in intervals:
            while start < stop:
                count = limit // self.view.average
                if self._is_skewed and count:
                    count = self._within(np.arange(start, min(start + count, stop)), limit)
                count = max(count // multiple, 1) * multiple
                yield np.arange(start, min(start + count, stop))
                start, limit = start + count, min(4 * limit + (1 << 20), _SEQUENTIAL_BYTES, self._buffer_bytes)

    def _loaded(
        self, stretches: Iterator[Array], is_random: bool, ahead: int, budget: int
    ) -> Generator[tuple[Array, Cursor], None, None]:
        """Each stretch with its cursor. So many windows are filled `ahead`, and the one after them is downloaded."""
        pending: deque[tuple[Array, Cursor]] = deque()
        coming: deque[Array] = deque()
        turn = 0
        try:
            while True:
                while len(pending) < ahead:
                    if (numbers := coming.pop() if coming else next(stretches, None)) is None:
                        break
                    window, turn = self._windows[turn % ahead], turn + 1
                    pending.append((numbers, self.view.cursor(numbers, window, is_random)))
                    window.load(budget)
                if not pending:
                    return
                if self._downloads and ahead == 1 and (numbers := next(stretches, None)) is not None:
                    coming.append(numbers)
                    self.view.cursor(numbers, window := Window(self._pool), is_random)
                    window.download()
                yield pending.popleft()
        finally:
            self._pool.close()
