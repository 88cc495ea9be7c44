"""Recognizes names whose first use imports a module: the `lazy import` of Python 3.15, and `importlib`'s LazyLoader.

Once met unused, such a name is known as lazy for the rest of the process, so that its use does not change a key.
"""

import sys
import types
from collections.abc import Mapping
from typing import Any

from snapshot._process import learned
from snapshot.keys.origins import packages

_LAZY_IMPORT = getattr(types, "LazyImportType", None)

Origin = tuple[str, tuple[str, ...]]  # A module, and the attributes that lead from it to a value.


def is_unloaded(module: Any) -> bool:
    cls = type(module)
    return (cls.__module__, cls.__name__) == ("importlib.util", "_LazyModule")


def name_of_module(value: Any) -> str | None:
    """None unless it is a module that LazyLoader made."""
    if not issubclass(type(value), types.ModuleType):
        return None
    name: str = packages.members(value).get("__name__", "")
    if is_unloaded(value):
        learned.lazy_modules.add(name)
    return name if name in learned.lazy_modules and sys.modules.get(name) is value else None


def origins(namespace: Mapping[str, Any], name: str) -> list[Origin]:
    """Where the value of that name may come from. Empty if it is not lazy."""
    value = namespace.get(name)
    if (module := name_of_module(value)) is not None:
        return [(module, ())]
    is_unused = type(value) is _LAZY_IMPORT
    if is_unused:
        learned.lazy_imports[id(namespace), name] = repr(value).split("'")[1]
    if (dotted := learned.lazy_imports.get((id(namespace), name))) is None:
        return []
    top, *inner = dotted.split(".")
    found = [(top, tuple(inner))]
    if name == top and inner:  # `lazy import a.b` looks like `lazy from a import b`.
        found.append((top, ()))
    return found if is_unused or any(_value_at(origin) is value for origin in found) else []


def _value_at(origin: Origin) -> Any:
    value = sys.modules.get(origin[0])
    for name in origin[1]:
        value = packages.members(value).get(name)
    return value
