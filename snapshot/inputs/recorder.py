"""The one owner of a pass's inputs. The rest of the library tells it who has control, and asks it what was read."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from snapshot.formats.inputs import ENTRY, FILE, TREE, Input
from snapshot.inputs import callers, switchboard
from snapshot.inputs.activity import paused
from snapshot.inputs.caches import Caches
from snapshot.inputs.crew import Crew
from snapshot.inputs.findings import Findings, Inputs
from snapshot.inputs.named import Finder
from snapshot.inputs.outputs import Outputs
from snapshot.inputs.ownership import Ownership
from snapshot.inputs.places import Places
from snapshot.inputs.reads import Reads
from snapshot.inputs.settling import Settler
from snapshot.inputs.stamps import Inspector
from snapshot.keys.mentions import Mentions

T = TypeVar("T")
Names: TypeAlias = tuple[str, ...]  # The strings in a source item.

callers.calls_pipelines(__name__)


class Scope(NamedTuple):
    """What a recorder is to look for. Workers get a copy."""

    discovers: bool  # False under `fingerprint=`, which stands for all inputs but the declared ones.
    ignored: list[str]  # Paths.
    caches: list[Any]  # The `functools` caches that the pipeline reaches.


class Recorder:
    """Collects inputs between `start` and `stop`. All of the pipeline's code must run inside `step` or `steps`."""

    def __init__(self, inspector: Inspector, scope: Scope, findings: Findings | None = None) -> None:
        self.inspector, self.scope, self.findings = inspector, scope, findings or Findings()
        places = Places(inspector, scope.ignored)
        self.crew, self.finder = Crew(), Finder(places)
        self.caches = Caches(scope.caches, inspector.cwd)
        self.outputs = Outputs(self.findings, places)
        self.ownership = Ownership(self.findings, places, self.outputs, self.caches, self.finder, scope.discovers)
        self._reads = Reads(self.findings, places, self.outputs, self.caches)
        self.note, self.add = self._reads.note, self._reads.add
        self.settle = Settler(self.findings, inspector, self.outputs).settle
        self._adopted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._in_flight: list[tuple[Names, Inputs]] = []  # The items that `preprocess` has, each with its own inputs.
        self._unsorted: Inputs = {}  # What it has read for them.

    def watch_named(self, declared: Iterable[str], by_preprocess: Mentions, by_source: Mentions | None) -> None:
        """Before the pass: stamps what `inputs=` names, and what the strings in the pipeline name."""
        findings, finder = self.findings, self.finder
        with paused():
            for item in finder.declared(declared):
                findings.declared.add(item.identity)
                findings.named[item.identity] = findings.unassigned[item.identity] = item
            if self.scope.discovers:
                self._watch(by_preprocess, for_items=True)
            if self.scope.discovers and by_source is not None:
                folders = list(finder.folders)
                self._watch(by_source, for_items=False)
                finder.folders = folders

    def _watch(self, mentions: Mentions, for_items: bool) -> None:
        findings = self.findings
        for item, is_direct in self.finder.mentioned(mentions):
            findings.named.setdefault(item.identity, item)
            if not is_direct and item.kind != TREE and item.identity not in findings.declared:
                findings.nearby.add(item.identity)
            if for_items:
                (findings.shared if is_direct else findings.unassigned).setdefault(item.identity, item)

    def start(self, owns_thread: bool = False) -> None:
        """On the thread that drives the pass. With `owns_thread` that is a worker's."""
        self.crew.begin(owns_thread)
        if self.scope.discovers:
            switchboard.connect(self)

    def stop(self) -> None:
        self.crew.end()
        switchboard.disconnect(self)
        self._reads.end_step()

    def step(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls code of the pipeline."""
        self.crew.is_in_step = True
        try:
            return function(*arguments)
        finally:
            self.crew.is_in_step = False
            if self._reads.tested:
                self._reads.end_step()

    def steps(self, iterator: Iterator[T]) -> Iterator[T]:
        """Like `step(next, iterator)` again and again, but quicker."""
        crew, tested = self.crew, self._reads.tested
        try:
            crew.is_in_step = True
            for value in iterator:
                crew.is_in_step = False
                if tested:
                    self._reads.end_step()
                yield value
                crew.is_in_step = True
        finally:
            crew.is_in_step = False

    def begin_items(self, names: list[Names]) -> None:
        """`preprocess` is about to get items with these strings: one item, or a batch."""
        self._in_flight = [(own, self.ownership.before_item(own) if own else {}) for own in names]

    def item_step(self, function: Callable[[Any], T], argument: Any) -> T:
        """Like `step`, for `preprocess`."""
        self._reads.of_item = self._unsorted
        try:
            return self.step(function, argument)
        finally:
            self._reads.of_item = None

    def end_items(self) -> list[Inputs]:
        """The inputs that are each item's own. The others that they read are now shared."""
        if self._unsorted:
            self.ownership.sort(self._unsorted, self._in_flight)
        for names, owned in self._in_flight:
            if names:
                self.ownership.after_item(names, owned)
        return [owned for _, owned in self._in_flight]

    def share_unfinished(self) -> None:
        """From any thread: counts what unfinished items have read so far, since others may get it from memory."""
        in_flight, read = self._in_flight, self._unsorted.copy()
        if read and in_flight is self._in_flight:
            self.ownership.sort(read, [(names, owned.copy()) for names, owned in in_flight])

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None:
        """Takes over the inputs of an upstream snapshot, once. `token` stands for them."""
        if token not in self._adopted:
            self._adopted.add(token)
            for item in inputs():
                self.add(item)

    def settle_all(self, final: bool) -> list[Input]:
        """Every input so far, as it is stored."""
        found = self.findings.everything()
        # That a file exists says nothing more than its content does.
        telling = (i for i in found.values() if i.kind != ENTRY or i.size or (FILE, i.path, i.home) not in found)
        return self.settle(telling, final)
