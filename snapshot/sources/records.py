"""`records`, and the reading of one file in whichever format it has."""

import codecs
import os
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from typing import Any

from snapshot._checks import whole_number
from snapshot.errors import UsageError
from snapshot.formats.inputs import FILE
from snapshot.keys.walk.upstream import FileSource
from snapshot.sources import delimited, json_array, lines, listing, parquet, tar
from snapshot.sources.files import FORMAT_CHOICES, FORMATS, UNPARSED, Broken, File, ReadOptions, Row
from snapshot.storage.base import redact
from snapshot.storage.locations import Location, is_url, text_of

VERSION = 1  # Raise it whenever a file would give other rows than before.


def records(
    files: Location | Iterable[Location],
    *,
    format: str | None = None,
    columns: Iterable[str] | str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int = 0,
    storage_options: dict[str, Any] | None = None,
) -> "Records":
    """The rows of some files, as a source for `SnapshotDataset` or to loop over. No type is guessed.

    Args:
        files: Paths, globs, folders or URLs. The files are read in sorted order.
        format: "jsonl", "json", "csv", "tsv", "parquet", "text" or "tar". Default: by the ending of each name.
        columns: Keep only these fields.
        encoding: That of text files. Default: UTF-8.
        delimiter: That of CSV files. Default: the comma, semicolon or tab that the header has.
        skip_rows: Lines to leave out at the top of each file, such as a title.
        storage_options: For fsspec, such as credentials. They are never stored.
    """
    is_one = isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable)
    locations = tuple(sorted({text_of(each) for each in ([files] if is_one else files)}))  # type: ignore[union-attr, arg-type]
    if not locations:
        raise UsageError("records got no files. Check the pattern or the folder that the list came from.")
    if format is not None and format not in FORMATS.values():
        raise UsageError(f"format must be one of {FORMAT_CHOICES}, not {format!r}.")
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'):
        raise UsageError(f'delimiter must be one character, such as ";", not {delimiter!r}.')
    options = ReadOptions(
        format=format,
        columns=None if columns is None else _names(columns),
        encoding=None if encoding is None else _codec(encoding),
        delimiter=delimiter,
        skip_rows=whole_number("skip_rows", skip_rows, 0),
    )
    return Records(locations, options, storage_options)


def _names(columns: Any) -> tuple[str, ...]:
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not names or isinstance(columns, set | frozenset) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"columns must be a list of one or more names, not {columns!r}.")
    return tuple(dict.fromkeys(map(str, names)))


def _codec(encoding: str) -> str | None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise UsageError(f'encoding must be the name of one, such as "cp1252", not {encoding!r}.') from None
    name = codecs.lookup(encoding).name
    return None if name in ("utf-8", "utf-8-sig") else name


class Records(FileSource):
    def __init__(
        self, locations: tuple[str, ...], options: ReadOptions, storage_options: dict[str, Any] | None
    ) -> None:
        self._locations, self._options = locations, options
        self.urls, self.storage_options = list(filter(is_url, locations)), storage_options

    def __repr__(self) -> str:
        return (
            f"records({', '.join(map(repr, map(redact, self._locations[:3])))}{', ...' * (len(self._locations) > 3)})"
        )

    def __fingerprint__(self) -> bytes:
        """Not as strings, which would be taken for the names of inputs. The files tell for themselves."""
        return ascii((VERSION, list(map(redact, self._locations)), astuple(self._options))).encode()

    def files(self) -> list[File]:
        return listing.files_at(self._locations, self._options, self.storage_options)

    def __iter__(self) -> Iterator[Any]:
        for file in self.files():
            for value in values_of(file):
                if type(value) is Broken:
                    raise value.error
                yield value


def has_ranges(file: File) -> bool:
    """Whether it can be read from any row on."""
    is_plain_text = file.format in ("jsonl", "text") and file.options.encoding is None
    return file.compression is None and (is_plain_text or file.format == "parquet")


def rows_of(file: File) -> Iterator[Row]:
    readers = {
        "jsonl": lines.rows,
        "text": lines.rows,
        "json": json_array.rows,
        "csv": delimited.rows,
        "tsv": delimited.rows,
        "parquet": parquet.rows,
        "tar": tar.rows,
    }
    return file.explained(readers[file.format](file))


def rows_between(file: File, line: int, start: int, stop: int) -> Iterator[Row]:
    return parquet.rows(file, start, stop) if file.format == "parquet" else lines.rows(file, line, start, stop)


def value_of(file: File, row: Row) -> Any:
    """It may be `Broken`."""
    value, columns = lines.parsed(file, row) if row.value is UNPARSED else row.value, file.options.columns
    if columns is None or type(value) is Broken:
        return value
    if missing := [name for name in columns if not isinstance(value, dict) or name not in value]:
        fields = list(value)[:20] if isinstance(value, dict) else []
        problem = f"it lacks the field {missing[0]!r}, which columns= asks for, and has {fields}."
        return file.broken(row.line, problem, ascii(value))
    return {name: value[name] for name in columns}


def values_of(file: File) -> Iterator[Any]:
    if not is_url(file.location):
        listing.watch(FILE, file.location)
    for row in rows_of(file):
        yield value_of(file, row)
