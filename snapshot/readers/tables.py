"""A snapshot as one Arrow table with natural types, for query engines and Parquet."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from snapshot.errors import UsageError
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Column, Columns, Numbers, Ranges
from snapshot.formats.values import arrays
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.readers.table_values import REMEDY, array_of, field_names, time_type


class ArrowTable:
    """Finding the schema takes one pass over the data: only then is it known which arrays have a fixed shape."""

    def __init__(self, parts: Callable[[], Iterator[Columns]], resolver: Resolver, has_tensors: bool = True) -> None:
        """Without `has_tensors`, arrays of several axes are always nested lists."""
        self._parts, self._resolver, self._has_tensors = parts, resolver, has_tensors
        self._shapes: dict[tuple[str, ...], tuple[int, ...] | None] = {}
        self._irregular: set[tuple[str, ...]] = set()  # Places that are not always arrays: nothing below is fixed.
        found, seen = None, 0
        for columns in self._parts():
            kind = self._struct(columns, seen, fixed=False).type
            found = kind if found is None else _common(found, kind, "", seen)
            seen += columns.rows
        for path in self._shapes:
            if any(path[:depth] in self._irregular for depth in range(1, len(path) + 1)):
                self._shapes[path] = None
        self._loose = found or pa.struct([])
        self.schema = pa.schema(list(self._fixed_type(self._loose, ())))

    def shape_of(self, name: str) -> tuple[int, ...] | None:
        """Of all the arrays in a column, if they have one."""
        return self._shapes.get((name,))

    def _fixed_shape(self, path: tuple[str, ...]) -> tuple[int, ...] | None:
        shape = self._shapes.get(path)
        return shape if shape and (self._has_tensors or len(shape) == 1) else None

    def batches(self) -> Iterator[pa.RecordBatch]:
        seen = 0
        for columns in self._parts():
            struct, cast = self._struct(columns, seen, fixed=True), []
            for field in self.schema:
                with _converting((field.name,), seen):
                    cast.append(_cast(struct.field(field.name), field.type))
            yield pa.RecordBatch.from_arrays(cast, schema=self.schema)
            seen += columns.rows

    def _struct(self, columns: Columns, first: int, fixed: bool) -> pa.StructArray:
        leaves = iter(columns.leaves)

        def convert(node: st.Structure, path: tuple[str, ...]) -> pa.Array:
            if isinstance(node, st.Node):
                names = field_names(node.record.keys)
                self._irregular.update([] if names else [path])
                children = [convert(child, (*path, name)) for name, child in zip(names, node.children)]
                return pa.StructArray.from_arrays(children, names) if names else pa.nulls(columns.rows)
            with _converting(path, first):
                return self._column(next(leaves), path or ("value",), fixed)

        array = convert(columns.structure, ())
        return (
            array
            if isinstance(columns.structure, st.Node) and array.type != pa.null()
            else pa.StructArray.from_arrays([array], ["value"])
        )

    def _column(self, column: Column, path: tuple[str, ...], fixed: bool) -> pa.Array:
        leaf, missing = column.leaf, None if column.valid is None else ~column.valid
        if leaf.kind not in ("array", "tensor") or isinstance(column, Numbers):
            self._irregular.add(path)
        if leaf == st.NULL:
            assert missing is not None
            return pa.nulls(len(missing))
        if isinstance(column, Numbers):
            return pa.array(_natural(column.values, leaf), mask=missing)
        if not isinstance(column, Ranges) or leaf.kind == "value" or leaf.dtype in ("", "str"):
            values = list(column.decoded(self._resolver))
            return array_of(values) if leaf.kind == "value" else pa.array(values)
        items = pa.array(_natural(column.memory[column.starts[0] : column.ends[-1]].view(leaf.carrier), leaf))
        if leaf.kind != "list" and not fixed:
            shape = column.common_shape() if missing is None or not missing.any() else None
            self._shapes[path] = shape if self._shapes.get(path, shape) == shape and shape and all(shape) else None
        if fixed and self._shapes.get(path) not in (None, column.common_shape()):
            raise TypeError("its arrays have other shapes than when the schema was found")
        if fixed and (shape := self._fixed_shape(path)):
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
        if not (shape := self._fixed_shape(path)):
            return kind
        for _ in shape:
            kind = kind.value_type
        return pa.list_(kind, shape[0]) if len(shape) == 1 else pa.fixed_shape_tensor(kind, shape)


@contextmanager
def _converting(path: tuple[str, ...], first: int) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise UsageError(
            f"Column {st.column_name(path)!r} has no Arrow type, from element {first} on: {error}. {REMEDY}"
        ) from error


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.type == pa.null():
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        known = dict(zip((field.name for field in array.type), array.flatten()))
        children = [_cast(known.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if pa.types.is_list(kind):
        offsets = pa.array(array.offsets.to_numpy())
        return pa.ListArray.from_arrays(offsets, _cast(array.values, kind.value_type), mask=array.is_null())
    return array.cast(kind)


def _natural(values: Array, leaf: st.Leaf) -> Array:
    """In a type that Arrow and its readers have, with no change of value. DuckDB refuses a table with float16."""
    if leaf.kind == "tensor" and values.dtype.name != leaf.dtype:
        return arrays.to_tensor(values, leaf.dtype).float().numpy()  # type: ignore[no-any-return]
    if values.dtype.kind in "mM":
        return values.astype(time_type(values.dtype))
    if values.dtype.type.__module__ == "ml_dtypes" or values.dtype.type is np.float16:
        return values.astype(np.int8 if "int" in values.dtype.name else np.float32)
    return values.astype(
        np.int64 if leaf.kind == "list" and values.dtype.kind == "i" else values.dtype.newbyteorder("="), copy=False
    )


def _nested(column: Ranges, items: pa.Array, missing: Array | None) -> pa.Array:
    shapes = column.each_shape()
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
        items = pa.ListArray.from_arrays(offsets, items, mask=None if axis or missing is None else pa.array(missing))
    return items


def _common(a: pa.DataType, b: pa.DataType, place: str, element: int) -> pa.DataType:
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        ours, theirs, null = {f.name: f.type for f in a}, {f.name: f.type for f in b}, pa.null()
        # In a list, Arrow joins the keys of the dicts of one block, so those of two blocks must be joined too.
        if ours.keys() == theirs.keys() or "[...]" in place:
            return pa.struct(
                (name, _common(ours.get(name, null), theirs.get(name, null), f"{place}[{name!r}]", element))
                for name in ours | theirs
            )
        raise UsageError(
            f"The elements have no common table shape: element {element}{place} has the keys {list(theirs)}, earlier "
            f"ones {list(ours)}. Give all of them the same keys, with None for what one lacks."
        )
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(_common(a.value_type, b.value_type, place + "[...]", element))
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (a, b)):
        # The cast refuses an integer that it would change.
        return pa.int64() if pa.types.is_integer(a) and pa.types.is_integer(b) else pa.float64()
    if a.id == b.id and (pa.types.is_duration(a) or (pa.types.is_timestamp(a) and a.tz == b.tz)):
        return max(a, b, key=lambda kind: ("s", "ms", "us", "ns").index(kind.unit))
    if pa.types.is_decimal(a) and pa.types.is_decimal(b):
        return pa.decimal128(38, max(a.scale, b.scale))
    raise UsageError(
        f"The elements have no common table shape: element {element}{place} is {b}, earlier ones are {a}. {REMEDY}"
    )
