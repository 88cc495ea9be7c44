"""How an epoch travels with its indexes, through a loader that a trainer has rebuilt from `dataset` and samplers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from snapshot.errors import StateError
from snapshot.readers.rows import resolved
from snapshot.views.base import View
from snapshot.views.derived.streams import MixStream, streamed


class Draw(NamedTuple):
    epoch: int
    digest: int  # Of the view.
    skips: bool  # Whether an element whose transform raises is left out.
    stream: MixStream | None  # If the indexes are places in one.


class Ticket(int):
    """An index that knows its draw. To everyone else it is the number."""

    draw: Draw


class Drawn(list[Any]):
    """The elements for some tickets. To everyone else it is a list."""

    def __init__(self, view: View, tickets: Sequence[Ticket]) -> None:
        self.draw, self.numbers = tickets[0].draw, list(map(int, tickets))
        if self.draw.digest != view.digest:
            raise StateError("The dataset changed in the middle of an epoch. Call materialize() only between epochs.")
        if self.draw.stream is not None:
            view = streamed(view, self.draw.stream)
        elements = view.gather(self.numbers)
        super().__init__(elements if self.draw.skips else [resolved(element) for element in elements])


def tickets(numbers: list[int], draw: Draw) -> list[Ticket]:
    made = list(map(Ticket, numbers))
    for ticket in made:
        ticket.draw = draw
    return made
