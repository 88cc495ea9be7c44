"""What the layers above may ask of a dataset. All of it is in element numbers, never in blocks or files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from snapshot.errors import CorruptError
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.readers.opened import Opened
from snapshot.readers.rows import Cursor, resolved
from snapshot.views.fields import field_of, region_of

if TYPE_CHECKING:
    from snapshot.readers.windows import Window

T = TypeVar("T")
Fields: TypeAlias = tuple[Any, ...] | None  # If given, the only ones that the caller needs. Others may be None.
Homes: TypeAlias = str | list["Homes"]  # The folder of a stored version, or those of the views under a view.

_REPAIRS = 3  # In one pass. A store that keeps damaging what is written must not cause an endless loop.


class View(ABC):
    """A list of elements that never changes."""

    count: int
    weight: int  # The elements' size in bytes, which no layout or compression changes.
    functions: tuple[Callable[[Any], Any], ...] = ()  # The user's, which run on every read.
    is_unfinished = False  # Whether reading it may compute elements. Its weight is then a guess.
    at_once = 1  # Then: so many elements are best asked for together.

    @property
    def average(self) -> int:
        """The weight of an element."""
        return max(self.weight // max(self.count, 1), 1)

    @property
    @abstractmethod
    def digest(self) -> int:
        """Of the elements, in order."""

    @property
    def identity(self) -> int:
        """What ties an iterator's state to it: the digest, with keys in place of the elements of lazy datasets."""
        return self.digest

    def digest_like(self, saved: int, count: int) -> int:
        """Of the first `count` elements, to be compared with the digest that a state has `saved`."""
        return self.digest  # Only a stored version has a first pass, in which a state covers a part.

    @property
    @abstractmethod
    def resolver(self) -> Resolver:
        """Finds the classes of its elements."""

    @property
    @abstractmethod
    def versions(self) -> list[Opened]:
        """Those that it rests on."""

    @property
    def token(self) -> Hashable:
        """Tells apart the views that one provider gives."""
        return tuple(opened.version.path for opened in self.versions)

    @property
    def homes(self) -> Homes:
        """From which another process can open a finished view again."""
        return []

    def element(self, number: int) -> Any:
        return resolved(self.gather([number])[0])

    @abstractmethod
    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        """A few elements, which are the caller's own to edit. Some may be `Pending`."""

    def read(self, number: int, field: Any, region: Any) -> Any:
        """`element[field][region]`, where None for either means the whole."""
        value = resolved(self.gather([number], None if field is None else (field,))[0])
        value = value if field is None else field_of(value, field, "read")
        return value if region is None else region_of(value, region)

    def traced(self, numbers: Array, measure: Callable[["View", Array], Array]) -> Array:
        """What `measure` says of each element, given the stored version that it comes from and its number there."""
        return measure(self, numbers)

    @abstractmethod
    def cursor(self, numbers: Array, window: "Window", is_random: bool, fields: Fields = None) -> Cursor:
        """For many elements, once `window` is loaded. `is_random` says that they do not lie in long runs."""

    @abstractmethod
    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        """The elements between two numbers in runs, each after its length. Some may be `Pending`."""

    @abstractmethod
    def columns(self) -> Iterator[Columns]:
        """All the elements, with each column's rows back to back."""

    @abstractmethod
    def repair(self, damage: CorruptError) -> None:
        """After `cursor`, `runs` or `columns` has raised: gets the same elements from sound files, or raises."""

    def repairing(self, read: Callable[[], T]) -> T:
        """Calls `read`, and after a repair once more."""
        try:
            return read()
        except CorruptError as damage:
            self.repair(damage)
        return read()

    def repairing_pass(self, read_on: Callable[[], Generator[T, None, None]]) -> Generator[T, None, None]:
        """What `read_on` yields. It is called again after each repair, and must go on from where it stopped."""
        for attempt in range(_REPAIRS + 1):
            try:
                yield from read_on()
                return
            except GeneratorExit:  # As the interpreter exits, the name below may be gone.
                raise
            except CorruptError as damage:
                if attempt == _REPAIRS:
                    raise
                self.repair(damage)

    @abstractmethod
    def note_use(self) -> None:
        """Tells `gc` that it is being read, and the user what its versions lack."""

    @abstractmethod
    def report(self) -> None:
        """Passes its inputs on to any pipeline that is reading it."""
