"""What a walk over a pipeline met, beside what went into the key. A build uses it to watch the pipeline run."""

import dis
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from snapshot.keys.bytecode.uses import Use
from snapshot.keys.origins import definitions
from snapshot.keys.origins.packages import Package

LENGTH, CONTENT = object(), object()  # As the name in a `Variable`: of a container, and of a small array.
_MAX_INNER_VARIABLES = 128  # All variables are looked at around every step.


class Variable(NamedTuple):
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
        codes = definitions.nested(self.code)
        uses = (step for code in codes for step in dis.get_instructions(code) if step.argval == self.name)
        lines = [step.positions.lineno for step in uses if step.positions and step.positions.lineno]
        return f"{self.file}:{lines[0] if lines else self.code.co_firstlineno}"


class Body(NamedTuple):
    """Code of the user's, with what is known of its names."""

    code: CodeType
    namespace: dict[str, Any]
    variables: Mapping[str, Any]  # Those that it has captured, for one.


class CachedProperty(NamedTuple):
    name: str
    getter: Any
    owners: list[dict[str, Any]]  # The attributes of each object that has it.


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


@dataclass(eq=False)
class Reach:
    names: list[Variable] = field(default_factory=list)  # Globals, captured variables and class attributes.
    inner: list[Variable] = field(default_factory=list)  # The first ones in small containers and objects.
    instances: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # The attributes of those objects.
    sites: dict[str, Site] = field(default_factory=dict)  # By label.
    entry: Site | None = None  # The first function of the user's.
    draws: Site | None = None  # The first mention of a global random generator.
    stores: dict[str, bool] = field(default_factory=dict)  # Whether what is assigned to a name may be from a parameter.
    used: set[str] = field(default_factory=set)  # Every global and attribute that the code mentions.
    traits: set[str] = field(default_factory=set)  # Attributes of its values through which a library's setting matters.
    generators: list[tuple[Any, str]] = field(default_factory=list)  # Random ones, each with its label.
    unseeded: list[tuple[Any, str]] = field(default_factory=list)  # The same for those that are in no key.
    caches: list[Any] = field(default_factory=list)  # The user's functions that `functools` memoizes.
    properties: dict[str, CachedProperty] = field(default_factory=dict)  # By label.
    bodies: list[Body] = field(default_factory=list)
    upstream_bodies: list[Body] = field(default_factory=list)
    definitions: list[Any] = field(default_factory=list)  # The user's functions and classes.
    vouched: list[Any] = field(default_factory=list)  # What the user ignores, or describes with `__fingerprint__`.
    objects: dict[int, Any] = field(default_factory=dict)  # By id. Those that are ignored too.
    values: dict[str, Any] = field(default_factory=dict)  # What counts whole, and the fields in that, by label.
    of_libraries: set[str] = field(default_factory=set)  # The labels of libraries' objects, and of all inside those.
    left_out: list[Any] = field(default_factory=list)  # What the user ignores.
    ignored: list[Any] = field(default_factory=list)  # The ignored objects that it met.
    packages: set[str] = field(default_factory=set)  # The top-level modules of installed packages.
    distributions: set[Package] = field(default_factory=set)  # Those packages.
    waiting: dict[Any, Deferred] = field(default_factory=dict)  # For their modules to be loaded.
    imported: dict[str, bytes] = field(default_factory=dict)  # The digests of those that have been followed, by label.
    growing: set[str] = field(default_factory=set)  # The labels of those whose modules load members on first use.
    unfinished: set[str] = field(default_factory=set)  # Those whose module was still being imported.
    starts_of_modules: set[str] = field(default_factory=set)  # Of the names that its code computes for `import_module`.
    takes_any_module: bool = False  # From `sys.modules` or `__import__`, by a computed name.
    uses_datasets: bool = False
    trust: set[str] = field(default_factory=set)  # The kinds of blind spot that its own dataset vouches for,
    upstream_trust: set[str] = field(default_factory=set)  # and that those which it holds do.
    escapes: dict[str, str] = field(default_factory=dict)  # By a config's path: the line that makes it count whole.

    @property
    def has_room(self) -> bool:
        return len(self.inner) < _MAX_INNER_VARIABLES

    def include(self, upstream: "Reach") -> None:
        """A change to what an upstream dataset holds changes this pipeline too."""
        self.names += upstream.names
        self.inner += upstream.inner if self.has_room else ()
        self.caches += upstream.caches
        self.properties |= upstream.properties
        self.imported |= upstream.imported
        self.growing |= upstream.growing
        self.definitions += upstream.definitions
        self.vouched += upstream.vouched
        self.values |= upstream.values
        self.upstream_bodies += upstream.bodies + upstream.upstream_bodies
        self.upstream_trust |= upstream.trust | upstream.upstream_trust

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
