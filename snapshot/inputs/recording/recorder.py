"""The one owner of a pass's inputs. The rest of the library tells it who has control, and asks it what was read."""

import glob
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from snapshot import _extension
from snapshot._extension import unhandled
from snapshot._running import here
from snapshot.formats.inputs import AS_WRITTEN, BLIND_SPOT, ENTRY, FILE, GLOB, IMPORT, TREE, Input
from snapshot.inputs import blind_spots, callers, generators
from snapshot.inputs.activity import Downstream, downstream, paused
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.stamps import Inspector
from snapshot.inputs.code import sources
from snapshot.inputs.code.imports import Imports
from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.outputs import Outputs
from snapshot.inputs.files.places import Places
from snapshot.inputs.files.reads import Reads
from snapshot.inputs.files.settling import Settler
from snapshot.inputs.guessing.guesser import READERS_IN_C, Guesser
from snapshot.inputs.in_memory import InMemory
from snapshot.inputs.items.ownership import Ownership
from snapshot.inputs.module_values import ModuleValues
from snapshot.inputs.recording import dispatch, network
from snapshot.inputs.recording.fetches import Fetches
from snapshot.inputs.recording.threads import Threads
from snapshot.keys.key import Fingerprint
from snapshot.keys.walk.mentions import Mentions
from snapshot.storage.base import redact

T = TypeVar("T")

_NOTES_OF_A_KIND = 8  # A pipeline that fetches from a thousand hosts need not list them all.

callers.calls_pipelines(__name__)


class Scope(NamedTuple):
    """What a recorder is to look for. Workers get a copy."""

    discovers: bool  # False under `fingerprint=`, which stands for all inputs but the declared ones.
    ignored: list[str]  # Paths.


class Handover(NamedTuple):
    """What the driver's recorder has found before its workers start."""

    folders: list[str]  # Those that the pipeline names.
    urls: list[str]  # Those that it watches.
    uses: set[str]  # Of modules that it has loaded, by label.


class Recorder:
    """Collects inputs between `start` and `stop`. All of the pipeline's code must run in one of the `step` methods."""

    def __init__(self, inspector: Inspector, scope: Scope, fingerprint: Fingerprint, findings: Findings) -> None:
        self.inspector, self.scope, self.findings = inspector, scope, findings
        self._reaches = reaches = fingerprint.reaches
        self._places = places = Places(inspector, scope.ignored)
        self.threads, self.finder = Threads(reaches), Finder(places)
        self.caches = Caches(inspector.cwd, fingerprint.source.ignore)
        with paused():
            self.caches.include((cache for reach in reaches for cache in reach.caches), are_new=False)
            generators.refresh()
        self._followed = [sources.followed_by(walker) for walker in (fingerprint.source, fingerprint.preprocess)]
        self.outputs = Outputs(findings, places)
        self.ownership = Ownership(
            findings, places, self.outputs, self.caches, self.finder if scope.discovers else None
        )
        self.reads = Reads(findings, places, self.outputs, self.caches, scope.discovers)
        self.module_values = ModuleValues(self.reads, findings, places, fingerprint.source.ignore)
        self.imports = Imports(fingerprint, self.reads, findings, inspector, self.module_values)
        self.fetches = Fetches(self.finder, findings, self.reads, self.ownership, self.caches)
        self.imports.on_urls = lambda urls: self.fetches.hold(urls, for_items=False)
        self.in_memory = InMemory(self.reads, findings, inspector)
        settler = Settler(findings, inspector, self.outputs)
        self.settle, self.work_ahead = settler.settle, settler.work_ahead
        self._mentions: list[tuple[Mentions, bool]] = []  # Each with whether it is of `preprocess`.
        self._adopted: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()  # With their takers.
        self._commanded: set[tuple[str, str]] = set()  # The words of commands that name many files.
        self.feeds: list[Downstream] = []  # The recorders of the pipelines that read this one.
        self.blind_spots: list[Input] = []  # Those that this recorder found itself.
        self.idle_draws = generators.IdleDraws()
        self._is_in_worker = False

    def watch_named(self, declared: Iterable[str], by_preprocess: Mentions, by_source: Mentions | None) -> None:
        """Before the pass: stamps what `inputs=` names, and the files among the pipeline's values."""
        findings = self.findings
        with paused():
            for item in self.finder.declared(declared):
                findings.declared.add(item.identity)
                findings.named[item.identity] = findings.unassigned[item.identity] = item
            if not self.scope.discovers:
                return
            self._mentions = [(by_preprocess, True)] + ([] if by_source is None else [(by_source, False)])
            for label, results in (pair for reach in self._reaches for pair in reach.properties.items()):
                if any(label.endswith(f".{name}`") for reach in self._reaches for name in reach.used):
                    self.reads.add_memo(label, results)
            self.module_values.begin_in_driver()
            self.imports.follow(on_news=lambda: None)
            self._watch_reach()

    def handover(self) -> Handover:
        return Handover(list(self.finder.folders), list(self.finder.urls), set(self._reaches[1].imported))

    def join(self, mentions: Mentions, handover: Handover) -> None:
        """In a worker, in place of `watch_named`, which the driver has done."""
        self.finder.folders, self.finder.urls = list(handover.folders), list(handover.urls)
        self.imports.noted_elsewhere, self._is_in_worker = handover.uses, True
        if self.scope.discovers:
            self._mentions = [(mentions, True)]
            self._expect_reach()
            if _extension.libc is None:
                self.ownership.guesser = Guesser(self.finder, self._places, self._note_too_many)
                self._note_readers_in_c()

    def follow_imports(self) -> None:
        """Once a module of the user's has been loaded, the pipeline may reach more."""
        self.imports.follow(on_news=self._watch_imported)

    def _watch_imported(self) -> None:
        self.caches.include((cache for reach in self._reaches for cache in reach.caches), are_new=True)
        self._watch_reach()

    def _expect_reach(self) -> None:
        self.reads.expect(self._reaches[0].used | self._reaches[1].used)
        for mentions, for_items in self._mentions:
            self.fetches.hold((text for text, _ in mentions), for_items)
            self.reads.working_folder.note_relative(list(mentions.roles))

    def _watch_reach(self) -> None:
        """Stamps what the pipeline's code and values may lead to unseen."""
        findings = self.findings
        self._expect_reach()
        self._watch_modules()
        if not self._is_in_worker and any(reach.uses_default_database for reach in self._reaches):
            self.in_memory.note_database(for_items=self._reaches[1].uses_default_database)
        if _extension.libc is None:
            self._note_readers_in_c()
        if _extension.libc is None or self.ownership.guesser is not None:
            self._guess_from_values()
            return
        for mentions, for_items in self._mentions:
            for item in self.finder.files(mentions):
                findings.named.setdefault(item.identity, item)
                if for_items:
                    findings.unassigned.setdefault(item.identity, item)

    def _watch_modules(self) -> None:
        """Code that may take any module gets all their files, and the values of those with a member that it names."""
        source, preprocess = self._reaches
        if source.takes_any_module or preprocess.takes_any_module:
            named = {name for name in source.used | preprocess.used if not name.startswith("__")}
            for module, path, stamp in sources.behind_all():
                self.reads.add_code(path, stamp, for_items=preprocess.takes_any_module)
                if not named.isdisjoint(vars(sys.modules[module])):
                    self.module_values.note(module)

    def _note_readers_in_c(self) -> None:
        for reader in sorted(READERS_IN_C & (self._reaches[0].packages | self._reaches[1].packages)):
            self.note_blind_spot("native", f"uses {reader}, whose reads cannot be observed here")

    def _guess(self) -> None:
        """From now on something reads unseen, so all that a string names is watched."""
        if self.ownership.guesser is None:
            self._guess_from_values()

    def _guess_from_values(self) -> None:
        findings, finder = self.findings, self.finder
        guesser = self.ownership.guesser = self.ownership.guesser or Guesser(finder, self._places, self._note_too_many)
        for mentions, for_items in self._mentions:
            folders = list(finder.folders)
            for item, is_direct in guesser.mentioned(mentions):
                item = findings.named.setdefault(item.identity, item)
                if not is_direct and item.kind != TREE and item.identity not in findings.declared:
                    findings.nearby.add(item.identity)
                if for_items:
                    (findings.shared if is_direct else findings.unassigned).setdefault(item.identity, item)
            finder.folders = finder.folders if for_items else folders

    def start(self, owns_thread: bool = False) -> None:
        """On the thread that drives the pass. With `owns_thread` that is a worker's."""
        self.threads.begin(owns_thread)
        self.feeds = downstream()
        dispatch.connect(self)
        if self.scope.discovers:  # Another thread may have imported something while this recorder was stopped.
            with paused():
                self.follow_imports()

    def stop(self) -> None:
        self.threads.stepping = 0
        dispatch.disconnect(self)
        self.imports.watchers.clear()
        with paused():
            self.reads.end_step()

    def step(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls code of the source."""
        dispatch.collect()
        self.threads.stepping = here().ident
        try:
            return function(*arguments)
        finally:
            self._end_step()

    def steps(self, iterator: Iterator[T]) -> Iterator[T]:
        """Like `step(next, iterator)` again and again, but quicker."""
        threads, pending, caches = self.threads, self.reads.pending, self.caches.by_code
        try:
            dispatch.collect()
            threads.stepping = here().ident
            for value in iterator:
                if unhandled[0] or pending or caches:
                    self._end_step()
                threads.stepping = 0
                yield value
                if unhandled[0]:
                    dispatch.collect()
                threads.stepping = here().ident
        finally:
            if threads.stepping:
                self._end_step()

    def item_step(self, function: Callable[[Any], T], argument: Any) -> T:
        """Calls `preprocess`. What it reads waits for `ownership`."""
        threads, reads = self.threads, self.reads
        if unhandled[0]:
            dispatch.collect()
        reads.of_item, threads.stepping = self.ownership.unsorted, here().ident
        try:
            return function(argument)
        finally:
            if unhandled[0] or reads.pending or self.caches.by_code:
                self._end_step()
            reads.of_item, threads.stepping = None, 0

    def _end_step(self) -> None:
        dispatch.collect()
        self.threads.stepping = 0
        with paused():
            self.reads.end_step()

    def note_blind_spot(self, kind: str, deed: str, site: object = "") -> None:
        """Without a `site`, the pipeline's first function stands for the line."""
        entry = self._reaches[1].entry or self._reaches[0].entry
        item = blind_spots.note(kind, deed, site or entry)
        others = [other for other in self.blind_spots if other.path.startswith(kind)]
        # One deed may be seen twice: by Python with its line, and then by the extension without.
        is_known = item in others or (not site and any(other.path.startswith(f"{kind}: {deed}") for other in others))
        if not is_known and len(others) < _NOTES_OF_A_KIND:
            self.blind_spots.append(item)
            self.reads.add_for_all(item)
        if item in self.blind_spots:
            self.caches.note(item, sys._getframe())

    def note_code(self, module: str, path: str, member: str, frame: FrameType | None) -> None:
        """Results of `preprocess` are reused whatever becomes of the source, so the source's key is no help to them."""
        is_source = self.findings.history is None or (
            self.reads.of_item is None and self.threads.stepping == here().ident
        )
        followed = self._followed if is_source else self._followed[1:]
        if self.scope.discovers and all(known.isdisjoint([(module, ""), (module, member)]) for known in followed):
            for _, file, stamp in sources.behind(module, path):
                self.reads.note(FILE, file, frame, stamp)
            with paused():
                self.module_values.note(module, member)

    def note_imports(self) -> None:
        """Before inputs are written down."""
        if self.scope.discovers:
            with paused():
                self.module_values.note_imports()

    def note_code_of_worker(self, path: str, is_in_driver: bool) -> None:
        """Another process has imported the module for itself."""
        with paused():
            replaced = self.module_values.note_file(self.inspector.absolute(path))
        for label in () if is_in_driver else replaced:
            self.note_blind_spot("state", f"{blind_spots.WORKERS_LACK} the value which was assigned to {label}")

    def takes_over_import(self, item: Input) -> bool:
        """For a worker's import of a module that the script has loaded here. Its file and values stand for it."""
        path = self.module_values.earlier_file(item.path) if item.kind == IMPORT else None
        if path is not None:
            with paused():
                _, file, stamp = next(sources.behind(item.path, path))
                self.reads.add_code(file, stamp, for_items=True)
            self.note_code_of_worker(path, is_in_driver=False)
        return path is not None

    def note_load(self, folder: str) -> None:
        """The pipeline has chosen among the versions in a dataset's folder. In its own root no observer sees that."""
        root = self.inspector.root
        if not self.scope.discovers or root is None or not folder.startswith((root + "/", root + os.sep)):
            return
        with paused():
            if "://" in root:
                self.note_blind_spot("network", "loads a snapshot from its own store", callers.site(sys._getframe()))
            elif located := self._places.locate(folder):
                pattern = os.path.join(glob.escape(located[0]), stamps.VERSIONS)
                found = self.inspector.observe(GLOB, pattern, located[1])
                assert found is not None
                self.add(found)

    def note_process(self, deed: str, words: list[str], folder: str, frame: FrameType | None) -> None:
        if not self.scope.discovers:
            return
        if words or not any(item.path.startswith("subprocess") for item in self.blind_spots):
            self.note_blind_spot("subprocess", deed, callers.site(frame))
        self._guess()
        for word in words:
            found = [] if (word, folder) in self._commanded else self.finder.on_command_line(word, folder)
            if any(item.kind != FILE for item in found):  # A folder or a pattern, which the next item may name too.
                self._commanded.add((word, folder))
            self.reads.hand_over(found, frame)

    def note_connection(self, address: str, url: str, frame: FrameType | None) -> None:
        if self.scope.discovers and not network.is_for_any(self.finder.urls, address, url, frame):
            self.note_blind_spot("network", f"connects to {redact(address)}", callers.site(frame))

    def note_blindness(self, deed: str) -> None:
        if self.scope.discovers:
            self.note_blind_spot("native", deed)
            self._guess()

    def _note_too_many(self, deed: str) -> None:
        if _extension.libc is None:
            self.note_blind_spot("native", deed)

    def all_blind_spots(self) -> list[Input]:
        """With those of workers, of reused results and of upstream datasets."""
        return [item for item in list(self.findings.seen.values()) if item.kind == BLIND_SPOT]

    def add(self, item: Input) -> None:
        self.reads.add_from(item, sys._getframe())

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None:
        """Takes over the inputs of an upstream snapshot, once, and once for each cache. `token` stands for them."""
        takers = {None, *(cache.function for cache in self.caches.running(sys._getframe()))}
        if not takers <= (known := self._adopted.setdefault(token, set())):
            known |= takers
            for item in inputs():
                self.add(item)

    def settle_all(self, final: bool) -> list[Input]:
        """Every input so far, as it is stored."""
        self.note_imports()
        with paused():  # As inputs, their values at the start would never be met again in this process.
            changed = self.module_values.changed() if final else []
        if labels := [item.path for item in changed if item.size != AS_WRITTEN]:
            self.note_blind_spot("state", f"changes {', '.join(labels[:5])}")
        with paused():
            if final:
                self.in_memory.forgive_own_changes()
        found = self.findings.everything()
        for item in changed:
            del found[item.identity]
        return self.settle((item for item in found.values() if not _is_implied(item, found)), final)


def _is_implied(item: Input, found: Inputs) -> bool:
    """That a file exists says nothing more than its content does. Where a link leads does."""
    return item.kind == ENTRY and not item.size and len(item.detail) < 2 and (FILE, item.path, item.home) in found
