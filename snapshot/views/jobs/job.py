"""Work over all the elements of a view, as the source of a pipeline.

Its key is the view's content and the user's functions, so it is as safe from going stale as any other pipeline.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot.formats.wire import Array
from snapshot.inputs import callers
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.upstream import Upstream
from snapshot.views.base import View
from snapshot.views.passes import runs_of

callers.calls_pipelines(__name__)


@dataclass
class Job(Upstream):
    """A source: `work(view, *arguments)` yields the elements. Arguments are plain values, or the user's functions."""

    _label = "a function of the view, a value that it reads, or the data under it"

    kind: str
    view: View
    work: Callable[..., Iterator[Any]]
    arguments: tuple[Any, ...]
    version: int = 1  # Raise it when the same view and arguments would give another result.
    finish: Callable[[Any], Iterator[Any]] | None = None  # With it, `work` yields items, and this their elements.

    @property
    def functions(self) -> list[Any]:
        return [*self.view.functions, *filter(callable, self.arguments)]

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        plain = [None if callable(argument) else argument for argument in self.arguments]
        kind = self.kind if self.version == 1 else f"{self.kind} {self.version}"
        content = (
            f"{kind} {plain!r} {self.view.count} {self.view.digest}",
            self.view.resolver.classes,
            list[Reach](),
        )
        return joined([content, *map(key_of_function, self.functions)])

    def __iter__(self) -> Iterator[Any]:
        return self.work(self.view, *self.arguments)


def key_of_function(function: Callable[..., Any]) -> tuple[str, list[type], list[Reach]]:
    return Recipe((), function)._upstream()


def joined(parts: list[tuple[str, list[type], list[Reach]]]) -> tuple[str, list[type], list[Reach]]:
    """Several results of `_upstream` as one."""
    keys, classes, reaches = zip(*parts)
    return (
        xxh3_128_hexdigest(repr(keys).encode()),
        [cls for each in classes for cls in each],
        [reach for each in reaches for reach in each],
    )


def array_of(view: View, dtype: type) -> Array:
    """Of a stage whose elements are the pieces of one array."""
    return np.concatenate([np.empty(0, dtype), *(piece for run in runs_of(view) for piece in run)])
