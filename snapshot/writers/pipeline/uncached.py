"""A pipeline with no storage involved, for mode="passthrough"."""

import copy
from collections.abc import Generator, Iterator
from itertools import islice
from types import GeneratorType
from typing import Any

from snapshot.errors import warn
from snapshot.formats.manifest import Failure
from snapshot.keys.recipe import Recipe
from snapshot.readers.summary import count_of_failures
from snapshot.writers.pipeline.batches import WrongCount, batch_results
from snapshot.writers.pipeline.failures import FirstItems, failure_of, name_items
from snapshot.writers.pipeline.items import UNKNOWN, Item, detached
from snapshot.writers.pipeline.source import iterable_of


def uncached(recipe: Recipe, is_quiet: bool = False) -> Generator[Any, None, None]:
    values = iter(iterable_of(recipe.source, recipe.preprocess is not None))
    if recipe.preprocess is None:
        yield from values
        return
    run, numbered = _Run(recipe), enumerate(values)
    while items := [
        Item(position, run.copy(value) if recipe.batch else value, UNKNOWN, ())
        for position, value in islice(numbered, recipe.batch or 1)
    ]:
        yield from run.elements(items)
    if run.failures and not is_quiet:
        warn(count_of_failures(run.failures))


class _Run:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._ignored, self._first_items = recipe, {id(value) for value in recipe.ignore}, FirstItems()
        self.failures: list[Failure] = []

    def copy(self, value: Any) -> Any:
        return detached(value, self._ignored, {})

    def _results(self, items: list[Item]) -> Any:
        recipe = self._recipe
        assert recipe.preprocess is not None
        if recipe.batch:
            return batch_results(recipe.preprocess, [self.copy(i.value) if recipe.skips else i.value for i in items])
        if type(result := recipe.preprocess(items[0].value)) is not GeneratorType:
            return [result]
        return list(map(copy.deepcopy, result)) if recipe.skips else result

    def elements(self, items: list[Item]) -> Iterator[Any]:
        try:
            yield from self._results(items)
            return
        except Exception as error:
            name_items(error, items)
            if not self._recipe.skips or isinstance(error, WrongCount):
                raise
            failed = error
        if len(items) > 1:
            yield from self.elements(items[: len(items) // 2])
            yield from self.elements(items[len(items) // 2 :])
        else:
            self.failures.append(failure_of(items[0], failed))
            self._first_items.note_failure(items[0].position, lambda: failed)
