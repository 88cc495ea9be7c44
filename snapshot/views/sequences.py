"""Reads the fields that `pack` joins as flat arrays, and makes elements of the same types from such arrays."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snapshot.errors import UsageError, warn
from snapshot.formats import structure as st
from snapshot.formats.columns import Columns, Ranges
from snapshot.formats.structure import Leaf
from snapshot.formats.values import arrays
from snapshot.formats.values.arrays import Listed
from snapshot.formats.values.limits import EXACT_IN_FLOAT
from snapshot.formats.wire import Array
from snapshot.readers.rows import Part, elements_of, resolved
from snapshot.readers.summary import brief, leaf_type
from snapshot.views.base import View
from snapshot.views.mapping import field, fields_of
from snapshot.views.passes import parts_of, runs_of
from snapshot.views.positions import POSITIONS

RESTARTS = object()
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
        values = {name: np.concatenate([part._items(name) for part in parts]) for name in names}
        return Sequences(np.concatenate([part.lengths for part in parts]), values)

    def _items(self, name: Any) -> Array:
        return np.zeros(self.total, bool) if name is RESTARTS and name not in self.values else self.values[name]

    def after_item(self, start: int) -> "Sequences":
        ends = self.lengths.cumsum()
        return Sequences(np.diff(ends[ends > start], prepend=start), {n: v[start:] for n, v in self.values.items()})

    def split_past(self, items: int) -> tuple["Sequences", "Sequences"]:
        """The fewest first sequences that have so many items, and the others."""
        ends = self.lengths.cumsum()
        count = int(ends.searchsorted(items)) + 1
        first = Sequences(self.lengths[:count], {name: v[: ends[count - 1]] for name, v in self.values.items()})
        return first, Sequences(self.lengths[count:], {name: v[ends[count - 1] :] for name, v in self.values.items()})


def _is_sequence(leaf: Leaf) -> bool:
    return leaf.dtype != "str" if leaf.kind == "list" else leaf.kind in ("array", "tensor") and leaf.ndim == 1


def _of_one_type(items: list[Any]) -> list[Any]:
    """NumPy's numbers become Python's, and whole numbers among floats become floats."""
    if any(issubclass(kind, np.generic) for kind in set(map(type, items))):
        items = [item.item() if isinstance(item, np.generic) and item.dtype.kind in "biuf" else item for item in items]
    if set(map(type, items)) != {int, float}:
        return items
    if any(type(item) is int and abs(item) > EXACT_IN_FLOAT for item in items):
        raise UsageError(f"pack would change the whole numbers among the floats of {brief(items)}. Give them one type.")
    return list(map(float, items))


def _leaf_and_items(value: Any) -> tuple[Leaf, Array] | None:
    if type(value) is list and value:
        value = _of_one_type(value)
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        value = np.asarray(value)
    if not (type(value) is list or getattr(value, "ndim", 0) == 1):
        return None
    leaf, cell = st.cell_of(value, True)
    return (leaf, np.frombuffer(cell, leaf.carrier)) if _is_sequence(leaf) else None


def _back_to_back(column: Ranges) -> Array:
    """A copy of its rows' bytes. Rows that were read in order lie in a few long runs."""
    gaps = np.flatnonzero(column.starts[1:] != column.ends[:-1])
    starts, ends = column.starts[np.append(0, gaps + 1)], column.ends[np.append(gaps, -1)]
    return column._replace(starts=starts, ends=ends).packed().memory


def _restarts(positions: list[Array | None], lengths: Array) -> dict[Any, Array]:
    if all(own is None for own in positions):
        return {}
    restarts = np.zeros(lengths.sum(), bool)
    for own, length, end in zip(positions, lengths, lengths.cumsum()):
        if own is not None and len(own) == length:
            restarts[end - length : end] = own == 0
    return {RESTARTS: restarts} if restarts.any() else {}


def _warn_of_left_out(values: dict[Any, Any], found: dict[Any, tuple[Leaf, Array]]) -> None:
    length = max(len(items) for _, items in found.values())
    for name, value in values.items():
        if name not in found and isinstance(value, list | tuple) and len(value) == length:
            warn(
                f"pack leaves out the field {name!r}, since {brief(value)} is no list or array of numbers of one "
                "type. Make it one, or name the fields to pack with fields=."
            )


class SequenceReader:
    """The first element with any items decides the fields and their types. Others are converted if nothing changes."""

    def __init__(self, view: View, fields: tuple[Any, ...] | None) -> None:
        self._view, self._seen, self._is_chosen = view, 0, fields is not None
        self._leaves: dict[Any, Leaf] = {}
        self.has_keys = False
        for element in (element for run in runs_of(view) for element in run):
            self.has_keys = fields is not None or isinstance(element, Mapping)
            if fields is not None:
                values = {name: field(element, name, "fields=") for name in fields}
            else:
                values = {k: v for k, v in element.items() if k != POSITIONS} if self.has_keys else {None: element}
            found = {name: pair for name, value in values.items() if (pair := _leaf_and_items(value)) is not None}
            if not found or (self._is_chosen and len(found) < len(values)):
                raise self._no_sequence(next((name for name in fields or () if name not in found), None), element)
            if any(len(items) for _, items in found.values()):
                self._leaves = {name: leaf for name, (leaf, items) in found.items() if len(items) or self._is_chosen}
                _warn_of_left_out(values, found)
                break

    @staticmethod
    def _no_sequence(name: Any, value: Any) -> UsageError:
        if type(value) is list and value and isinstance(value[0], Mapping):
            return UsageError(
                f"pack finds a list of dicts as one element: {brief(value)}. What `preprocess` returns is one "
                "element; to give several, yield each."
            )
        subject = "none" if name is None else f"none in the field {name!r}"
        return UsageError(
            f"pack joins lists or one-dimensional arrays of numbers, and finds {subject} of {brief(value)}. "
            "Tokenize first, or name the fields with fields=."
        )

    def __iter__(self) -> Iterator[Sequences]:
        for part in parts_of(self._view) if self._leaves else ():
            columns, positions = self._read(part)
            (first, (lengths, _)), *others = columns.items()
            for name, (other, _) in others:
                if (differs := other != lengths).any():
                    row = int(differs.argmax())
                    raise UsageError(
                        f"Fields are packed side by side, but in element {self._seen + row} {first!r} has the length "
                        f"{lengths[row]} and {name!r} {other[row]}. Name those of one length with fields=."
                    )
            values = {name: items for name, (_, items) in columns.items()}
            yield Sequences(lengths, values | _restarts(positions, lengths))
            self._seen += len(lengths)

    def _has_others(self, columns: Columns) -> bool:
        """Whether a field that is not packed may hold a sequence."""
        if not self.has_keys or (fields := fields_of(columns)) is None:
            return self.has_keys
        watched = [kind for name, (kind, _) in fields.items() if self._is_watched(name)]
        return any(isinstance(kind, Leaf) and (kind.kind == "value" or _is_sequence(kind)) for kind in watched)

    def _positions(self, element: Any, row: int) -> Array | None:
        """Looks at the fields that are not packed: it keeps the bounds that positions mark, and loses no sequence."""
        positions = None
        for name in filter(self._is_watched, element if isinstance(element, Mapping) else ()):
            if (pair := _leaf_and_items(element[name])) is None or not len(pair[1]):
                continue
            if name != POSITIONS:
                raise UsageError(
                    f"Fields are packed side by side, but element {self._seen + row} has a sequence in {name!r}, "
                    "and earlier ones have none. Give it to all of them, or name those to pack with fields=."
                )
            positions = pair[1]
        return positions

    def _is_watched(self, name: Any) -> bool:
        return name not in self._leaves and (name == POSITIONS or not self._is_chosen)

    def _by_column(self, columns: Columns) -> _Fields | None:
        fields = fields_of(columns) if self.has_keys else {None: (columns.structure, columns.leaves)}
        found = {}
        for name in self._leaves:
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
            found[name] = column.each_shape()[:, 0], self._converted(name, column.leaf, items)
        return found

    def _read(self, part: Part) -> tuple[_Fields, list[Array | None]]:
        """The fields, and the positions that each element has already."""
        if isinstance(part, Columns) and (fields := self._by_column(part)) is not None:
            elements = elements_of(part, self._view.resolver) if self._has_others(part) else ()
            return fields, [self._positions(element, row) for row, element in enumerate(elements)]
        each: dict[Any, list[Array]] = {name: [] for name in self._leaves}
        positions = []
        # Each is copied before the next is made, since the view's function may return the same buffer again.
        for row, element in enumerate(map(resolved, elements_of(part, self._view.resolver))):
            for name, sequences in each.items():
                if (pair := _leaf_and_items(field(element, name, "pack") if self.has_keys else element)) is None:
                    raise self._no_sequence(name, element)
                sequences.append(self._converted(name, *pair))
            positions.append(self._positions(element, row))
        fields = {name: (np.array(list(map(len, found))), np.concatenate(found)) for name, found in each.items()}
        return fields, positions

    def _converted(self, name: Any, leaf: Leaf, items: Array) -> Array:
        wanted = self._leaves[name]
        if not len(items):
            return np.empty(0, wanted.carrier)
        if leaf.dtype == wanted.dtype or (
            wanted.kind == "list" and items.dtype.str in ("<i4", "<i8") and wanted.carrier.kind == "i"
        ):
            return items
        are_plain = all(x.kind != "tensor" or x.dtype == x.carrier.name for x in (leaf, wanted))
        if are_plain and {items.dtype.kind, wanted.carrier.kind} <= set("biuf"):
            with np.errstate(all="ignore"):
                converted = items.astype(
                    np.int64 if wanted.kind == "list" and wanted.carrier.kind == "i" else wanted.carrier
                )
                back = converted.astype(items.dtype)  # A comparison of ints with floats would round them too.
            if all(np.array_equal(found, items, equal_nan=items.dtype.kind == "f") for found in (converted, back)):
                return converted
        raise UsageError(
            f"pack would change values of {'the elements' if name is None else repr(name)}: the first are "
            f"{leaf_type(wanted)}, and later ones {leaf_type(leaf)}. Give them one type first."
        )

    def elements(self, values: dict[Any, Array], bounds: list[int]) -> Iterator[Any]:
        """One for each stretch of the items."""
        columns = [self.stretches(name, items, bounds) for name, items in values.items()]
        return (dict(zip(values, row)) for row in zip(*columns)) if self.has_keys else columns[0]

    def stretches(self, name: Any, items: Array, bounds: list[int]) -> Iterator[Any]:
        """Lists, arrays or tensors, as this field has. For a field that is new, as the first has."""
        kind, dtype, _ = self._leaves.get(name) or (next(iter(self._leaves.values())).kind, items.dtype.name, 1)
        found = map(items.__getitem__, map(slice, bounds, bounds[1:]))
        if kind == "array":
            return found
        return map(Listed if kind == "list" else partial(arrays.to_tensor, name=dtype), found)
