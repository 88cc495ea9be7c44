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

from snapshot._process import held
from snapshot._signals import tolerating
from snapshot.keys import known, randomness
from snapshot.keys.origins import packages
from snapshot.keys.walk.walker import Walker

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def _module(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:  # A cluster may not have the user's files, and needs only what is sent.
        return sys.modules.setdefault(name, types.ModuleType(name))


def _global_generator(package: str) -> Any:
    owner, name = {"random": ("random", "_inst"), "numpy": ("numpy.random.mtrand", "_rand")}.get(
        package, (package, "default_generator")
    )
    return getattr(importlib.import_module(owner), name)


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


def _silent_bar() -> Any:
    from tqdm import tqdm

    return tqdm(disable=True)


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
        if cls.__name__ in ("Random", "RandomState", "Generator") and randomness.is_global(value):
            return _global_generator, (cls.__module__.partition(".")[0],)  # A copy would repeat in every worker.
        if cls.__module__.startswith("tqdm") and known.is_inert(value, known.lineage(cls)):
            return _silent_bar, ()
        return super().reducer_override(value)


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


def pack(value: Any, walker: Walker, modules: Iterable[str], more: dict[tuple[str, str], Any]) -> bytes:
    """`value`, with the attributes of the user's modules that its code reaches, and `more` by module and name."""
    names = [(cls, cls.__qualname__) for cls in walker.classes]
    bindings = {name: dict(members) for name, members in walker.bindings.items() if name}
    for (module, name), member in more.items():
        bindings.setdefault(module, {})[name] = member
    return dumps((value, bindings, names), [*modules, *bindings])


def unpack(payload: bytes) -> Any:
    value, bindings, names = pickle.loads(payload)
    for module, members in bindings.items():
        vars(_module(module)).update(members)
    for cls, qualname in names:
        if cls.__qualname__ != qualname:  # Stored elements name their class by it.
            cls.__qualname__ = qualname
    return value
