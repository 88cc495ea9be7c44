"""pyarrow."""

import io
import sys
from typing import Any

from xxhash import xxh3_128

from snapshot.libraries.interface import Hook, Library, Meaning, Parts


class _HashingSink(io.RawIOBase):
    def __init__(self) -> None:
        self.hasher = xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hasher.update(data)
        return len(data)


def _content(value: Any) -> Parts:
    pa = sys.modules["pyarrow"]
    table = value if hasattr(value, "schema") else pa.Table.from_arrays([value], [""])
    sink = _HashingSink()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return (sink.hasher.digest(),)


def _entry(column: Any, index: Any) -> Parts | None:
    return (str(column.type), column[index].as_py()) if type(index) is int else None


def _files(dataset: Any) -> Parts:
    """Its own recipe for pickle leaves out its filter."""
    arguments = dataset.__reduce__()[1]
    fragments = [(part.partition_expression, getattr(part, "row_groups", None)) for part in arguments[0]]
    groups = [(where, groups and [group.id for group in groups]) for where, groups in fragments]
    return dataset.files, groups, arguments[1:], dataset._scan_options


LIBRARY = Library(
    essences={
        ("pyarrow", "FileSystemDataset"): _files,
        **{("pyarrow", name): _content for name in ("_Tabular", "Array", "ChunkedArray")},
    },
    tables=(("pyarrow", "Table"),),
    rows=dict.fromkeys((("pyarrow", name) for name in ("ChunkedArray", "StringArray", "Int64Array")), _entry),
    indexable=(("pyarrow", "Table"), ("pyarrow", "RecordBatch")),
    instead_of_names={("pyarrow", "_Tabular"): lambda _: "its columns. For its rows, use table.to_pylist()"},
    hooks=(Hook("pyarrow.fs", "_resolve_filesystem_and_path", Meaning.GETS_URL),),
    expands_paths=("pyarrow",),
    reads_in_c={"pyarrow": ("OSFile", "memory_map")},  # These two expand no path.
)
