"""What a walk over a pipeline met, beside what went into the key. A build uses it to watch the pipeline run."""

import dis
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from snapshot.keys.bytecode.uses import Use

LENGTH, CONTENT = object(), object()  # As the name in a `Slot`: of a container, and of a small array.
_MAX_INNER_SLOTS = 128  # All slots are looked at around every step.


class Slot(NamedTuple):
    """A place that can be given another value: a name in a mapping, an index in a list, a cell, or all of it."""

    label: str  # Of the part of the key that it lies in.
    holder: Any
    name: Any


class Site(NamedTuple):
    """Where the user's code uses a name."""

    file: str
    code: CodeType
    name: str = ""

    def __str__(self) -> str:
        codes = [self.code]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        uses = (step for code in codes for step in dis.get_instructions(code) if step.argval == self.name)
        lines = [step.positions.lineno for step in uses if step.positions and step.positions.lineno]
        return f"{self.file}:{lines[0] if lines else self.code.co_firstlineno}"


class Deferred(NamedTuple):
    """A use of a module of the user's that code imports as it runs."""

    module: str
    use: Use
    namespace: Mapping[str, Any]  # Of that code.
    parent: str = ""  # The label of the use of another such module that led to it.
    is_lenient: bool = False  # Whether what cannot be hashed is left out.


class Followed(NamedTuple):
    """Such a use, once its module is loaded."""

    label: str
    module: str
    digest: bytes
    parent: str


@dataclass
class Reach:
    names: list[Slot] = field(default_factory=list)  # Globals, captured variables and class attributes.
    inner: list[Slot] = field(default_factory=list)  # The first ones in small containers and objects.
    instances: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # The attributes of those objects.
    sites: dict[str, Site] = field(default_factory=dict)  # By label.
    entry: Site | None = None  # The first function of the user's.
    draws: Site | None = None  # The first mention of a global random generator.
    stores: dict[str, bool] = field(default_factory=dict)  # Whether what is assigned to a name may be from a parameter.
    used: set[str] = field(default_factory=set)  # Every global and attribute that the code mentions.
    generators: list[tuple[Any, str]] = field(default_factory=list)  # Random ones, each with its label.
    caches: list[Any] = field(default_factory=list)  # The user's functions that `functools` memoizes.
    properties: dict[str, list[Any]] = field(default_factory=dict)  # What each `cached_property` holds, by its name.
    objects: dict[int, Any] = field(default_factory=dict)  # By id. Those that are ignored too.
    ignored: list[Any] = field(default_factory=list)  # The ignored objects that it met.
    packages: set[str] = field(default_factory=set)  # The top-level modules of installed packages.
    settings: set[tuple[str, str]] = field(default_factory=set)  # The globals of libraries whose values count.
    waiting: dict[Any, Deferred] = field(default_factory=dict)  # For their modules to be loaded.
    imported: dict[str, bytes] = field(default_factory=dict)  # The digests of those that have been followed, by label.
    growing: set[str] = field(default_factory=set)  # The labels of those whose modules load members on first use.
    imported_by_name: set[str] = field(default_factory=set)  # The modules that count whole for that reason.
    takes_any_module: bool = False  # From `sys.modules` or `__import__`, by a computed name.
    uses_datasets: bool = False
    uses_default_database: bool = False  # DuckDB's.
    querying: list[dict[str, Any]] = field(default_factory=list)  # The namespaces of code that runs queries.
    unseen_draw: tuple[str, Site] | None = None  # From a global generator whose state cannot be looked at.
    escapes: dict[str, str] = field(default_factory=dict)  # By a config's path: the line that makes it count whole.

    @property
    def has_room(self) -> bool:
        return len(self.inner) < _MAX_INNER_SLOTS

    def include(self, upstream: "Reach") -> None:
        """A change to what an upstream dataset holds changes this pipeline too."""
        self.names += upstream.names
        self.inner += upstream.inner if self.has_room else ()
        self.caches += upstream.caches
        self.properties |= upstream.properties
        self.imported |= upstream.imported
        self.growing |= upstream.growing
        self.querying += upstream.querying

    def absorb(self, other: "Reach") -> None:
        """Takes in all that another walk over the same pipeline met. Containers grow in place, as others hold them."""
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            if name == "inner" and not self.has_room:
                continue
            if isinstance(ours, list):
                ours.extend(theirs)
            elif name == "stores":
                ours.update({stored: ours.get(stored, False) or flows for stored, flows in theirs.items()})
            elif isinstance(ours, set | dict):
                ours.update(theirs)
            else:
                setattr(self, name, ours or theirs)
