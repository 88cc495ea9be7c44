"""The job that measures each element for `bucket_by` and `max_tokens`.

A sequence may lie along any axis, as in audio of shape (channels, samples). The data shows which: one whose size
differs between elements is padded in a batch, so it counts. docs/format.md defines the measures.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.blocks import structure
from snapshot.formats.blocks.columns import Columns, Ranges
from snapshot.formats.values import records
from snapshot.formats.wire import Array
from snapshot.inputs import callers
from snapshot.readers.rows import Part, elements_of, resolved
from snapshot.readers.summary import brief
from snapshot.views.base import View
from snapshot.views.derived.mapping import fields_of
from snapshot.views.fields import field_of
from snapshot.views.passes import parts_of, runs_of

_UNMEASURED = (1 << 32) - 1  # The element's transform raised.
_PIECE = 1 << 16  # Rows in one stored element.

callers.calls_pipelines(__name__)


class Lengths(NamedTuple):
    """Three numbers for each element."""

    by_first_axis: Array
    sorted_by: Array
    limited: Array  # What `max_tokens` counts.

    @classmethod
    def read(cls, stored: View) -> "Lengths":
        pieces = [piece for run in runs_of(stored) for piece in run]
        table = np.concatenate([np.empty((0, len(cls._fields)), np.uint32), *pieces])
        return cls(*(_with_guesses(column) for column in table.T))


def _with_guesses(lengths: Array) -> Array:
    """Elements that failed are tried again in each epoch. In batches of their own they would cost one rank a step."""
    has_failed = lengths == _UNMEASURED
    if count := has_failed.sum():
        sound = np.zeros(1, np.uint32) if has_failed.all() else np.sort(lengths[~has_failed])
        lengths[has_failed] = sound[np.arange(count) * len(sound) // (2 * count)]
    return lengths


class _Axis:
    """The size of one axis of one field, in the elements that have it."""

    def __init__(self) -> None:
        self._pieces: list[tuple[slice | Array, Array]] = []
        self._extremes: set[int] = set()

    def add(self, rows: slice | Array, sizes: Array) -> None:
        extremes = {int(sizes.min()), int(sizes.max())}
        self._extremes |= extremes
        self._pieces.append((rows, (sizes if len(extremes) > 1 else sizes[:1]).astype(np.uint32)))

    @property
    def varies(self) -> bool:
        return len(self._extremes) > 1

    @property
    def is_always_one(self) -> bool:
        return self._extremes == {1}

    def raise_up(self, lengths: Array) -> None:
        for rows, sizes in self._pieces:
            lengths[rows] = np.maximum(lengths[rows], sizes)


class _ShapeSurvey:
    def __init__(self, view: View, name: Any, skips: bool) -> None:
        self._view, self._name, self._skips = view, name, skips
        self._axes: dict[tuple[Any, ...], dict[int, _Axis]] = defaultdict(lambda: defaultdict(_Axis))  # By field.
        self._failed: list[int] = []
        self._seen = 0

    def add(self, part: Part) -> None:
        if isinstance(part, Columns) and (shapes := self._shapes_by_column(part)) is not None:
            for path, each in shapes.items():
                for axis, sizes in enumerate(each.T):
                    self._axes[path][axis].add(slice(self._seen, self._seen + part.rows), sizes)
            self._seen += part.rows
            return
        found: dict[tuple[tuple[Any, ...], int], list[tuple[int, int]]] = defaultdict(list)
        for element in elements_of(part, self._view.resolver):
            for path, shape in self._shapes_of(element).items():
                for axis, size in enumerate(shape):
                    found[path, axis].append((self._seen, size))
            self._seen += 1
        for (path, axis), pairs in found.items():
            rows, sizes = np.array(pairs).T
            self._axes[path][axis].add(rows.copy(), sizes)

    def _shapes_by_column(self, columns: Columns) -> dict[tuple[Any, ...], Array] | None:
        """None if the elements themselves must be looked at."""
        if columns.overflow is not None:
            return None
        shapes = {}
        for (path, leaf), column in zip(structure.walk(columns.structure), columns.leaves):
            if leaf.is_number or leaf.kind in ("str", "bytes"):
                continue
            if not isinstance(column, Ranges) or column.valid is not None or leaf.dtype in ("", "str"):
                return None
            shapes[path] = column.each_shape()
        has_named = self._name is None or (fields_of(columns) is not None and (self._name,) in shapes)
        return shapes if has_named else None

    def _shapes_of(self, element: Any) -> dict[tuple[Any, ...], tuple[int, ...]]:
        try:
            element = resolved(element)
        except Exception as error:
            if not self._skips or isinstance(error, UsageError):
                raise
            self._failed.append(self._seen)
            return {}
        shapes = dict(_shapes(element, ()))
        if self._name is not None and (self._name,) not in shapes:
            shapes[self._name,] = (length_of(element, self._name),)
        return shapes

    def lengths(self) -> Lengths:
        fields = {path: [axes[axis] for axis in range(len(axes))] for path, axes in self._axes.items()}
        chosen = [axes for path, axes in fields.items() if self._name is None or path == (self._name,)]
        firsts = [axes[0] for axes in chosen]
        mains = [axis for axes in chosen for axis in _main_axes(axes)]
        padded = [axis for axes in fields.values() for axis in axes if axis.varies]
        limited = self._longest(firsts + mains + padded)
        return Lengths(self._longest(firsts), limited if self._name is None else self._longest(mains), limited)

    def _longest(self, axes: list[_Axis]) -> Array:
        lengths = np.zeros(self._seen, np.uint32)
        for axis in dict.fromkeys(axes):
            axis.raise_up(lengths)
        lengths[self._failed] = _UNMEASURED
        return lengths


def _main_axes(axes: list[_Axis]) -> list[_Axis]:
    """Those of one field that give its length."""
    if axes[0].varies:
        return axes[:1]
    varying = [axis for axis in axes if axis.varies]
    return varying or [next((axis for axis in axes if not axis.is_always_one), axes[0])]


def measured(view: View, name: Any, skips: bool) -> Iterator[Array]:
    """In the form that `Lengths.read` takes. `name` is the field to sort by, or None for all of them."""
    survey = _ShapeSurvey(view, name, skips)
    for part in parts_of(view):
        survey.add(part)
    lengths = survey.lengths()
    for start in range(0, view.count, _PIECE):
        yield np.stack([column[start : start + _PIECE] for column in lengths], axis=1)


def _shapes(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], tuple[int, ...]]]:
    if (parts := records.split(value)) is not None:
        for key, child in zip(parts[0].keys, parts[1]):
            yield from _shapes(child, (*path, key))
    elif shape := _shape(value):
        yield path, shape


def _shape(value: Any) -> tuple[int, ...]:
    """Of an array, or of the one that nested lists would be padded to."""
    if not isinstance(value, list):
        return tuple(value.shape) if getattr(value, "ndim", 0) > 0 else ()
    if not value or not (first := _shape(value[0])):
        return (len(value),)
    inner = [first, *filter(None, map(_shape, value[1:]))]
    return len(value), *map(max, zip(*inner))


def length_of(element: Any, name: Any) -> int:
    """Along the first axis: of the field `name`, or with None of the longest list or array."""
    if name is None:
        return max((shape[0] for _, shape in _shapes(element, ())), default=0)
    value = field_of(element, name, "bucket_by")
    try:
        return len(value)
    except TypeError:
        raise UsageError(
            f"bucket_by={name!r} needs a field with a length, such as token ids, not {brief(value)}."
        ) from None
