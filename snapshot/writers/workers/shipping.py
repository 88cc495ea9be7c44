"""Carries the user's code to other processes as it is running here, not as its files now read."""

import functools
import importlib
import io
import pickle
import sys
import threading
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import cloudpickle

from snapshot import libraries
from snapshot._process import held
from snapshot._signals import tolerating
from snapshot.inputs.code.set_by_script import Values
from snapshot.keys.origins import packages
from snapshot.keys.walk.walker import Walker

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def _module(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:  # A cluster may not have the user's files, and needs only what is sent.
        return sys.modules.setdefault(name, types.ModuleType(name))


def _global_generator(name: str) -> Any:
    (library,) = (each for each in libraries.RANDOMNESS if each.name == name)
    return library.shared(importlib.import_module(library.module))


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _cached_property(function: Any, name: str) -> Any:
    made: Any = functools.cached_property(function)
    made.attrname = name
    return made


def _dispatching(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for cls, implementation in registry.items():
        function.register(cls, implementation)
    return function


def _new_lock(kind: str) -> Any:
    return getattr(threading, kind)()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls is types.ModuleType and packages.of_module(value.__name__) is None:
            return _module, (value.__name__,)
        if cls in _LOCKS:
            return _new_lock, (_LOCKS[cls],)
        if cls is functools.cached_property:
            return _cached_property, (value.func, value.attrname)
        is_users = cls is types.FunctionType or cls.__name__ == "_lru_cache_wrapper"
        if is_users and packages.of_module(value.__module__) is None:
            if hasattr(value, "cache_parameters"):
                return _cached, (value.__wrapped__, value.cache_parameters())
            if hasattr(value, "registry") and hasattr(value, "dispatch"):
                return _dispatching, (dict(value.registry),)
        if cls.__name__ in ("Random", "RandomState", "Generator") and (library := libraries.global_generator(value)):
            return _global_generator, (library.name,)  # A copy would repeat in every worker.
        return libraries.replacement(value) or super().reducer_override(value)


def dumps(value: Any, modules: Iterable[str]) -> bytes:
    with held.pickling:
        already = cloudpickle.list_registry_pickle_by_value()
        ours = [sys.modules[name] for name in modules if name in sys.modules and name not in already]
        ours = [
            module
            for module in ours
            if sys.modules.get(module.__name__) is module and packages.of_module(module.__name__) is None
        ]
        try:
            for module in ours:
                cloudpickle.register_pickle_by_value(module)
            out = io.BytesIO()
            _Pickler(out, protocol=5).dump(value)
            return out.getvalue()
        finally:
            for module in ours:
                with suppress(ValueError):
                    cloudpickle.unregister_pickle_by_value(module)


def can_send(value: Any, modules: Iterable[str]) -> bool:
    with tolerating(Exception):
        dumps(value, modules)
        return True
    return False


def pack(value: Any, walker: Walker, modules: Iterable[str], assigned: Values, tables: Values) -> bytes:
    """`value`, with what its code reaches of the user's modules, and what the script has put into others."""
    names = [(cls, cls.__qualname__) for cls in walker.classes]
    bindings = {name: dict(members) for name, members in walker.bindings.items() if name}
    return dumps((value, bindings, names, assigned, tables), [*modules, *bindings])


def unpack(payload: bytes) -> Any:
    value, bindings, names, assigned, tables = pickle.loads(payload)
    for module, members in bindings.items():
        vars(_module(module)).update(members)
    for (module, path), member in assigned.items():
        *classes, name = path.split(".")
        with suppress(AttributeError, TypeError):  # This worker's module is another, or cannot be assigned to.
            setattr(functools.reduce(getattr, classes, _module(module)), name, member)
    for (module, name), entries in tables.items():
        table: Any = vars(_module(module)).get(name)  # It is changed in place, since other modules may hold it.
        if type(table) is type(entries) is list:
            table[:] = entries
        elif type(table) is type(entries):
            table.update(entries)
    for cls, qualname in names:
        if cls.__qualname__ != qualname:  # Stored elements name their class by it.
            cls.__qualname__ = qualname
    return value
