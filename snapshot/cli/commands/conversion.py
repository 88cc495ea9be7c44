"""`export` and `import`."""

import argparse
import datetime
import json
import posixpath
from collections import Counter
from collections.abc import Mapping
from typing import Any

from snapshot._words import counted
from snapshot.cli.destinations import check_free, creating
from snapshot.cli.output import Report
from snapshot.dataset import SnapshotDataset, load
from snapshot.errors import UsageError
from snapshot.formats.values import records
from snapshot.integrations import tfdata
from snapshot.storage.base import redact
from snapshot.storage.locations import open_parent

_ROW_GROUP_BYTES = 64 << 20
_ENDINGS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl", "": "tfdata"}


def _format_for(destination: str) -> str:
    ending = posixpath.splitext(redact(destination).rstrip("/"))[1].lower()
    if ending not in _ENDINGS:
        raise UsageError(
            f"Files that end in {ending} cannot be written. End the name in .parquet or .jsonl, or pass --format."
        )
    return _ENDINGS[ending]


def _write_parquet(dataset: SnapshotDataset, destination: str, options: dict[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    reader, batches = dataset.to_arrow(), []
    with (
        creating(destination, options) as sink,
        pyarrow.parquet.ParquetWriter(sink, reader.schema, compression="zstd") as out,
    ):
        for batch in reader:
            batches.append(batch)
            if sum(held.nbytes for held in batches) >= _ROW_GROUP_BYTES:
                out.write_table(pa.Table.from_batches(batches))
                batches = []
        out.write_table(pa.Table.from_batches(batches, reader.schema))


def _as_json(value: Any) -> Any:
    """For what `json` does not know. Bytes and objects have no form there that would be read back as they were."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if (parts := records.split(value)) is not None:
        return dict(zip(parts[0].keys, parts[1]))
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return plain
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


def _check_keys(pairs: list[tuple[str, Any]]) -> None:
    """Keys such as 1 and "1" become one text, and a reader would keep only one of their values."""
    if len(dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise TypeError(f"two of its keys are both {key!r} in JSON")


def _write_json_lines(dataset: SnapshotDataset, destination: str, options: dict[str, Any]) -> None:
    encoder = json.JSONEncoder(ensure_ascii=False, default=_as_json)
    with creating(destination, options) as sink:
        for number, element in enumerate(dataset):
            try:
                line = encoder.encode(element)
                json.loads(line, object_pairs_hook=_check_keys)
            except TypeError as error:
                raise UsageError(f"Element {number} cannot be written: {error}. Export it to .parquet.") from None
            sink.write(f"{line}\n".encode(errors="backslashreplace"))  # That is JSON's own form of a lone surrogate.


def export(arguments: argparse.Namespace) -> Report:
    options, destination = arguments.storage_options, arguments.destination
    dataset = load(arguments.path, name=arguments.name, allow_pickle=arguments.allow_pickle, storage_options=options)
    kind = arguments.format or _format_for(destination)
    check_free(arguments, "/snapshot.metadata")
    if kind == "tfdata":
        tfdata.write(dataset, destination, storage_options=options)
    elif kind == "jsonl":
        _write_json_lines(dataset, destination, options)
    else:
        _write_parquet(dataset, destination, options)
    data = {"path": redact(destination), "format": kind, "elements": len(dataset)}
    return Report(data, [f"Wrote {counted(len(dataset), 'element')} to {redact(destination)} as {kind}."])


def import_(arguments: argparse.Namespace) -> Report:
    options = arguments.storage_options
    name = arguments.name or open_parent(arguments.source, options)[1]
    source = tfdata.read(arguments.source, storage_options=options)
    dataset = SnapshotDataset(source, arguments.path, name=name, storage_options=options).materialize()
    path, count = redact(dataset.path or ""), len(dataset)
    return Report({"path": path, "name": name, "elements": count}, [f"Imported {counted(count, 'element')} to {path}"])
