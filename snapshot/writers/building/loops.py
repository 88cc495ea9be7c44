"""The loops that take a pipeline step by step on the caller's thread, and store each element before they yield it."""

import copy
import time
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice
from types import GeneratorType
from typing import Any, NamedTuple

from snapshot.formats.blocks.rows import RowBuffer
from snapshot.formats.manifest import Unit
from snapshot.formats.spans import Span
from snapshot.formats.values.limits import Refusal
from snapshot.readers.elements import ElementReader
from snapshot.writers.pipeline.computer import Computer, SkippedItem
from snapshot.writers.pipeline.draws import Draws
from snapshot.writers.pipeline.failures import refusal_of
from snapshot.writers.pipeline.feeding.columns import Batch
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.feeding.source import Source
from snapshot.writers.reuse.journal import Journal
from snapshot.writers.sharing.schedule import HeldResult, Schedule

_LONG_ITEM_SECONDS = 1.0  # The next one may hold the interpreter's lock as long, and stall the timer.
_MAX_UNITS_BEHIND_A_BATCH = 4096  # They wait in memory, and their consumer waits too.


class Looks(NamedTuple):
    """For what is too costly to check at every step. Around some, a loop takes `draws.marks` and calls `after_step`."""

    draws: Draws
    then: Callable[[], None]

    def after_step(self, marks: list[bytes]) -> None:
        self.draws.note(marks)
        self.then()


class Reused:
    """Gives the elements that did not go through this process's writer, if they are wanted, and counts them."""

    def __init__(self, reader: ElementReader, streams: bool) -> None:
        self._reader, self.streams = reader, streams
        self.count = 0

    def elements(self, spans: list[Span]) -> Generator[Any, None, None]:
        reader = self._reader
        self.count += sum(span.rows for span in spans)
        if self.streams and len(spans) > 2:  # Worth threads. The next unit's few rows are likely in a cached block.
            for span, columns in reader.blocks.stream(spans):
                yield from reader.decode(span, columns)
        elif self.streams:
            for span in spans:
                yield from reader.copies(span)


def without_preprocess(
    elements: Iterator[Any], source: Source, rows: RowBuffer, journal: Journal, looks: Looks, streams: bool
) -> Generator[Any, None, None]:
    count, is_stateful = 0, source.is_stateful
    while True:
        marks, before, stride = looks.draws.marks(), count, looks.draws.steps_to_next_look(count)
        for element in islice(elements, stride):
            rows.add(element)
            if marks:
                looks.after_step(marks)
                marks = []
            count += 1
            if is_stateful and (state := source.state()):
                journal.mark = count, state
            if streams:
                try:
                    yield element
                except GeneratorExit:
                    if is_stateful and (state := source.state(force=True)):
                        journal.mark = count, state
                    raise
        if count - before < stride:
            return


def _all_or_none(elements: Iterator[Any]) -> list[Any]:
    """An item's elements wait until it has ended well. They are copied, because its generator may refill them."""
    held = []
    for element in elements:
        if type(element) is SkippedItem:
            return []
        held.append(copy.deepcopy(element))
    return held


class ItemLoop:
    """Its `steps` are an `Item` to compute, a stored `Unit`, or None when all work in hand must be finished."""

    def __init__(
        self, source: Source, feed: Feed, computer: Computer, reused: Reused, looks: Looks, streams: bool
    ) -> None:
        self._source, self._feed, self._computer = source, feed, computer
        self._reused, self._looks, self._streams = reused, looks, streams

    def _state_after(self, item: Item) -> bytes:
        """The source's state, unless it has been read further."""
        return self._source.state() if self._feed.position == item.position + 1 else b""

    def one_by_one(
        self, steps: Iterator[Any], record: Callable[[], None], record_interval: Callable[[], float]
    ) -> Generator[Any, None, None]:
        computer, looks, streams, is_stateful = self._computer, self._looks, self._streams, self._source.is_stateful
        count, next_look, recorded_at, marks = 0, 1, time.monotonic(), looks.draws.marks()
        for step in steps:
            if type(step) is not Item:
                yield from self._reused.elements(step.spans) if step else ()
                marks = marks and looks.draws.marks()
                continue
            state = self._state_after(step) if is_stateful else b""
            try:
                result = computer.call(step)
                if type(result) is GeneratorType:
                    elements = computer.expand(step, result)
                    if type(step.value) is Batch:  # It is all computed, so a consumer that stops need not lose it.
                        elements = iter(list(elements))
                    for element in _all_or_none(elements) if streams and computer.skips else elements:
                        if marks:
                            looks.after_step(marks)
                            marks = []
                        if streams:
                            yield element
            except Refusal as refusal:
                raise refusal_of(refusal, step, f"element {self._reused.count + computer.rows}") from None
            if marks:
                looks.after_step(marks)
                marks = []
            if state:
                computer.drafts.attach_state(step.position, state)
            if computer.seconds > _LONG_ITEM_SECONDS and time.monotonic() - recorded_at > record_interval():
                recorded_at = time.monotonic()
                record()
            if streams and type(result) is not GeneratorType and type(result) is not SkippedItem:
                yield result
            count += 1
            if count >= next_look:
                next_look, marks = count + looks.draws.steps_to_next_look(count), looks.draws.marks()

    def in_batches(self, steps: Iterator[Any], schedule: Schedule) -> Generator[Any, None, None]:
        """Stored results that lie between the items of a batch wait for it, unless items may change the state."""
        waiting: list[Item | Unit | HeldResult] = []
        items: list[Item] = []
        is_across_results = False
        schedule.has_items_waiting = lambda: bool(items)
        for step in chain(steps, [None]):
            if step is not None:
                waiting.append(step)
                if type(step) is Item:
                    items.append(self._feed.kept(step))
                    is_across_results = len(waiting) > len(items)
            is_full = len(items) == schedule.batch or len(waiting) - len(items) > _MAX_UNITS_BEHIND_A_BATCH
            ends_early = type(step) is HeldResult and not schedule.may_batch_across_results
            if step is None or not items or is_full or ends_early:
                results = iter(self._batch(items) if items else ())
                if items and is_across_results:
                    schedule.check_batch_across_results()
                for entry in waiting:
                    for result in [next(results)] if type(entry) is Item else self._stored(entry, schedule):
                        if self._streams and type(result) is not SkippedItem:
                            yield result
                waiting, items = [], []

    def _stored(self, entry: Any, schedule: Schedule) -> Iterator[Any]:
        unit = schedule.release(entry) if type(entry) is HeldResult else entry
        if unit is not None:
            yield from self._reused.elements(unit.spans)
            return
        for start in range(0, len(entry.match.items), schedule.batch):
            yield from self._batch(entry.match.items[start : start + schedule.batch])

    def _batch(self, items: list[Item]) -> list[Any]:
        state, marks = self._state_after(items[-1]), self._looks.draws.marks()
        results = self._computer.call_batch(items)
        self._computer.drafts.attach_state(items[-1].position, state)
        self._looks.after_step(marks)
        return results
