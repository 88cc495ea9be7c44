"""Checks the arguments of `SnapshotDataset` and `load`, at the call."""

import functools
import inspect
import os
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from snapshot import libraries
from snapshot._checks import whole_number
from snapshot.errors import UsageError
from snapshot.inputs import activity, blind_spots
from snapshot.keys.entries.lookups import is_map_style
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.upstream import FileSource
from snapshot.storage.local_cache import LocalCache

_MODES = ("auto", "read", "write", "passthrough")
_ROWS_IN_COLUMNS = 1000  # As in Hugging Face datasets.
_ASYNC_CONCURRENCY = 16
_MOST_CONCURRENCY = 4096  # Each call has a thread, which an async one leaves asleep.


def check_choices(has_items: bool, on_error: Any, mode: Any, fingerprint: Any) -> None:
    if on_error not in ("raise", "skip"):
        raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
    if on_error == "skip" and not has_items:
        raise UsageError(
            'on_error="skip" needs `preprocess`: a generator that has raised cannot go on. '
            "Split it into a source of items and the work for one item."
        )
    if mode not in _MODES:
        raise UsageError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}.")
    if not isinstance(fingerprint, str | None):
        raise UsageError(f'fingerprint must be a string such as "v1", not {type(fingerprint).__name__}.')


def rows_in_columns(batch_as: Any, batch: int | None, preprocess: Any) -> int | None:
    """None unless `preprocess` gets columns."""
    if batch_as not in ("rows", "columns"):
        raise UsageError(f'batch_as must be "rows" or "columns", not {batch_as!r}.')
    if batch_as == "columns" and preprocess is None:
        raise UsageError('batch_as="columns" needs `preprocess`, which gets a dict of lists and returns one.')
    return int(batch or _ROWS_IN_COLUMNS) if batch_as == "columns" else None


def check_lazy(recipe: Recipe, mode: str) -> None:
    if (reason := _why_not_lazy(recipe, mode)) is not None:
        raise UsageError(f"lazy=True is not possible here: {reason}.")


def _why_not_lazy(recipe: Recipe, mode: str) -> str | None:
    cls = type(recipe.source)
    has_indexes = hasattr(cls, "__len__") and hasattr(cls, "__getitem__") and not hasattr(cls, "keys")
    if isinstance(recipe.source, FileSource):
        return "the number of records is not known until the files are read. Leave out lazy=True, or pass list(records)"
    if recipe.dataset is None and not has_indexes:
        return (
            f"the source, a {cls.__name__}, has no length and indexes from 0. Pass a list of items, such as paths, "
            "and the work for one as `preprocess`"
        )
    if recipe.preprocess is None:
        return "there is no work for each item. Pass it as `preprocess`, or pass a dataset that has no `__iter__`"
    if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in _functions_in(recipe.preprocess)):
        return "`preprocess` yields, so the length is not known beforehand. Return one element for each item"
    if recipe.columns:
        return 'with batch_as="columns" a batch may give any number of elements. Use only one of them'
    if recipe.skips:
        return 'on_error="skip" leaves items out, so the length is not known beforehand. Use only one of them'
    if mode == "write":
        return 'mode="write" computes everything again. Call materialize() with it and without lazy=True'
    return None


def concurrency(given: Any, preprocess: Any, workers: Any) -> int:
    """The calls of `preprocess` that one process has in flight."""
    if isinstance(workers, ThreadPoolExecutor):
        if given is not None:
            raise UsageError("A pool of threads as workers already sets the concurrency. Pass only one of them.")
        return workers._max_workers
    if given is None:
        return _ASYNC_CONCURRENCY if _is_async(preprocess) else 1
    if preprocess is None:
        raise UsageError(
            "concurrency needs `preprocess`: one generator cannot be divided. Split it into a cheap source and the "
            "call for one item: SnapshotDataset(prompts, preprocess=ask, concurrency=64)."
        )
    if (count := whole_number("concurrency", given, 1)) > _MOST_CONCURRENCY:
        raise UsageError(f"concurrency is above the limit of {_MOST_CONCURRENCY:,}. For more calls, add workers=.")
    return count


def _functions_in(function: Any) -> list[Any]:
    """Those that a call of it may come down to."""
    while isinstance(function, functools.partial):
        function = function.func
    return [function, type(function).__call__, inspect.getattr_static(function, "__wrapped__", None)]


def _is_async(function: Any) -> bool:
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in _functions_in(function))


def watched(inputs: Any) -> tuple[str, ...]:
    listed = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str | os.PathLike) else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        raise UsageError("inputs must be paths, globs or URLs.")
    return tuple(map(os.fsdecode, listed))


def ignored(ignore: Any) -> tuple[Any, ...]:
    return tuple(ignore) if isinstance(ignore, list | tuple | set | frozenset) else (ignore,)


def local_cache(location: Any, limit: Any) -> LocalCache | None:
    with activity.paused():  # Its variable decides no element, even of a pipeline that opens this dataset.
        return LocalCache.chosen(location, limit)


def trusted(trust: Any) -> frozenset[str]:
    kinds = list(trust) if isinstance(trust, Iterable) and not isinstance(trust, str) else [trust]
    if not all(isinstance(kind, str) and kind in blind_spots.KINDS for kind in kinds):
        raise UsageError(f"trust must hold any of {', '.join(map(repr, blind_spots.KINDS))}, not {trust!r}.")
    return frozenset(kinds)


def name_of(function: Any) -> str | None:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) if callable(function) or inspect.isgenerator(function) else None
    return name if isinstance(name, str) and not name.startswith("<") else None


def check_pipeline(source: Any, preprocess: Any, batch: Any, workers: Any) -> None:
    if isinstance(source, str | bytes | os.PathLike):
        raise UsageError(
            f"The source is a {type(source).__name__}. Pass a generator function or a collection of items as the "
            "source, and the cache's location second. `records` reads files of rows, and `load` a stored snapshot."
        )
    if inspect.isasyncgen(source) or inspect.iscoroutine(source):
        raise UsageError(
            "Pass the async function itself as the source, and not what a call of it returns. For arguments, write "
            "lambda: make(arguments)."
        )
    if not (callable(source) or any(hasattr(source, name) for name in ("__iter__", "__getitem__", "__aiter__"))):
        raise UsageError(f"The source must be a function or an iterable, not {type(source).__name__}.")
    if inspect.isgenerator(source) and inspect.getgeneratorstate(source) != inspect.GEN_CREATED:
        raise UsageError("This generator has already started, so its first elements are gone. Pass its function.")
    if preprocess is not None and not callable(preprocess):
        raise UsageError(f"preprocess must be a function, not {type(preprocess).__name__}.")
    if batch is not None:
        whole_number("preprocess_batch", batch, 1)
    if not isinstance(workers, Executor):
        whole_number("workers", workers, 0)
    if (meant := libraries.instead_of_names(source)) is not None:
        raise UsageError(f"As a source, a {type(source).__name__} would give {meant}. If you mean that, pass a list.")
    if preprocess is None and (batch or (workers and not is_map_style(source) and not isinstance(source, FileSource))):
        raise UsageError(
            f"{'preprocess_batch' if batch else 'workers'} needs `preprocess`: one generator cannot be divided. "
            "Split it into a cheap source and the work for one item:\n"
            "    def work(path):\n        yield tokenize(path.read_text())\n"
            "    SnapshotDataset(paths, preprocess=work, workers=8)"
        )
