"""Views that change each element of another as it is read."""

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Column, Columns
from snapshot.formats.blocks.entries import WIDE_BYTES
from snapshot.formats.values.records import Record
from snapshot.formats.wire import Array
from snapshot.readers.rows import Cursor, Part, Pending, elements_of, resolved
from snapshot.readers.windows import Window
from snapshot.views.base import Fields, View
from snapshot.views.derived.base import Derived
from snapshot.views.fields import field_of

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
        for name in ("digest", "identity"):
            vars(other).pop(name, None)
        return other

    def traced(self, numbers: Array, measure: Callable[[View, Array], Array]) -> Array:
        return self._parent.traced(numbers, measure)

    def element(self, number: int) -> Any:
        return self._function(self._parent.element(number))

    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        return list(map(self._later(), self._parent.gather(numbers, self._needed(fields))))

    def _needed(self, fields: Fields) -> Fields:
        """Of the parent's elements, for these of its own."""
        return None

    def _later(self) -> Callable[[Any], Any]:
        return partial(Pending, self._function) if self.functions else self._function

    def changed(self, part: Part) -> Part:
        return list(map(self._later(), elements_of(part, self.resolver)))

    def cursor(self, numbers: Array, window: Window, is_random: bool, fields: Fields = None) -> Cursor:
        return _Changing(self, self._parent.cursor(numbers, window, is_random, self._needed(fields)))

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
        if not self.functions and not self.is_unfinished:  # A wrong name is refused at the first use.
            self.repairing(lambda: [list(run) for _, run in self.runs(0, min(self.count, 1))])

    def _needed(self, fields: Fields) -> Fields:
        return fields or self._names

    def _skips_much(self) -> bool:
        return any(opened.prefers_copy(skips_fields=True) for opened in self.versions)

    def element(self, number: int) -> Any:
        if self.average < WIDE_BYTES:
            return super().element(number)
        return resolved(self.gather([number])[0])

    def read(self, number: int, field: Any, region: Any) -> Any:
        return self._parent.read(number, field, region) if field in self._names else super().read(number, field, region)

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        return Derived.runs(self, start, stop) if self._skips_much() else super().runs(start, stop)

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


def _only(names: tuple[Any, ...], element: Any) -> dict[Any, Any]:
    return {name: field_of(element, name, "select_columns") for name in names}
