"""From a pipeline to its key."""

import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from snapshot._process import learned
from snapshot.errors import FingerprintError
from snapshot.formats.manifest import Identity
from snapshot.keys import data, imports, labels
from snapshot.keys.found import Holding, follow
from snapshot.keys.origins import packages
from snapshot.keys.origins.locating import Importable
from snapshot.keys.walk import ignoring
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.upstream import Upstream
from snapshot.keys.walk.values import PRIMITIVES, digest_of
from snapshot.keys.walk.walker import Walker
from snapshot.storage.base import redact

# Raise it whenever a change could give an old key to a different pipeline, or old snapshots may lack inputs.
ALGORITHM = 4
_ALGORITHM_WITHOUT_CODE = 1  # Under `fingerprint=` no code is walked and no input is discovered.

STDIN = "/dev/stdin"
WITH_GAPS = " with gaps"  # After the key of a dataset that skips items, as other pipelines see it.

_in_progress = threading.local()


@dataclass
class Fingerprint:
    identity: Identity
    work_key: str  # Of `preprocess` alone, or the key itself where there is none.
    source: Walker
    preprocess: Walker
    key_parts: dict[str, str]  # As in `identity`, with plain labels.
    # Where a pass has found code that no walk reaches, and whether `preprocess` ran it. They are in no key.
    holdings: dict[Holding, bool] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.identity.key

    @property
    def classes(self) -> list[type]:
        return self.source.classes + self.preprocess.classes

    @property
    def reaches(self) -> list[Reach]:
        return [self.source.reach, self.preprocess.reach]

    @property
    def parts(self) -> dict[str, str]:
        """With those of the modules that it imports as it runs, as far as they have been followed."""
        return self.source.imported_parts | self.preprocess.imported_parts | self.key_parts

    @property
    def ignored(self) -> Ignored:
        return self.source.ignored

    def texts(self) -> Iterator[str]:
        """The strings that it holds, with those of its rows."""
        return (text for walker in (self.source, self.preprocess) for text, _ in walker.mentions)

    @property
    def importable(self) -> Importable:
        return Importable(imports.importable(self.source) + imports.importable(self.preprocess))

    def follow_imports(self, takes_unfinished: bool = False) -> None:
        """Takes in the modules that have been loaded since, and the code that has been found."""
        for holding, is_for_items in list(self.holdings.items()):
            walker = self.preprocess if is_for_items else self.source
            if holding.label not in walker.reach.imported:
                follow(walker, holding)
        imports.follow_loaded(self.source, takes_unfinished)
        imports.follow_loaded(self.preprocess, takes_unfinished)

    def is_like(self, other: "Fingerprint") -> bool:
        """Whether the key is the same, and so is all that both have followed of imported modules."""
        return self.key == other.key and all(map(_agree, self.reaches, other.reaches))

    def works_like(self, other: "Fingerprint") -> bool:
        """The same for `preprocess` alone."""
        return self.work_key == other.work_key and _agree(self.preprocess.reach, other.preprocess.reach)


def _agree(a: Reach, b: Reach) -> bool:
    fixed = (pair for pair in list(a.imported.items()) if pair[0] not in a.growing)
    return all(b.imported.get(label, digest) == digest for label, digest in fixed)


def original(key: str) -> str:
    return learned.earlier_keys.get(key, key)


def equivalents(key: str) -> list[str]:
    """The keys that this process takes for one pipeline.

    They serve only for looking up. What is written goes under the true key, so that no other process is misled.
    """
    first = original(key)
    return list(
        dict.fromkeys([first, key, *(later for later, start in list(learned.earlier_keys.items()) if start == first)])
    )


def differing(a: Fingerprint, b: Fingerprint) -> set[str]:
    return {label for label, _ in a.parts.items() ^ b.parts.items()}


def take_for_one(start: Fingerprint, end: Fingerprint) -> None:
    """For the rest of the process, the state in which a pipeline left itself counts as the same pipeline."""
    earlier = learned.earlier_keys
    for before, after in ((start.key, end.key), (start.work_key, end.work_key)):
        if after not in earlier and after not in earlier.values() and after != before:
            earlier[after] = original(before)
    for reach, later in zip(start.reaches, end.reaches):
        for label, digest in reach.imported.items():
            learned.earlier_digests[original(start.key), later.imported.get(label, digest)] = digest


@dataclass
class Recipe(Upstream):
    """Everything that decides a dataset's elements."""

    source: Any
    preprocess: Callable[..., Any] | None = None
    batch: int | None = None
    fingerprint: str | None = None
    inputs: tuple[str, ...] = ()
    ignore: tuple[Any, ...] = ()
    skips: bool = False  # Whether an item whose `preprocess` raises is left out.
    is_anonymous: bool = False  # Its snapshot is never looked up, so nothing needs to be hashed.
    trust: frozenset[str] = frozenset()  # The kinds of blind spot that the user vouches for. It is in no key.
    spent: Fingerprint | None = field(default=None, repr=False)  # Set once a source that runs only once has started.

    @property
    def runs_once(self) -> bool:
        given = [self.source, *(value for value, _ in _call(self.source)[1].values())]
        return any(isinstance(value, Iterator) and not hasattr(value, "load_state_dict") for value in given)

    @property
    def ignored_paths(self) -> list[str]:
        values = [*self.ignore, *(v for name, (v, _) in _call(self.source)[1].items() if self._ignores(name))]
        ignores_stdin = self._ignores("stdin") or any(value is sys.stdin for value in values)
        return ignoring.paths_among(values) + ([STDIN] if ignores_stdin else [])

    def _ignores(self, name: str) -> bool:
        return any(isinstance(item, str) and item == name for item in self.ignore)

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        active = vars(_in_progress).setdefault("recipes", set())
        if id(self) in active:
            return "itself", [], []
        found = self.compute()
        return original(found.key) + (WITH_GAPS if self.skips else ""), found.classes, found.reaches

    def compute(self) -> Fingerprint:
        if self.spent is not None:
            return self.spent
        active = vars(_in_progress).setdefault("recipes", set())
        active.add(id(self))
        try:
            return self._compute()
        finally:
            active.discard(id(self))

    def recompute(self, earlier: Fingerprint | None = None) -> Fingerprint | None:
        """None if the pipeline has since acquired something unhashable, such as a connection opened lazily."""
        try:
            found = self.compute()
            if earlier is not None and earlier.holdings is not found.holdings:
                found.holdings = earlier.holdings
                found.follow_imports(takes_unfinished=True)
        except FingerprintError:
            return None
        return found

    def unmatched(self, found: Fingerprint) -> list[Any]:
        """The entries of `ignore` that match nothing. A path may yet be made, and an object may be in a source item."""
        walkers = found.source, found.preprocess
        texts = {text for walker in walkers for text in walker.mentions.roles}
        objects = {id(value) for walker in walkers for value in walker.reach.ignored}
        has_unseen_items = self.preprocess is not None and not _is_collection(self.source)

        followed = {"__main__"}.union(*(walker.modules for walker in walkers))

        def is_in_another_module(name: str) -> bool:
            """The pass may get that one by a computed name, or have yet to import it."""
            if any(reach.waiting for reach in found.reaches) and found.importable.modules:
                return True
            others = (other for other in list(sys.modules) if name in packages.members_of(other))
            return any(other not in followed and packages.of_module(other) is None for other in others)

        def matches(item: Any) -> bool:
            if ignoring.is_surely_a_path(item):
                return True
            if isinstance(item, str):
                is_a_held_path = not item.isidentifier() and item in texts
                return item in found.ignored.matched or is_a_held_path or is_in_another_module(item)
            return id(item) in objects or (has_unseen_items and type(item) not in PRIMITIVES)

        return [item for item in self.ignore if self.fingerprint is None and not matches(item)]

    def preprocess_alone(self, met: list[Any]) -> "Recipe":
        """One with the same work key and no source. Of ignored objects it keeps those that `preprocess` has `met`."""
        kept = {id(value) for value in met}
        ignore = tuple(item for item in self.ignore if isinstance(item, str) or id(item) in kept)
        return replace(self, source=(), ignore=ignore, spent=None)

    def _compute(self) -> Fingerprint:
        ignored = Ignored(self.ignore)
        source, preprocess = Walker(ignored), Walker(ignored)
        common = {"key algorithm": str(ALGORITHM if self.fingerprint is None else _ALGORITHM_WITHOUT_CODE)}
        if self.fingerprint is None:
            common["package Python"] = packages.PYTHON.version
        else:
            common["fingerprint="] = digest_of(self.fingerprint).hex()[:16]
        if self.inputs:
            common["inputs="] = digest_of(sorted(map(redact, self.inputs))).hex()[:16]
        if self.preprocess is not None:
            common["the way `preprocess` is called"] = "in batches" if self.batch else "by item"
        arguments = self._walk(source, "source", self.source)
        if self.preprocess is not None:
            arguments += self._walk(preprocess, "preprocess", self.preprocess)
        work_key = digest_of(list(common.items()), preprocess.finish()).hex()
        key = digest_of(work_key, source.finish()).hex()
        parts = common | source.parts
        for label, digest in preprocess.parts.items():
            parts[label if parts.get(label, digest) == digest else f"{label} (in `preprocess`)"] = digest
        collection = parts.get(_ITEMS, "") if not isinstance(self.source, Upstream) else ""
        read = source.mentions.read | preprocess.mentions.read
        stored_parts = {labels.masked(label, read): digest for label, digest in parts.items()}
        identity = Identity(key, digest_of(arguments).hex()[:16], collection, stored_parts)
        work_key = key if self.preprocess is None else work_key
        found = Fingerprint(identity, work_key, source, preprocess, parts)
        source.reach.trust = set(self.trust)
        found.follow_imports(takes_unfinished=True)
        return found

    def _walk(self, walker: Walker, role: str, target: Any) -> list[tuple[str, bytes]]:
        """Returns the arguments that the caller chose."""
        function, arguments = _call(target)
        if self.is_anonymous:
            return []
        if isinstance(target, types.GeneratorType) and self.fingerprint is None:  # It holds its own arguments.
            walker.root(f"the {role}", target)
            return [
                (name, digest_of(walker.known_digest(value)))
                for name, (value, _) in arguments.items()
                if not walker.ignored.has_name(name)
            ]
        if isinstance(target, Upstream):
            return [("upstream", walker.root(target._label, target))]
        if role == "source" and _is_collection(target):
            walker.root(_ITEMS, target, Role.DATA)
        elif self.fingerprint is None:
            walker.called(f"the {role}", function, _SOURCE_METHODS if role == "source" else ["__call__"])
        elif role == "source":
            for label, digest in data.digests(function, walker.ignored):
                walker.root(label, digest, name=label)
        chosen = []
        for name, (value, is_default) in arguments.items():
            if walker.ignored.has_name(name):
                walker.left_out(value)
            elif not (is_default and self.fingerprint is not None):
                strength = Role.LITERAL if is_default else Role.ARGUMENT
                if self.fingerprint is not None:  # No code is looked at, so it counts whole.
                    digest = walker.root(f"argument `{name}`", value, strength, name)
                else:
                    digest = walker.argument(function, name, value, strength)
                chosen += [] if is_default else [(name, digest)]
        return chosen


_SOURCE_METHODS = ("__call__", "__iter__", "__next__", "__len__", "__getitem__", "state_dict", "load_state_dict")
_ITEMS = "the list of source items"


def _is_collection(source: Any) -> bool:
    cls = type(source)
    is_library = packages.of_module(cls.__module__) is not None
    return hasattr(cls, "__len__") and (is_library or isinstance(source, list | tuple | dict | set))


def _call(target: Any) -> tuple[Any, dict[str, tuple[Any, bool]]]:
    """Splits a call into what is called and its arguments by name, each with whether it is just the default."""
    if isinstance(target, types.GeneratorType) and inspect.getgeneratorstate(target) == inspect.GEN_CREATED:
        variables = inspect.getgeneratorlocals(target)
        return target, {n: (v, False) for n, v in variables.items() if n not in target.gi_code.co_freevars}
    if type(target) is not functools.partial:
        return target, {}
    try:
        # The wrapper's own signature: a decorator may tell f(1) from f(x=1), or have other defaults.
        signature = inspect.signature(target.func, follow_wrapped=False)
        given = signature.bind_partial(*target.args, **target.keywords).arguments
    except (TypeError, ValueError):
        return target.func, {"*args": (target.args, False), "**kwargs": (target.keywords, False)}
    arguments = {}
    for name, parameter in signature.parameters.items():
        value, default = given.get(name, parameter.default), parameter.default
        if parameter.kind is parameter.VAR_KEYWORD:
            for keyword, item in given.get(name, {}).items():  # It may repeat a positional-only parameter's name.
                arguments[f"**{keyword}" if keyword in arguments else keyword] = item, False
        elif value is not parameter.empty:
            is_default = value is default or (
                type(value) in PRIMITIVES and type(default) is type(value) and digest_of(value) == digest_of(default)
            )
            arguments[f"*{name}" if parameter.kind is parameter.VAR_POSITIONAL else name] = value, is_default
    return target.func, arguments
