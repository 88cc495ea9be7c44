"""Digests of what a key leaves out unless a pass uses it: cached results, docstrings and annotations.

Using a cache must not change a key. But a result that got there before a pass was computed unseen, perhaps from a
file, and the script may have changed it since. So a pass that uses it takes it for an input.
"""

import gc
from collections.abc import Iterable
from typing import Any

from snapshot._process import learned
from snapshot.errors import FingerprintError
from snapshot.keys import found, imports
from snapshot.keys.origins import definitions
from snapshot.keys.walk.digests import digest_of
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.values import Unhashable
from snapshot.keys.walk.walker import LenientWalker, Walker

DIGEST_BYTES = found.DIGEST_BYTES
DOCSTRINGS, ANNOTATIONS = "a docstring", "an annotation"
GETTER_ENTRIES = 16  # A cache that holds more serves data, and not a model or a config for the script to change.


def label_of(cache: Any) -> str:
    return f"the cache of `{getattr(cache, '__qualname__', 'a function')}`"


def of_value(value: Any) -> bytes:
    """With the code that it reaches, and without what cannot be hashed."""
    walker = LenientWalker(Ignored())
    walker.global_value("a value", value, {})
    return walker.finish()[:DIGEST_BYTES]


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
    pairs = zip(held[first : first + 3 * len(table) : 3], held[first + 1 :: 3])
    return {key: result for key, result in pairs if id(key) in keys}  # Another thread may have just added one.


def maker_of(cache: Any, ignored: Ignored) -> bytes | None:
    """A digest of all that its function reaches, and of the objects whose method it is. None if there is none."""
    walker, function = Walker(ignored), cache.__wrapped__
    is_method = getattr(getattr(function, "__code__", None), "co_varnames", ())[:1] in (("self",), ("cls",))
    owners = (
        {id(key[0]): key[0] for key in entries(cache) if isinstance(key, tuple | list) and key} if is_method else {}
    )
    try:
        walker.called("its function", function, ["__call__"])
        walker.root("its owners", sorted(map(walker.sort_key, owners.values())))
        digest = walker.finish()
        imports.follow_loaded(walker, takes_unfinished=True)
        return digest_of(digest, sorted(walker.reach.imported.items()))
    except (FingerprintError, Unhashable, RecursionError):
        return None


def digests(results: Iterable[Any]) -> set[bytes] | None:
    """None if one of them cannot be hashed."""
    walker = Walker(Ignored())
    try:
        return {digest_of(walker.value(result))[:DIGEST_BYTES] for result in results}
    except (Unhashable, RecursionError):
        return None


def of_result(result: Any) -> bytes | None:
    """What passes have made of a cached result counts as the result that they began with."""
    digest = next(iter(digests([result]) or ()), None)
    return None if digest is None else learned.earlier_results.get(digest, digest)


def results_of_getter(cache: Any) -> dict[str, Any]:
    """By a label that names the arguments too."""
    pairs = list(entries(cache).items()) if cache.cache_info().currsize <= GETTER_ENTRIES else []
    by_arguments = ((digests([list(key) if isinstance(key, list) else key]), result) for key, result in pairs)
    return {f"{label_of(cache)} #{known.pop().hex()}": result for known, result in by_arguments if known}


def results_of_property(label: str, reach: Reach) -> dict[str, Any]:
    """By a label that numbers the objects that have this cached property."""
    name, _, owners = reach.properties[label]
    return {f"{label} #{number:x}": owner[name] for number, owner in enumerate(owners) if name in owner}


def results_under(label: str, reaches: Iterable[Reach]) -> dict[str, Any]:
    """Those that the getters or cached properties with this label hold now."""
    results: dict[str, Any] = {}
    for reach in reaches:
        if label in reach.properties:
            results |= results_of_property(label, reach)
        for cache in reach.caches:
            if label_of(cache) == label:
                results |= results_of_getter(cache)
    return results


def of_definitions(label: str, described: Iterable[Any]) -> set[bytes]:
    """For `DOCSTRINGS` or `ANNOTATIONS`: a digest for each function and class."""
    if label == DOCSTRINGS:
        return {digest_of(each.__qualname__, definitions.docstrings(each))[:DIGEST_BYTES] for each in described}
    functions = (each for each in described if not isinstance(each, type))
    return {of_value((function.__qualname__, definitions.signature(function))) for function in functions}


def edited_definitions(label: str, then: set[bytes], reaches: Iterable[Reach]) -> list[str]:
    """The names of those that differ from `of_definitions` as it was. Empty unless one reach alone can be meant."""
    fitting = [reach for reach in reaches if len(of_definitions(label, reach.definitions)) == len(then)]
    described = fitting[0].definitions if len(fitting) == 1 else []
    return sorted({each.__qualname__ for each in described if not of_definitions(label, [each]) <= then})


def held_under(label: str, reaches: Iterable[Reach]) -> set[bytes]:
    """The digests of all that the caches, properties or modules with this label hold now."""
    if label in (DOCSTRINGS, ANNOTATIONS):
        return of_definitions(label, (each for reach in reaches for each in reach.definitions))
    results: list[Any] = []
    for reach in reaches:
        if label in reach.imported:
            return {reach.imported[label]}
        if label in reach.properties:
            results += results_of_property(label, reach).values()
        results += [entry for cache in reach.caches if label_of(cache) == label for entry in entries(cache).items()]
    return digests(results) or set()
