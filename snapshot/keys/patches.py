"""The user's code that has been attached to a library's classes, as a method or as an accessor such as `frame.geo`."""

import sys
import types
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from snapshot.keys.origins import packages

# Code that gets their objects as items may never name these packages.
_WITH_ACCESSORS = frozenset({"pandas", "polars", "xarray"})


def _is_users(value: Any) -> bool:
    """What a library generates belongs to no package either, but neither does it to a module that is loaded."""
    if type(value) is types.FunctionType:
        module = value.__globals__.get("__name__")
    else:
        module = value.__module__ if issubclass(type(value), type) else None
    return isinstance(module, str) and module in sys.modules and packages.of_module(module) is None


def _users_code(member: Any) -> list[Any]:
    """The member itself, or what it holds if it is a descriptor."""
    parts = [member]
    if isinstance(member, property):
        parts = [member.fget, member.fset]
    elif isinstance(member, staticmethod | classmethod):
        parts = [member.__func__]
    elif hasattr(type(member), "__get__") and type(member) is not types.FunctionType:
        parts += getattr(member, "__dict__", {}).values()
    return list(filter(_is_users, parts))


def _classes(package: str) -> list[type]:
    """Those at its top level, and their bases."""
    members = list(packages.members_of(package).values())
    bases = {id(base): base for member in members if issubclass(type(member), type) for base in member.__mro__}
    return list(bases.values())


def on(package: str) -> list[tuple[str, list[Any]]]:
    """Every patch to its classes, whatever its name."""
    names = {name for cls in _classes(package) for name in vars(cls)}
    return sorted((patch for patch in named({package}, names) if patch[0].startswith(f"{package}.")), key=itemgetter(0))


def named(reached: set[str], used: set[str]) -> Iterator[tuple[str, list[Any]]]:
    """Each patch with a name that is `used`, to a class of a package that is `reached`: its full name, and its code."""
    for package in reached | _WITH_ACCESSORS if used else ():
        for cls in _classes(package):
            members = vars(cls)
            for name in members.keys() & used:
                if (code := _users_code(members[name])) and not _is_users(cls):
                    yield f"{package}.{cls.__qualname__}.{name}", code
