"""Copies of what the user's code has handed over, and may fill anew at its next step.

Containers and arrays are copied at once. Any other object may be compared by identity, so it stays itself, and a pickle
of it is put aside. That takes its place only if it has changed by the time that it is used, or may yet change.
"""

import copy
import dataclasses
import io
import operator
import pickle
from collections import deque
from collections.abc import Container, Sequence
from functools import cached_property
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from snapshot import libraries
from snapshot._signals import tolerating
from snapshot.inputs.activity import paused
from snapshot.keys.walk.digests import PRIMITIVES

_CODE = (type, FunctionType, ModuleType)


def detached(value: Any, ignored: Container[int] = ()) -> Any:
    """Copies the containers and arrays in `value`. Other objects, and those with the ids `ignored`, stay themselves."""
    return value if type(value) in PRIMITIVES else _Copier(ignored).copy(value)


class _Copier:
    def __init__(self, ignored: Container[int] = ()) -> None:
        self._ignored = ignored
        self.copies: dict[int, Any] = {}  # By the id of the original.
        self.uncopied: list[Any] = []

    def copy(self, value: Any) -> Any:
        if type(value) in PRIMITIVES or id(value) in self._ignored:
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = value  # Where it holds itself.
            self.copies[id(value)] = self._new(value)
        return self.copies[id(value)]

    def _new(self, value: Any) -> Any:
        cls = type(value)
        if isinstance(value, tuple):
            make = tuple if cls is tuple else getattr(cls, "_make", None)
            parts = [self.copy(part) for part in value]
            return value if make is None or all(map(operator.is_, parts, value)) else make(parts)
        if isinstance(value, np.ndarray):
            return value if isinstance(value, np.memmap) else value.copy("K")
        if libraries.is_plain_tensor(value):
            return value if value.requires_grad else value.clone()
        if cls is dict or cls is list or (cls.__module__ == "collections" and isinstance(value, dict | deque)):
            return self._container(value)
        if cls is set or cls is bytearray:
            return value.copy()
        if cls is SimpleNamespace or (dataclasses.is_dataclass(cls) and cls.__eq__ is not object.__eq__):
            return self._record(value)
        self.uncopied.append(value)
        return value

    def _container(self, value: Any) -> Any:
        twin = value.copy()
        if not set(map(type, value.values() if isinstance(value, dict) else value)) <= PRIMITIVES:
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                twin[key] = self.copy(part)
        return twin

    def _record(self, value: Any) -> Any:
        names = vars(value) if hasattr(value, "__dict__") else [field.name for field in dataclasses.fields(value)]
        fields = {name: self.copy(getattr(value, name)) for name in names if hasattr(value, name)}
        if type(value).__hash__ is not None and all(getattr(value, name) is part for name, part in fields.items()):
            return value  # Frozen through and through.
        twin = copy.copy(value)
        for name, part in fields.items():
            object.__setattr__(twin, name, part)
        return twin


def _can_change(value: Any) -> bool:
    """An object that is hashed by its value, such as a path or a date, promises not to."""
    if type(value) is object or isinstance(value, _CODE):
        return False
    with tolerating(TypeError):
        return hash(value) in (id(value), object.__hash__(value))
    return True


class _LocalPickler(pickle.Pickler):
    """For this process alone: code, and the objects with the ids `shared`, are only pointed to."""

    def __init__(self, file: io.BytesIO, shared: Container[int], pointed_to: dict[int, Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared, self._pointed_to = shared, pointed_to

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in PRIMITIVES or not (isinstance(value, _CODE) or id(value) in self._shared):
            return None
        self._pointed_to[id(value)] = value
        return id(value)


class _LocalUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, pointed_to: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._pointed_to = pointed_to

    def persistent_load(self, identity: int) -> Any:
        return self._pointed_to[identity]


class Spare:
    """An object, and what it was like when it was handed over."""

    def __init__(self, original: Any, shared: Container[int]) -> None:
        self.original, self._shared = original, shared
        self._pointed_to: dict[int, Any] = {}
        self.is_settled = False  # Whether `original_if_unchanged` has been decided.
        self.data = self._pickled()

    def _pickled(self) -> bytes:
        """Empty for a handle, a lock and the like."""
        file = io.BytesIO()
        with tolerating(Exception):
            _LocalPickler(file, self._shared, self._pointed_to).dump(self.original)
            return file.getvalue()
        return b""

    @cached_property
    def copy(self) -> Any:
        with tolerating(Exception):
            return _LocalUnpickler(self.data, self._pointed_to).load()
        return self.original

    @cached_property
    def original_if_unchanged(self) -> Any:
        """Decided once, since what `preprocess` does to it must reach the other values that hold it."""
        self.is_settled = True
        return self.original if self._pickled() == self.data else self.copy


class Keeper:
    """Keeps the successive values of one source."""

    def __init__(self, ignored: Container[int] = (), shared: Container[int] = ()) -> None:
        """Objects with the ids `ignored` are left alone altogether, and those with the ids `shared` get no spare."""
        self._ignored, self._shared = ignored, shared
        self._last: dict[int, Spare] = {}  # So that an object which is in every value is put aside once.

    def keep(self, value: Any) -> tuple[Any, tuple[Spare, ...]]:
        copier = _Copier(self._ignored)
        kept = copier.copy(value)
        if not copier.uncopied:
            return kept, ()
        with paused():
            objects = [each for each in copier.uncopied if id(each) not in self._shared and _can_change(each)]
            spares = tuple(spare for spare in map(self._spare_of, objects) if spare.data)
        self._last = {id(spare.original): spare for spare in spares}
        return kept, spares

    def _spare_of(self, value: Any) -> Spare:
        spare, last = Spare(value, self._shared), self._last.get(id(value))
        return last if last is not None and not last.is_settled and last.data == spare.data else spare


def as_given(value: Any, spares: Sequence[Spare], source_goes_on: bool) -> Any:
    """A kept value as it was handed over. `source_goes_on` says that its source may take a step while it is in use."""
    if not spares:
        return value
    with paused():
        chosen = [spare.copy if source_goes_on else spare.original_if_unchanged for spare in spares]
    if all(each is spare.original for each, spare in zip(chosen, spares)):
        return value
    copier = _Copier()
    copier.copies = {id(spare.original): each for each, spare in zip(chosen, spares)}
    return copier.copy(value)
