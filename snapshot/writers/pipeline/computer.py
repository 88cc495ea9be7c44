"""Calls `preprocess` and stores what it gives. Drivers and workers both use it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from time import perf_counter
from types import GeneratorType
from typing import Any, NamedTuple, TypeAlias

from snapshot._copies import as_given, detached
from snapshot.errors import FingerprintError
from snapshot.formats.inputs import Input, InputId
from snapshot.formats.manifest import PlaceInBatch, Transition
from snapshot.inputs import callers
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.entries.plan import AtIndex
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk import randomness
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.drafts import Drafts, FinishedItem
from snapshot.writers.pipeline.failures import failure_of, name_items
from snapshot.writers.pipeline.feeding.batches import WrongCount, batch_results
from snapshot.writers.pipeline.feeding.columns import Batch, by_columns
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.overlapping.awaiting import blocking
from snapshot.writers.pipeline.states import START, under
from snapshot.writers.shards.writer import ShardWriter

_GROUPED_TOGETHER = 48  # Items. The code that groups them then stays in the processor's cache.
_END = object()

Step: TypeAlias = Callable[[Callable[[Any], Any], Any], Any]  # Calls a function with an argument.

for _module in (__name__, AtIndex.__module__, batch_results.__module__):
    callers.calls_pipelines(_module)


class SkippedItem(NamedTuple):
    error: Exception


class Computer:
    def __init__(
        self,
        recipe: Recipe,
        writer: ShardWriter,
        recorder: Recorder,
        state: CarriedState,
        on_skipped: Callable[[int, Exception], None],
        is_in_worker: bool = False,
        has_records: bool = False,
    ) -> None:
        """Records may be very many, so those of a batch are grouped as single items are."""
        assert recipe.preprocess is not None
        self.has_batches, self._buffer = bool(recipe.batch), writer.rows
        function = blocking(recipe.preprocess)
        if recipe.columns:
            function = by_columns(function, recipe.skips)
        self._function = partial(batch_results, function) if recipe.batch else function
        self.skips = recipe.skips and not recipe.columns  # Of a batch of columns only single rows are left out.
        self._on_skipped, self._ignored = on_skipped, {id(value) for value in recipe.ignore}
        self._step, self._ownership, self._call = (
            recorder.item_step,
            recorder.ownership,
            recorder.threads.calls.of_driver,
        )
        self._note_blind_spot = recorder.note_blind_spot
        # A dataset's own generator is state like any other, as long as its items run in order.
        may_draw = recipe.dataset is not None and not is_in_worker and recipe.concurrency == 1
        self.state, self._generators = state, [] if may_draw else state.reach.generators
        self._before: bytes | None = START  # The state before the call in flight,
        self._after: bytes | None = START  # and after it.
        recorder.imports.watchers.append(state)
        self.drafts = Drafts(writer.lock, recorder, in_batches=bool(recipe.batch) and not has_records)
        if recipe.columns:
            self.drafts.keep_apart()
        self.rows = 0  # Added so far, those of the item in flight included.
        self.inputs: dict[int, dict[InputId, Input]] | None = None  # If set, it gets each item's own, by position.
        self._ended = 0.0
        self.seconds = 0.0  # Of the item in flight, or the last one.

    def _guarded(self, step: Step, function: Callable[[Any], Any], argument: Any, items: Sequence[Item]) -> Any:
        """`SkippedItem` if it raises and that is allowed."""
        marks = [randomness.mark(generator) for generator, _ in self._generators] if self._generators else None
        try:
            result = step(function, argument)
        except Exception as error:
            name_items(error, items)
            if not self.skips or isinstance(error, WrongCount):
                raise
            result = SkippedItem(error)
        if marks:
            self._check_generators(marks)
        return result

    def _run(self, function: Callable[[Any], Any], argument: Any, items: Sequence[Item]) -> Any:
        started = perf_counter()
        result = self._guarded(self._step, function, argument, items)
        self._ended = perf_counter()
        self.seconds += self._ended - started
        return result

    def copy_of(self, value: Any) -> Any:
        return detached(value, self._ignored)

    def _values(self, items: list[Item], source_goes_on: bool) -> list[Any]:
        """A batch that may be tried again gets copies, which it may spoil."""
        values = [as_given(item.value, item.spares, source_goes_on) for item in items]
        return list(map(self.copy_of, values)) if self.skips and self.has_batches else values

    def _check_generators(self, marks: list[Any]) -> None:
        for (generator, where), before in zip(self._generators, marks):
            if randomness.mark(generator) != before:
                raise FingerprintError(
                    f"`preprocess` advances a random generator ({where}), so each result would depend on the items "
                    "before it. Make a generator inside it with a seed for each item, or draw after the cache "
                    "with ds.iterate(transform=...)."
                )

    def call(self, item: Item) -> Any:
        """One element, already stored; a generator for `expand`; or `SkippedItem`."""
        self.seconds, self._before = 0.0, self.state.digest
        if item.names:
            self._ownership.begin(self._call, [item.names])
        value = as_given(item.value, item.spares, source_goes_on=False) if item.spares else item.value
        result = self._run(self._function, value, (item,))
        if type(result) is SkippedItem:
            self._skip(item, self._end_one(item), result.error)
        elif type(result) is not GeneratorType:
            self._buffer.add(result)
            self.rows = stop = self.rows + 1
            self._finish(item, self._end_one(item), stop - 1)
        return result

    def expand(self, item: Item, results: Generator[Any, None, None]) -> Iterator[Any]:
        """If it ends with `SkippedItem`, no unit names the rows before that."""
        start = self.rows
        while (element := self._run(_next_or_end, results, (item,))) is not _END:
            if type(element) is SkippedItem:
                self._skip(item, self._end_one(item), element.error)
                yield element
                return
            self._buffer.add(element)
            self.rows += 1
            yield element
        self._finish(item, self._end_one(item), start)

    def _end_one(self, item: Item) -> dict[InputId, Input]:
        owned = self._ownership.end_one(self._call, item.names)
        self._after = self.state.after_call(item.position, item.position, self._ended)
        return owned

    def call_batch(self, items: list[Item]) -> list[Any]:
        """A batch that fails is halved until the bad items are alone."""
        self.seconds, before, half = 0.0, self.state.digest, len(items) // 2
        self._ownership.begin(self._call, [item.names for item in items])
        results = self._run(self._function, self._values(items, source_goes_on=False), items)
        self.keep(items, results, self._ownership.end(self._call), before, self.seconds)
        if type(results) is not SkippedItem:
            return results  # type: ignore[no-any-return]
        return self.call_batch(items[:half]) + self.call_batch(items[half:]) if half else [results]

    def apply(self, items: list[Item], step: Step) -> Any:
        """On any thread: one call, which `step` makes. Nothing is stored."""
        values = self._values(items, source_goes_on=True)
        return self._guarded(step, self._function, values if self.has_batches else values[0], items)

    def keep(
        self, items: list[Item], results: Any, inputs: list[dict[InputId, Input]], before: bytes | None, seconds: float
    ) -> None:
        """Stores an element for each item of a batch, or all those of one item. Of a failed batch nothing is kept."""
        self._before, self.seconds = before, seconds / len(items)
        self._after = self.state.after_call(items[0].position, items[-1].position, perf_counter())
        if len(items) > 1 and self.state.can_change_back and self._after == before:
            self._after = None
        if type(results) is SkippedItem:
            if len(items) == 1:
                self._skip(items[0], inputs[0], results.error)
            return
        if not self.has_batches:
            self._add(items[0], results, inputs[0])
            return
        if deed := self.state.padding.deed(results):
            self._note_blind_spot("state", deed)
        for offset, (item, result, owned) in enumerate(zip(items, results, inputs)):
            self.drafts.batches[item.position] = PlaceInBatch(items[0].position, offset, len(items))
            self._add(item, [result], owned)

    def _add(self, item: Item, elements: list[Any], owned: dict[InputId, Input]) -> None:
        start = self.rows
        for element in elements:
            self._buffer.add(element)
            self.rows += 1
        self._finish(item, owned, start)

    def _skip(self, item: Item, owned: dict[InputId, Input], error: Exception) -> None:
        self.drafts.failures[item.position] = failure_of(item, error)
        self._finish(item, owned, self.rows)
        self._on_skipped(item.position, error)

    def _finish(self, item: Item, owned: dict[InputId, Input], start: int) -> None:
        finished, before, after = self.drafts.finished, self._before, self._after
        digest = item.digest if before is START is after else under(None if after is None else before, item.digest)
        if before != after and before is not None and after is not None:
            self.drafts.transitions[item.position] = Transition(before, after)
        skipped = sorted(item.value.skipped, key=lambda row: row.failure) if type(item.value) is Batch else ()
        if skipped:
            self.drafts.skipped[item.position] = tuple(row.failure for row in skipped)
        steady_state = before if before == after else None
        finished.append(
            FinishedItem(
                item.position,
                digest,
                item.is_fleeting,
                item.starts_file,
                steady_state,
                self.seconds,
                owned,
                start,
                self.rows,
            )
        )
        for failure, error in skipped:
            self._on_skipped(item.value.first + failure.position, error)
        if self.inputs is not None:
            self.inputs[item.position] = owned
        if len(finished) >= _GROUPED_TOGETHER:
            self.drafts.catch_up()


def _next_or_end(results: Iterator[Any]) -> Any:
    return next(results, _END)
