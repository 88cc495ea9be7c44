"""A pipeline with no storage involved, for mode="passthrough"."""

import copy
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import islice
from types import GeneratorType
from typing import Any

from snapshot._copies import Keeper, as_given, detached
from snapshot.errors import warn
from snapshot.formats.manifest import Failure
from snapshot.keys.recipe import Recipe
from snapshot.readers.summary import count_of_failures
from snapshot.writers.pipeline.failures import FirstItems, failure_of, name_items
from snapshot.writers.pipeline.feeding.batches import WrongCount, batch_results
from snapshot.writers.pipeline.feeding.columns import Batch, by_columns
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item
from snapshot.writers.pipeline.feeding.source import items_of
from snapshot.writers.pipeline.overlapping.awaiting import blocking
from snapshot.writers.pipeline.overlapping.call_threads import CallThreads

_AHEAD = 4  # Rounds of calls that may be made before the consumer has asked for them.


def uncached(recipe: Recipe, is_quiet: bool = False) -> Generator[Any, None, None]:
    values = items_of(recipe)
    if recipe.preprocess is None:
        yield from values
        return
    run = _Run(recipe)
    if recipe.concurrency > 1:
        yield from run.overlapping(run.calls(values))
    else:
        for items in run.calls(values):
            yield from run.elements(items)
    if run.failures and not is_quiet:
        warn(count_of_failures(run.failures))


class _Run:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._ignored, self._first_items = recipe, {id(value) for value in recipe.ignore}, FirstItems()
        self.failures: list[Failure] = []

    def copy(self, value: Any) -> Any:
        return detached(value, self._ignored)

    def calls(self, values: Iterator[Any]) -> Iterator[list[Item]]:
        """The items of each call. They are copies if the source goes on before they are used."""
        recipe, numbered = self._recipe, enumerate(values)
        if not recipe.batch and recipe.concurrency == 1:
            yield from ([Item(position, value, UNKNOWN, ())] for position, value in numbered)
            return
        keeper, overlaps = Keeper(self._ignored), recipe.concurrency > 1
        while kept := [(position, *keeper.keep(value)) for position, value in islice(numbered, recipe.batch or 1)]:
            yield [Item(position, as_given(value, spares, overlaps), UNKNOWN, ()) for position, value, spares in kept]

    def overlapping(self, calls: Iterator[list[Item]]) -> Iterator[Any]:
        limit, answers = self._recipe.concurrency, deque[Future[list[Any]]]()
        with closing(CallThreads(limit)) as threads:
            for items in calls:
                answers.append(Future())
                threads.submit(partial(self._answer, items, answers[-1]))
                while answers and (answers[0].done() or len(answers) > _AHEAD * limit):
                    yield from answers.popleft().result()
            while answers:
                yield from answers.popleft().result()

    def _answer(self, items: list[Item], answer: Future[list[Any]]) -> None:
        try:
            answer.set_result(list(map(self.copy, self.elements(items))))
        except BaseException as error:
            answer.set_exception(error)

    def _results(self, items: list[Item]) -> Any:
        recipe = self._recipe
        assert recipe.preprocess is not None
        preprocess = blocking(recipe.preprocess)
        if recipe.columns:
            return self._of_columns(by_columns(preprocess, recipe.skips), items[0].value)
        if recipe.batch:
            return batch_results(preprocess, [self.copy(i.value) if recipe.skips else i.value for i in items])
        if type(result := preprocess(items[0].value)) is not GeneratorType:
            return [result]
        return list(map(copy.deepcopy, result)) if recipe.skips else result

    def _of_columns(self, function: Callable[[Batch], Iterator[Any]], batch: Batch) -> list[Any]:
        elements = list(function(batch))
        for failure, error in batch.skipped:
            self.failures.append(failure._replace(position=batch.first + failure.position))
            self._first_items.note_failure(batch.first + failure.position, lambda: error)  # noqa: B023
        return elements

    def elements(self, items: list[Item]) -> Iterator[Any]:
        try:
            yield from self._results(items)
            return
        except Exception as error:
            name_items(error, items)
            if not self._recipe.skips or self._recipe.columns or isinstance(error, WrongCount):
                raise
            failed = error
        if len(items) > 1:
            yield from self.elements(items[: len(items) // 2])
            yield from self.elements(items[len(items) // 2 :])
        else:
            self.failures.append(failure_of(items[0], failed))
            self._first_items.note_failure(items[0].position, lambda: failed)
