"""What a value of the running code is taken for while that code is traced. A `Term` is one such symbol too."""

from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from snapshot.keys.bytecode.uses import Chain
from snapshot.keys.entries.terms import Term
from snapshot.keys.walk.fields import Place

ABSENT: Any = object()


class Blank(Enum):
    OTHER = auto()  # All that it may depend on has been counted already.
    NULL = auto()  # What the interpreter puts beside a function that is to be called.


OTHER, NULL = Blank.OTHER, Blank.NULL


class CannotTrace(Exception):
    """The function does something that a trace cannot follow, so all that it is given counts whole."""


@dataclass(eq=False)
class Concrete:
    """An object that the dataset leads to, or that a function names."""

    value: Any
    place: Place
    holder: Any = None  # The dict or list in which it lies,
    name: Any = None  # and under which key.
    is_fixed: bool = True  # False if the pipeline may put another there, or if the user ignores it.
    named_by: Any = None  # The function whose global or captured variable it is.


class Reached(NamedTuple):
    """What some steps from a known object lead to. The key's own analysis of fields follows them."""

    start: Concrete
    chain: Chain


class BoundMethod(NamedTuple):
    function: FunctionType
    owner: Concrete
    name: str  # Empty if `super()` gave it.


class Parent(NamedTuple):
    """What `super()` gives."""

    after: type
    owner: Concrete


class PureMethod(NamedTuple):
    owner: Term
    name: str


class Nested(NamedTuple):
    """A function or comprehension that is made inside `outer`."""

    code: CodeType
    outer: Any
    captured: tuple[Any, ...]


class Each(NamedTuple):
    """An iterator over a few tables."""

    container: Concrete
    items: tuple[Any, ...]


class KeyAndValue(NamedTuple):
    value: Concrete
