"""Elements on their way from a reader to the loop, by column where they can be."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from snapshot._copies import detached
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array

Part: TypeAlias = Columns | list[Any]  # Consecutive rows: by column if they have one structure.


class Cursor(Protocol):
    """Gives the elements that were asked for, in order."""

    def take(self, count: int) -> Part:
        """Columns may be views of a window's memory until they are packed."""


class Rows(NamedTuple):
    """Elements by number. Columns in `parts` are valid until the next step is asked for."""

    numbers: Array
    parts: list[Part]

    def cut(self, size: int) -> Iterator["Rows"]:
        """A step's batches. Only a step of one part holds several."""
        if len(self.numbers) <= size:
            yield self
            return
        (part,) = self.parts
        part = part.with_texts() if isinstance(part, Columns) else part
        for start in range(0, len(self.numbers), size):
            rows = slice(start, start + size)
            yield Rows(self.numbers[rows], [part.select(rows) if isinstance(part, Columns) else part[rows]])


class Pending:
    """Stands in a part for `function(element)`, so that the user's code runs only when the loop needs the result."""

    __slots__ = ("element", "function")

    def __init__(self, function: Callable[[Any], Any], element: Any) -> None:
        self.function, self.element = function, element


def resolved(element: Any) -> Any:
    return element.function(resolved(element.element)) if type(element) is Pending else element


def all_resolved(elements: list[Any]) -> list[Any]:
    """The results are copied, since a function may return one buffer each time."""
    return [detached(resolved(element)) if type(element) is Pending else element for element in elements]


def elements_of(part: Part, resolver: Resolver) -> Iterable[Any]:
    """They own their memory. Some may be `Pending`."""
    return part.packed().elements(resolver) if isinstance(part, Columns) else part
