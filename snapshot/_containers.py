"""Goes through containers that another thread may be changing.

`list` of a dict's keys or values, or of a set, is one step. `list(mapping.items())` is not: it makes tuples, so the
garbage collector may run, and with it any thread. Go through `mapping.copy().items()` instead.
"""

import weakref
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def first(count: int, values: Iterable[T]) -> list[T]:
    """Of a set, a list, or a dict's keys or values. `chain` puts off making the iterator until it is drained."""
    return list(islice(chain(values), count))


class WeakGroup(Generic[T]):
    """Unlike a `WeakSet`, it can be listed while another thread adds to it."""

    def __init__(self) -> None:
        self._members: weakref.WeakKeyDictionary[T, None] = weakref.WeakKeyDictionary()

    def add(self, member: T) -> None:
        self._members[member] = None

    def discard(self, member: T) -> None:
        self._members.pop(member, None)

    def members(self) -> list[T]:
        return weak_keys(self._members)


def weak_keys(mapping: weakref.WeakKeyDictionary[T, Any]) -> list[T]:
    return [key for reference in mapping.keyrefs() if (key := reference()) is not None]
