"""Reads many elements of a finished snapshot by number, in steps of whole batches."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from snapshot import _threads
from snapshot.formats.columns import Columns
from snapshot.formats.spans import SpanTable
from snapshot.formats.wire import Array
from snapshot.readers.elements import ElementReader
from snapshot.readers.windows import Part, Window, scattered

_SEQUENTIAL_BYTES = 8 << 20  # In one window. More would leave the processor's cache before it is gathered.
_CHUNK_ROWS = 8192  # In a step. The objects of more rows at once would take fresh pages from the system.
_BATCHES_BYTES, _ELEMENTS_BYTES = 2 << 20, 512 << 10  # In a step. Its elements' arrays share one piece of memory.


class Rows(NamedTuple):
    """Elements by number. Columns in `parts` are valid until the next step is asked for."""

    numbers: Array
    parts: list[Part]

    def cut(self, size: int) -> Iterator["Rows"]:
        """A step's batches. Only a step of one part holds several."""
        if len(self.numbers) <= size:
            yield self
            return
        (part,) = self.parts
        part = part.with_texts() if isinstance(part, Columns) else part
        for start in range(0, len(self.numbers), size):
            rows = slice(start, start + size)
            yield Rows(self.numbers[rows], [part.select(rows) if isinstance(part, Columns) else part[rows]])


class StoredRows:
    """Keeps its memory from one epoch to the next, so that data which fits the buffer is decompressed only once."""

    def __init__(self, reader: ElementReader, table: SpanTable, buffer_bytes: int) -> None:
        self._reader, self._table, self._buffer_bytes = reader, table, buffer_bytes
        self._pool = _threads.Pool("read", reader.blocks.threads)
        self._windows = [Window(reader, table, self._pool) for _ in range(6 if reader.blocks.source.is_remote else 3)]
        self._average = max(table.weight // max(table.count, 1), 1)

    def in_order(self, intervals: list[tuple[int, int]], size: int | None) -> Generator[Rows, None, None]:
        if size is None:  # Nothing needs gathering, so arrays can be views of their blocks.
            for start, stop in intervals:
                yield from self._elements(start, stop)
        else:
            yield from self._steps(self._stretches(intervals, size), size, ahead=len(self._windows))

    def gathered(self, windows: Iterator[Array], size: int | None) -> Generator[Rows, None, None]:
        return self._steps(windows, size, ahead=1)

    def _steps(self, stretches: Iterator[Array], size: int | None, ahead: int) -> Generator[Rows, None, None]:
        chunk = min(max((_BATCHES_BYTES if size else _ELEMENTS_BYTES) // self._average, 1), _CHUNK_ROWS)
        step = size or chunk
        held = Rows(np.empty(0, np.int64), [])
        try:
            for numbers, source in self._loaded(stretches, ahead):
                at = 0
                while at < len(numbers):
                    whole = min(chunk, len(numbers) - at) // step * step if not held.parts else 0
                    chosen = numbers[at : at + (whole or step - len(held.numbers))]
                    part = source.gather(chosen) if isinstance(source, Window) else source[at : at + len(chosen)]
                    at += len(chosen)
                    if size is None or whole:
                        yield Rows(chosen, [part])
                        continue
                    part = part.packed() if isinstance(part, Columns) else part
                    held = Rows(np.concatenate([held.numbers, chosen]), [*held.parts, part])
                    if len(held.numbers) == size:
                        yield held
                        held = Rows(held.numbers[:0], [])
            if held.parts:
                yield held
        finally:
            self._pool.close()

    def _elements(self, start: int, stop: int) -> Iterator[Rows]:
        with closing(self._reader.runs(self._table, start, stop)) as runs:
            for count, elements in runs:
                yield Rows(np.arange(start, start + count), [list(elements)])
                start += count

    def _stretches(self, intervals: list[tuple[int, int]], multiple: int) -> Iterator[Array]:
        """Stretches of whole batches that grow from one block to a few megabytes."""
        table, limit = self._table, 1
        weights = table.columns["weight"].cumsum(dtype=np.int64)
        for start, stop in intervals:
            while start < stop:
                last = min(int(weights.searchsorted(weights[table.locate(start)[0]] + limit - 1)), len(table) - 1)
                count = max((int(table.starts[last + 1]) - start) // multiple, 1) * multiple
                yield np.arange(start, min(start + count, stop))
                start, limit = start + count, min(4 * limit + (1 << 20), _SEQUENTIAL_BYTES, self._buffer_bytes)

    def _loaded(self, stretches: Iterator[Array], ahead: int) -> Iterator[tuple[Array, Window | list[object]]]:
        pending: deque[tuple[Array, Window | None]] = deque()
        turn = 0
        while True:
            while len(pending) < ahead and (numbers := next(stretches, None)) is not None:
                window, turn = self._windows[turn % ahead], turn + 1
                pending.append((numbers, window if window.load(numbers, self._buffer_bytes) else None))
            if not pending:
                return
            numbers, loaded = pending.popleft()
            if loaded is None:
                yield from scattered(self._reader, self._table, numbers, self._buffer_bytes)
            else:
                yield numbers, loaded
