"""Parts of a large entry: some of its fields, or a region of one array. They are read through a function of ranges."""

import math
import operator
from collections.abc import Callable, Collection
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from snapshot.formats.blocks import entries
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.structure import Leaf, Node, Structure
from snapshot.formats.values import arrays
from snapshot.formats.wire import Array

ReadRange: TypeAlias = Callable[[int, int], Array]  # The verified bytes of an entry between two offsets.


def _leaves_by_field(structure: Node) -> dict[Any, range]:
    """The numbers of the leaves under each key."""
    found, first = {}, 0
    for key, child in zip(structure.record.keys, structure.children):
        found[key] = range(first, first := first + len(st.leaves(child)))
    return found


def _head(structure: Structure, read: ReadRange) -> Any:
    """None if the element did not fit the structure, and is one value."""
    kind = entries.head_of(structure)
    head = read(0, kind.itemsize).copy().view(kind)[0]
    return None if head[f"valid{len(st.leaves(structure))}"] else head


def entry_with_only(structure: Structure, fields: Collection[Any], read: ReadRange) -> bytearray | None:
    """An entry in which all other fields are None. None where the whole is needed."""
    if not isinstance(structure, Node) or (head := _head(structure, read)) is None:
        return None
    wanted = {n for key, numbers in _leaves_by_field(structure).items() if key in fields for n in numbers}
    entry = bytearray(head.nbytes)
    for n, leaf in enumerate(st.leaves(structure)):
        if n not in wanted:
            head[f"valid{n}"] = False
        elif not leaf.is_number:
            cell = read(int(head[f"start{n}"]), int(head[f"end{n}"]))
            entry += bytes(entries.aligned(len(entry)) - len(entry))
            head[f"start{n}"], head[f"end{n}"] = len(entry), len(entry) + len(cell)
            entry += cell.data
    entry[: head.nbytes] = head.tobytes()
    return entry


def _leaf_at(structure: Structure, field: Any) -> tuple[int, Leaf] | None:
    if isinstance(structure, Leaf):
        return (0, structure) if field is None else None
    if field not in structure.record.keys:
        return None
    child = structure.children[structure.record.keys.index(field)]
    return (_leaves_by_field(structure)[field].start, child) if isinstance(child, Leaf) else None


def region_of(structure: Structure, field: Any, region: Any, read: ReadRange) -> Any:
    """`element[field][region]`. None where the whole field is needed for that."""
    axes = region if isinstance(region, tuple) else (region,)
    if (found := _leaf_at(structure, field)) is None or (head := _head(structure, read)) is None:
        return None
    n, leaf = found
    if leaf.kind not in ("array", "tensor") or not leaf.ndim or not head[f"valid{n}"]:
        return None
    start, end = int(head[f"start{n}"]), int(head[f"end{n}"])
    shape = tuple(head[f"shape{n}"].tolist()) if leaf.ndim > 1 else ((end - start) // leaf.carrier.itemsize,)
    if all(map(_is_basic, axes)):
        values = _basic(shape, leaf.carrier, axes, start, read)
    elif _is_list_of_numbers(axes[0]) and all(isinstance(axis, slice) or axis is ... for axis in axes[1:]):
        rows = [_basic(shape, leaf.carrier, (number, *axes[1:]), start, read) for number in axes[0]]
        values = np.stack(rows, dtype=leaf.carrier)
    else:
        return None
    if leaf.kind == "tensor":
        return arrays.to_tensor(values, leaf.dtype)
    return values[()] if not values.ndim and not any(axis is ... for axis in axes) else values


def _is_basic(axis: Any) -> bool:
    return axis is None or axis is ... or isinstance(axis, slice | np.integer) or type(axis) is int


def _is_list_of_numbers(axis: Any) -> bool:
    """Such as the frames of a video."""
    is_listed = isinstance(axis, list | range) or (isinstance(axis, np.ndarray) and axis.ndim == 1)
    return is_listed and len(axis) > 0 and all(type(each) is int or isinstance(each, np.integer) for each in axis)


def _basic(shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[Any, ...], start: int, read: ReadRange) -> Array:
    """NumPy works out where the region lies, in an array that has the shape and no memory."""
    strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    whole = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)
    wanted = whole[axes if any(axis is ... for axis in axes) else (*axes, ...)]
    result = np.empty(wanted.shape, dtype)
    if not result.size:
        return result
    start += wanted.ctypes.data - whole.ctypes.data
    apart = _axes_read_apart(wanted, dtype.itemsize)
    inner_shape, inner_strides = wanted.shape[apart:], wanted.strides[apart:]
    reaches = [(size - 1) * stride for size, stride in zip(inner_shape, inner_strides)]
    below, above = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + dtype.itemsize
    for index in product(*map(range, wanted.shape[:apart])):
        origin = start + sum(map(operator.mul, index, wanted.strides))
        result[index] = np.ndarray(inner_shape, dtype, read(origin - below, origin + above), below, inner_strides)
    return result


def _axes_read_apart(wanted: Array, itemsize: int) -> int:
    """How many of the first axes get a read for each index: up to the last that leaves a whole piece untouched."""
    extent = itemsize
    for axis in reversed(range(wanted.ndim)):
        size, stride = wanted.shape[axis], abs(wanted.strides[axis])
        if size > 1 and stride - extent >= entries.PIECE_BYTES:
            return axis + 1
        extent += (size - 1) * stride
    return 0
