"""Stored columns in memory, and the elements that they make."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snapshot.formats.blocks import gather
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.generation import Code
from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.values import arrays
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from snapshot.formats.wire import Array


def _pick(array: Any, rows: slice | Array) -> Any:
    return None if array is None else array[rows] if type(rows) is slice else array.take(rows, 0)


def _with_none(values: Iterable[Any], valid: Array | None) -> Iterable[Any]:
    return values if valid is None else [value if present else None for value, present in zip(values, valid.tolist())]


class Numbers(NamedTuple):
    """A leaf with one number for each row."""

    leaf: Leaf
    valid: Array | None
    values: Array

    def select(self, rows: slice | Array) -> "Numbers":
        return Numbers(self.leaf, _pick(self.valid, rows), _pick(self.values, rows))

    def packed(self) -> "Numbers":
        return self

    def copied(self) -> "Numbers":
        return self

    def decoded(self, resolver: Resolver) -> Iterable[Any]:
        kind, values = self.leaf.kind, self.values
        items: Iterable[Any]
        if kind == "tensor":
            items = [arrays.to_tensor(np.array(value), self.leaf.dtype) for value in values]
        elif kind == "array":
            items = map(np.array, values)
        else:
            items = values if kind == "scalar" else values.tolist()
        return _with_none(items, self.valid)


class Texts(NamedTuple):
    """A leaf of strings that have been decoded for several batches at once."""

    leaf: Leaf
    valid: Array | None
    values: list[str]

    def select(self, rows: Any) -> "Texts":
        return Texts(self.leaf, _pick(self.valid, rows), self.values[rows])

    def packed(self) -> "Texts":
        return self

    def copied(self) -> "Texts":
        return self

    def decoded(self, resolver: Resolver) -> Iterable[Any]:
        return _with_none(self.values, self.valid)


class Ranges(NamedTuple):
    """A leaf whose rows are ranges of bytes in `memory`. `decoded` needs them back to back; see `packed`."""

    leaf: Leaf
    valid: Array | None
    memory: Array
    starts: Array
    ends: Array
    shapes: Array | None
    shape: tuple[int, ...] | None  # Of every row's array, where that is already known.

    def select(self, rows: slice | Array) -> "Ranges":
        valid, shapes = _pick(self.valid, rows), _pick(self.shapes, rows)
        starts, ends = _pick(self.starts, rows), _pick(self.ends, rows)
        return Ranges(self.leaf, valid, self.memory, starts, ends, shapes, self.shape)

    def packed(self) -> "Ranges":
        """A copy with its rows back to back in memory of its own."""
        lengths = self.ends - self.starts
        memory, ends = gather.joined(self.memory, self.starts, lengths), lengths.cumsum()
        return self._replace(memory=memory, starts=ends - lengths, ends=ends)

    def texts(self) -> Texts:
        """A column of strings, decoded. Short ones are decoded as one string, which is then cut up."""
        lengths, values = self.ends - self.starts, []
        if gather.are_many_and_short(lengths):
            is_one_run, size = (self.ends[:-1] == self.starts[1:]).all(), lengths.sum()
            if is_one_run and len(text := str(self.memory[self.starts[0] : self.ends[-1]].data, "utf-8")) == size:
                values = list(map(io.StringIO(text, newline="").read, lengths.tolist()))
            else:
                values = str(gather.spaced(self.memory, self.starts, lengths, 1)[:-1].data, "utf-8").split("\0")
        if len(values) != len(lengths):  # Or they hold zero bytes themselves.
            view = self.memory.data
            values = [str(view[a:b], "utf-8") for a, b in zip(self.starts.tolist(), self.ends.tolist())]
        return Texts(self.leaf, self.valid, values)

    def copied(self) -> "Ranges":
        """Like `packed`, for rows that are already back to back. Only arrays are decoded as views, and need it."""
        if self.leaf.kind not in ("array", "tensor"):
            return self
        origin = self.starts[0]
        memory = self.memory[origin : self.ends[-1]].copy()
        return self._replace(memory=memory, starts=self.starts - origin, ends=self.ends - origin)

    def each_shape(self) -> Array:
        """A row of sizes for each row's array or list."""
        return (
            ((self.ends - self.starts) // self.leaf.carrier.itemsize)[:, None] if self.shapes is None else self.shapes
        )

    def common_shape(self) -> tuple[int, ...] | None:
        """The shape of every row's array, if they have one."""
        if self.shape is not None:
            return self.shape
        shapes = self.each_shape()
        return tuple(shapes[0].tolist()) if (shapes == shapes[0]).all() else None

    def decoded(self, resolver: Resolver) -> Iterable[Any]:
        """Arrays are views of `memory`."""
        leaf, origin = self.leaf, self.starts[0]
        if leaf.kind == "str":
            return self.texts().decoded(resolver)
        data = self.memory[origin : self.ends[-1]]
        if leaf.kind == "array" and self.valid is None and (shape := self.common_shape()) is not None:
            return data.view(leaf.carrier).reshape(len(self.starts), *shape)
        width = leaf.carrier.itemsize
        bounds = zip(((self.starts - origin) // width).tolist(), ((self.ends - origin) // width).tolist())
        return _with_none(self._each(data.view(leaf.carrier), bounds, resolver), self.valid)

    def _each(self, items: Array, bounds: Iterable[tuple[int, int]], resolver: Resolver) -> Iterable[Any]:
        kind, dtype = self.leaf.kind, self.leaf.dtype
        if kind in ("array", "tensor"):
            found = [items[a:b] for a, b in bounds]
            if self.shapes is not None:
                found = [array.reshape(shape) for array, shape in zip(found, self.shapes.tolist())]
            return found if kind == "array" else [arrays.to_tensor(array, dtype) for array in found]
        if kind == "list" and dtype != "str":
            return (items[a:b].tolist() for a, b in bounds)
        view = items.data
        if kind == "list":
            return [str(view[a:b], "utf-8").split("\0")[:-1] for a, b in bounds]
        if kind == "bytes":
            return [bytes(view[a:b]) for a, b in bounds]
        return [decode(view[a:b], resolver) if b > a else None for a, b in bounds]


Column: TypeAlias = Numbers | Ranges | Texts


class Columns(NamedTuple):
    """Rows of one structure. Where `overflow` is valid it holds the whole element, and the leaves are null."""

    structure: Structure
    rows: int
    leaves: list[Column]
    overflow: Column | None

    def _map(self, rows: int, change: Callable[[Column], Column]) -> "Columns":
        overflow = None if self.overflow is None else change(self.overflow)
        if overflow is not None and overflow.valid is not None and not overflow.valid.any():
            overflow = None
        return Columns(self.structure, rows, [change(column) for column in self.leaves], overflow)

    def select(self, rows: slice | Array) -> "Columns":
        count = len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows)
        if self.overflow is None:
            return Columns(self.structure, count, [column.select(rows) for column in self.leaves], None)
        return self._map(count, lambda column: column.select(rows))

    def packed(self) -> "Columns":
        return self._map(self.rows, lambda column: column.packed())

    def copied(self) -> "Columns":
        return self._map(self.rows, lambda column: column.copied())

    def with_small_copied(self, size: int) -> "Columns":
        """Arrays that take less than `size` in all get memory of their own, so that keeping them keeps no more."""
        small = [
            isinstance(c, Ranges) and c.leaf.ndim and c.ends.item(-1) - c.starts.item(0) < size for c in self.leaves
        ]
        if not any(small):
            return self
        return self._replace(leaves=[c.copied() if is_small else c for c, is_small in zip(self.leaves, small)])

    def with_texts(self) -> "Columns":
        return self._map(self.rows, lambda c: c.texts() if isinstance(c, Ranges) and c.leaf == st.STR else c)

    def elements(self, resolver: Resolver) -> Iterator[Any]:
        values = [column.decoded(resolver) for column in self.leaves] or [repeat(None, self.rows)]
        elements = assembler(self.structure, resolver)(*values)
        if self.overflow is None:
            return elements
        valid = repeat(True) if self.overflow.valid is None else self.overflow.valid.tolist()
        return (b if spilled else a for a, b, spilled in zip(elements, self.overflow.decoded(resolver), valid))


@lru_cache(64)
def assembler(structure: Structure, resolver: Resolver) -> Callable[..., Iterator[Any]]:
    """A function from one iterable for each leaf to the elements."""
    if isinstance(structure, Leaf):
        return iter
    code, names = Code(), [f"v{number}" for number in range(len(st.leaves(structure)))]
    element = code.element(structure, resolver, iter(names))
    return code.function(f"def made(*columns): return ({element} for [{', '.join(names) or '_'}] in zip(*columns))")


def concatenate(parts: Sequence[Columns]) -> Columns:
    """Joins the rows of parts of one structure. Ranges that all lie in one `memory` are not copied."""
    structure, counts = parts[0].structure, [part.rows for part in parts]
    leaves = [_joined(columns, counts) for columns in zip(*(part.leaves for part in parts))]
    overflows = [part.overflow for part in parts]
    return Columns(structure, sum(counts), leaves, _joined(overflows, counts) if any(overflows) else None)


def _joined_flags(columns: Sequence[Column | None], counts: list[int]) -> Array | None:
    if all(column is not None and column.valid is None for column in columns):
        return None
    flags = []
    for column, count in zip(columns, counts):
        if column is None or column.valid is None:
            flags.append(np.full(count, column is not None))
        else:
            flags.append(column.valid)
    return np.concatenate(flags)


def _joined(columns: Sequence[Any], counts: list[int]) -> Column:
    """`counts` are their rows. A part that has no overflow has None for its column."""
    first = next(column for column in columns if column is not None)
    valid = _joined_flags(columns, counts)
    if not isinstance(first, Ranges):
        values = np.concatenate([column.values for column in columns], dtype=first.values.dtype)
        return Numbers(first.leaf, valid, values)
    if any(column and column.memory is not first.memory for column in columns):
        return _joined(_in_one_memory(columns), counts)
    starts, ends = [], []
    for column, count in zip(columns, counts):
        starts.append(column.starts if column else np.zeros(count, np.int64))
        ends.append(column.ends if column else np.zeros(count, np.int64))
    shapes = None if first.shapes is None else np.concatenate([column.shapes for column in columns])
    shape = first.shape if first.shape and all(column.shape == first.shape for column in columns) else None
    return Ranges(first.leaf, valid, first.memory, np.concatenate(starts), np.concatenate(ends), shapes, shape)


def _in_one_memory(columns: Sequence[Ranges | None]) -> list[Ranges | None]:
    packed = [column and column.packed() for column in columns]
    memory = np.concatenate([column.memory for column in packed if column])
    origins = accumulate((len(column.memory) if column else 0 for column in packed), initial=0)
    return [c and c._replace(memory=memory, starts=c.starts + at, ends=c.ends + at) for c, at in zip(packed, origins)]
