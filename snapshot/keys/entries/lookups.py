"""Finds attributes and globals as the interpreter would, but runs no code."""

import builtins
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from snapshot import libraries
from snapshot.formats.values import records
from snapshot.keys.entries.symbols import ABSENT, BoundMethod, Concrete
from snapshot.keys.entries.trace import Trace
from snapshot.keys.origins import definitions, lazy, packages
from snapshot.keys.walk import described
from snapshot.keys.walk.fields import Place, has_fields
from snapshot.keys.walk.upstream import Upstream


def is_map_style(value: Any) -> bool:
    """Whether a pass would take its elements by `len` and indexes."""
    cls = type(value)
    return hasattr(cls, "__getitem__") and hasattr(cls, "__len__") and not hasattr(cls, "__iter__")


def is_open(known: Concrete) -> bool:
    """Whether the trace looks at its attributes one by one."""
    value = known.value
    cls: Any = type(value)
    if not known.is_fixed or known.named_by is not None or isinstance(value, type) or value is ABSENT:
        return False
    if not is_map_style(value) or packages.of_module(cls.__module__) is None:
        return has_fields(value) and not libraries.has_essence(value)
    is_described = libraries.has_essence(value) or described.function_for(cls) or issubclass(cls, Upstream)
    return not is_described and records.is_plain(cls) and cls.__getattribute__ is object.__getattribute__


def member_of(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), ABSENT)


def is_stored_plainly(cls: Any, name: str) -> bool:
    """Whether an assignment to that attribute runs no code."""
    return cls.__setattr__ is object.__setattr__ and not hasattr(type(member_of(cls.__mro__, name)), "__set__")


def attribute(trace: Trace, owner: Concrete, name: str) -> Concrete | BoundMethod | property | None:
    """Of an open object. None if it cannot be told."""
    cls, place = type(owner.value), owner.place.inside(f".{name}")
    member, own = member_of(cls.__mro__, name), getattr(owner.value, "__dict__", None)
    trace.relied_on[owner] = None
    if type(member) is property:
        return None if hasattr(cls, "__getattr__") else member
    if type(member) is MemberDescriptorType:
        return trace.known(getattr(owner.value, name, ABSENT), place, None, name)
    if hasattr(type(member), "__set__") or type(member).__name__ == "cached_property":
        return None
    if own is not None and name in own:
        return trace.known(own[name], place, own, name)
    if type(member) is FunctionType:
        trace.relied_on[trace.known(member, place, own, name)] = None
        return None if name in trace.unstable else BoundMethod(member, owner, name)
    if type(member) is staticmethod:
        return trace.known(member.__func__, place, own, name)
    if hasattr(type(member), "__get__") or (member is ABSENT and hasattr(cls, "__getattr__")):
        return None
    holder = next((vars(base) for base in cls.__mro__ if name in vars(base)), own)
    return trace.known(member, place, own if name in trace.unstable else holder, name)


def named(trace: Trace, function: FunctionType, name: str, is_captured: bool) -> Concrete:
    """A global, a built-in or a captured variable."""
    namespace = function.__globals__
    if is_captured:
        holder: Any = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))[name]
        value = definitions.closure(function).get(name, ABSENT)
        label = f"variable `{name}` captured by `{function.__code__.co_qualname}`"
    else:
        holder, label = namespace, f"global `{name}` in {definitions.file_of(namespace)}"
        is_lazy = bool(lazy.origins(namespace, name))
        value = ABSENT if is_lazy else namespace.get(name, vars(builtins).get(name, ABSENT))
    trace.names_met[function].add(name)
    known = trace.known(value, Place(label, name), holder, name, named_by=function)
    known.is_fixed = known.is_fixed and not trace.ignored.has_name(name)
    return known


def in_module(trace: Trace, module: Concrete, name: str) -> Concrete | None:
    """For a function, a class or a module in there. The walk counts it in any case."""
    if not module.is_fixed or type(module.value) is not ModuleType or lazy.name_of_module(module.value) is not None:
        return None
    members = packages.members(module.value)
    if lazy.origins(members, name) or not isinstance(members.get(name), FunctionType | type | ModuleType):
        return None
    trace.piece(module)
    inner = trace.known(members[name], module.place.inside(f".{name}"), None, module.name, module.named_by)
    inner.is_fixed = inner.is_fixed and name not in trace.unstable and not trace.ignored.has_name(name)
    return inner
