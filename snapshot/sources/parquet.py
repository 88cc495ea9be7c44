"""Parquet files, whose values have the types that pyarrow gives them."""

import io
import marshal
from collections import Counter
from collections.abc import Iterator
from typing import Any

from snapshot.sources import files
from snapshot.sources.files import File, Row

_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 4096


def rows(file: File, start: int = 0, stop: int | None = None) -> Iterator[Row]:
    """Those between two numbers. Only their row groups are read."""
    import pyarrow as pa

    number = start = max(start, file.options.skip_rows)
    try:
        for batch in _batches(file, start, stop):
            for value in batch.to_pylist():
                if len(data := _bytes_of(value)) > files.MAX_RECORD_BYTES:
                    raise file.too_long(number + 1)
                yield Row(number + 1, data, value, number, number + 1)
                number += 1
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) is not None or not type(error).__module__.startswith(("pyarrow", "builtins")):
            raise
        remedy = "Fetch the file again, or pass the right format=."
        raise file.error(number + 1, f"the Parquet file is cut short or damaged ({error}). {remedy}") from None


def _batches(file: File, start: int, stop: int | None) -> Iterator[Any]:
    import pyarrow.parquet

    with file.open(request_bytes=1 << 16) as stream:
        seekable = stream if file.compression is None else io.BytesIO(stream.read())
        table = pyarrow.parquet.ParquetFile(seekable, buffer_size=_BATCH_BYTES, page_checksum_verification=True)
        columns, first = _columns(file, table.schema_arrow.names), 0
        for index in range(table.num_row_groups):
            group = table.metadata.row_group(index)
            end = first + group.num_rows
            if end > start and (stop is None or first < stop):
                size = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _BATCH_ROWS)
                for batch in table.iter_batches(size, [index], columns, use_threads=False):
                    yield batch[max(start - first, 0) : None if stop is None else stop - first]
                    first += batch.num_rows
                    if stop is not None and first >= stop:
                        return
            first = end


def _columns(file: File, names: list[str]) -> list[str] | None:
    wanted = file.options.columns
    if missing := [name for name in wanted or () if name not in names]:
        raise file.error(1, f"there is no column {missing[0]!r}. Choose columns= among {names}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in (wanted or names)]:
        raise file.error(1, f"the column name {repeated[0]!r} is repeated. Rename it, or leave it out with columns=.")
    return None if wanted is None else list(wanted)


def _bytes_of(value: dict[str, Any]) -> bytes:
    try:
        return marshal.dumps(value, 2)
    except ValueError:  # Dates and decimals, whose text is exact.
        return ascii(value).encode()
