"""A view as a memory-mapped `datasets.Dataset`."""

import hashlib
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from packaging.version import Version
from xxhash import xxh3_64, xxh3_64_hexdigest

from snapshot.errors import warn
from snapshot.inputs import activity
from snapshot.readers.tables import ArrowTable
from snapshot.storage.base import failing_as, temporary_name
from snapshot.views import uneven_fields
from snapshot.views.base import View
from snapshot.views.derived.positions import POSITIONS

_VERSION = 3  # Raise it when the same elements would give another table.
_BOUNDS = "seq_lengths"  # The column from which TRL learns where packed examples end.
_TRL_WITH_BOUNDS = "1.20"  # Earlier ones read it only with padding_free=True, or not at all.
_FEATURES = {2: datasets.Array2D, 3: datasets.Array3D, 4: datasets.Array4D, 5: datasets.Array5D}


def exported(view: View) -> Any:
    """The file is named by its checksum, and checked before it is used again.

    A view's functions may give other elements each time, so such a view is written anew, and known by that checksum.
    """
    identity = xxh3_64_hexdigest(f"{_VERSION} {view.count} {view.digest}".encode())
    folder = Path(datasets.config.HF_DATASETS_CACHE, "dataset-snapshot", identity)
    with failing_as(f"Cannot write the table for Hugging Face to {folder}"):
        with activity.paused():
            files = [] if view.functions else sorted(folder.glob("data-*.arrow"))
            path = next((file for file in files if file == _named(file)), None)
        path = path or view.repairing(lambda: _written(view, folder))
    with activity.paused():
        table = datasets.table.MemoryMappedTable.from_file(str(path))
    if _BOUNDS in table.column_names:
        _warn_of_old_trl()
    return datasets.Dataset(table, fingerprint=path.stem.removeprefix("data-") if view.functions else identity)


def _has_positions(schema: pa.Schema) -> bool:
    """Packs do, also after another pipeline has stored them again."""
    if POSITIONS not in schema.names:
        return False
    kind = schema.field(POSITIONS).type
    return bool((pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)) and pa.types.is_integer(kind.value_type))


def _warn_of_old_trl() -> None:
    with suppress(metadata.PackageNotFoundError), activity.paused():
        if Version(found := metadata.version("trl")) < Version(_TRL_WITH_BOUNDS):
            warn(
                f"TRL {found} gives the model a mask of ones, so packed examples would attend to each other. Upgrade "
                f"it to {_TRL_WITH_BOUNDS}, or give the packs to Trainer with collate_packs."
            )


def _sequence_lengths(positions: pa.Array) -> pa.Array:
    """For each pack. A sequence begins with the pack, and wherever the position is 0."""
    bounds = np.concatenate([[0], positions.value_lengths().fill_null(0).to_numpy().cumsum()])
    starts = np.union1d(np.flatnonzero(positions.flatten().to_numpy() == 0), bounds)
    return pa.ListArray.from_arrays(starts.searchsorted(bounds).astype(np.int32), np.diff(starts).astype(np.int32))


def _named(file: Path) -> Path:
    with file.open("rb") as content:
        return file.with_name(f"data-{hashlib.file_digest(content, xxh3_64).hexdigest()}.arrow")


def _written(view: View, folder: Path) -> Path:
    if uneven := uneven_fields.names_in(view):
        read_back = datasets.Json().decode_example if hasattr(datasets, "Json") else None
        view = uneven_fields.as_json(view, uneven, read_back)
    table = ArrowTable(view.columns, view.resolver, has_tensors=False)
    schema = pa.schema(
        field.with_type(pa.json_() if field.name in uneven else _type(field.type, table.shape_of(field.name)))
        for field in table.schema
    )
    gains_bounds = _has_positions(schema) and _BOUNDS not in schema.names
    if gains_bounds:
        schema = schema.append(pa.field(_BOUNDS, pa.list_(pa.int32())))
    folder.mkdir(parents=True, exist_ok=True)
    temporary = Path(temporary_name(str(folder / "data")))
    try:
        with temporary.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in table.batches():
                columns = [
                    pa.ExtensionArray.from_storage(kind, column) if kind != column.type else column
                    for kind, column in zip(schema.types, batch.columns)
                ]
                if gains_bounds:
                    columns.append(_sequence_lengths(batch[POSITIONS]))
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
        with activity.paused():
            os.replace(temporary, path := _named(temporary))
    finally:
        temporary.unlink(missing_ok=True)
    return path


def _type(nested: pa.DataType, shape: tuple[int, ...] | None) -> pa.DataType:
    """Arrays of one shape get the feature for their number of axes, whose storage is nested lists."""
    if shape is None or len(shape) not in _FEATURES:
        return nested
    item = nested
    for _ in shape:
        item = item.value_type
    is_number = pa.types.is_integer(item) or pa.types.is_floating(item) or pa.types.is_boolean(item)
    return _FEATURES[len(shape)](shape, np.dtype(item.to_pandas_dtype()).name)() if is_number else nested
