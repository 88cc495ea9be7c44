"""Holds the blocks of many elements in one piece of memory, so that any of them can be gathered by column."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, TypeAlias

import numpy as np

from snapshot import _memory, _threads
from snapshot.formats import columns as column_sets
from snapshot.formats.columns import Columns
from snapshot.formats.ipc import ALIGNMENT
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.wire import Array
from snapshot.readers.elements import ElementReader

Part: TypeAlias = Columns | list[Any]  # Consecutive rows of a batch: by column if they have one structure.

_SLACK_BYTES = 1 << 16  # Lets a gather of fixed width read past the last row.
_BLOCK_ALLOWANCE_BYTES = 24 << 20
_CHUNK = 1 << 20


def _spans_of(table: SpanTable, numbers: Array) -> Array:
    if len(numbers) == table.count:
        return np.arange(len(table))
    first, last = table.locate(int(numbers.min()))[0], table.locate(int(numbers.max()))[0]
    starts, wanted = table.starts[first : last + 1], np.zeros(last + 1 - first, bool)
    for at in range(0, len(numbers), _CHUNK):
        wanted[starts.searchsorted(np.sort(numbers[at : at + _CHUNK]), "right") - 1] = True
    return np.flatnonzero(wanted) + first


class Window:
    """Reusable memory. `load` starts reading on the pool's threads, and `gather` waits for that."""

    def __init__(self, reader: ElementReader, table: SpanTable, pool: _threads.Pool) -> None:
        self._reader, self._table, self._pool = reader, table, pool
        self._memory = np.empty(0, np.uint8)
        self._indexes = np.empty(0, np.int64)
        self._spans: list[Span] = []
        self._blocks: list[Span] = []  # One span for each block, in the order of their places.
        self._places: dict[tuple[str, int], int] = {}
        self._jobs: list[Future[Any]] = []
        self._pid = 0
        self._groups: list[Columns] = []
        self._group_of = self._shifts = self._starts = self._indexes
        self._is_flat = False  # Whether one shift takes every element's number to its row in the one group.

    def load(self, numbers: Array, budget: int) -> bool:
        """False, with nothing read, if their blocks would take far more than `budget`."""
        indexes = _spans_of(self._table, numbers)
        if self._groups and np.isin(indexes, self._indexes).all():
            return True
        wanted = self._table.pick(indexes)
        spans = sorted({span.block: span for span in wanted}.values())
        ends = np.cumsum([0] + [-(-span.raw_size // ALIGNMENT) * ALIGNMENT for span in spans]).tolist()
        if ends[-1] > 2 * budget + _BLOCK_ALLOWANCE_BYTES and len(spans) > 2:
            return False
        self._groups, self._indexes, self._spans, self._blocks = [], indexes, wanted, spans
        self._places = {span.block: start for span, start in zip(spans, ends)}
        if len(self._memory) < ends[-1] + _SLACK_BYTES:
            self._memory = np.empty(0, np.uint8)
            self._memory = _memory.take(ends[-1] + ends[-1] // 16 + _SLACK_BYTES)
        self._read()
        return True

    def _read(self) -> None:
        blocks, self._pid, self._jobs = self._reader.blocks, os.getpid(), []
        for run in blocks.requests(self._blocks):
            targets = [self._memory[self._places[span.block] :][: span.raw_size] for span in run]
            self._jobs.append(self._pool.submit(blocks.fill, run, targets))

    def _finish(self) -> None:
        if self._pid != os.getpid():
            self._read()
        while self._jobs:  # Parsing meanwhile would only keep the threads waiting for the interpreter's lock.
            self._jobs.pop().result()
        parts: dict[str, list[Columns]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        groups, bases = [], []
        for span in self._spans:
            text = span.shard.structure
            parts[text].append(self._reader.blocks.parse(span, self._memory, self._places[span.block]))
            groups.append(list(parts).index(text))
            bases.append(sizes[text])
            sizes[text] += span.rows
        self._starts = self._table.starts[self._indexes]
        self._group_of, self._shifts = np.array(groups), np.array(bases) - self._starts
        self._is_flat = len(parts) == 1 and bool((self._shifts == self._shifts[0]).all())
        self._groups = [column_sets.concatenate(group) for group in parts.values()]

    def gather(self, numbers: Array) -> Part:
        """Columns are views of this window until they are packed."""
        if not self._groups:
            self._finish()
        if self._is_flat:
            return self._groups[0].select(numbers + self._shifts[0])
        where = self._starts.searchsorted(numbers, "right") - 1
        rows, groups = numbers + self._shifts[where], self._group_of[where]
        if (groups == groups[0]).all():
            return self._groups[int(groups[0])].select(rows)
        elements: list[Any] = [None] * len(numbers)
        for group in np.unique(groups).tolist():
            places = np.flatnonzero(groups == group)
            for place, element in zip(
                places.tolist(), self._groups[group].select(rows[places]).packed().elements(self._reader.resolver)
            ):
                elements[place] = element
        return elements


def scattered(
    reader: ElementReader, table: SpanTable, numbers: Array, budget: int
) -> Iterator[tuple[Array, list[Any]]]:
    """Elements that lie thinly in many blocks, as after many edits, or that are far larger than the average.

    They are picked out as the blocks stream by, as many at a time as fit the budget.
    """
    where = table.starts.searchsorted(numbers, "right") - 1
    sizes = (table.columns["weight"][where] // table.columns["rows"][where]).cumsum(dtype=np.int64)
    for chosen in np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(sizes // budget)) + 1):
        by_span = chosen[np.argsort(where[chosen], kind="stable")]
        indexes, firsts = np.unique(where[by_span], return_index=True)
        elements: list[Any] = [None] * len(chosen)
        stream = reader.blocks.stream(table.pick(indexes))
        for (span, columns), index, places in zip(stream, indexes, np.split(by_span, firsts[1:])):
            picked = columns.select(numbers[places] - table.starts[index]).packed()
            for place, element in zip((places - chosen[0]).tolist(), reader.decode(span, picked)):
                elements[place] = element
        yield numbers[chosen], elements
