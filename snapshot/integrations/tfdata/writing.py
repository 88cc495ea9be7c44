"""Writes a folder that `tf.data.Dataset.load` reads with no further arguments."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot.checkpoint.files import to_array
from snapshot.errors import SnapshotError, UnsupportedValueError
from snapshot.formats.bundles import bundle, dtypes, tfrecords
from snapshot.formats.protos.bundle_pb2 import TensorShapeProto
from snapshot.formats.protos.tfdata_pb2 import SnapshotMetadataRecord, StructuredValue
from snapshot.formats.values import records
from snapshot.formats.values.limits import key_step
from snapshot.integrations.tfdata import components
from snapshot.integrations.tfdata.components import METADATA, SPEC, Ragged, Sparse
from snapshot.storage.base import Store, failing_as
from snapshot.storage.locations import Location, open_store

_FILE = "00000000.shard/00000000.snapshot"  # TensorFlow cannot load a shard of several files.
_MAX_DEPTH = 30  # Protobuf parses a hundred levels, and each of ours takes three.
_MAX_WAITING = 100_000
_WRITE_BYTES = 1 << 20


@dataclass
class _Leaf:
    """What all values at one place have in common. `dtype` is None while only empty lists have come."""

    kind: tuple[Any, ...]
    dtype: int | None
    shape: list[int] | None

    def include(self, other: "_Leaf", place: str) -> None:
        if self.kind != other.kind or len({self.dtype, other.dtype} - {None}) > 1:
            raise ValueError(f"{place} is {other}, and earlier it was {self}")
        self.dtype = self.dtype or other.dtype
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            self.shape = [a if a == b else -1 for a, b in zip(self.shape, other.shape)]
        else:
            self.shape = None

    def __str__(self) -> str:
        return str(self.kind[0]) + (f" of {dtypes.name_of(self.dtype)}" if self.dtype else "")

    def spec(self) -> StructuredValue:
        shape = TensorShapeProto(unknown_rank=True) if self.shape is None else bundle.shape_proto(self.shape)
        spec, dtype = StructuredValue(), self.dtype or dtypes.from_numpy(np.dtype(np.int64))
        if self.kind[0] == "a tensor":
            spec.tensor_spec_value.CopyFrom(StructuredValue.TensorSpecProto(shape=shape, dtype=dtype))
            return spec
        described, state = spec.type_spec_value, spec.type_spec_value.type_state.tuple_value
        state.SetInParent()
        if self.kind[0] == "None":
            described.type_spec_class, described.type_spec_class_name = (
                components.REGISTERED_CLASS,
                components.NONE_NAME,
            )
            return spec
        state.values.extend([StructuredValue(tensor_shape_value=shape), StructuredValue(tensor_dtype_value=dtype)])
        described.type_spec_class = components.SPARSE_CLASS if len(self.kind) == 1 else components.RAGGED_CLASS
        if len(self.kind) > 1:
            state.values.extend(
                [StructuredValue(int64_value=self.kind[1]), StructuredValue(tensor_dtype_value=self.kind[2])]
            )
        return spec


def _array(value: Any) -> Any:
    """A copy, since it may wait to be written while its producer goes on."""
    array = to_array(value)
    if dtypes.from_numpy(array.dtype) == dtypes.STRING:
        bundle.string_items(array)
    return array.copy()


def _ragged(value: Any) -> Ragged:
    values, splits = _array(value.values), tuple(map(_array, value.row_splits))
    if not splits or any(s.ndim != 1 or s.dtype != splits[0].dtype or s.dtype not in ("i4", "i8") for s in splits):
        raise ValueError("row_splits must be a tuple of vectors, all int32 or all int64")
    for split, end in zip(splits, [*(len(inner) - 1 for inner in splits[1:]), len(values)]):
        if not len(split) or split[0] or split[-1] != end or (np.diff(split) < 0).any():
            raise ValueError(f"row splits must rise from 0 to {end}")
    return Ragged(values, splits)


def _sparse(value: Any) -> Sparse:
    indices, values, shape = np.array(value.indices, np.int64), _array(value.values), np.array(value.dense_shape, "i8")
    indices = indices if indices.size else indices.reshape(values.size, shape.size)
    if indices.shape != (*values.shape, *shape.shape) or values.ndim != 1 or shape.ndim != 1:
        raise ValueError("indices must have a row for each value and a column for each axis")
    return Sparse(indices, values, shape)


def _leaf(value: Any) -> tuple[_Leaf, Any]:
    if value is None:
        return _Leaf(("None",), None, None), None
    if getattr(type(value), "_fields", None) == Ragged._fields:
        values, splits = ragged = _ragged(value)
        kind = "a ragged tensor", len(splits), dtypes.from_numpy(splits[0].dtype)
        return _Leaf(kind, dtypes.from_numpy(values.dtype), [-1] * (len(splits) + 1) + list(values.shape[1:])), ragged
    if getattr(type(value), "_fields", None) == Sparse._fields:
        sparse = _sparse(value)
        return _Leaf(("a sparse tensor",), dtypes.from_numpy(sparse.values.dtype), sparse.dense_shape.tolist()), sparse
    array = _array(value)
    is_open = isinstance(value, list) and not array.size
    return _Leaf(("a tensor",), None if is_open else dtypes.from_numpy(array.dtype), list(array.shape)), array


def _flatten(value: Any, place: str, found: list[tuple[str, _Leaf, Any]], depth: int = 0) -> Any:
    """Returns the nesting, in which dicts have sorted keys as TensorFlow wants them."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested deeper than {_MAX_DEPTH} levels")
    parts = None if getattr(type(value), "_fields", None) in (Ragged._fields, Sparse._fields) else records.split(value)
    if parts is None:
        try:
            found.append((place, *_leaf(value)))
        except (SnapshotError, ValueError, TypeError, IndexError, OverflowError) as error:
            raise ValueError(f"{place} is no tensor ({error})") from None
        return None
    record, items = parts[0], list(zip(parts[0].keys, parts[1]))
    if record.kind not in ("tuple", "namedtuple"):
        if not all(isinstance(key, str) for key in record.keys):
            raise ValueError(f"{place} has a key that is not a string")
        items.sort(key=lambda item: item[0])
    name = record.cls.rpartition(":")[2].rpartition(".")[2] if record.kind == "namedtuple" else record.kind == "tuple"
    return name, [(key, _flatten(item, place + key_step(key), found, depth + 1)) for key, item in items]


def _spec(nesting: Any, leaves: Iterator[_Leaf]) -> StructuredValue:
    if nesting is None:
        return next(leaves).spec()
    name, children = nesting
    if name is True:
        return StructuredValue(
            tuple_value=StructuredValue.Sequence(values=[_spec(child, leaves) for _, child in children])
        )
    pairs = [StructuredValue.Pair(key=key, value=_spec(child, leaves)) for key, child in children]
    if name is False:
        return StructuredValue(dict_value=StructuredValue.DictValue(fields=pairs))
    return StructuredValue(named_tuple_value=StructuredValue.NamedTupleValue(name=name, values=pairs))


class _ElementEncoder:
    def __init__(self) -> None:
        self.count = 0
        self.nesting: Any = None
        self.leaves = [_Leaf(("a tensor",), None, [])]

    def pieces(self, elements: Iterable[Any]) -> Iterator[bytearray]:
        out, waiting = bytearray(), []
        for element in elements:
            waiting.append(self._checked(element))
            # An empty list gets its type from the first one that has items.
            if len(waiting) >= _MAX_WAITING or all(leaf.dtype or leaf.kind == ("None",) for leaf in self.leaves):
                out += self._records(waiting)
                waiting = []
            if len(out) >= _WRITE_BYTES:
                yield out
                out = bytearray()
        yield out + self._records(waiting)

    def _checked(self, element: Any) -> list[tuple[str, _Leaf, Any]]:
        found: list[tuple[str, _Leaf, Any]] = []
        try:
            nesting = _flatten(element, "it", found)
            if all(value is None for _, _, value in found):
                raise ValueError("it holds no tensor")
            if not self.count:
                self.nesting, self.leaves = nesting, [_Leaf(**vars(leaf)) for _, leaf, _ in found]
            if nesting != self.nesting:
                raise ValueError("it has other keys or another nesting than the first element")
            for known, (place, leaf, _) in zip(self.leaves, found):
                known.include(leaf, place)
        except ValueError as error:
            raise UnsupportedValueError(
                f"tf.data cannot hold element {self.count}: {error}. Every element needs the same structure, of "
                "numbers, strings and arrays."
            ) from None
        self.count += 1
        return found

    def _records(self, elements: list[list[tuple[str, _Leaf, Any]]]) -> bytes:
        pieces = []
        for found in elements:
            for known, (_, leaf, value) in zip(self.leaves, found):
                if value is not None:
                    known.dtype = known.dtype or dtypes.from_numpy(np.dtype(np.int64))
                    proto = components.encode(value if leaf.dtype else value.astype(dtypes.to_numpy(known.dtype)))
                    pieces.append(tfrecords.record(proto.SerializeToString()))
        return b"".join(pieces)


def write(elements: Iterable[Any], path: Location, *, storage_options: dict[str, Any] | None = None) -> int:
    """Writes a folder that `tf.data.Dataset.load` opens, and returns the number of elements.

    Args:
        elements: They need one structure and the same types. Their shapes may vary.
        path: The folder or URL. What tf.data had there is replaced.
        storage_options: For fsspec, such as credentials.
    """
    store, encoder, run = open_store(path, storage_options), _ElementEncoder(), str(secrets.randbits(63))
    failure: list[OSError] = []

    def theirs() -> Iterator[Any]:
        """An error of the user's own is no failure of the storage."""
        try:
            yield from elements
        except OSError as error:
            failure.append(error)
            raise

    try:
        with failing_as(f"Cannot write {store.where()}"):
            store.write(f"{run}/{_FILE}", encoder.pieces(theirs()))
            _publish(store, run, encoder)
    except BaseException:
        _remove_folders(store, run)
        if failure:
            raise failure[0] from None
        raise
    return encoder.count


def _publish(store: Store, run: str, encoder: _ElementEncoder) -> None:
    kinds = [
        leaf.dtype if leaf.kind == ("a tensor",) else dtypes.VARIANT
        for leaf in encoder.leaves
        if leaf.kind != ("None",)
    ]
    meta = SnapshotMetadataRecord(run_id=run, creation_timestamp=time.time_ns() // 1000, version=2, finalized=True)
    meta.num_elements = encoder.count
    meta.dtype.extend(kind or dtypes.from_numpy(np.dtype(np.int64)) for kind in kinds)
    old = None
    with suppress(Exception):
        old = SnapshotMetadataRecord.FromString(store.read(METADATA, 1 << 20)).run_id
    store.remove(METADATA)  # The spec and the metadata must never be of different runs.
    store.write(SPEC, [_spec(encoder.nesting, iter(encoder.leaves)).SerializeToString()])
    store.write(METADATA, [meta.SerializeToString()])
    if old is not None and old.isdecimal() and list(store.list(old)) == [_FILE.partition("/")[0]]:
        store.remove(f"{old}/{_FILE}")
        _remove_folders(store, old)


def _remove_folders(store: Store, run: str) -> None:
    store.remove_dir(f"{run}/{_FILE.partition('/')[0]}")
    store.remove_dir(run)
