"""The items of a source of records, file by file. Where it can, it leaves the reading of their values to workers."""

from collections import deque
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_digest

from snapshot.errors import StorageError
from snapshot.formats.inputs import FILE, Input
from snapshot.inputs.activity import paused
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.key import Fingerprint
from snapshot.keys.walk.mentions import MAX_LENGTH
from snapshot.sources import records
from snapshot.sources.files import Broken, File, Row
from snapshot.storage.locations import is_url
from snapshot.writers.pipeline.feeding.columns import Batch
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import Item

_NAMES_DEPTH = 4


class Stretch(NamedTuple):
    """Stands for the value of an item, which is in this range of a file."""

    file: File
    line: int
    start: int
    stop: int

    def __repr__(self) -> str:
        return f"{self.file.name}:{self.line}"


@dataclass
class FileRead:
    """A file whose rows have been taken, or passed over."""

    digest: bytes  # Of its name, and of how it is read.
    inputs: list[Input]  # What it was like before that. Empty if it is not watched.
    position: int  # Of its first item.
    first_row: int
    items: int = 0
    rows: int = 0


def _way_of_reading(file: File) -> bytes:
    """All that decides a value beside the data of its row."""
    return ascii((records.VERSION, file.format.replace("jsonl", "json"), file.options.columns)).encode()


def _digest(way: bytes, rows: list[Row]) -> bytes:
    if len(rows) == 1:
        return xxh3_128_digest(way + rows[0].data)
    hasher = xxh3_128(b"batch" + way)
    for row in rows:
        hasher.update(xxh3_128_digest(row.data))
    return hasher.digest()


def _add_names(value: Any, names: dict[str, None], depth: int) -> None:
    if type(value) is str:
        if len(value) <= MAX_LENGTH:
            names[value] = None
    elif depth and (type(value) is dict or (type(value) is list and value and type(value[0]) not in (int, float))):
        for part in value.values() if type(value) is dict else value:
            _add_names(part, names, depth - 1)


def _with_value(item: Item, file: File, rows: list[Row]) -> Item:
    values, names = [records.value_of(file, row) for row in rows], dict[str, None]()
    for value in values:
        _add_names(value, names, _NAMES_DEPTH)
    digest = item.digest
    if type(item.value) is Batch:
        value = Batch(item.value.first, len(values), values)
    elif type(value := values[0]) is Broken:  # Its message has its line, so it is not reused at another.
        digest = xxh3_128_digest(digest + ascii(value).encode())
    return Item(item.position, value, digest, tuple(names), starts_file=item.starts_file)


def _stretch_of(item: Item) -> Stretch | None:
    value = item.value.rows if type(item.value) is Batch else item.value
    return value if type(value) is Stretch else None


def with_values(items: list[Item]) -> list[Item]:
    """Reads those of consecutive items that only say where theirs are."""
    found: list[Item] = []
    for file, group in groupby(items, lambda item: (stretch := _stretch_of(item)) and stretch.file):
        own = list(group)
        found += _read(file, own) if file else own
    return found


def _read(file: File, items: list[Item]) -> Iterator[Item]:
    first, last, way = _stretch_of(items[0]), _stretch_of(items[-1]), _way_of_reading(file)
    assert first is not None and last is not None
    try:
        rows = iter(list(records.rows_between(file, first.line, first.start, last.stop)))
    except FileNotFoundError:
        raise StorageError(f"A worker cannot find {file.name}. Every machine needs it at the same path.") from None
    for item in items:
        own = list(islice(rows, item.value.count if type(item.value) is Batch else 1))
        if _digest(way, own) != item.digest:
            raise StorageError(f"{file.name} changed while it was being read. Run again; finished work is kept.")
        yield _with_value(item, file, own)


class RecordFeed(Feed):
    """`next` gives None at each file's end. Then comes `turn_to_next_file`, and `read_file` or `pass_over_file`."""

    def __init__(
        self, source: records.Records, columns: int | None, recorder: Recorder, fingerprint: Fingerprint
    ) -> None:
        super().__init__(iter(()), 0, recorder, fingerprint)
        self._recorder, self._columns = recorder, columns
        self._files = deque(recorder.step(source.files))
        self._file: File | None = None
        self._way, self._sends_ranges = b"", False
        self.leaves_reading_to_workers = False
        self.files: list[FileRead] = []

    def turn_to_next_file(self) -> FileRead | None:
        if self._failure is not None or not self._files:
            return None
        file = self._file = self._files.popleft()
        digest = xxh3_128_digest(ascii((records.VERSION, file.name, file.format, astuple(file.options))).encode())
        first_row = self.files[-1].first_row + self.files[-1].rows if self.files else 0
        self.files.append(FileRead(digest, [], self.position, first_row))
        if is_url(file.location):
            self._recorder.inspector.learn_url(file.location)
            self._recorder.inspector.options_by_url[file.location] = file.storage_options
        return self.files[-1]

    def read_file(self) -> None:
        file = self._file
        assert file is not None
        if is_url(file.location):
            with paused():  # The URL that the user gave is an input already, and covers this one.
                self.files[-1].inputs = [self._recorder.inspector.observe_url(file.location)]
        else:
            self.files[-1].inputs = self._recorder.watch(FILE, file.location, None)
        self._way = _way_of_reading(file)
        self._sends_ranges = self.leaves_reading_to_workers and records.has_ranges(file)
        self._iterator = self._recorder.steps(self._groups(records.rows_of(file)))

    def _groups(self, rows: Iterator[Row]) -> Iterator[list[Row]]:
        """Batches start anew in each file, so that an append moves none of another file's."""
        while group := list(islice(rows, self._columns or 1)):
            yield group

    def pass_over_file(self, items: int, rows: int) -> None:
        self.files[-1].items, self.files[-1].rows = items, rows
        self.position += items

    def next(self) -> Item | None:
        if self.returned:
            return self.returned.popleft()
        if (rows := self._next_value()) is self.END:
            return None
        file, read = self._file, self.files[-1]
        assert file is not None
        value: Any = Stretch(file, rows[0].line, rows[0].start, rows[-1].stop)
        if self._columns:
            value = Batch(read.first_row + read.rows, len(rows), value)
            self.first_rows[self.position] = value.first
        item = Item(self.position, value, _digest(self._way, rows), (), starts_file=not read.items)
        self.position, read.items, read.rows = self.position + 1, read.items + 1, read.rows + len(rows)
        return item if self._sends_ranges else _with_value(item, file, rows)

    def kept(self, item: Item) -> Item:
        return item


def items_of(source: records.Records, columns: int | None) -> Iterator[Any]:
    """Their values alone, for a pass that stores nothing."""
    first = 0
    for file in source.files():
        values = records.values_of(file)
        if columns is None:
            yield from values
            continue
        while rows := list(islice(values, columns)):
            yield Batch(first, len(rows), rows)
            first += len(rows)
