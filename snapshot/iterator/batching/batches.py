"""Makes the batches that `collate` defines from columns, with no Python work for each row where the leaves allow it."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.blocks import gather, structure
from snapshot.formats.blocks.columns import Column, Columns, Numbers, Ranges, Texts, assembler
from snapshot.formats.values import arrays
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.iterator.batching.collation import Padding, collate, filler_of


class _Place(NamedTuple):
    pad: Padding
    name: str


def _cuts(count: int, size: int) -> Iterator[slice]:
    return map(slice, range(0, count, size), range(size, count + size, size))


class Batcher:
    def __init__(self, resolver: Resolver, pad: Padding) -> None:
        self._resolver, self._pad = resolver, pad
        self._places: dict[structure.Structure, list[_Place]] = {}

    def of_elements(self, elements: list[Any], numbers: Array) -> Any:
        return collate(elements, self._pad, "", numbers)

    def of_columns(self, columns: Columns, numbers: Array, size: int) -> Iterator[Any]:
        """The rows are a whole number of batches. What those have in common is worked out once."""
        if columns.overflow is not None or not columns.leaves:
            return self._one_by_one(columns, numbers, size)
        if (places := self._places.get(columns.structure)) is None:
            places = self._places[columns.structure] = [
                _Place(reduce(Padding.of, path, self._pad), "".join(f"[{key!r}]" for key in path))
                for path, _ in structure.walk(columns.structure)
            ]
        values = [self._column(column, place, numbers, size) for column, place in zip(columns.leaves, places)]
        return assembler(columns.structure, self._resolver)(*values)

    def _one_by_one(self, columns: Columns, numbers: Array, size: int) -> Iterator[Any]:
        """A row of another structure slows only its own batch."""
        for cut in _cuts(len(numbers), size):
            rows = columns.select(cut)
            if rows.overflow is None and rows.leaves:
                yield from self.of_columns(rows, numbers[cut], size)
            else:
                yield self.of_elements(list(rows.packed().elements(self._resolver)), numbers[cut])

    def _column(self, column: Column, place: _Place, numbers: Array, size: int) -> Iterable[Any]:
        """The leaf's value in each batch."""
        leaf, count = column.leaf, len(numbers)
        if leaf.kind == "str" or isinstance(column, Texts):
            return map(list(column.decoded(self._resolver)).__getitem__, _cuts(count, size))
        stacked: Iterable[Array] | None = None
        if column.valid is None or column.valid.all():
            stacked = column.values.reshape(-1, size) if isinstance(column, Numbers) else _stacked(column, place, size)
        if stacked is not None:
            return (arrays.to_tensor(array, leaf.dtype) for array in stacked) if leaf.kind == "tensor" else stacked
        if count == size:
            return [collate(list(column.packed().decoded(self._resolver)), *place, numbers)]
        # A batch must not depend on those beside it.
        each = (self._column(column.select(cut), place, numbers[cut], size) for cut in _cuts(count, size))
        return chain.from_iterable(each)


def _stacked(column: Ranges, place: _Place, size: int) -> Iterable[Array] | None:
    leaf, starts = column.leaf, column.starts.reshape(-1, size)
    dtype, shapes = leaf.carrier, column.shapes
    if place.pad.applies and place.pad.multiple > 1 and shapes is not None:
        return None  # Which axes are padded depends on each batch.
    shape = column.common_shape() if leaf.kind in ("array", "tensor") else None
    if shape is not None and (not place.pad.applies or place.pad.rounded(shape[0]) == shape[0]):
        stacks = gather.stacks(column.memory, starts, column.ends.item(0) - column.starts.item(0))
        return (stack.view(dtype).reshape(size, *shape) for stack in stacks)
    is_numbers = leaf.kind == "array" or (leaf.kind == "list" and leaf.dtype not in ("", "str"))
    if not (is_numbers or (leaf.kind == "tensor" and dtype.name == leaf.dtype)):
        return None
    if shapes is not None and not (shapes[:, 1:] == shapes[0, 1:]).all():
        return None
    lengths = ((column.ends - column.starts) // dtype.itemsize).reshape(-1, size)
    if not lengths.any(1).all():
        return None
    try:
        filler = filler_of(place.pad, np.dtype(np.int64) if leaf.kind == "list" and dtype.kind == "i" else dtype, "")
    except UsageError:  # `collate` raises it, for a batch that needs the padding.
        return None
    if filler is None:
        return None
    matrices = gather.padded(column.memory, starts, lengths, place.pad.rounded(lengths.max(1)).tolist(), dtype, filler)
    return matrices if shapes is None else (matrix.reshape(size, -1, *shapes[0, 1:].tolist()) for matrix in matrices)
