"""Digests of what `functools` caches and cached properties hold, and of globals that no key has followed.

They are not in the key, since using a cache must not change it. But a result that got there before a pass was
computed unseen, perhaps from a file, so a pass that uses it takes it for an input.
"""

import gc
import re
from collections.abc import Iterable
from typing import Any

from snapshot.errors import FingerprintError
from snapshot.keys import imports
from snapshot.keys.origins.packages import SCRIPTS, members_of
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.values import Unhashable, digest_of
from snapshot.keys.walk.walker import Walker

DIGEST_BYTES = imports.DIGEST_BYTES
_GLOBAL = re.compile(r"global `(.+)` of the module `(.+)`")


def label_of(cache: Any) -> str:
    return f"the cache of `{getattr(cache, '__qualname__', 'a function')}`"


def label_of_global(module: str, name: str) -> str:
    return f"global `{name}` of the module `{module}`"


def of_value(value: Any) -> bytes | None:
    """With the code that it reaches. None if it cannot be hashed."""
    walker = Walker()
    try:
        walker.root("a global", value)
        return walker.finish()[:DIGEST_BYTES]
    except FingerprintError:
        return None


def is_defined_in(module: str, value: Any) -> bool:
    return issubclass(type(value), type) and value.__module__ == module


def settings_of(cls: type) -> dict[str, Any]:
    """What a script may have assigned to a class: its plain values, and methods from the script."""

    def is_setting(name: str, value: Any) -> bool:
        if hasattr(type(value), "__get__"):
            return getattr(value.fget if type(value) is property else value, "__module__", None) in SCRIPTS
        return not (name.startswith("_") and name.endswith("_")) and name != "_abc_impl" and type(value) is not cls

    return {name: value for name, value in sorted(vars(cls).items()) if is_setting(name, value)}


def is_loaded(label: str) -> bool:
    """Whether the module of that global is. Nothing is imported for a name that was stored."""
    return (match := _GLOBAL.fullmatch(label)) is not None and imports.is_loaded(match[2])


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


def maker_of(cache: Any, ignore: Iterable[Any]) -> bytes | None:
    """A digest of all that its function reaches, and of the objects whose method it is. None if there is none."""
    walker, function = Walker(ignore), cache.__wrapped__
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
    walker = Walker()
    try:
        return {digest_of(walker.value(result))[:DIGEST_BYTES] for result in results}
    except (Unhashable, RecursionError):
        return None


def held_under(label: str, reaches: Iterable[Reach]) -> set[bytes]:
    """The digests of all that the caches, properties or modules with this label hold now."""
    if match := _GLOBAL.fullmatch(label):
        members = members_of(match[2])
        if match[1] not in members:
            return set()
        value = members[match[1]]
        return set(filter(None, [of_value(settings_of(value) if is_defined_in(match[2], value) else value)]))
    results: list[Any] = []
    for reach in reaches:
        if label in reach.imported:
            return {reach.imported[label]}
        results += reach.properties.get(label, ())
        results += [entry for cache in reach.caches if label_of(cache) == label for entry in entries(cache).items()]
    return digests(results) or set()
