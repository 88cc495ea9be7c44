"""From a pipeline to its key."""

import copy
import functools
import inspect
import sys
import threading
import types
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from snapshot.errors import FingerprintError
from snapshot.formats.manifest import Identity
from snapshot.keys import data, labels
from snapshot.keys.entries import lookups, terms
from snapshot.keys.entries.plan import AtIndex, IndexPlan
from snapshot.keys.key import ALGORITHM, ALGORITHM_WITHOUT_CODE, ITEMS, STDIN, WITH_GAPS, Fingerprint, original
from snapshot.keys.origins import packages
from snapshot.keys.walk import ignoring
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.upstream import FileSource, Upstream
from snapshot.keys.walk.walker import Walker
from snapshot.storage.base import redact

_in_progress = threading.local()


@dataclass
class Recipe(Upstream):
    """Everything that decides a dataset's elements."""

    source: Any
    preprocess: Callable[..., Any] | None = None
    batch: int | None = None
    columns: int | None = None  # With batch_as="columns": the rows of a batch. Each batch is then one item.
    fingerprint: str | None = None
    inputs: tuple[str, ...] = ()
    ignore: tuple[Any, ...] = ()
    skips: bool = False  # Whether an item whose `preprocess` raises is left out.
    is_anonymous: bool = False  # Its snapshot is never looked up, so nothing needs to be hashed.
    trust: frozenset[str] = frozenset()  # The kinds of blind spot that the user vouches for. It is in no key.
    concurrency: int = 1  # The calls of `preprocess` that one process has in flight. It is in no key.
    limit: int | None = None  # For a check: only so many items of the source are taken.
    spent: Fingerprint | None = field(default=None, repr=False)  # Set once a source that runs only once has started.

    def by_index(self) -> "Recipe":
        """The same pipeline with items and a `preprocess`, if its source is a map-style dataset or has records."""
        if self.preprocess is None and isinstance(self.source, FileSource):
            return replace(self, preprocess=copy.copy)  # Its rows are then items, which are reused and may fail.
        owner: Any = getattr(self.preprocess, "__self__", None)
        if self.preprocess is None and lookups.is_map_style(self.source):
            at_index = AtIndex(self.source)
            return replace(self, source=at_index.indexes, preprocess=at_index)
        is_getitem = lookups.is_map_style(owner) and self.preprocess == owner.__getitem__
        if (
            is_getitem
            and not (self.batch or self.columns)
            and self.fingerprint is None
            and terms.bounds_of(self.source) is not None
        ):
            return replace(self, preprocess=AtIndex(owner, self.source))
        return self

    @property
    def dataset(self) -> Any:
        """The map-style dataset that the user gave as the source, if any."""
        is_whole = isinstance(self.preprocess, AtIndex) and self.preprocess.chosen is None
        return self.preprocess.dataset if is_whole else None  # type: ignore[union-attr]

    @property
    def urls_of_source(self) -> dict[str, dict[str, Any] | None]:
        """Those of its files, each with the options for fsspec."""
        source = self.source
        return dict.fromkeys(source.urls, source.storage_options) if isinstance(source, FileSource) else {}

    @property
    def runs_once(self) -> bool:
        given = [self.source, *(value for value, _ in _call(self.source)[1].values())]
        return any(
            isinstance(value, Iterator | AsyncIterator) and not hasattr(value, "load_state_dict") for value in given
        )

    @property
    def ignored_paths(self) -> list[str]:
        values = [*self.ignore, *(v for name, (v, _) in _call(self.source)[1].items() if self._ignores(name))]
        ignores_stdin = self._ignores("stdin") or any(value is sys.stdin for value in values)
        return ignoring.paths_among(values) + ([STDIN] if ignores_stdin else [])

    def source_to_run(self, found: Fingerprint) -> Any:
        """A dataset's `__len__` does not run if the plan has worked the length out."""
        return self.source if found.plan is None or found.plan.indexes is None else found.plan.indexes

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
                found.forget_imports_since(earlier)
        except FingerprintError:
            return None
        except RuntimeError:
            if self.concurrency == 1:
                raise
            return None  # Another call has changed the size of a container that was being walked.
        return found

    def unmatched(self, found: Fingerprint) -> list[Any]:
        """The entries of `ignore` that match nothing. A path may yet be made, and an object may be in a source item."""
        walkers = found.source, found.preprocess
        texts = {text for walker in walkers for text in walker.mentions.roles}
        objects = {id(value) for walker in walkers for value in walker.reach.ignored}
        has_unseen_items = self.preprocess is not None and found.plan is None and not _is_collection(self.source)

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
        keeps_all = self.dataset is not None and self.fingerprint is not None  # The dataset is then the source still.
        ignore = tuple(item for item in self.ignore if isinstance(item, str) or id(item) in kept or keeps_all)
        return replace(self, source=(), ignore=ignore, spent=None)

    def _compute(self) -> Fingerprint:
        ignored = Ignored(self.ignore)
        common = {"key algorithm": str(ALGORITHM if self.fingerprint is None else ALGORITHM_WITHOUT_CODE)}
        if self.fingerprint is None:
            common["package Python"] = packages.PYTHON.version
        else:
            common["fingerprint="] = digest_of(self.fingerprint).hex()[:16]
        if self.inputs:
            common["inputs="] = digest_of(sorted(map(redact, self.inputs))).hex()[:16]
        if not isinstance(self.preprocess, AtIndex) or self.is_anonymous:
            walks = self._walk_both(self.source, self.preprocess, ignored)
        elif self.fingerprint is None:
            walks = self._walk_by_index(self.preprocess, ignored)
        else:
            walks = self._walk_both(self.preprocess.dataset, None, ignored)
        source, preprocess = walks.source, walks.preprocess
        if walks.has_items:
            way = "in batches" if self.batch else "by item"
            common["the way `preprocess` is called"] = f"with columns of {self.columns}" if self.columns else way
        work_key = digest_of(list(common.items()), walks.of_preprocess).hex()
        key = digest_of(work_key, walks.of_source).hex()
        parts = common | source.parts
        for label, digest in preprocess.parts.items():
            parts[label if parts.get(label, digest) == digest else f"{label} (in `preprocess`)"] = digest
        collection = parts.get(ITEMS, "") if not isinstance(self.source, Upstream) else ""
        if walks.plan is not None and _is_collection(self.source if self.dataset is None else self.dataset):
            collection = walks.of_source.hex()[:16]
        read = source.mentions.read | preprocess.mentions.read
        stored_parts = {labels.masked(label, read): digest for label, digest in parts.items()}
        identity = Identity(key, digest_of(walks.arguments).hex()[:16], collection, stored_parts)
        found = Fingerprint(identity, work_key if walks.has_items else key, source, preprocess, parts, walks.plan)
        source.reach.trust = set(self.trust)
        found.follow_imports(takes_unfinished=True)
        return found

    def _walk_both(self, given_source: Any, given_preprocess: Any, ignored: Ignored) -> "_Walks":
        source, preprocess, has_items = Walker(ignored), Walker(ignored), given_preprocess is not None
        arguments = self._walk(source, "source", given_source)
        if has_items:
            arguments += self._walk(preprocess, "preprocess", given_preprocess)
        return _Walks(source, preprocess, preprocess.finish(), source.finish(), arguments, has_items)

    def _walk_by_index(self, at_index: AtIndex, ignored: Ignored) -> "_Walks":
        """Again and again, until the plan relies on no name that the code assigns."""
        unstable: frozenset[str] = frozenset()
        while True:
            source, preprocess, plan = Walker(ignored), Walker(ignored), IndexPlan(at_index, ignored, unstable)
            plan.walk_work(preprocess)
            plan.walk_length(source)
            of_preprocess, _ = preprocess.finish(), source.finish()
            if not (names := plan.names_to_distrust(source.assigned() | preprocess.assigned())):
                break
            unstable |= names
        if not (type(self.source) is tuple and not self.source):  # As it is in `preprocess_alone`.
            plan.walk_tables(source)
        plan.digest_of_tables = source.finish()
        return _Walks(source, preprocess, of_preprocess, plan.digest_of_tables, [], has_items=True, plan=plan)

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
            walker.root(ITEMS, target, Role.DATA)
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


class _Walks(NamedTuple):
    source: Walker
    preprocess: Walker
    of_preprocess: bytes
    of_source: bytes
    arguments: list[tuple[str, bytes]]  # Those that the caller chose.
    has_items: bool
    plan: IndexPlan | None = None


_SOURCE_METHODS = (
    *("__call__", "__iter__", "__next__", "__len__", "__getitem__", "state_dict", "load_state_dict"),
    *("__aiter__", "__anext__"),
)


def _is_collection(source: Any) -> bool:
    if isinstance(source, FileSource):
        return True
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
