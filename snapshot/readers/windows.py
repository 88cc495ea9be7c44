"""Reading a window: it holds the blocks of many elements in one piece of memory, to be gathered by column."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from snapshot import _memory, _threads
from snapshot.formats.blocks import columns as column_sets
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.blocks.ipc import ALIGNMENT
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.wire import Array
from snapshot.readers.opened import Opened
from snapshot.readers.rows import Cursor, Part

_SLACK_BYTES = 1 << 16  # Lets a gather of fixed width read past the last row.
_BLOCK_ALLOWANCE_BYTES = 24 << 20
_CHUNK = 1 << 20

_Block: TypeAlias = tuple[str, tuple[str, int]]  # The path of its version, and its `Span.block`.


def _spans_of(table: SpanTable, numbers: Array) -> Array:
    if len(numbers) == table.count:
        return np.arange(len(table))
    first, last = table.locate(int(numbers.min()))[0], table.locate(int(numbers.max()))[0]
    starts, wanted = table.starts[first : last + 1], np.zeros(last + 1 - first, bool)
    for at in range(0, len(numbers), _CHUNK):
        wanted[starts.searchsorted(np.sort(numbers[at : at + _CHUNK]), "right") - 1] = True
    return np.flatnonzero(wanted) + first


class Window:
    """Reusable memory. Ask for a `cursor` in any number of versions, call `load`, and then take from the cursors.

    All the blocks lie in one piece of memory, so that the columns of several versions can be joined without a copy.
    """

    def __init__(self, pool: _threads.Pool) -> None:
        self._pool, self._memory = pool, np.empty(0, np.uint8)
        self._asked: dict[str, list[_Cursor]] = defaultdict(list)  # By the version's path.
        self._held: dict[str, _Held] = {}

    def cursor(self, opened: Opened, numbers: Array, is_random: bool) -> Cursor:
        """`is_random` says that other windows will come back to the same blocks."""
        self._asked[opened.version.path].append(cursor := _Cursor(opened, numbers, is_random))
        return cursor

    def _wanted(self) -> dict[str, tuple[list["_Cursor"], Array]]:
        """For each version, its cursors and the spans that they need."""
        asked, self._asked = self._asked, defaultdict(list)
        return {
            path: (cursors, np.unique(np.concatenate([_spans_of(c.opened.spans, c.numbers) for c in cursors])))
            for path, cursors in asked.items()
        }

    def load(self, budget: int) -> None:
        """Starts reading on the pool's threads. A version whose blocks would far pass `budget` is read otherwise."""
        wanted = self._wanted()
        if not all(path in self._held and self._held[path].has(indexes) for path, (_, indexes) in wanted.items()):
            present = {(path, block): at for path, held in self._held.items() for block, at in held.present().items()}
            self._held, size = {}, 0
            sizes = {path: _size(cursors[0].opened.spans, indexes) for path, (cursors, indexes) in wanted.items()}
            for path in sorted(sizes, key=sizes.__getitem__):
                (first, *_), indexes = wanted[path]
                room = (1 if first.is_random else 2) * budget + _BLOCK_ALLOWANCE_BYTES
                if size + sizes[path] <= room or len(indexes) <= 2:
                    self._held[path] = _Held(first.opened, indexes, self._pool)
                    size += sizes[path]
            self._fill(present, size)
        for path, (cursors, _) in wanted.items():
            for cursor in cursors:
                cursor.start(self._held.get(path), budget)

    def _fill(self, present: dict[_Block, int], size: int) -> None:
        """Blocks that the last window had stay where they are, as those of a part that a mix repeats."""
        sizes = {(path, s.block): _aligned(s.raw_size) for path, held in self._held.items() for s in held.blocks}
        kept = {block: at for block, at in present.items() if block in sizes}
        places, end = _arranged(sizes, kept)
        if end + _SLACK_BYTES > len(self._memory):
            places, kept = _arranged(sizes, {})[0], {}
            if size + _SLACK_BYTES > len(self._memory):
                self._memory = np.empty(0, np.uint8)
                self._memory = _memory.take(size + size // 4 + _SLACK_BYTES)  # Only pages in use cost anything.
        for path, held in self._held.items():
            missing = [span for span in held.blocks if (path, span.block) not in kept]
            held.read(self._memory, {span.block: places[path, span.block] for span in held.blocks}, missing)

    def download(self) -> None:
        """In place of `load`: has the blocks brought into the local cache, where there is one with room for them."""
        for (first, *_), indexes in self._wanted().values():
            if (downloads := first.opened.downloads) is not None and not first.is_random and downloads.slots.all_fit():
                spans = sorted({span.block: span for span in first.opened.spans.pick(indexes)}.values())
                for run in first.opened.reader.blocks.requests(spans):
                    self._pool.submit(downloads.fetch, run)


def _aligned(size: Any) -> Any:
    return size + -size % ALIGNMENT


def _size(table: SpanTable, indexes: Array) -> int:
    firsts = np.unique(table.places[indexes], return_index=True)[1]
    return int(_aligned(table.columns["raw_size"][indexes[firsts]].astype(np.int64)).sum())


def _arranged(sizes: dict[_Block, int], kept: dict[_Block, int]) -> tuple[dict[_Block, int], int]:
    """A place for each block, and the end of the last new one. New ones fill the gaps between those `kept`."""
    places, end = dict(kept), 0
    ahead = sorted(((at, at + sizes[block]) for block, at in kept.items()), reverse=True)
    for block, size in sizes.items():
        if block not in kept:
            while ahead and end + size > ahead[-1][0]:
                end = ahead.pop()[1]
            places[block], end = end, end + size
    return places, end


class _Cursor:
    def __init__(self, opened: Opened, numbers: Array, is_random: bool) -> None:
        self.opened, self.numbers, self.is_random = opened, numbers, is_random
        self._at = 0
        self._gather: Callable[[Array], Part]

    def start(self, held: "_Held | None", budget: int) -> None:
        if held is not None:
            self._gather = held.gather
        elif self.is_random and self.opened.picker.unpacked.holds_all():
            self._gather = self.opened.picker.columns
        else:
            elements = chain.from_iterable(_scattered(self.opened, self.numbers, budget))
            self._gather = lambda numbers: list(islice(elements, len(numbers)))

    def take(self, count: int) -> Part:
        self._at += count
        return self._gather(self.numbers[self._at - count : self._at])


class _Held:
    """The blocks of some spans of one version, in a window's memory."""

    def __init__(self, opened: Opened, indexes: Array, pool: _threads.Pool) -> None:
        self._reader, self._table, self._pool = opened.reader, opened.spans, pool
        self._indexes, self._spans = indexes, opened.spans.pick(indexes)
        self.blocks = sorted({span.block: span for span in self._spans}.values())  # One span for each.
        self._places: dict[tuple[str, int], int] = {}
        self._memory = np.empty(0, np.uint8)
        self._jobs: list[Future[Any]] = []
        self._pid = 0
        self._groups: list[Columns] = []  # One for each structure.
        self._group_of = self._shifts = self._starts = indexes
        self._is_flat = False  # Whether one shift takes every element's number to its row in the one group.

    def has(self, indexes: Array) -> bool:
        return bool(self._groups) and bool(np.isin(indexes, self._indexes).all())

    def present(self) -> dict[tuple[str, int], int]:
        """The places of its blocks, once they have all been read and verified."""
        return self._places if self._groups else {}

    def read(self, memory: Array, places: dict[tuple[str, int], int], missing: list[Span]) -> None:
        blocks, self._pid, self._jobs = self._reader.blocks, os.getpid(), []
        self._memory, self._places = memory, places
        for run in blocks.requests(missing):
            targets = [memory[places[span.block] :][: span.raw_size] for span in run]
            self._jobs.append(self._pool.submit(blocks.fill, run, targets))

    def _finish(self) -> None:
        if self._pid != os.getpid():
            self.read(self._memory, self._places, self.blocks)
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


def _scattered(opened: Opened, numbers: Array, budget: int) -> Iterator[list[Any]]:
    """Elements that lie thinly in many blocks, as after many edits, or that are far larger than the average.

    They are picked out as the blocks stream by, as many at a time as fit the budget.
    """
    reader, table = opened.reader, opened.spans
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
        yield elements
