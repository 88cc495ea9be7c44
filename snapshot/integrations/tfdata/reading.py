"""Reads folders from `Dataset.save`, `Dataset.snapshot` and the legacy SnapshotDataset op."""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from snapshot.errors import CorruptError, NotFoundError, UnsupportedValueError, UsageError
from snapshot.formats.bundles import bundle, dtypes, tensors, tfrecords
from snapshot.formats.protos.bundle_pb2 import TensorProto
from snapshot.formats.protos.tfdata_pb2 import (
    SnapshotMetadataRecord,
    SnapshotRecord,
    SnapshotTensorMetadata,
    StructuredValue,
)
from snapshot.formats.values.records import named_tuple
from snapshot.formats.wire import check_version, parsing, unsnappy
from snapshot.integrations.tfdata import components
from snapshot.integrations.tfdata.components import METADATA, SPEC
from snapshot.storage.base import Store
from snapshot.storage.locations import Location, open_store

_MAX_METADATA_BYTES = 64 << 20
_READ_BYTES = {False: 1 << 18, True: 4 << 20}  # By whether the store is remote.


def read(path: Location, *, storage_options: dict[str, Any] | None = None) -> "Elements":
    """The elements of a tf.data snapshot, as NumPy values. It can be iterated again, and be a dataset's source.

    Args:
        path: A folder from `Dataset.save`, `Dataset.snapshot` or the legacy op.
        storage_options: For fsspec, such as credentials.
    """
    return Elements(path, storage_options)


class Elements:
    def __init__(self, path: Location, options: dict[str, Any] | None) -> None:
        self._path, self._store = str(path), open_store(path, options)
        _Folder(self._store)

    def __fingerprint__(self) -> str:
        return self._path  # As a value that names a folder, it has the files in there watched.

    def __iter__(self) -> Iterator[Any]:
        return _Folder(self._store).elements()


class _Folder:
    def __init__(self, store: Store) -> None:
        if not store.exists(METADATA):
            inner = [
                name for name, entry in store.list().items() if entry.is_dir and store.exists(f"{name}/{METADATA}")
            ]
            if len(inner) > 1:
                raise UsageError(
                    f"{store.where()} holds several snapshots. Pass one of its folders: {', '.join(sorted(inner))}."
                )
            if not inner:
                raise NotFoundError(f"There is no {METADATA} in {store.where()}. Pass the folder that tf.data wrote.")
            store = store.at(inner[0])
        self._store, where = store, store.where(METADATA)
        with parsing(where):
            self._meta = meta = SnapshotMetadataRecord.FromString(store.read(METADATA, _MAX_METADATA_BYTES))
            check_version(where, meta.version, meta.version, 2)
            if not re.fullmatch(r"[^/\\\0]*[^/\\\0.][^/\\\0]*", meta.run_id):
                raise ValueError("it names no run")
        if not meta.finalized:
            raise CorruptError(f"{store.where()} is unfinished. Let TensorFlow read its dataset to the end first.")
        self._count = None if meta.graph_hash or meta.version < 2 or meta.num_elements < 0 else meta.num_elements
        self._spec, self._width = None, len(meta.dtype)
        if store.exists(SPEC):
            with parsing(store.where(SPEC)):
                self._spec = StructuredValue.FromString(store.read(SPEC, _MAX_METADATA_BYTES))
                numbers = itertools.count()
                _nest(self._spec, numbers)
                self._width = next(numbers)
            if len(meta.dtype) > self._width > 0:
                raise UnsupportedValueError(
                    f"{store.where()} holds a composite type, such as an ExtensionType, which only TensorFlow can "
                    "read. Save it there as plain tensors."
                )
        if meta.version < 2:
            self._shards = [self._files(meta.run_id)]
        else:
            folders = sorted(name for name in store.list(meta.run_id) if name.endswith(".shard"))
            self._shards = [self._files(f"{meta.run_id}/{name}") for name in folders]
        if not self._width or (not self._shards and self._count != 0):
            raise CorruptError(f"{store.where(meta.run_id)} has no data. Copy the whole folder, or write it again.")

    def _files(self, folder: str) -> list[tuple[str, int]]:
        found = {
            name: entry.size for name, entry in sorted(self._store.list(folder).items()) if name.endswith(".snapshot")
        }
        for number in range(max(len(found), 1)):
            if (name := f"{number:08d}.snapshot") not in found:
                raise CorruptError(f"{self._store.where(f'{folder}/{name}')} is missing. Copy the whole folder.")
        return [(f"{folder}/{name}", size) for name, size in found.items()]

    def elements(self) -> Iterator[Any]:
        """Shards take turns. A shard that ends while a running index goes on elsewhere has been cut."""
        shards, count, is_indexed, has_ended = deque(map(self._shard, self._shards)), 0, self._count is None, False
        while shards:
            if (values := next(shards[0], None)) is None:
                shards.popleft()
                has_ended = True
                continue
            shards.rotate(-1)
            is_index = type(values[0]) is np.int64
            if (
                is_indexed
                and is_index
                and has_ended
                and count >= len(self._shards)
                and 0 < values[0] - count < len(self._shards)
            ):
                raise CorruptError(
                    f"A shard of {self._store.where()} is cut short: element {count} is missing. Copy it again; "
                    "or, if its running index does skip that number, save it with Dataset.save, which counts."
                )
            is_indexed, count = is_indexed and is_index and values[0] == count, count + 1
            yield _nest(self._spec, iter(values)) if self._spec else values[0] if len(values) == 1 else tuple(values)
        if self._count not in (None, count):
            raise CorruptError(
                f"{self._store.where()} has {count} elements, but {self._count} were saved. Copy it again."
            )

    def _shard(self, files: list[tuple[str, int]]) -> Iterator[list[Any]]:
        store, step = self._store, _READ_BYTES[self._store.remote]
        if self._meta.version == 2 and self._meta.graph_hash and not any(size for _, size in files):
            # `Dataset.snapshot` opens a shard only for an element.
            raise CorruptError(f"{store.where(files[0][0])} is cut short: it is empty. Copy it again.")
        for path, size in files:
            pieces = (bytes(store.read_range(path, start, step)) for start in range(0, size, step))
            with parsing(store.where(path)):
                records = tfrecords.records(pieces, self._meta.version, size)
                for first in records:
                    if self._meta.version == 2:
                        protos = map(TensorProto.FromString, [first, *itertools.islice(records, self._width - 1)])
                        values = list(map(components.decode, protos))
                    else:
                        values = self._legacy(first, records)
                    if len(values) != self._width:
                        raise ValueError("it is cut short inside an element")
                    yield values

    def _legacy(self, first: bytes, records: Iterator[bytes]) -> list[Any]:
        protos = SnapshotRecord.FromString(first).tensor
        if all(proto.dtype for proto in protos):  # Otherwise it is the sizes that come before a Snappy block.
            return list(map(components.decode, protos))
        data, values = tfrecords.Stream([unsnappy(next(records, b""))]), []
        for number, meta in zip(
            self._meta.dtype, SnapshotTensorMetadata.FromString(first).tensor_metadata, strict=True
        ):
            content = data.take(max(meta.tensor_size_bytes, 0))
            if number in (dtypes.STRING, dtypes.VARIANT):
                values.append(components.decode(TensorProto.FromString(content)))
            else:
                values.append(tensors.from_raw(content, number, bundle.shape_of(meta.tensor_shape))[()])
        return values


def _nest(spec: StructuredValue, values: Iterator[Any]) -> Any:
    kind = spec.WhichOneof("kind")
    if kind in ("tuple_value", "list_value"):
        return tuple([_nest(child, values) for child in getattr(spec, kind).values])
    if kind == "dict_value":
        return {
            pair.key: _nest(pair.value, values) for pair in sorted(spec.dict_value.fields, key=lambda pair: pair.key)
        }
    if kind == "named_tuple_value":
        pairs = spec.named_tuple_value.values
        made = named_tuple(spec.named_tuple_value.name, tuple(pair.key for pair in pairs))
        return made(*[_nest(pair.value, values) for pair in pairs])
    if kind == "none_value" or spec.type_spec_value.type_spec_class_name == components.NONE_NAME:
        return None
    return next(values)
