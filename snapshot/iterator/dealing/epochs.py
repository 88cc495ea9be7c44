"""What one rank gets of a view in each epoch, and in which batches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from snapshot.formats.values.classes import Resolver
from snapshot.iterator.options import Options
from snapshot.iterator.position import Position
from snapshot.readers.rows import Rows
from snapshot.views.base import View
from snapshot.views.reader import RowReader


class Step(NamedTuple):
    """Rows that were read together: one or more batches, or without batches any number of elements."""

    rows: Rows
    resolver: Resolver
    epoch: int
    start: int  # What was consumed before it.
    consumed: int  # After this step. Under a plan both count batches, and else elements.

    def positions(self, size: int) -> list[int]:
        """What has been consumed after each of its batches."""
        return [*range(self.start + size, self.start + len(self.rows.numbers), size), self.consumed]


class UnreadBatch(NamedTuple):
    numbers: list[int]
    consumed: int  # After it.


class Epochs(ABC):
    plan_words = ""  # What made the batches, if a position counts those.

    def __init__(self, view: View, options: Options) -> None:
        self.view, self.options = view, options

    def of_rank(self, rank: int, world_size: int) -> Self:
        other = copy.copy(self)
        other.options = replace(self.options, rank=rank, world_size=world_size)
        return other

    def numbered_view(self, position: Position) -> View:
        """The view in which the numbers of this epoch are looked up."""
        return self.view

    @abstractmethod
    def size(self, epoch: int) -> int:
        """The elements of a whole epoch."""

    def length(self, epoch: int) -> int:
        """The steps of a whole epoch."""
        return -(-self.size(epoch) // (self.options.batch_size or 1))

    @abstractmethod
    def batches(self, position: Position) -> Iterator[UnreadBatch]:
        """The rest of the epoch, as numbers."""

    @abstractmethod
    def steps(
        self, reader: RowReader, position: Position, consumed: int, size: int | None
    ) -> Generator[Step, None, None]:
        """The rest of the epoch from `consumed` on, in batches of `size`."""
