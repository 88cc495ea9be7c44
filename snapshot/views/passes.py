"""Whole passes through a view, which go on after a repair."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar

from snapshot.inputs import callers
from snapshot.readers.rows import Part, resolved
from snapshot.views.base import View
from snapshot.views.reader import RowReader

T = TypeVar("T")

callers.calls_pipelines(__name__)


def _repairing(
    view: View, read: Callable[[int], Generator[tuple[int, T], None, None]], position: int = 0
) -> Generator[T, None, None]:
    """`read` gives pieces from a number on, each after its count of elements."""

    def read_on() -> Generator[T, None, None]:
        nonlocal position
        with closing(read(position)) as pieces:
            for count, piece in pieces:
                yield piece
                position += count

    yield from view.repairing_pass(read_on)


def runs_of(view: View, first: int = 0) -> Generator[Iterator[Any], None, None]:
    """Iterators to be chained."""
    with closing(_repairing(view, lambda start: view.runs(start, view.count), first)) as runs:
        for run in runs:
            yield map(resolved, run) if view.functions else run


def parts_of(view: View) -> Generator[Part, None, None]:
    """By column where they can be. Columns are valid until the next part is asked for. Elements may be `Pending`."""

    def read(start: int) -> Generator[tuple[int, Part], None, None]:
        with closing(RowReader(view).in_bulk(start)) as steps:
            for numbers, (part,) in steps:
                yield len(numbers), part

    return _repairing(view, read)
