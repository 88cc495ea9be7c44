"""Expressions over an index and a dataset's tables. They are evaluated for each item, with none of its code."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from snapshot import libraries
from snapshot._signals import is_from_a_handler
from snapshot.keys.walk.digests import PRIMITIVES

# Of tables and their rows. They change nothing.
PURE_METHODS = frozenset({"as_py", "astype", "get", "item", "row", "to_dict", "to_list", "to_numpy", "tolist"})
_PURE_ATTRIBUTES = frozenset({"at", "iat", "iloc", "index", "loc", "name", "shape", "values"})
_CONTAINERS = frozenset({list, tuple, range, dict, np.ndarray, np.memmap})


class Bounds(NamedTuple):
    """What holds of a whole number for every item."""

    types: frozenset[type]
    low: int
    high: int | None


class Raised(NamedTuple):
    error: str


class StandIn(NamedTuple):
    """For a row that would be costly to make."""

    parts: tuple[Any, ...]


class Unknown(Enum):
    """A result that only other code could give."""

    FROM_OPERANDS = auto()
    FROM_A_TABLE = auto()  # It may depend on all of that.


ELSEWHERE = Raised("")  # The index lies in another part of a joined dataset.


class CannotEvaluate(Exception):
    """Raised by an operation that would have to run other code."""


@dataclass(eq=False)
class Term:
    """The index, a given value, or an operation on other terms."""

    text: str
    operation: Callable[..., Any] | None = None
    operands: "tuple[Term, ...]" = ()
    value: Any = None  # If it is given.
    has_index: bool = False
    is_table: bool = False  # Or all of a column: something that must not be hashed for each item.
    outcome: bool | None = None  # Of a test that has the same one for every item.
    known_bounds: Bounds | None = None

    @property
    def is_given(self) -> bool:
        return self.operation is None and not self.has_index

    @cached_property
    def depth(self) -> int:
        return max((operand.depth + 1 for operand in self.operands), default=0)

    @cached_property
    def bounds(self) -> Bounds | None:
        if self.operation is subscript and self.operands[0].is_given and self.operands[1].bounds is not None:
            return bounds_of(self.operands[0].value)
        if self.operation is as_int and (inner := self.operands[0].bounds) is not None:
            return inner._replace(types=frozenset({int}))
        return self.known_bounds

    def ancestors(self) -> "list[Term]":
        """It, and all that it is made from."""
        return [self, *(each for operand in self.operands for each in operand.ancestors())]


def bounds_of(numbers: Any) -> Bounds | None:
    """None unless they are all whole numbers."""
    if type(numbers) is range and numbers:
        return Bounds(frozenset({int}), min(numbers[0], numbers[-1]), max(numbers[0], numbers[-1]))
    if type(numbers) is np.ndarray and numbers.ndim == 1 and numbers.size and numbers.dtype.kind in "iu":
        return Bounds(frozenset({numbers.dtype.type}), int(numbers.min()), int(numbers.max()))
    if type(numbers) in (list, tuple) and numbers:
        types = frozenset(map(type, numbers))
        if all(cls is int or issubclass(cls, np.integer) for cls in types):
            return Bounds(types, int(min(numbers)), int(max(numbers)))
    return None


def is_plain(value: Any) -> bool:
    """Whether looking into it runs none of the user's code, and changes nothing."""
    return type(value) in PRIMITIVES or type(value) in _CONTAINERS or _is_scalar(value) or libraries.is_indexable(value)


def is_table(value: Any) -> bool:
    return is_plain(value) or libraries.has_rows(value)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) and type(value).__module__ == "numpy"


def is_a_type_of_number(value: Any) -> bool:
    """As a `dtype` is given."""
    return (
        type(value) is type
        and value.__module__ in ("builtins", "numpy")
        and issubclass(value, int | float | np.generic)
    )


def is_immutable(value: Any) -> bool:
    return type(value) in PRIMITIVES or _is_scalar(value) or (type(value) is tuple and all(map(is_immutable, value)))


def subscript(container: Any, key: Any) -> Any:
    if is_plain(container) and not callable(key):
        return container[key]
    if (row := libraries.row_of(container, key)) is not None:
        return StandIn(row)
    raise CannotEvaluate


def attribute(owner: Any, name: str) -> Any:
    cls: Any = type(owner)
    if is_plain(owner) and (name in _PURE_ATTRIBUTES or not hasattr(cls, name)):  # The latter may be a column.
        return getattr(owner, name)
    if isinstance(owner, tuple) and type(getattr(cls, name, None)).__name__ == "_tuplegetter":
        return getattr(owner, name)
    is_ordinary = cls.__getattribute__ is object.__getattribute__ and cls.__dictoffset__
    if is_ordinary and name in vars(owner) and not hasattr(getattr(cls, name, None), "__get__"):
        return vars(owner)[name]
    raise CannotEvaluate


def method_result(owner: Any, name: str, keywords: tuple[str, ...], *arguments: Any) -> Any:
    """The `keywords` are those of the last arguments."""
    if not is_plain(owner):
        raise CannotEvaluate
    by_position = len(arguments) - len(keywords)
    return getattr(owner, name)(*arguments[:by_position], **dict(zip(keywords, arguments[by_position:])))


def length(value: Any) -> int:
    if not is_table(value):
        raise CannotEvaluate
    return len(value)


def as_int(value: Any) -> int:
    if not is_plain(value):
        raise CannotEvaluate
    return int(value)


def as_dict(value: Any) -> dict[Any, Any]:
    if not is_plain(value):
        raise CannotEvaluate
    return dict(value)


def arithmetic(name: str, left: Any, right: Any) -> Any:
    """Or a comparison. `name` is that of a function in `operator`."""
    if not all(isinstance(each, int | np.integer) and is_plain(each) for each in (left, right)):
        raise CannotEvaluate
    with np.errstate(all="ignore"):
        return getattr(operator, name)(left, right)


def within(index: Any, ends: Any, number: int) -> Any:
    """The index inside one of several parts."""
    start = ends[number - 1] if number else 0
    return index - start if start <= index < ends[number] else ELSEWHERE


def is_none(value: Any) -> bool:
    return value is None


def as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def as_list(*items: Any) -> list[Any]:
    return list(items)


class Evaluator:
    """What does not depend on the index is worked out once."""

    def __init__(self) -> None:
        self._for_all: dict[Term, Any] = {}
        self._for_index: dict[Term, Any] = {}
        self._index = 0

    def move_to(self, index: int) -> None:
        self._index, self._for_index = index, {}

    def value(self, term: Term) -> Any:
        if term.operation is None:
            return self._index if term.has_index else term.value
        known = self._for_index if term.has_index else self._for_all
        if term not in known:
            known[term] = self._apply(term, term.operation)
        return known[term]

    def _apply(self, term: Term, operation: Callable[..., Any]) -> Any:
        values = [self.value(operand) for operand in term.operands]
        is_known = True
        for value in values:
            if type(value) is Raised or value is Unknown.FROM_A_TABLE:
                return value
            is_known = is_known and type(value) not in (Unknown, StandIn)
        try:
            if is_known:
                return operation(*values)
        except CannotEvaluate:
            pass
        except Exception as error:
            if is_from_a_handler(error):
                raise
            return Raised(f"{type(error).__name__}: {error}")
        return Unknown.FROM_A_TABLE if any(operand.is_table for operand in term.operands) else Unknown.FROM_OPERANDS
