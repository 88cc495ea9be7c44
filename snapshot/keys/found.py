"""The user's code and values that no walk reached, and the places where another process can find them again."""

import functools
import re
import sys
import types
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from snapshot import libraries
from snapshot._containers import first
from snapshot.keys.origins import definitions, lazy, packages
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.values import CACHE
from snapshot.keys.walk.walker import LenientWalker, Walker

DIGEST_BYTES = 8
ABSENT: Any = object()
MEMBER_NAMES = "*"  # As a path: which members a module has.

_SEARCHED_OBJECTS, _SEARCHED_LEVELS = 2000, 4  # Inside one value. A registry is neither larger nor deeper.
_WRAPPERS = (types.MethodType, functools.partial, staticmethod, classmethod, property, CACHE)
_LABEL = re.compile(r"(?:the function `(.+)` in )?global `(.+)` of the module `(.+)`")


class Holding(NamedTuple):
    module: str
    path: str  # A global, or a dotted attribute of a class.
    function: str = ""  # If any, only the user's objects in there count that have code or a class of this name.

    @property
    def label(self) -> str:
        place = f"global `{self.path}` of the module `{self.module}`"
        return f"the function `{self.function}` in {place}" if self.function else place

    @classmethod
    def from_label(cls, label: str) -> "Holding | None":
        match = _LABEL.fullmatch(label)
        return None if match is None else cls(match[3], match[2], match[1] or "")


def members_of(holder: Any) -> dict[str, Any]:
    """A copy of those of a module, a class or an instance, made without running any code."""
    return vars(holder).copy() if issubclass(type(holder), type) else dict(packages.members(holder))


def value_at(module: str, path: str) -> Any:
    """`ABSENT` if there is none, or if the module is not loaded."""
    value = sys.modules.get(module) or ABSENT
    for name in filter(None, path.split(".")):
        value = (vars(value) if issubclass(type(value), type) else packages.members(value)).get(name, ABSENT)
    return ABSENT if lazy.is_unloaded(value) else value


def is_users(value: Any) -> bool:
    if type(value) is types.FunctionType:
        return definitions.is_users_code(value.__code__, value.__globals__)
    return definitions.is_users_class(value if issubclass(type(value), type) else type(value))


def class_name(value: Any) -> str:
    return (value if issubclass(type(value), type) else type(value)).__qualname__


def names_of_data(value: Any) -> set[str]:
    """The public attributes of a class of the user's, or of an instance, that can be read without running its code."""
    cls = value if issubclass(type(value), type) else type(value)
    if not definitions.is_users_class(cls):
        return set()
    holders = [members_of(value), *(members_of(base) for base in cls.__mro__ if definitions.is_users_class(base))]
    members = (pair for holder in holders for pair in holder.items())
    return {name for name, member in members if not name.startswith("_") and not hasattr(type(member), "__get__")}


def _parts(value: Any) -> Iterable[Any]:
    """What it holds directly."""
    cls = type(value)
    if cls is types.FunctionType:
        cells = definitions.closure(value).values() if value.__closure__ else ()
        return [*cells, *(value.__defaults__ or ()), *vars(value).values()]
    if cls is types.MethodType:
        return value.__func__, value.__self__
    if cls is functools.partial:
        return value.func, *value.args, *value.keywords.values()
    if cls is property:
        return value.fget, value.fset
    if cls is staticmethod or cls is classmethod:
        return (value.__func__,)
    if issubclass(cls, dict):
        return first(_SEARCHED_OBJECTS, dict.values(value))
    if cls in (list, tuple, set, frozenset) or issubclass(cls, tuple):
        return first(_SEARCHED_OBJECTS, value)
    if issubclass(cls, type | types.ModuleType) or libraries.is_inert(value):
        return ()
    return list(packages.members(value).values())


def users_objects(value: Any) -> list[Any]:
    """The user's functions, classes and instances in a library's value. A wrapper of one stands for it."""
    found, level, met = [], [value], {id(value)}
    for _ in range(_SEARCHED_LEVELS):
        inner = []
        for each in level:
            if is_users(each) or (type(each) in _WRAPPERS and any(map(is_users, _parts(each)))):
                found.append(each)
            elif len(met) < _SEARCHED_OBJECTS:
                parts = {id(part): part for part in _parts(each) if type(part) not in PRIMITIVES}
                inner += [part for identity, part in parts.items() if identity not in met]
                met.update(parts)
        if not (level := inner):
            break
    return found


def objects_behind(values: Iterable[Any], follows_globals: bool = False) -> Iterator[Any]:
    """These values, all that they hold, and the user's classes of those with their members. It hashes nothing."""
    waiting = list(values)
    met = set(map(id, waiting))
    for value in islice(waiting, 10 * _SEARCHED_OBJECTS):
        yield value
        parts = list(_parts(value))
        if issubclass(type(value), type) and is_users(value):
            parts += [*vars(value).values(), *value.__bases__]
        elif type(value) is types.FunctionType and follows_globals and is_users(value):
            parts += _named_by(value)
        elif type(value) is types.ModuleType and follows_globals and packages.of_globals(vars(value)) is None:
            parts += vars(value).values()
        elif is_users(type(value)):
            parts.append(type(value))
        waiting += (part for part in parts if type(part) not in PRIMITIVES and id(part) not in met)
        met.update(map(id, parts))


def _named_by(function: types.FunctionType) -> list[Any]:
    names = {name for code in definitions.nested(function.__code__) for name in code.co_names}
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [packages.members(value) for value in values if type(value) is types.ModuleType]
    own = [
        members[name] for members in modules if packages.of_globals(members) is None for name in names & members.keys()
    ]
    return [value for value in values + own if type(value) is not types.ModuleType]


def code_behind(values: Iterable[Any], follows_globals: bool = False) -> list[types.CodeType]:
    """That of the user's functions among `objects_behind`."""
    functions = (each for each in objects_behind(values, follows_globals) if type(each) is types.FunctionType)
    return [code for function in functions if is_users(function) for code in definitions.nested(function.__code__)]


def walk(holding: Holding, ignored: Ignored) -> tuple[bytes, LenientWalker] | None:
    """The digest of what is there now, and the walk over it. None if its module is not loaded."""
    if value_at(holding.module, "") is ABSENT:
        return None
    walker, value = LenientWalker(ignored), value_at(holding.module, holding.path)
    if holding.path == MEMBER_NAMES:
        value = definitions.member_names(packages.members_of(holding.module))
    elif holding.function:
        value = [each for each in users_objects(value) if _has_code(each, holding.function)]
    walker.global_value(holding.path, None if value is ABSENT else value, packages.members_of(holding.module))
    return walker.finish()[:DIGEST_BYTES], walker


def _has_code(value: Any, qualname: str) -> bool:
    return class_name(value) == qualname or any(code.co_qualname == qualname for code in code_behind([value]))


def follow(walker: Walker, holding: Holding) -> tuple[bytes, LenientWalker] | None:
    """Adds what is there to all that `walker` has met, so that changes to it are noticed as to the rest."""
    if (walked := walk(holding, walker.ignored)) is not None:
        walker.reach.imported[holding.label] = walked[0]
        walker.absorb(walked[1])
    return walked
