"""`batch_as="columns"`: a batch of rows is one item, which gives any number of elements."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from snapshot._copies import Keeper, as_given, detached
from snapshot.formats.manifest import Failure
from snapshot.inputs import callers
from snapshot.sources.files import Broken
from snapshot.writers.pipeline.failures import failure_of
from snapshot.writers.pipeline.feeding.batches import WrongCount, is_sequence
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item

callers.calls_pipelines(__name__)


class SkippedRow(NamedTuple):
    failure: Failure  # Its position counts from the batch's first row.
    error: Exception


class Batch:
    def __init__(self, first: int, count: int, rows: Any) -> None:
        """`first` is the number of its first row in the source. `rows` are a list, or where a worker finds them."""
        self.first, self.count, self.rows = first, count, rows
        self.skipped: list[SkippedRow] = []  # By its last call.

    def __repr__(self) -> str:
        return f"the batch of rows {self.first} to {self.first + self.count - 1}"


def batches_of(values: Iterable[Any], size: int, first: int = 0) -> Iterator[Batch]:
    """A check of a few items gives batches as its source, and those stay as they are."""
    values, keeper = iter(values), Keeper()
    for value in values:
        if type(value) is Batch:
            yield value
            continue
        kept = [keeper.keep(row) for row in chain([value], islice(values, size - 1))]
        rows = [as_given(row, spares, source_goes_on=False) for row, spares in kept]
        yield Batch(first, len(rows), rows)
        first += len(rows)


def rows_in(item: Item) -> int:
    return item.value.count if type(item.value) is Batch else 1


def _names_in(rows: list[Any]) -> list[Any]:
    for row in rows:
        if not isinstance(row, Mapping):
            raise WrongCount(
                f'batch_as="columns" needs items that are dicts, and the source gave a {type(row).__name__}. '
                "Leave it out to get a list of the items."
            )
    return list(dict.fromkeys(name for row in rows for name in row))


def _as_rows(returned: Any) -> list[dict[Any, Any]]:
    if hasattr(returned, "to_pylist") and hasattr(returned, "column_names"):  # An Arrow table.
        return list(returned.to_pylist())
    if not isinstance(returned, Mapping):
        raise WrongCount(
            f'With batch_as="columns", `preprocess` must return a dict of lists, not a {type(returned).__name__}.'
        )
    columns = {}
    for name, column in returned.items():
        if not is_sequence(column):
            raise WrongCount(f"`preprocess` returned the column {name!r} as a {type(column).__name__}. Return a list.")
        columns[name] = list(column)
    if len({len(column) for column in columns.values()}) > 1:
        lengths = {name: len(column) for name, column in columns.items()}
        raise WrongCount(
            f"`preprocess` returned columns of different lengths: {lengths}. If it changes the number of rows, "
            "leave the old columns out."
        )
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def by_columns(preprocess: Callable[[Any], Any], skips: bool) -> Callable[[Batch], Generator[Any, None, None]]:
    """With `skips`, a batch that fails is halved until the bad rows are alone."""

    def elements(batch: Batch, rows: list[tuple[int, Any]], names: list[Any]) -> Iterator[Any]:
        try:
            values = [detached(row) if skips else row for _, row in rows]  # It may spoil them.
            results = _as_rows(preprocess({name: [row.get(name) for row in values] for name in names}))
        except Exception as error:
            if not skips or isinstance(error, WrongCount):
                raise
            if len(rows) == 1:
                _skip(batch, *rows[0], error)
                return
        else:
            yield from results
            return
        yield from elements(batch, rows[: len(rows) // 2], names)
        yield from elements(batch, rows[len(rows) // 2 :], names)

    def call(batch: Batch) -> Generator[Any, None, None]:
        batch.skipped, sound = [], []
        for offset, row in enumerate(batch.rows):
            if type(row) is not Broken:
                sound.append((offset, row))
            elif skips:
                _skip(batch, offset, row, row.error)
            else:
                raise row.error
        if sound:
            yield from elements(batch, sound, _names_in([row for _, row in sound]))

    return call


def _skip(batch: Batch, offset: int, row: Any, error: Exception) -> None:
    batch.skipped.append(SkippedRow(failure_of(Item(offset, row, UNKNOWN, ()), error), error))
