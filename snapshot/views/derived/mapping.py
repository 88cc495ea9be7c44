"""Views that change each element of another as it is read."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from snapshot.errors import UsageError
from snapshot.formats import structure as st
from snapshot.formats.columns import Column, Columns
from snapshot.formats.values import records
from snapshot.formats.values.records import Record
from snapshot.formats.wire import Array
from snapshot.readers.rows import Cursor, Part, Pending, elements_of
from snapshot.readers.summary import brief
from snapshot.readers.windows import Window
from snapshot.views.base import View
from snapshot.views.derived.base import Derived

MAPPINGS = ("dict", "ordered", "mapping")  # Among the kinds of container.


class Mapped(Derived):
    def __init__(self, parent: View, function: Callable[[Any], Any], words: str) -> None:
        super().__init__([parent], parent.count, parent.weight, words)
        self._parent, self._function = parent, function

    def over(self, parent: View) -> "Mapped":
        """The same change, made to the elements of another view."""
        other = copy.copy(self)
        other._parent, other.parents = parent, [parent]
        other.count, other.weight = parent.count, parent.weight
        vars(other).pop("digest", None)
        return other

    def origins(self, numbers: Array) -> Array:
        return self._parent.origins(numbers)

    def element(self, number: int) -> Any:
        return self._function(self._parent.element(number))

    def gather(self, numbers: Sequence[int]) -> list[Any]:
        return list(map(self._later(), self._parent.gather(numbers)))

    def _later(self) -> Callable[[Any], Any]:
        return partial(Pending, self._function) if self.functions else self._function

    def changed(self, part: Part) -> Part:
        return list(map(self._later(), elements_of(part, self.resolver)))

    def cursor(self, numbers: Array, window: Window, is_random: bool) -> Cursor:
        return _Changing(self, self._parent.cursor(numbers, window, is_random))

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        with closing(self._parent.runs(start, stop)) as runs:
            for count, run in runs:
                yield count, map(self._later(), run)


class _Changing:
    def __init__(self, view: Mapped, cursor: Cursor) -> None:
        self._view, self._cursor = view, cursor

    def take(self, count: int) -> Part:
        return self._view.changed(self._cursor.take(count))


class Transformed(Mapped):
    """The function is not in its digest, so a state survives an edit of the augmentation, as with `transform=`."""

    def __init__(self, parent: View, function: Callable[[Any], Any]) -> None:
        super().__init__(parent, partial(_applied, function), "with_transform")
        self.functions += (function,)


def _applied(function: Callable[[Any], Any], element: Any) -> Any:
    try:
        return function(element)
    except StopIteration as error:  # It would pass for the end of whatever loop is reading.
        raise RuntimeError("The function of with_transform raised StopIteration.") from error


class Projection(Mapped):
    def __init__(self, parent: View, names: tuple[Any, ...]) -> None:
        super().__init__(parent, partial(_only, names), f"select_columns {names!r}")
        self._names = names
        if not self.functions:  # A wrong name is refused at the first use.
            self.repairing(lambda: [list(run) for _, run in self.runs(0, min(self.count, 1))])

    def changed(self, part: Part) -> Part:
        if not isinstance(part, Columns) or (fields := fields_of(part)) is None or not fields.keys() >= {*self._names}:
            return super().changed(part)
        structure = st.Node(Record("dict", self._names), tuple(fields[name][0] for name in self._names))
        return Columns(structure, part.rows, [leaf for name in self._names for leaf in fields[name][1]], None)


def fields_of(columns: Columns) -> dict[Any, tuple[st.Structure, list[Column]]] | None:
    """The structure and the leaves of each key, if all the rows are mappings with the same keys."""
    node, leaves = columns.structure, iter(columns.leaves)
    if columns.overflow is not None or not isinstance(node, st.Node) or node.record.kind not in MAPPINGS:
        return None
    return {
        key: (child, [next(leaves) for _ in st.leaves(child)]) for key, child in zip(node.record.keys, node.children)
    }


def field(element: Any, name: Any, option: str) -> Any:
    """A key of a mapping, a position in a tuple, or an attribute of a record. `option` is what asks for it."""
    if isinstance(element, Mapping) and name in element:
        return element[name]
    if (parts := records.split(element)) is not None and name in parts[0].keys:
        return parts[1][parts[0].keys.index(name)]
    has = f"has the fields {brief(list(parts[0].keys))}" if parts else f"has no fields: {brief(element)}"
    raise UsageError(f"{option} names the field {name!r}, but an element {has}.")


def _only(names: tuple[Any, ...], element: Any) -> dict[Any, Any]:
    return {name: field(element, name, "select_columns") for name in names}
