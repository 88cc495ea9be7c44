"""Calls `preprocess` and stores what it gives. Drivers and workers both use it."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from time import perf_counter
from types import GeneratorType
from typing import Any

from snapshot.errors import FingerprintError, UsageError
from snapshot.formats.inputs import Input, InputId
from snapshot.inputs import callers
from snapshot.inputs.recorder import Recorder
from snapshot.keys import randomness
from snapshot.readers.summary import brief
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.drafts import Drafts
from snapshot.writers.pipeline.items import UNKNOWN, Item
from snapshot.writers.shards.writer import ShardWriter

_GROUPED_TOGETHER = 48  # Items. The code that groups them then stays in the processor's cache.
_END = object()

callers.calls_pipelines(__name__)


def describe(item: Item) -> str:
    return f"source item {item.position} ({brief(item.value)})"


class Computer:
    def __init__(
        self,
        preprocess: Callable[..., Any],
        in_batches: bool,
        writer: ShardWriter,
        recorder: Recorder,
        state: CarriedState,
    ) -> None:
        self._preprocess, self._buffer = preprocess, writer.rows
        self._step, self._ownership = recorder.item_step, recorder.ownership
        self.state, self._generators = state, state.reach.generators
        self.drafts = Drafts(writer.lock, recorder, in_batches)
        self.rows = 0  # Added so far, those of the item in flight included.
        self._ended = 0.0
        self.seconds = 0.0  # Of the item in flight, or the last one.

    def _run(self, function: Callable[[Any], Any], argument: Any) -> Any:
        marks = [randomness.mark(generator) for generator, _ in self._generators] if self._generators else None
        started = perf_counter()
        try:
            result = self._step(function, argument)
        finally:
            self._ended = perf_counter()
            self.seconds += self._ended - started
        if marks:
            self._check_generators(marks)
        return result

    def _check_generators(self, marks: list[Any]) -> None:
        for (generator, where), before in zip(self._generators, marks):
            if randomness.mark(generator) != before:
                raise FingerprintError(
                    f"`preprocess` advances a random generator ({where}), so each result would depend on the items "
                    "before it. Make a generator inside it with a seed for each item, or draw after the cache "
                    "with ds.iterate(transform=...)."
                )

    def call(self, item: Item) -> Any:
        """One element, already stored, or a generator for `expand`."""
        self.seconds = 0.0
        if item.names:
            self._ownership.begin([item.names])
        result = self._run(self._preprocess, item.value)
        if type(result) is not GeneratorType:
            self._buffer.add(result)
            self.rows = stop = self.rows + 1
            self._finish(item, self._ownership.end_one(item.names), stop - 1)
        return result

    def expand(self, item: Item, results: Generator[Any, None, None]) -> Iterator[Any]:
        start = self.rows
        while (element := self._run(_next_or_end, results)) is not _END:
            self._buffer.add(element)
            self.rows += 1
            yield element
        self._finish(item, self._ownership.end_one(item.names), start)

    def call_batch(self, items: list[Item]) -> list[Any]:
        self.seconds = 0.0
        self._ownership.begin([item.names for item in items])
        results = self._run(partial(batch_results, self._preprocess), [item.value for item in items])
        self.seconds /= len(items)
        for item, result, owned in zip(items, results, self._ownership.end()):
            self._buffer.add(result)
            self.rows += 1
            self._finish(item, owned, self.rows - 1)
        return results  # type: ignore[no-any-return]

    def _finish(self, item: Item, owned: dict[InputId, Input], start: int) -> None:
        state, finished = self.state, self.drafts.finished
        if self._ended > state.next_deep_check:
            state.check_deeply()
        digest = UNKNOWN if state.carries() else item.digest
        finished.append((item.position, digest, item.is_fleeting, self.seconds, owned, start, self.rows))
        if len(finished) >= _GROUPED_TOGETHER:
            self.drafts.catch_up()


def _next_or_end(results: Iterator[Any]) -> Any:
    return next(results, _END)


def batch_results(preprocess: Callable[..., Any], values: list[Any]) -> list[Any]:
    count, returned = len(values), preprocess(values)
    is_sequence = (
        hasattr(returned, "__iter__") and not hasattr(returned, "keys") and not isinstance(returned, str | bytes)
    )
    results = list(returned) if is_sequence else []
    if len(results) != count:
        raise UsageError(
            f"With preprocess_batch, `preprocess` must return one element for each item, but for {count} items it "
            f"returned {len(results) if is_sequence else 'a ' + type(returned).__name__}."
        )
    return results
