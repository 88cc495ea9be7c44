"""Containers with named or numbered parts: taken apart for storage, and put together without running their code."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from snapshot.formats.values.classes import Resolver, reference
from snapshot.formats.values.limits import key_step

KINDS = ("dict", "tuple", "ordered", "namedtuple", "dataclass", "mapping")
_STAND_INS = "snapshot"  # The module, as it is stored, of the named tuples that have no class of their own.
_reference: Callable[[Any], str] = lru_cache(256)(reference)


class Record(NamedTuple):
    """A container less its values. `attributes` is the state that a mapping keeps beside its items."""

    kind: str
    keys: tuple[Any, ...]
    cls: str = ""
    attributes: tuple[tuple[str, Any], ...] = ()

    def step(self, key: Any) -> str:
        return f".{key}" if self.kind in ("namedtuple", "dataclass") else key_step(key)


def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).copy().items()
        if isinstance(member, MemberDescriptorType)
    }


slots_of: Callable[[Any], dict[str, Any]] = cache(_slots_of)


def state_of(value: Any) -> dict[str, Any]:
    """An instance's attributes, from its slots and its dictionary."""
    state = {}
    for name, slot in slots_of(type(value)).items():
        try:
            state[name] = slot.__get__(value)
        except AttributeError:
            continue
    if type(value).__dictoffset__:
        state.update(object.__getattribute__(value, "__dict__"))
    return state


def _set_state(value: Any, state: Any) -> Any:
    slots = slots_of(type(value))
    for name, item in state:
        if name in slots:
            slots[name].__set__(value, item)
        else:
            object.__getattribute__(value, "__dict__")[name] = item
    return value


def _is_plain(cls: Any) -> bool:
    """Whether attributes are all the state that an instance has: no base is written in C."""
    try:
        object.__new__(cls)
    except TypeError:
        return False
    # A class in C may leave making its instances to `object`, as that of a SQLite connection does.
    members = (member for base in cls.__mro__ if "__slots__" in vars(base) for member in list(vars(base).values()))
    pointers = sum(isinstance(member, MemberDescriptorType) for member in members)
    pointers += (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return bool(cls.__basicsize__ <= object.__basicsize__ + pointers * tuple.__itemsize__)


is_plain: Callable[[Any], bool] = lru_cache(1024)(_is_plain)


def split(value: Any) -> tuple[Record, Sequence[Any]] | None:
    cls: Any = type(value)
    if cls is dict:
        return Record("dict", tuple(value)), tuple(value.values())
    if cls is tuple:
        return Record("tuple", tuple(range(len(value)))), value
    if cls is OrderedDict and not vars(value):
        return Record("ordered", tuple(value)), tuple(value.values())
    if isinstance(value, tuple):
        fields = getattr(cls, "_fields", None)
        if not isinstance(fields, tuple) or len(fields) != len(value) or state_of(value):
            return None
        return Record("namedtuple", fields, _reference(cls)), tuple(tuple.__iter__(value))
    if isinstance(value, Mapping):
        return _split_mapping(value)
    if dataclasses.is_dataclass(cls) and is_plain(cls):
        state = state_of(value)
        return Record("dataclass", tuple(state), _reference(cls)), tuple(state.values())
    return None


def _split_mapping(value: Any) -> tuple[Record, Sequence[Any]] | None:
    cls, state = type(value), state_of(value)
    if isinstance(value, defaultdict) or not (isinstance(value, dict) or is_plain(cls)):
        return None
    if cls.__module__.startswith(("scipy.sparse", "xarray.")):  # Some of their classes are mappings only in name.
        return None
    if isinstance(value, dict):
        items = dict(OrderedDict.items(value) if isinstance(value, OrderedDict) else dict.items(value))
        if cls.__dictoffset__ and vars(value) is value:
            state = {"__dict__": None}  # Its items are its attributes.
    else:
        items = state.pop("data") if isinstance(value, UserDict) else dict(value)
    if cls.__module__.startswith("transformers.") and "_encodings" in state:
        state["_encodings"] = None  # The tokenizer's native objects: ten times the size of the items they repeat.
    return Record("mapping", tuple(items), _reference(cls), tuple(state.items())), tuple(items.values())


def builder(record: Record, resolver: Resolver) -> Callable[[Sequence[Any]], Any]:
    """A function from the values of `record` to the container."""
    kind, keys = record.kind, record.keys
    if kind == "tuple":
        return tuple
    if kind in ("dict", "ordered"):
        base = dict if kind == "dict" else OrderedDict
        return lambda values: base(zip(keys, values))
    if kind == "namedtuple" and record.cls.startswith(f"{_STAND_INS}:"):
        return partial(tuple.__new__, named_tuple(record.cls.partition(":")[2], keys))
    if kind == "namedtuple":
        cls = resolver.find(
            record.cls,
            keys,
            lambda c: issubclass(c, tuple) and getattr(c, "_fields", None) == keys,
            "a named tuple with the same fields",
        )
        return partial(tuple.__new__, cls or named_tuple(record.cls.rpartition(":")[2], keys))
    if kind == "dataclass":
        found = resolver.find(record.cls, keys, partial(_fits_dataclass, keys), "a SimpleNamespace of its fields")
        if found is None:
            return lambda values: _set_state(_Namespace(), zip(keys, values))
        return lambda values: _set_state(object.__new__(found), zip(keys, values))
    if kind == "mapping":
        cls = resolver.find(record.cls, kind, lambda c: issubclass(c, Mapping), "a dict of its items")
        return partial(_build_mapping, cls, record) if cls else lambda values: dict(zip(keys, values))
    raise ValueError(f"unknown container {kind!r}")


def _fits_dataclass(keys: tuple[str, ...], cls: type) -> bool:
    if not dataclasses.is_dataclass(cls):
        return False
    has_room = bool(cls.__dictoffset__) or set(keys) <= set(slots_of(cls))
    return has_room and all(field.name in keys for field in dataclasses.fields(cls) if field.init)


def _build_mapping(cls: type, record: Record, values: Sequence[Any]) -> Any:
    items = zip(record.keys, values)
    value: Any
    if issubclass(cls, dict):
        value = dict.__new__(cls)
        put = OrderedDict.__setitem__ if issubclass(cls, OrderedDict) else dict.__setitem__
        for key, item in items:
            put(value, key, item)
        if record.attributes == (("__dict__", None),):
            object.__setattr__(value, "__dict__", value)
            return value
    else:
        value = object.__new__(cls)
        if issubclass(cls, UserDict):
            _set_state(value, [("data", dict(items))])
    return _set_state(value, record.attributes)


class _Namespace(SimpleNamespace):
    def __hash__(self) -> int:  # type: ignore[override]  # A frozen dataclass may have been a key.
        return hash(tuple(vars(self).values()))


@cache
def named_tuple(name: str, fields: tuple[str, ...]) -> type:
    """Like `collections.namedtuple`, which is no use here since it formats field names into source code."""

    def show(self: tuple[Any, ...]) -> str:
        return f"{name}({', '.join(f'{field}={item!r}' for field, item in zip(fields, self))})"

    members: dict[str, Any] = {f: property(itemgetter(i)) for i, f in enumerate(fields) if not f.startswith("__")}
    members.update(
        __module__=_STAND_INS,
        __slots__=(),
        __new__=lambda cls, *values: tuple.__new__(cls, values),
        __reduce__=lambda self: (_remake, (name, fields, tuple(self))),
        __repr__=show,
        _fields=fields,
        _asdict=lambda self: dict(zip(fields, self)),
    )
    return type(name, (tuple,), members)


def _remake(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return tuple.__new__(named_tuple(name, fields), values)
