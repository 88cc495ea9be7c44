"""`@cached`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, overload

from snapshot.dataset import SnapshotDataset
from snapshot.keys.walk.upstream import UPSTREAM
from snapshot.storage.locations import Location

P = ParamSpec("P")


@overload
def cached(path: Callable[P, Any], **options: Any) -> Callable[P, SnapshotDataset]: ...
@overload
def cached(
    path: Location | None = None, **options: Any
) -> Callable[[Callable[P, Any]], Callable[P, SnapshotDataset]]: ...
def cached(path: Any = None, **options: Any) -> Any:
    """Makes a generator function return a `SnapshotDataset` of what it yields.

    Each set of arguments has a snapshot of its own.

    Args:
        path: The folder or URL for the snapshots. Default: `$SNAPSHOT_DIR`, or else the user's cache folder.
        **options: Those of `SnapshotDataset`.
    """
    if callable(path):
        return cached(None, **options)(path)

    def decorate(function: Callable[P, Any]) -> Callable[P, SnapshotDataset]:
        @functools.wraps(function)
        def make(*arguments: P.args, **keywords: P.kwargs) -> SnapshotDataset:
            inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)  # Fails at the call.
            return SnapshotDataset(functools.partial(function, *arguments, **keywords), path, **options)

        # Checks the options now, and is what counts when another pipeline reaches this function.
        setattr(make, UPSTREAM, SnapshotDataset(function, path, **options)._provider.recipe)  # type: ignore[attr-defined]
        return make

    return decorate
