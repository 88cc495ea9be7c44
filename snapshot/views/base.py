"""What the layers above may ask of a dataset. All of it is in element numbers, never in blocks or files."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Protocol

from snapshot.errors import CorruptError
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.provider.base import Fresh
from snapshot.readers.rows import Rows


class RowReader(Protocol):
    """Reads many elements by column, in steps: whole batches of `size`, a short last one alone, or any number."""

    def in_order(self, intervals: list[tuple[int, int]], size: int | None) -> Generator[Rows, None, None]: ...

    def gathered(self, windows: Iterator[Array], size: int | None) -> Generator[Rows, None, None]:
        """The elements with these numbers. Those of one window fit the buffer together."""


class View(Protocol):
    """A list of elements that never changes."""

    @property
    def count(self) -> int: ...

    @property
    def weight(self) -> int:
        """The elements' size in bytes, which no layout or compression changes."""

    @property
    def digest(self) -> int:
        """Of the elements, in order. It ties an iterator's state to them."""

    @property
    def resolver(self) -> Resolver:
        """Finds the classes of its elements."""

    def digest_of_first(self, count: int, old: bool = False) -> int:
        """With `old`, as a state of format version 1 has it."""

    def gather(self, numbers: Sequence[int]) -> list[Any]:
        """A few elements, which are the caller's own to edit."""

    def reader(self, buffer_bytes: int) -> RowReader:
        """For whole epochs. It raises `CorruptError`, and after `repair` another reader is needed."""

    def repair(self, damage: CorruptError) -> None:
        """Gets the same elements from sound files, or raises."""

    def note_use(self) -> None:
        """Tells `gc` that it is being read."""


class Supply(Protocol):
    """Gives the view that a dataset has now, which changes when its code or its inputs do."""

    @property
    def mode(self) -> str: ...

    def current(self) -> View | None:
        """None if it would have to be computed."""

    def finished(self) -> View:
        """Computes it if need be."""

    def start(self) -> View | Fresh:
        """The view, or a pass that yields its elements as it computes them."""

    def renewed(self, view: View, was_read: bool) -> View | None:
        """`view` itself if it may serve another pass, and else the current one."""

    def key(self, view: View | None = None) -> str:
        """Of the pipeline that made `view`, or of the pipeline as it is now."""

    def resolver(self) -> Resolver: ...
