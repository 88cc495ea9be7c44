"""Digests of what `functools` caches and cached properties hold.

They are not in the key, since using a cache must not change it. But a result that got there before a pass was
computed unseen, perhaps from a file, so a pass that uses it takes it for an input.
"""

import gc
from collections.abc import Iterable
from typing import Any

from snapshot.keys.code import Walker
from snapshot.keys.reach import Reach
from snapshot.keys.values import Unhashable, digest_of

DIGEST_BYTES = 8


def label_of(cache: Any) -> str:
    return f"the cache of `{getattr(cache, '__qualname__', 'a function')}`"


def entries(cache: Any) -> dict[Any, Any]:
    """Its results by their arguments. It shows them only to the garbage collector."""
    held = gc.get_referents(cache)
    size = cache.cache_info().currsize
    table = next((d for d in reversed(held) if type(d) is dict and d is not vars(cache) and len(d) == size), {})
    if cache.cache_parameters()["maxsize"] is None:
        return dict(table)
    # The table holds links, and the collector gets each link's key, result and type in turn.
    keys = set(map(id, list(table)))
    first = next((i for i, item in enumerate(held) if id(item) in keys), 0)
    return dict(zip(held[first : first + 3 * len(table) : 3], held[first + 1 :: 3]))


def digests(results: Iterable[Any]) -> set[bytes] | None:
    """None if one of them cannot be hashed."""
    walker = Walker()
    try:
        return {digest_of(walker.value(result))[:DIGEST_BYTES] for result in results}
    except (Unhashable, RecursionError):
        return None


def held_under(label: str, reaches: Iterable[Reach]) -> set[bytes]:
    """The digests of all that the caches or properties with this label hold now."""
    results: list[Any] = []
    for reach in reaches:
        results += reach.properties.get(label, ())
        results += [entry for cache in reach.caches if label_of(cache) == label for entry in entries(cache).items()]
    return digests(results) or set()
