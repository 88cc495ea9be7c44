"""How an epoch travels with its indexes, through a loader that a trainer has rebuilt from `dataset` and samplers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from snapshot.errors import StateError
from snapshot.readers.rows import all_resolved
from snapshot.views.base import View

if TYPE_CHECKING:  # `import snapshot` loads this module, and no derived view.
    from snapshot.views.derived.streams import MixStream


class Draw(NamedTuple):
    epoch: int
    identity: int  # Of the view.
    skips: bool  # Whether an element whose transform raises is left out.
    stream: "MixStream | None"  # If the indexes are places in one.


class TaggedIndex(int):
    """An index that knows its draw. To everyone else it is the number."""

    draw: Draw


class Drawn(list[Any]):
    """The elements for some indexes. To everyone else it is a list."""

    def __init__(self, view: View, indexes: Sequence[TaggedIndex]) -> None:
        self.draw, self.numbers = indexes[0].draw, list(map(int, indexes))
        if self.draw.identity != view.identity:
            raise StateError("The dataset changed in the middle of an epoch. Call materialize() only between epochs.")
        if self.draw.stream is not None:
            from snapshot.views.derived.streams import streamed

            view = streamed(view, self.draw.stream)
        elements = view.gather(self.numbers)
        super().__init__(elements if self.draw.skips else all_resolved(elements))


def tagged(numbers: list[int], draw: Draw) -> list[TaggedIndex]:
    made = list(map(TaggedIndex, numbers))
    for index in made:
        index.draw = draw
    return made
