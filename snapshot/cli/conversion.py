"""`export` and `import`."""

import argparse

from snapshot.cli.destinations import check_free, creating
from snapshot.cli.output import Report
from snapshot.dataset import SnapshotDataset, load
from snapshot.integrations import tfdata
from snapshot.storage.base import redact
from snapshot.storage.locations import open_parent

_ROW_GROUP_BYTES = 64 << 20


def export(arguments: argparse.Namespace) -> Report:
    options, destination = arguments.storage_options, arguments.destination
    dataset = load(arguments.path, name=arguments.name, allow_pickle=arguments.allow_pickle, storage_options=options)
    kind = arguments.format or ("parquet" if destination.lower().endswith((".parquet", ".pq")) else "tfdata")
    check_free(arguments, "/snapshot.metadata")
    if kind == "tfdata":
        tfdata.write(dataset, destination, storage_options=options)
    else:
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
    data = {"path": redact(destination), "format": kind, "elements": len(dataset)}
    return Report(data, [f"Wrote {len(dataset):,} elements to {redact(destination)} as {kind}."])


def import_(arguments: argparse.Namespace) -> Report:
    options = arguments.storage_options
    name = arguments.name or open_parent(arguments.source, options)[1]
    source = tfdata.read(arguments.source, storage_options=options)
    dataset = SnapshotDataset(source, arguments.path, name=name, storage_options=options).materialize()
    path, count = redact(dataset.path or ""), len(dataset)
    return Report({"path": path, "name": name, "elements": count}, [f"Imported {count:,} elements to {path}"])
