"""A snapshot as one Arrow table with natural types, for query engines and Parquet."""

import enum
import math
import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from snapshot.errors import UsageError
from snapshot.formats import structure as st
from snapshot.formats.block import Tally
from snapshot.formats.columns import Column, Columns, Numbers, Ranges
from snapshot.formats.spans import SpanTable
from snapshot.formats.values import arrays, records
from snapshot.formats.wire import Array
from snapshot.readers.elements import ElementReader

_REMEDY = "Yield one structure of numbers, strings, lists and arrays, or iterate over the dataset instead."


class Table:
    """Finding the schema takes one pass over the data: only then is it known which arrays have a fixed shape."""

    def __init__(self, reader: ElementReader, spans: SpanTable) -> None:
        self._reader, self._spans = reader, spans
        self._shapes: dict[tuple[str, ...], tuple[int, ...] | None] = {}
        found, seen = None, 0
        for columns in self._parts():
            kind = self._struct(columns, seen, fixed=False).type
            found = kind if found is None else _common(found, kind, "", seen)
            seen += columns.rows
        self._loose = found or pa.struct([])
        self.schema = pa.schema(list(self._fixed_type(self._loose, ())))

    def batches(self) -> Iterator[pa.RecordBatch]:
        for columns in self._parts():
            struct = self._struct(columns, 0, fixed=True)
            yield pa.RecordBatch.from_arrays(
                [_cast(struct.field(f.name), f.type) for f in self.schema], schema=self.schema
            )

    def _parts(self) -> Iterator[Columns]:
        allow_pickle = self._reader.resolver.allow_pickle
        for span, columns in self._reader.blocks.stream(self._spans):
            if columns.overflow is None:
                yield columns
                continue
            for _, run in groupby(self._reader.decode(span, columns), lambda e: st.flatten(e, allow_pickle)[0]):
                tally = Tally(allow_pickle)
                tally.kept = []
                for element in run:
                    tally.add(element)
                tally.result()
                yield from tally.kept

    def _struct(self, columns: Columns, first: int, fixed: bool) -> pa.StructArray:
        leaves = iter(columns.leaves)

        def convert(node: st.Structure, path: tuple[str, ...]) -> pa.Array:
            if isinstance(node, st.Node):
                names = [str(key) for key in node.record.keys]
                children = [convert(child, (*path, name)) for name, child in zip(names, node.children)]
                return pa.StructArray.from_arrays(children, names) if names else pa.nulls(columns.rows)
            try:
                return self._column(next(leaves), path or ("value",), fixed)
            except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
                raise UsageError(
                    f"Column {st.column_name(path)!r} has no Arrow type, from element {first} on: {error}. {_REMEDY}"
                ) from error

        array = convert(columns.structure, ())
        return (
            array
            if isinstance(columns.structure, st.Node) and array.type != pa.null()
            else pa.StructArray.from_arrays([array], ["value"])
        )

    def _column(self, column: Column, path: tuple[str, ...], fixed: bool) -> pa.Array:
        leaf, missing = column.leaf, None if column.valid is None else ~column.valid
        if leaf == st.NULL:
            assert missing is not None
            return pa.nulls(len(missing))
        if isinstance(column, Numbers):
            return pa.array(_natural(column.values, leaf), mask=missing)
        if leaf.kind == "value" or leaf.dtype in ("", "str"):
            values = list(column.decoded(self._reader.resolver))
            return pa.array(list(map(_plain, values)) if leaf.kind == "value" else values)
        items = pa.array(_natural(column.memory[column.starts[0] : column.ends[-1]].view(leaf.carrier), leaf))
        if leaf.kind != "list" and not fixed:
            shape = column.common_shape() if missing is None or not missing.any() else None
            self._shapes[path] = shape if self._shapes.get(path, shape) == shape and shape and all(shape) else None
        if fixed and (shape := self._shapes.get(path)):
            flat = pa.FixedSizeListArray.from_arrays(items, math.prod(shape))
            return (
                flat
                if len(shape) == 1
                else pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(items.type, shape), flat)
            )
        return _nested(column, items, missing)

    def _fixed_type(self, kind: pa.DataType, path: tuple[str, ...]) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, self._fixed_type(field.type, (*path, field.name))) for field in kind])
        if not (shape := self._shapes.get(path)):
            return kind
        for _ in shape:
            kind = kind.value_type
        return pa.list_(kind, shape[0]) if len(shape) == 1 else pa.fixed_shape_tensor(kind, shape)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.type == pa.null():
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        children = [_cast(array.field(field.name), field.type) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if isinstance(kind, pa.FixedShapeTensorType) or pa.types.is_fixed_size_list(kind):
        return pa.array(array.to_pylist(), kind)
    return array.cast(kind)


def _natural(values: Array, leaf: st.Leaf) -> Array:
    """In a type that Arrow has, with no change of value."""
    if leaf.kind == "tensor" and values.dtype.name != leaf.dtype:
        return arrays.to_tensor(values, leaf.dtype).float().numpy()  # type: ignore[no-any-return]
    if values.dtype.type.__module__ == "ml_dtypes":
        return values.astype(np.int8 if "int" in values.dtype.name else np.float32)
    return values.astype(
        np.int64 if leaf.kind == "list" and values.dtype.kind == "i" else values.dtype.newbyteorder("="), copy=False
    )


def _nested(column: Ranges, items: pa.Array, missing: Array | None) -> pa.Array:
    shapes = column.shapes
    if shapes is None:
        shapes = ((column.ends - column.starts) // column.leaf.carrier.itemsize)[:, None]
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
        items = pa.ListArray.from_arrays(offsets, items, mask=None if axis or missing is None else pa.array(missing))
    return items


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike | UUID):
        return str(value)
    if isinstance(value, np.ndarray) or arrays.is_tensor(value):
        return value.tolist()
    if type(value) in (list, tuple):
        return list(map(_plain, value))
    parts = records.split(value)
    return value if parts is None else dict(zip(map(str, parts[0].keys), map(_plain, parts[1])))


def _common(a: pa.DataType, b: pa.DataType, place: str, element: int) -> pa.DataType:
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if pa.types.is_struct(a) and pa.types.is_struct(b) and {f.name for f in a} == {f.name for f in b}:
        return pa.struct([(f.name, _common(f.type, b.field(f.name).type, f"{place}[{f.name!r}]", element)) for f in a])
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(_common(a.value_type, b.value_type, place + "[...]", element))
    if {a, b} == {pa.int64(), pa.float64()}:
        return pa.float64()  # The cast refuses an integer that it would change.
    if pa.types.is_decimal(a) and pa.types.is_decimal(b):
        return pa.decimal128(38, max(a.scale, b.scale))
    raise UsageError(
        f"The elements have no common table shape: element {element}{place} is {b}, earlier ones are {a}. {_REMEDY}"
    )
