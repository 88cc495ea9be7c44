"""What Python's own kinds of object hold, and whose class an object has."""

import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from snapshot.keys.origins import packages
from snapshot.keys.walk.digests import digest_of

_NAMED_ONLY = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))

is_users: Callable[[Any], bool] = functools.lru_cache(1024)(lambda cls: packages.of_module(cls.__module__) is None)
is_standard: Callable[[Any], bool] = functools.lru_cache(1024)(
    lambda cls: packages.of_module(cls.__module__) == packages.PYTHON
)


def is_namespace(cls: type) -> bool:
    return cls in (getattr(sys.modules.get("argparse"), "Namespace", None), types.SimpleNamespace)


def _cached_properties(cls: type) -> tuple[str, ...]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).copy().items()}
    return tuple(name for name, member in members.items() if issubclass(type(member), functools.cached_property))


cached_properties: Callable[[Any], tuple[str, ...]] = functools.lru_cache(1024)(_cached_properties)


def initializer_of(inert: Any) -> tuple[Any, ...]:
    """What a pool runs in each of its workers."""
    state = getattr(inert, "__dict__", {})
    return (state["_initializer"], state.get("_initargs")) if state.get("_initializer") else ()


def wrapper_parts(value: Any) -> tuple[Any, ...] | None:
    """The parts of the interpreter's own wrappers and views, most of which cannot be pickled."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
        owner = value.__self__
        if isinstance(owner, types.ModuleType):
            owner = digest_of(owner.__name__)
        return digest_of(value.__qualname__), owner
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property | types.DynamicClassAttribute):
        return value.fget, value.fset, value.fdel
    if isinstance(value, functools.partial | functools.partialmethod):
        return value.func, value.args, dict(value.keywords)
    if isinstance(value, _NAMED_ONLY):
        return (digest_of(value.__qualname__),)
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, _VIEWS):
        return (list(value),)  # type: ignore[call-overload, unused-ignore]
    if isinstance(value, memoryview):
        return (np.asarray(value),)
    return None
