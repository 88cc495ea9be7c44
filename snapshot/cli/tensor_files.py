"""Tensors by name in the files of other libraries: NumPy's .npz, and safetensors."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from snapshot.cli.destinations import creating
from snapshot.errors import CorruptError, NotFoundError, UnsupportedValueError, UsageError
from snapshot.formats.bundles import bundle, dtypes
from snapshot.formats.wire import Array, parsing
from snapshot.storage.base import failing_as, redact
from snapshot.storage.locations import open_parent

_NOTES = "__snapshot__"  # In an .npz: what NumPy's own types cannot say, so that converting back loses nothing.
_COPIED_BYTES = 8 << 20
_SAFETENSORS_TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
}  # fmt: skip


def _content(path: str, options: dict[str, Any]) -> bytes:
    store, name = open_parent(path, options)
    if not store.exists(name):
        raise NotFoundError(f"There is no file {store.where(name)}. Check the path.")
    content = bytes(store.read_range(name, 0, store.size(name)))
    bundle.refuse_pointer(store.where(name), content)
    return content


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError:
        raise UsageError("That format needs its library. Install dataset-snapshot[safetensors].") from None
    return safetensors


def write_safetensors(tensors: Mapping[str, Array], path: str, options: dict[str, Any]) -> None:
    """The library writes only to a local file, which then goes to the store."""
    library, (store, name), found = _safetensors(), open_parent(path, options), dict(tensors)
    for key, array in found.items():
        if array.dtype.name not in _SAFETENSORS_TYPES.values():
            kind = "strings" if array.dtype.hasobject else array.dtype.name
            raise UnsupportedValueError(f"{key!r} holds {kind}, which safetensors cannot. Choose others with --only.")
    with failing_as(f"Cannot write {store.where(name)}"):
        store.make_dir("")
        with tempfile.TemporaryDirectory(dir=None if store.remote else store.root) as folder:
            library.numpy.save_file(found, draft := os.path.join(folder, "draft"), metadata={"format": "pt"})
            with open(draft, "rb") as file:
                store.write(name, iter(partial(file.read, _COPIED_BYTES), b""))


def read_safetensors(path: str, options: dict[str, Any]) -> dict[str, Array]:
    library, tensors = _safetensors(), {}
    try:
        entries = library.deserialize(_content(path, options))
    except library.SafetensorError as error:
        raise CorruptError(f"{redact(path)} is damaged ({error}). Restore it from a copy.") from error
    for key, entry in entries:
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise UnsupportedValueError(f"{key!r} has the type {entry['dtype']}, which a checkpoint cannot hold.")
        dtype = dtypes.named(_SAFETENSORS_TYPES[entry["dtype"]])
        tensors[key] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def write_npz(tensors: Any, path: str, options: dict[str, Any]) -> None:
    notes: dict[str, Any] = {}
    with creating(path, options) as sink, zipfile.ZipFile(sink, "w") as archive:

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


def read_npz(path: str, options: dict[str, Any]) -> dict[str, Array]:
    content = _content(path, options)
    with parsing(redact(path)):
        try:
            tensors = dict(np.load(io.BytesIO(content), allow_pickle=False))
        except (zipfile.BadZipFile, EOFError, MemoryError) as error:
            raise CorruptError(f"{redact(path)} is damaged ({error}). Restore it from a copy.") from error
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
