"""What can be said of a library. One that has no entry still works: its objects count by their state."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

ClassName: TypeAlias = tuple[str, str]  # A top-level package, and the name of a class in it. Subclasses match too.
Parts: TypeAlias = tuple[Any, ...]


def loaded(module: str) -> Any:
    """None unless its import has ended."""
    found = sys.modules.get(module)
    if found is None or (type(found).__name__ == "_LazyModule" and type(found).__module__ == "importlib.util"):
        return None
    return None if getattr(vars(found).get("__spec__"), "_initializing", False) else found


class Unvouched(NamedTuple):
    """The value of a setting that cannot be compared. `deed` follows the words "the pipeline"."""

    deed: str


class Setting(NamedTuple):
    """State that no global of the library shows: it lies in C, belongs to a thread, or is set through a table."""

    label: str
    module: str
    read: Callable[[Any], Any]  # Gets the module. Gives plain values, and something false at the default.
    applied: Callable[[Any, Any], AbstractContextManager[Any]] | None = None  # Gives a worker such a value.
    names: frozenset[str] = frozenset()  # If any, it matters only to code that mentions one of them.
    is_scoped: bool = False  # Code often sets it around its own work. It then counts only where that has not happened.
    is_costly: bool = False  # It is read only for a pipeline that uses the library.


class Meaning(Enum):
    """Of a call."""

    ASKS = auto()  # A question about the process, whose answer is an input.
    GIVES_WORK = auto()  # To another process.
    LISTS_ENTRY_POINTS = auto()  # Of the `group=` that it is given.
    DRAWS_UNLESS_SEEDED = auto()  # From a generator that cannot be looked at, unless it is given `seed=`.
    DRAWS_IDLY = auto()  # What it draws may not reach the elements.
    GETS_URL = auto()  # As its first argument, which it will read.
    FILLS_ITS_CACHE = auto()  # It downloads files, and the pipeline then reads those.
    LOOKS_FOR_SIDECARS = auto()  # It opens its first argument, and lists the folder only for files named alike.
    IS_ITS_OWN_BUSINESS = auto()  # Nothing that it does changes a result.


class Hook(NamedTuple):
    """A function whose calls are observed."""

    module: str
    name: str  # Dotted, for a method.
    meaning: Meaning
    label: str = ""  # Of the question, or of the generator.
    # For a question, it gives the answer. For an idle draw it gets the arguments, and gives None or a test to run
    # after the call.
    helper: Callable[..., Any] | None = None


class StateInMemory(NamedTuple):
    """Where a Mersenne Twister keeps its counter, so that a draw can be noticed without asking for the state.

    Normal numbers are made in pairs. Taking the spare one moves no counter, so its flag is watched too.
    """

    make: Callable[[], Any]
    address: Callable[[Any], int]  # Of memory that has all the words of its state, and the counter.
    draw: Callable[[Any, int], object]  # So many words.
    start: int  # Of the mark, in bytes from the counter.
    size: int
    normals: tuple[Callable[[Any], object], ...]  # Each draws one normal number, of a type that may have its own spare.
    # Gets a generator and the address of its counter. Gives the addresses among which such flags lie.
    spare_memory: Callable[[Any, int], range] = lambda generator, counter: range(0)
    spare_attribute: str = ""  # Or the attribute that is None without a spare.


class Randomness(NamedTuple):
    """A library's random generators."""

    name: str
    module: str
    shared: Callable[[Any], Any]  # Gets the module, and gives its global generator.
    state_of: Callable[[Any, Any], Any]  # Gets the module and any value. None unless that is one of its generators.
    reseed: Callable[[Any], object]
    in_memory: Callable[[Any, Any], tuple[Any, StateInMemory] | None]  # For the global one: its core, and the layout.


class WatchedPath(NamedTuple):
    """Among the parts of an object: the path of a file that it reads. That is watched, however deep the object lies."""

    path: Any


class Unseeded(NamedTuple):
    """Among the attributes of an object: a generator without a seed. It is in no key, and a draw is a blind spot."""

    generator: Any


class Field(NamedTuple):
    value: Any


class Joiner(NamedTuple):
    """A class of dataset whose `__getitem__` finds the part that has an index, and asks that."""

    method: str  # The dotted name of that function.
    parts: str  # The attribute that lists them,
    ends: str  # and the one that lists where each ends.


@dataclass(frozen=True, kw_only=True)
class Library:
    # Its objects.
    inert: tuple[ClassName, ...] = ()  # They decide no element, as a logger does not.
    is_inert: Callable[[Any, set[ClassName]], bool] | None = None
    essences: Mapping[ClassName, Callable[[Any], Parts | None]] = field(default_factory=dict)  # What stands for one.
    extras: Mapping[ClassName, Callable[[Any], Parts]] = field(default_factory=dict)  # What storing one leaves out.
    scratch: Mapping[ClassName, tuple[str, ...]] = field(default_factory=dict)  # Attributes such as counters.
    significant: Mapping[ClassName, Callable[..., Mapping[str, Any]]] = field(default_factory=dict)
    models: tuple[ClassName, ...] = ()  # They count by their attributes, and have one called `training`.
    tables: tuple[ClassName, ...] = ()  # A query can name one.
    tokenizers: tuple[ClassName, ...] = ()  # Their strings name no files.
    looked_into: Callable[[list[Any], set[str]], Mapping[str, Any]] | None = None  # More of those, by the code's names.
    loses_state: Callable[[Any], bool] | None = None  # For a source whose `state_dict` leaves something out.
    replacement: Callable[[Any], Parts | None] | None = None  # For pickle, of what cannot be sent to a worker.
    files: Mapping[ClassName, Callable[[Any], list[str]]] = field(default_factory=dict)  # That a handle has open.
    # Gets a config, a name, and whether that is an attribute. None unless the field can be read without the rest.
    fields: Mapping[ClassName, Callable[[Any, Any, bool], Field | None]] = field(default_factory=dict)
    # What was probably meant where one is given as a source, though it yields names or columns.
    instead_of_names: Mapping[ClassName, Callable[[Any], str]] = field(default_factory=dict)

    # For a map-style dataset that holds them.
    indexable: tuple[ClassName, ...] = ()  # Without subclasses. A subscript is cheap, and changes nothing.
    rows: Mapping[ClassName, Callable[[Any, Any], Parts | None]] = field(
        default_factory=dict
    )  # Stands for a subscript.
    joiners: tuple[Joiner, ...] = ()
    class_tested_by: Callable[[Any], type | None] | None = None  # For a function that only calls `isinstance`.

    # Its code, and the user's code in its hands.
    compilers: tuple[str, ...] = ()  # Packages whose wrappers count as the function that they wrap.
    original: Callable[[Any], Any] | None = None  # Of the user's, behind a function of the library's. Else None.
    class_members: Callable[[dict[str, Any]], dict[str, Any]] | None = None  # Without those that it generates.
    reads_docstrings: tuple[str, ...] = ()  # Functions and keywords. They tell where no code can be observed.
    finds_tables: tuple[str, ...] = ()  # Packages whose queries look for tables among the caller's globals.

    # What it does as it runs.
    settings: tuple[Setting, ...] = ()
    hooks: tuple[Hook, ...] = ()
    randomness: tuple[Randomness, ...] = ()
    draws_unseen: Callable[[str], bool] | None = None  # For the dotted name of a function.
    gives_the_date: tuple[str, ...] = ()  # As package.function. It puts the date into what the user gets back.
    plumbing: tuple[str, ...] = ()  # Packages whose variables and entropy change no element, as an HTTP client's.
    shows_progress: tuple[str, ...] = ()  # Packages. Their threads do no work for a pipeline.
    loggers: tuple[str, ...] = ()  # Packages. The user's code that they call only formats a log.
    machinery: tuple[str, ...] = ()  # Modules whose programs only compile, tidy up or ask about the machine.
    finds_packages: tuple[str, ...] = ()  # Modules that read only what installers have left.
    database_endings: tuple[str, ...] = ()  # Of files whose latest commits may lie in a log beside them.
    session_variables: tuple[str, ...] = ()  # How those begin that it sets to describe one run.
    file_systems: tuple[str, ...] = ()  # Modules that connect in order to read a URL.
    is_filling_cache: Callable[[list[str]], bool] | None = None  # For the modules that lead to a connection.

    # For guessing. By package: the functions that read a file from C, or none if any may.
    reads_in_c: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    expands_paths: tuple[str, ...] = ()  # Packages that pass each path through `os.path.expanduser` for C to read.
