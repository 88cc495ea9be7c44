"""Work over all the elements of a view, such as a filter's, whose result is kept as a snapshot of its own.

Its key is the view's content and the user's functions, so it is as safe from going stale as any other pipeline.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot.formats.shard import Format
from snapshot.formats.wire import Array
from snapshot.inputs import activity, callers
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.upstream import Upstream
from snapshot.provider.base import Provider
from snapshot.provider.pipeline import PipelineProvider, Settings
from snapshot.storage import layout
from snapshot.storage.locations import default_root, open_store
from snapshot.views.base import View
from snapshot.views.passes import runs_of
from snapshot.views.stored import StoredSupply

_FORMAT = Format("zstd:-2", 64 << 20, False)  # Quick to write, since a stage is cheap to make again.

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


def stage(job: Job, providers: list[Provider], description: str) -> StoredSupply:
    """It lies beside the first of the snapshots under it that may be written to, and else in the default root."""
    writable = [p for p in providers if isinstance(p, PipelineProvider) and p.mode != "read"]
    first = (writable or providers)[0]
    is_scratch = any(provider.mode == "passthrough" for provider in providers)
    settings = Settings(
        mode="passthrough" if is_scratch else "auto",
        format=_FORMAT,
        workers=0,
        shows_progress=writable[0].settings.shows_progress if writable else None,
        storage_options=writable[0].settings.storage_options if writable else None,
        trust=frozenset().union(*(provider.trust for provider in providers)),
        cache=first.cache,
    )
    with activity.paused():
        root = writable[0].root if writable else open_store(default_root())
    recipe = Recipe(
        job, job.finish, fingerprint=None if job.functions else "1"
    )  # Only the user's code needs observing.
    name = layout.stage_name(first.name, job.kind, description)
    return StoredSupply(PipelineProvider(recipe, root, name, settings))


def array_of(view: View, dtype: type) -> Array:
    """Of a stage whose elements are the pieces of one array."""
    return np.concatenate([np.empty(0, dtype), *(piece for run in runs_of(view) for piece in run)])
