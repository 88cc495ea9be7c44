"""A quick digest of a value that a library holds: its plain data, and which functions and objects are in it.

It runs no code of the value's, and looks only so far. Code is known by its name, since its package counts anyway.
"""

import contextvars
import enum
import functools
import marshal
import os
import re
import threading
import types
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np
from xxhash import xxh32_hexdigest

from snapshot import libraries
from snapshot.keys import memos
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.keys.walk.values import CACHE

_LEVELS, _MOST_ENTRIES, _MOST_OBJECTS, _LARGEST_ARRAY_BYTES = 6, 64, 1000, 1 << 16
_MODULE_OR_NONE = "m"


def _hex(outline: Any) -> str:
    return xxh32_hexdigest(marshal.dumps(outline, 2))


def of_data(value: Any) -> str:
    is_module_or_none = value is None or issubclass(type(value), types.ModuleType)
    return (_MODULE_OR_NONE if is_module_or_none else "") + _hex(_Outliner().outline(value, _LEVELS))


def is_of_module_or_none(digest: str) -> bool:
    return not digest or digest.startswith(_MODULE_OR_NONE)


def of_defaults(value: Any) -> str:
    """Of the plain ones of a function. Empty if it has none."""
    if type(value) is not types.FunctionType or not (value.__defaults__ or value.__kwdefaults__):
        return ""
    defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    return _hex([each for each in defaults if type(each) in PRIMITIVES])


def of_users_objects(objects: list[Any]) -> str:
    """Empty if there are none."""
    return _hex([_Outliner().outline(each, 0) for each in objects]) if objects else ""


def of_fields(value: Any, names: Container[str]) -> str:
    """Of the attributes with these names, of any object in it, as `name=digest` for each. Empty if there are none."""
    outliner = _Outliner(names)
    outliner.outline(value, _LEVELS)
    return " ".join(f"{name}={_hex(sorted(digests))}" for name, digests in sorted(outliner.fields.items()))


def names_in(fields: str) -> set[str]:
    return {field.partition("=")[0] for field in fields.split()}


@functools.lru_cache(1024)
def _computed_once(cls: type) -> set[str]:
    """The attributes that a property of the same name may keep its result in."""
    members = (pair for base in cls.__mro__ for pair in vars(base).copy().items())
    return {name for name, member in members if issubclass(type(member), property | functools.cached_property)}


class _Outliner:
    def __init__(self, wanted: Container[str] = ()) -> None:
        self._wanted, self._room = wanted, _MOST_OBJECTS
        self.fields: dict[str, set[str]] = defaultdict(set)

    def outline(self, value: Any, levels: int) -> Any:
        cls = type(value)
        if cls in PRIMITIVES:
            return value
        if value is os.environ:  # Its variables are observed one by one.
            return None
        self._room -= 1
        if cls is types.FunctionType:
            return self._of_function(value, levels)
        if cls is types.BuiltinFunctionType or issubclass(cls, type):
            return str(value.__module__), value.__qualname__
        if issubclass(cls, types.ModuleType):
            return "module", str(packages.members(value).get("__name__"))
        if cls in (types.MethodType, staticmethod, classmethod):
            return self.outline(value.__func__, levels)
        if cls is functools.partial:
            return self.outline(value.func, 0), self._entries([*value.args, *value.keywords.items()], levels)
        if issubclass(cls, dict):
            keys, values = self._entries(dict.keys(value), levels), self._entries(dict.values(value), levels)
            return dict.__len__(value), keys, values
        if cls in (list, tuple):
            return len(value), self._entries(value, levels)
        if cls in (set, frozenset):
            return len(value), sorted(each for each in list(value) if type(each) is str)
        return cls.__qualname__, self._of_object(value, levels)

    def _of_function(self, function: types.FunctionType, levels: int) -> Any:
        code, module = function.__code__, definitions.module_name(function.__globals__)
        if code.co_filename == "<string>":  # No file shows what it does.
            return module, code.co_names, code.co_code, _Outliner()._entries(code.co_consts, 1)
        return module, code.co_qualname, self._entries(function.__defaults__ or (), min(levels, 1))

    def _entries(self, values: Iterable[Any], levels: int) -> Any:
        if not levels or self._room <= 0:
            return None
        values = list(values)
        if set(map(type, values)) <= PRIMITIVES:
            return values
        return [self.outline(each, levels - 1) for each in islice(values, _MOST_ENTRIES)]

    def _of_object(self, value: Any, levels: int) -> Any:
        cls = type(value)
        if cls is re.Pattern:
            return value.pattern, value.flags
        if issubclass(cls, enum.Enum):
            return value._name_
        if issubclass(cls, PurePath | np.dtype | np.generic):
            return str(value)
        if cls is np.ndarray and value.nbytes <= _LARGEST_ARRAY_BYTES and not value.dtype.hasobject:
            return value.tobytes()
        if cls is contextvars.ContextVar:
            return self._entries(libraries.essence(value) or (), levels)
        if cls is CACHE:  # A getter may hold the library's settings.
            results = memos.entries(value).values() if value.cache_info().currsize == 1 else ()
            return self.outline(value.__wrapped__, 0), self._entries(results, levels)
        if libraries.is_inert(value):
            return None
        attributes = dict(vars(value) if cls is threading.local else packages.members(value))
        state = libraries.significant(cls, attributes) if attributes else {}
        computed = _computed_once(cls) if state else ()  # type: ignore[arg-type]
        kept = {name: item for name, item in state.items() if name in self._wanted or name not in computed}
        return self._of_attributes(kept, levels) if kept else None

    def _of_attributes(self, attributes: dict[str, Any], levels: int) -> Any:
        outlines = self._entries(attributes.values(), levels)
        for name, outline in zip(attributes, outlines or ()):
            if name in self._wanted:
                self.fields[name].add(_hex(outline))
        return outlines
