"""`export`, `import`, `checkpoint merge` and `checkpoint convert`."""

import argparse
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from snapshot.checkpoint.files import read_checkpoint, write_checkpoint
from snapshot.checkpoint.merge import merge_checkpoints
from snapshot.cli.output import Report
from snapshot.dataset import SnapshotDataset, load
from snapshot.errors import CorruptError, NotFoundError, UnsupportedValueError, UsageError
from snapshot.formats import bundle, dtypes
from snapshot.formats.wire import Array, parsing
from snapshot.integrations import tfdata
from snapshot.storage.base import Upload, failing_as, redact
from snapshot.storage.locations import open_parent

_ROW_GROUP_BYTES = 64 << 20
_NOTES = "__snapshot__"  # In an .npz: what NumPy's own types cannot say, so that converting back loses nothing.


class _Sink(io.RawIOBase):
    def __init__(self, upload: Upload) -> None:
        self._upload, self._size = upload, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self._upload.write(view)
        self._size += len(view)
        return len(view)


@contextmanager
def _creating(path: str, options: dict[str, Any]) -> Iterator[_Sink]:
    store, name = open_parent(path, options)
    with failing_as(f"Cannot write {store.where(name)}"):
        upload = store.create(name)
        try:
            yield _Sink(upload)
            upload.commit()
        except BaseException:
            upload.abort()
            raise


def _check_free(arguments: argparse.Namespace, *suffixes: str) -> None:
    store, name = open_parent(arguments.destination, arguments.storage_options)
    if not arguments.force and any(store.exists(name + suffix) for suffix in ("", *suffixes)):
        raise UsageError(f"{store.where(name)} exists. Pass --force to replace it.")


def export(arguments: argparse.Namespace) -> Report:
    options, destination = arguments.storage_options, arguments.destination
    dataset = load(arguments.path, name=arguments.name, allow_pickle=arguments.allow_pickle, storage_options=options)
    kind = arguments.format or ("parquet" if destination.lower().endswith((".parquet", ".pq")) else "tfdata")
    _check_free(arguments, "/snapshot.metadata")
    if kind == "tfdata":
        tfdata.write(dataset, destination, storage_options=options)
    else:
        import pyarrow as pa
        import pyarrow.parquet

        reader, batches = dataset.to_arrow(), []
        with (
            _creating(destination, options) as sink,
            pyarrow.parquet.ParquetWriter(sink, reader.schema, compression="zstd") as out,
        ):
            for batch in reader:
                batches.append(batch)
                if sum(held.nbytes for held in batches) >= _ROW_GROUP_BYTES:
                    out.write_table(pa.Table.from_batches(batches))
                    batches = []
            out.write_table(pa.Table.from_batches(batches, reader.schema))
    data = {"path": redact(destination), "format": kind, "elements": len(dataset)}
    return Report(data, [f"Wrote {len(dataset):,} elements to {redact(destination)} as {kind}."])


def import_(arguments: argparse.Namespace) -> Report:
    options = arguments.storage_options
    name = arguments.name or open_parent(arguments.source, options)[1]
    source = tfdata.read(arguments.source, storage_options=options)
    dataset = SnapshotDataset(source, arguments.path, name=name, storage_options=options).materialize()
    path, count = redact(dataset.path or ""), len(dataset)
    return Report({"path": path, "name": name, "elements": count}, [f"Imported {count:,} elements to {path}"])


def merge(arguments: argparse.Namespace) -> Report:
    inputs = arguments.prefixes if arguments.output else arguments.prefixes[:-1]
    if not inputs:
        raise UsageError("Give the checkpoints to merge, and then the destination.")
    prefix = merge_checkpoints(
        inputs,
        arguments.output or arguments.prefixes[-1],
        delete_old_dirs=not arguments.keep_dirs,
        allow_missing_files=arguments.allow_missing_files,
        storage_options=arguments.storage_options,
    )
    return Report({"prefix": redact(prefix)}, [f"Merged into {redact(prefix)}"])


def convert(arguments: argparse.Namespace) -> Report:
    source, destination, options = arguments.source, arguments.destination, arguments.storage_options
    kind = arguments.format or ("npz" if destination.lower().endswith(".npz") else "v2")
    _check_free(arguments, ".index")
    tensors = (
        _read_npz(source, options)
        if source.lower().endswith(".npz")
        else read_checkpoint(source, storage_options=options)
    )
    if kind == "npz":
        _write_npz(tensors, destination, options)
    else:
        write_checkpoint(destination, tensors, version=int(kind[1]), storage_options=options)
    data = {"path": redact(destination), "format": kind, "tensors": len(tensors)}
    return Report(data, [f"Wrote {len(tensors):,} tensors to {redact(destination)} as {kind}."])


def _write_npz(tensors: Any, path: str, options: dict[str, Any]) -> None:
    notes: dict[str, Any] = {}
    with _creating(path, options) as sink, zipfile.ZipFile(sink, "w") as archive:

        def add(name: str, array: Array) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

        for name, array in tensors.items():
            if "\0" in name or name == _NOTES:
                raise UnsupportedValueError(f"An .npz file cannot hold the name {name!r}. Convert to v1 or v2 instead.")
            if array.dtype == object:
                if any(item.endswith(b"\0") for item in array.ravel()):
                    notes[name] = [len(item) for item in array.ravel()]
                array = array.astype(bytes)
            elif array.dtype.metadata or array.dtype.type.__module__ == "ml_dtypes":
                notes[name] = dtypes.from_numpy(array.dtype)
                array = array.view(array.dtype.str) if array.dtype.metadata else array.view(f"u{array.itemsize}")
            add(name, array)
        if notes:
            add(_NOTES, np.array(json.dumps(notes)))


def _read_npz(path: str, options: dict[str, Any]) -> dict[str, Array]:
    store, name = open_parent(path, options)
    if not store.exists(name):
        raise NotFoundError(f"There is no file {store.where(name)}. Check the path.")
    with parsing(store.where(name)):
        try:
            tensors = dict(np.load(io.BytesIO(store.read_range(name, 0, store.size(name))), allow_pickle=False))
        except (zipfile.BadZipFile, EOFError, MemoryError) as error:
            raise CorruptError(f"{store.where(name)} is damaged ({error}). Restore it from a copy.") from error
        for key, note in json.loads(str(tensors.pop(_NOTES, "{}"))).items():
            array = tensors[key]
            if isinstance(note, int):
                tensors[key] = array.view(dtypes.to_numpy(note))
            else:
                items = [
                    item.ljust(min(size, array.itemsize), b"\0")
                    for item, size in zip(array.ravel().tolist(), note, strict=True)
                ]
                tensors[key] = bundle.object_array(items, array.shape)
    return tensors
