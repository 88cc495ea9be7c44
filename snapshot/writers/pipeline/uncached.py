"""A pipeline with no storage involved, for mode="passthrough"."""

from collections.abc import Generator
from itertools import islice
from types import GeneratorType
from typing import Any

from snapshot.keys.key import Recipe
from snapshot.writers.pipeline.computer import batch_results
from snapshot.writers.pipeline.items import detached
from snapshot.writers.pipeline.source import iterable_of


def uncached(recipe: Recipe) -> Generator[Any, None, None]:
    items, preprocess = iter(iterable_of(recipe.source)), recipe.preprocess
    if preprocess is None:
        yield from items
    elif recipe.batch:
        ignored = {id(value) for value in recipe.ignore}
        while batch := [detached(item, ignored, {}) for item in islice(items, recipe.batch)]:
            yield from batch_results(preprocess, batch)
    else:
        for item in items:
            result = preprocess(item)
            yield from result if type(result) is GeneratorType else (result,)
