"""The view of a lazy dataset whose snapshot is not finished. Reading it computes what is missing."""

from collections.abc import Generator, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from snapshot.errors import CorruptError
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.inputs import activity
from snapshot.readers.opened import Opened
from snapshot.readers.rows import Cursor, Part
from snapshot.views.base import Fields, View
from snapshot.views.stored import identity_of_key

if TYPE_CHECKING:
    from snapshot.readers.windows import Window

_GUESSED_BYTES = 16 << 10  # Of an element. No order depends on it, only how many numbers are worked out at once.


class Supplier(Protocol):
    """What such a view asks of its provider."""

    def elements_at(self, numbers: list[int], count: int) -> list[Any]: ...
    def finished(self) -> View: ...
    def resolver(self) -> Resolver: ...


class OnDemandView(View):
    is_unfinished = True

    def __init__(self, supplier: Supplier, key: str, count: int, at_once: int) -> None:
        self._supplier, self.key, self.count, self.at_once = supplier, key, count, at_once
        self.weight = count * _GUESSED_BYTES
        self._resolver: Resolver | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resolver": None}

    @property
    def identity(self) -> int:
        return identity_of_key(self.key)

    @property
    def digest(self) -> int:
        return self._supplier.finished().digest

    @property
    def resolver(self) -> Resolver:
        if self._resolver is None:
            self._resolver = self._supplier.resolver()
        return self._resolver

    @property
    def versions(self) -> list[Opened]:
        return []

    @property
    def token(self) -> Hashable:
        return self.key, self.count

    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        return self._supplier.elements_at(list(numbers), self.count) if len(numbers) else []

    def cursor(self, numbers: Array, window: "Window", is_random: bool, fields: Fields = None) -> Cursor:
        return _Gathering(self, numbers)

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        for first in range(start, stop, self.at_once):
            elements = self.gather(range(first, min(first + self.at_once, stop)))
            yield len(elements), iter(elements)

    def columns(self) -> Iterator[Columns]:
        return self._supplier.finished().columns()

    def repair(self, damage: CorruptError) -> None:
        raise damage  # A damaged result is computed again as it is met, so this is from the pipeline's own code.

    def note_use(self) -> None:
        pass

    def report(self) -> None:
        if activity.downstream():
            self._supplier.finished().report()


class _Gathering:
    def __init__(self, view: View, numbers: Array) -> None:
        self._view, self._numbers = view, numbers

    def take(self, count: int) -> Part:
        numbers, self._numbers = self._numbers[:count], self._numbers[count:]
        return self._view.gather(numbers.tolist())
