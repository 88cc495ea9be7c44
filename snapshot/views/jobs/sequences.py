"""Reads the fields that `pack` joins as flat arrays."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snapshot.errors import UsageError, warn
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Column, Columns, Ranges
from snapshot.formats.blocks.structure import Leaf
from snapshot.formats.wire import Array
from snapshot.readers.rows import Part, elements_of, resolved
from snapshot.readers.summary import brief, leaf_type
from snapshot.views.base import View
from snapshot.views.derived.mapping import fields_of
from snapshot.views.derived.positions import MASK, POSITIONS
from snapshot.views.fields import field_of
from snapshot.views.passes import parts_of, runs_of

RESTARTS = object()
_MARKS = (POSITIONS, MASK)
_Fields: TypeAlias = dict[Any, tuple[Array, Array]]  # The lengths and the items of each.


class Sequences(NamedTuple):
    """The length of each, and for each field their items back to back."""

    lengths: Array
    values: dict[Any, Array]  # Under `RESTARTS`, if some were packs already, where their sequences begin.

    @property
    def total(self) -> int:
        return len(next(iter(self.values.values())))

    @staticmethod
    def joined(parts: list["Sequences"]) -> "Sequences":
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.values)
        values = {name: _joined([part._items(name) for part in parts]) for name in names}
        return Sequences(np.concatenate([part.lengths for part in parts]), values)

    def _items(self, name: Any) -> Array:
        return np.zeros(self.total, bool) if name is RESTARTS and name not in self.values else self.values[name]

    def between_items(self, start: int, stop: int) -> "Sequences":
        ends = self.lengths.cumsum()
        inner_ends = ends[ends.searchsorted(start, "right") : ends.searchsorted(stop)]
        lengths = np.diff(inner_ends, prepend=start, append=stop)
        return Sequences(lengths, {name: items[start:stop] for name, items in self.values.items()})

    def without(self, is_padding: Array) -> "Sequences":
        removed_before = np.concatenate([[0], is_padding.cumsum()])[self.lengths.cumsum()]
        lengths = self.lengths - np.diff(removed_before, prepend=0)
        return Sequences(lengths, {name: items[~is_padding] for name, items in self.values.items()})

    def split_past(self, items: int) -> tuple["Sequences", "Sequences"]:
        """The fewest first sequences that have so many items, and the others."""
        ends = self.lengths.cumsum()
        count = int(ends.searchsorted(items)) + 1
        first = Sequences(self.lengths[:count], {name: v[: ends[count - 1]] for name, v in self.values.items()})
        return first, Sequences(self.lengths[count:], {name: v[ends[count - 1] :] for name, v in self.values.items()})


def _is_sequence(leaf: Leaf) -> bool:
    return leaf.dtype != "str" if leaf.kind == "list" else leaf.kind in ("array", "tensor") and leaf.ndim == 1


def _leaf_and_items(value: Any) -> tuple[Leaf, Array] | None:
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        value = np.asarray(value)
    if not (type(value) is list or getattr(value, "ndim", 0) == 1):
        return None
    leaf, cell = st.cell_of(value, True)
    if _is_sequence(leaf):
        return leaf, np.frombuffer(cell, leaf.carrier)
    if type(value) is list and all(isinstance(item, int | float | np.number | np.bool_) for item in value):
        return st.EMPTY_LIST, np.fromiter(value, object, len(value))
    return None


def _joined(pieces: list[Array]) -> Array:
    """Numbers of several kinds, which only lists can have, are held as objects. So each keeps its type."""
    pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
    if len({piece.dtype.kind for piece in pieces}) > 1:
        return np.concatenate(pieces, dtype=object)
    is_of_one_type = all(piece.dtype == pieces[0].dtype for piece in pieces)
    return np.concatenate(pieces, dtype=pieces[0].dtype if is_of_one_type else None)  # That keeps the byte order.


def _back_to_back(column: Ranges) -> Array:
    """A copy of its rows' bytes. Rows that were read in order lie in a few long runs."""
    gaps = np.flatnonzero(column.starts[1:] != column.ends[:-1])
    starts, ends = column.starts[np.append(0, gaps + 1)], column.ends[np.append(gaps, -1)]
    return column._replace(starts=starts, ends=ends).packed().memory


def _has_no_zero(leaves: list[Column]) -> bool:
    """False also where that cannot be seen at once."""
    column = leaves[0] if len(leaves) == 1 else None
    if not isinstance(column, Ranges) or not _is_sequence(column.leaf):
        return False
    return bool(_back_to_back(column).view(column.leaf.carrier).all())


class _Marks(NamedTuple):
    """The fields of one element that are not packed, but say where its sequences begin and what is padding."""

    positions: Array | None = None
    mask: Array | None = None


def _zeros(each: list[Array | None], lengths: Array) -> Array | None:
    """Which items are 0, in the elements that have such a sequence. None if none is."""
    if all(own is None for own in each):
        return None
    found = np.zeros(lengths.sum(), bool)
    for own, length, end in zip(each, lengths, lengths.cumsum()):
        if own is not None and len(own) == length:
            found[end - length : end] = own == 0
    return found if found.any() else None


def _warn_of_left_out(values: dict[Any, Any], found: dict[Any, tuple[Leaf, Array]]) -> None:
    length = max(len(items) for _, items in found.values())
    for name, value in values.items():
        if name not in found and isinstance(value, list | tuple) and len(value) == length:
            warn(
                f"pack leaves out the field {name!r}, since {brief(value)} is no list or array of numbers. "
                "Make it one, or name the fields to pack with fields=."
            )


class SequenceReader:
    """The first element with any items decides the fields, and whether each is a list, an array or a tensor."""

    def __init__(self, view: View, fields: tuple[Any, ...] | None) -> None:
        self._view, self._seen, self._is_chosen = view, 0, fields is not None
        self.leaves: dict[Any, Leaf] = {}
        self.has_keys = False
        for element in (element for run in runs_of(view) for element in run):
            self.has_keys = fields is not None or isinstance(element, Mapping)
            if fields is not None:
                values = {name: field_of(element, name, "fields=") for name in fields}
            elif self.has_keys:
                values = {name: value for name, value in element.items() if name not in _MARKS}
            else:
                values = {None: element}
            found = {name: pair for name, value in values.items() if (pair := _leaf_and_items(value)) is not None}
            if not found or (self._is_chosen and len(found) < len(values)):
                raise self._no_sequence(next((name for name in fields or () if name not in found), None), element)
            if any(len(items) for _, items in found.values()):
                self.leaves = {name: leaf for name, (leaf, items) in found.items() if len(items) or self._is_chosen}
                _warn_of_left_out(values, found)
                break

    @staticmethod
    def _no_sequence(name: Any, value: Any) -> UsageError:
        if type(value) is list and value and isinstance(value[0], Mapping):
            return UsageError(
                f"pack finds a list of dicts as one element: {brief(value)}. What `preprocess` returns is one "
                "element; to give several, yield each."
            )
        values = value.values() if isinstance(value, Mapping) else [value]
        has_batch_axis = any(tuple(getattr(each, "shape", ()))[:-1] == (1,) for each in values)
        remedy = "Drop the first axis, which return_tensors= adds" if has_batch_axis else "Tokenize first"
        subject = "none" if name is None else f"none in the field {name!r}"
        return UsageError(
            f"pack joins lists or one-dimensional arrays of numbers, and finds {subject} of {brief(value)}. "
            f"{remedy}, or name the fields with fields=."
        )

    def __iter__(self) -> Iterator[Sequences]:
        for part in parts_of(self._view) if self.leaves else ():
            columns, marks = self._read(part)
            (first, (lengths, _)), *others = columns.items()
            for name, (other, _) in others:
                if (differs := other != lengths).any():
                    row = int(differs.argmax())
                    raise UsageError(
                        f"Fields are packed side by side, but in element {self._seen + row} {first!r} has the length "
                        f"{lengths[row]} and {name!r} {other[row]}. Name those of one length with fields=."
                    )
            values = {name: items for name, (_, items) in columns.items()}
            if (restarts := _zeros([own.positions for own in marks], lengths)) is not None:
                values[RESTARTS] = restarts
            sequences, padding = Sequences(lengths, values), _zeros([own.mask for own in marks], lengths)
            yield sequences if padding is None else sequences.without(padding)
            self._seen += len(lengths)

    def _has_others(self, columns: Columns) -> bool:
        """Whether a field that is not packed may hold a sequence."""
        if not self.has_keys or (fields := fields_of(columns)) is None:
            return self.has_keys
        if MASK in fields and self._is_watched(MASK) and not _has_no_zero(fields[MASK][1]):
            return True
        watched = [kind for name, (kind, _) in fields.items() if name != MASK and self._is_watched(name)]
        return any(isinstance(kind, Leaf) and (kind.kind == "value" or _is_sequence(kind)) for kind in watched)

    def _marks(self, element: Any, row: int) -> _Marks:
        """Looks at the fields that are not packed, so that no sequence is lost."""
        found = {}
        for name in filter(self._is_watched, element if isinstance(element, Mapping) else ()):
            value = np.ravel(element[name]) if name == MASK and element[name] is not None else element[name]
            if (pair := _leaf_and_items(value)) is None or not len(pair[1]):
                continue
            if name not in _MARKS:
                raise UsageError(
                    f"Fields are packed side by side, but element {self._seen + row} has a sequence in {name!r}, "
                    "and earlier ones have none. Give it to all of them, or name those to pack with fields=."
                )
            found[name] = pair[1]
        return _Marks(positions=found.get(POSITIONS), mask=found.get(MASK))

    def _is_watched(self, name: Any) -> bool:
        return name not in self.leaves and (name in _MARKS or not self._is_chosen)

    def _by_column(self, columns: Columns) -> _Fields | None:
        fields = fields_of(columns) if self.has_keys else {None: (columns.structure, columns.leaves)}
        found = {}
        for name in self.leaves:
            leaf, (column, *_) = (fields or {}).get(name, (None, [None]))
            is_plain = isinstance(column, Ranges) and column.leaf == leaf and columns.overflow is None
            if (
                not is_plain
                or not isinstance(column, Ranges)
                or column.valid is not None
                or not _is_sequence(column.leaf)
            ):
                return None
            items = _back_to_back(column).view(column.leaf.carrier)
            found[name] = column.each_shape()[:, 0], self._checked(name, column.leaf, items)
        return found

    def _read(self, part: Part) -> tuple[_Fields, list[_Marks]]:
        if isinstance(part, Columns) and (fields := self._by_column(part)) is not None:
            elements = elements_of(part, self._view.resolver) if self._has_others(part) else ()
            return fields, [self._marks(element, row) for row, element in enumerate(elements)]
        each: dict[Any, list[Array]] = {name: [] for name in self.leaves}
        marks = []
        # Each is copied before the next is made, since the view's function may return the same buffer again.
        for row, element in enumerate(map(resolved, elements_of(part, self._view.resolver))):
            for name, sequences in each.items():
                if (pair := _leaf_and_items(field_of(element, name, "pack") if self.has_keys else element)) is None:
                    raise self._no_sequence(name, element)
                sequences.append(self._checked(name, *pair))
            marks.append(self._marks(element, row))
        fields = {name: (np.array(list(map(len, found))), _joined(found)) for name, found in each.items()}
        return fields, marks

    def _checked(self, name: Any, leaf: Leaf, items: Array) -> Array:
        wanted = self.leaves[name]
        if not len(items):
            return np.empty(0, wanted.carrier)
        if leaf == wanted or leaf.kind == wanted.kind == "list":
            return items
        raise UsageError(
            f"pack would change the type of {'the elements' if name is None else repr(name)}: the first are "
            f"{leaf_type(wanted)}, and later ones {leaf_type(leaf)}. Give them one type first, in `preprocess` or "
            "with with_transform()."
        )
