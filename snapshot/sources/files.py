"""One file of records: what its name says of it, how it is opened, and what a row of it is."""

import bz2
import gzip
import io
import lzma
import posixpath
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from snapshot.errors import SnapshotError, UsageError
from snapshot.inputs.activity import paused
from snapshot.storage.base import redact
from snapshot.storage.locations import is_url
from snapshot.storage.remote import RemoteStore

MAX_RECORD_BYTES = 256 << 20
FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".txt": "text",
    ".tar": "tar",
}
FORMAT_CHOICES = ", ".join(map(repr, dict.fromkeys(FORMATS.values())))  # For messages.
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2", ".xz": "xz"}
_REQUEST_BYTES = 8 << 20


def endings_of(location: str) -> tuple[str | None, str | None]:
    """The format and the compression that a name gives."""
    name = (redact(location) if is_url(location) else location).lower()
    stem, ending = posixpath.splitext(name)
    if ending == ".tgz":
        return "tar", "gzip"
    if ending in _COMPRESSIONS:
        return FORMATS.get(posixpath.splitext(stem)[1]), _COMPRESSIONS[ending]
    return FORMATS.get(ending), None


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `records` that decide what the rows are."""

    format: str | None
    columns: tuple[str, ...] | None
    encoding: str | None  # None for UTF-8.
    delimiter: str | None
    skip_rows: int


class Broken:
    """Stands for a record that cannot be read. It fails as an item, and the records after it are read as usual."""

    def __init__(self, error: UsageError, text: str) -> None:
        self.error, self._text = error, text

    def __repr__(self) -> str:
        return self._text


class Row(NamedTuple):
    line: int  # From 1. In a format without lines, the number of the record.
    data: bytes  # Equal data means an equal value.
    value: Any  # `UNPARSED` where `data` is the text of a line.
    start: int = 0  # Where the file can be read from any row: the range that holds this one.
    stop: int = 0


UNPARSED: Any = object()


class _RemoteFile(io.RawIOBase):
    def __init__(self, store: RemoteStore) -> None:
        self._store, self._offset = store, 0
        with paused():
            self._size = store.size("")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._size}[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        with paused():
            data = self._store.read_range("", self._offset, min(len(buffer), self._size - self._offset))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


@dataclass(frozen=True)
class File:
    location: str  # A URL, or a path as the user gave it.
    place: str  # The same with an absolute path, for workers.
    format: str
    compression: str | None
    options: ReadOptions
    storage_options: dict[str, Any] | None = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return redact(self.location) if is_url(self.location) else self.location

    def error(self, line: int, problem: str) -> UsageError:
        unit = "record" if self.format in ("parquet", "tar") else "line"
        return UsageError(f"{self.name}, {unit} {line}: {problem}")

    def too_long(self, line: int) -> UsageError:
        return self.error(
            line,
            f"this record passes the limit of {MAX_RECORD_BYTES >> 20} MiB. Check that the file is {self.format}, "
            "or pass the right format=.",
        )

    def broken(self, line: int, problem: str, text: str) -> Broken:
        remedy = 'Mend it: such a record is an error, or under on_error="skip" is left out.'
        return Broken(self.error(line, f"{problem} {remedy}"), f"{self.name}:{line}: {text[:200]}")

    @contextmanager
    def open(self, request_bytes: int = _REQUEST_BYTES) -> Iterator[IO[bytes]]:
        """Its bytes, unpacked."""
        with ExitStack() as opened:
            if is_url(self.place):
                remote = _RemoteFile(RemoteStore(self.place, self.storage_options))
                stream: Any = opened.enter_context(io.BufferedReader(remote, max(request_bytes, 1)))
            else:
                stream = opened.enter_context(open(self.place, "rb"))
            if self.compression is not None and not stream.peek(1):  # As a failed download leaves it.
                raise EOFError("it is empty")
            yield stream if self.compression is None else opened.enter_context(_unpacked(stream, self.compression))

    def explained(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Gives a failure to unpack it the place at which that happened."""
        line = 0
        try:
            for row in rows:
                line = row.line
                yield row
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            is_of_the_system = isinstance(error, SnapshotError) or getattr(error, "errno", None) is not None
            if is_of_the_system or self.compression is None:
                raise
            remedy = f"Fetch the file again. If it is not packed with {self.compression}, correct its ending."
            raise self.error(line + 1, f"the archive is cut short or damaged after this ({error}). {remedy}") from None


def _unpacked(stream: IO[bytes], compression: str) -> Any:
    if compression == "gzip":
        return gzip.open(stream)
    if compression == "bzip2":
        return bz2.open(stream)
    if compression == "xz":
        return lzma.open(stream)
    import pyarrow as pa  # The zstandard package takes a stream that is cut short for a whole one.

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))
