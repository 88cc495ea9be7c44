"""The one owner of a pass's inputs. The rest of the library tells it who has control, and asks it what was read."""

import glob
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from snapshot import _extension
from snapshot._extension import unhandled
from snapshot._process import held
from snapshot._running import here
from snapshot.formats.inputs import BLIND_SPOT, ENTRY, FILE, FROM_UPSTREAM, GLOB, URL, Input
from snapshot.inputs import blind_spots, callers
from snapshot.inputs.activity import Downstream, downstream, paused
from snapshot.inputs.checking.inspector import VERSIONS, Inspector
from snapshot.inputs.checking.memory import facts, program
from snapshot.inputs.code.changes import SettingChanges
from snapshot.inputs.code.imports import Imports
from snapshot.inputs.code.part import Common
from snapshot.inputs.code.ran import RanCode
from snapshot.inputs.code.settings import StartingSettings
from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.outputs import Outputs
from snapshot.inputs.files.places import Locator
from snapshot.inputs.files.reads import Reads
from snapshot.inputs.files.settling import Settler
from snapshot.inputs.guessing.guesser import readers_in_c
from snapshot.inputs.items.ownership import Ownership
from snapshot.inputs.observers import generators
from snapshot.inputs.recording import dispatch
from snapshot.inputs.recording.deeds import Deeds
from snapshot.inputs.recording.fetches import Fetches
from snapshot.inputs.recording.held_strings import HeldStrings
from snapshot.inputs.recording.threads import Threads
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.mentions import Mentions
from snapshot.keys.walk.reach import Reach

T = TypeVar("T")

_NOTES_OF_A_KIND = 8  # A pipeline that fetches from a thousand hosts need not list them all.

callers.calls_pipelines(__name__)


class Remit(NamedTuple):
    """What a recorder is to look for. Workers get a copy."""

    discovers: bool  # False under `fingerprint=`, which stands for all inputs but the declared ones.
    ignored: list[str]  # Paths.
    has_declared: bool  # Whether `inputs=` names any. It then stands for what C reads unseen.


class Handover(NamedTuple):
    """What the driver's recorder has found before its workers start."""

    folders: list[str]  # Those that the pipeline names.
    urls: list[str]  # Those that it watches.
    uses: set[str]  # Of modules that it has loaded, by label.
    modules: frozenset[str]  # The user's that it has loaded.
    settings: dict[str, Any]  # Of libraries, by label.


class Recorder:
    """Collects inputs between `start` and `stop`. All of the pipeline's code must run in one of the `step` methods."""

    def __init__(self, inspector: Inspector, scope: Remit, fingerprint: Fingerprint, findings: Findings) -> None:
        self.inspector, self.scope, self.findings = inspector, scope, findings
        self.fingerprint, self._reaches = fingerprint, fingerprint.reaches
        self._places = places = Locator(inspector, scope.ignored)
        self.caches = Caches(inspector.cwd, fingerprint.ignored, sees_makers=dispatch.sees_all_code)
        self.threads, self.finder = Threads(self._reaches, self.caches), Finder(places)
        self.outputs = Outputs(findings, places)
        calls, finder = self.threads.calls, self.finder if scope.discovers else None
        self.ownership = Ownership(findings, places, self.outputs, self.caches, calls, finder)
        self.reads = Reads(findings, places, self.outputs, self.caches, calls, scope.discovers)
        self.fetches = Fetches(self.finder, findings, self.reads, self.ownership, self.caches)
        self._strings = HeldStrings(findings, self.finder, places, self.ownership, self._note_unseen_reads)
        self.deeds = Deeds(inspector, places, self.finder, self.reads, self._strings, self.note_blind_spot)
        self.imports = Imports(fingerprint, self.reads, findings, inspector)
        self.imports.on_urls = lambda urls: self.fetches.hold(urls, for_items=False)
        self.imports.before_closing = self.flush
        settler = Settler(findings, inspector, self.outputs)
        self.settle, self.work_ahead = settler.settle, settler.work_ahead
        self._adopted: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()  # With their takers.
        self.feeds: list[Downstream] = []  # The recorders of the pipelines that read this one.
        self.blind_spots: list[Input] = []  # Those that this recorder found itself.
        self.idle_draws = generators.IdleDraws()
        self._is_for_items_only = False
        with paused():
            self._include_caches(are_new=False)
            generators.refresh()
            self.settings = StartingSettings({package for reach in self._reaches for package in reach.packages})
        self.code = self._new_code() if scope.discovers else None
        self._changes = None if self.code is None else SettingChanges(self.code, inspector.in_memory)

    def _new_code(self) -> RanCode:
        common = Common(
            fingerprint=self.fingerprint,
            imports=self.imports,
            settings=self.settings,
            add=lambda item, for_items: self.imports.add([item], for_items),
            note_blind_spot=self.note_blind_spot,
            loaded_before=set(sys.modules),
        )
        return RanCode(common, has_items=self.findings.history is not None, on_growth=self._watch_found)

    @property
    def is_in_item(self) -> bool:
        """Whether what runs now is working for `preprocess`."""
        if self.reads.of_item is not None or self._is_for_items_only:
            return True
        return bool(held.making) and self.caches.serves_items(self.threads.calls.makers_behind())

    def watch_pipeline(self, recipe: Recipe) -> None:
        """Before the pass: stamps what `inputs=` names, and the files among the pipeline's values."""
        findings, fingerprint = self.findings, self.fingerprint
        # The files of a plain list's items are looked at when each one's turn comes.
        is_plain_list = (type(recipe.source) in (list, tuple) or fingerprint.plan) and not fingerprint.source.modules
        with paused():
            for item in self.finder.declared(recipe.inputs):
                findings.declared.add(item.identity)
                findings.named[item.identity] = findings.unassigned[item.identity] = item
            if not self.scope.discovers:
                return
            self._strings.include(fingerprint.preprocess.mentions, for_items=True)
            if not is_plain_list or recipe.preprocess is None:
                self._strings.include(fingerprint.source.mentions, for_items=False)
            for reach, for_items in zip(self._reaches, (False, True)):
                self._strings.include_handles(reach.left_out, for_items)
            self.note_held_properties()
            self.imports.follow(on_news=lambda: None)
            self._watch_reach()

    def note_held_properties(self) -> None:
        """Before the pass, and before it goes on after the program has run unobserved."""
        with paused():
            for label, results in self.caches.results.held_before():
                self.reads.add_memo(label, results)

    def handover(self) -> Handover:
        with paused():
            modules = frozenset({"__main__", *program.users_modules()})
        uses, settings = set(self._reaches[1].imported), self.settings.for_workers()
        return Handover(list(self.finder.folders), list(self.finder.urls), uses, modules, settings)

    def join(self, mentions: Mentions, handover: Handover, code: RanCode | None) -> None:
        """In a worker, in place of `watch_pipeline`. `code` is the driver's or an earlier thread's, if it is here."""
        self.finder.folders, self.finder.urls = list(handover.folders), list(handover.urls)
        self.imports.noted_elsewhere, self._is_for_items_only = handover.uses, True
        if self.code is None:
            return
        if code is None:
            self.code.common.is_in_worker, self.code.modules_of_driver = True, handover.modules
        else:
            self.code = code
        self._strings.include(mentions, for_items=True)
        self._expect_reach()
        if _extension.libc is None:
            self._strings.begin_guessing()

    def follow_imports(self) -> None:
        """Once a module of the user's has been loaded, the pipeline may reach more."""
        self.imports.follow(on_news=self._watch_imported)

    def _include_caches(self, are_new: bool) -> None:
        self.caches.include(self._reaches, are_new)
        self._watch_makers()

    def _watch_makers(self) -> None:
        if self.scope.discovers and self in held.recorders:
            dispatch.watch_makers(self.caches.functions)

    def _watch_imported(self) -> None:
        self._include_caches(are_new=True)
        self._watch_reach()

    def _watch_found(self) -> None:
        """Code has been found that no walk had reached."""
        for watcher in self.imports.watchers:
            watcher.before_import()
        self._include_caches(are_new=False)
        self.imports.follow(on_news=self._watch_reach, has_news=True)

    def _expect_reach(self) -> None:
        self.reads.expect(self._reaches[0].used | self._reaches[1].used)
        for mentions, for_items in self._strings.mentions:
            self.fetches.hold((text for text, _ in mentions), for_items)
            self.reads.working_folder.note_relative(list(mentions.roles))

    def _watch_reach(self) -> None:
        """Stamps what the pipeline's code and values may lead to unseen."""
        self._expect_reach()
        if self.code is not None:
            self.code.note_reach()
        if _extension.libc is None:
            self._strings.begin_guessing()
        self._strings.stamp()

    def start(self, owns_thread: bool = False) -> None:
        """On the thread that drives the pass. With `owns_thread` that is a worker's."""
        self.threads.begin(owns_thread)
        self.feeds = downstream()
        with paused():
            self.caches.catch_up()
        dispatch.connect(self)
        if self.code is not None:  # Another thread may have imported something while this recorder was stopped.
            with paused():
                self._watch_makers()
                if not owns_thread:
                    self.caches.look_around()
                self.follow_imports()
                self._check_observers(self.code)

    def stop(self) -> None:
        self.threads.stepping = 0
        dispatch.collect()
        with paused():
            self.reads.end_step()  # While it is connected, since this takes the results in caches for seen.
            if self.code is not None and self in held.recorders:
                self._check_observers(self.code)
                self.caches.look_away()
        dispatch.disconnect(self)
        self.imports.watchers.clear()

    def _check_observers(self, code: RanCode) -> None:
        """What they cannot see must err toward computing again."""
        if not dispatch.sees_all_code():
            code.stop_observing()
        packages = {package for part in code.parts for package in part.use.packages}
        for call in dispatch.missing_calls(packages):
            self.note_blind_spot(
                "native", f"uses {call.module}, whose `{call.name}` cannot be observed in this version"
            )
        if _extension.libc is None:
            names = {name for part in code.parts for name in part.use.names}
            reached = self._reaches[0].packages | self._reaches[1].packages
            for reader in readers_in_c(packages | reached, names):
                self._note_unseen_reads(f"uses {reader}, whose reads cannot be observed here")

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
        threads, pending, caches = self.threads, self.threads.calls.of_driver.pending, self.caches.by_code
        properties = self.caches.results.awaited
        try:
            dispatch.collect()
            threads.stepping = here().ident
            for value in iterator:
                if unhandled[0] or pending or caches or properties:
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
        threads, call = self.threads, self.threads.calls.of_driver
        if unhandled[0]:
            dispatch.collect()
        call.is_running, threads.stepping = True, here().ident
        try:
            return function(argument)
        finally:
            if unhandled[0] or call.pending or self.caches.by_code or self.caches.results.awaited:
                self._end_step()
            call.is_running, threads.stepping = False, 0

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

    def note_item_code(self, reach: Reach) -> None:
        """An item of the source holds functions or classes."""
        if self.code is not None:
            self.code.note_item_code(reach)

    def flush(self) -> None:
        """Before inputs are written down."""
        if self.code is not None:
            with paused():
                self.code.flush()

    def note_first_step(self) -> None:
        if self._changes is not None and self._changes.awaits_first_step:
            with paused():
                self._changes.note_first_step(list(self.findings.seen.values()))

    def conclude(self, has_consumer: bool) -> bool:
        """Once the pipeline has had its last step. False if the consumer has changed a setting meanwhile."""
        if self._changes is None:
            return True
        self.flush()
        with paused():
            for item in self.caches.results.take_inputs(is_last=True):
                self.reads.add_for_all(item)
            inputs = list(self.findings.seen.values())
            mixed = self._changes.by_the_consumer(inputs) if has_consumer else []
            for item in mixed:
                self.reads.add_for_all(item)
            if not mixed:  # The next pass in this process would otherwise find them changed.
                self.inspector.in_memory.forgive_all(inputs)
        return not mixed

    def excuse_draws(self, before: list[bytes], after: list[bytes]) -> None:
        """The global generators have gone from those marks to these by no doing of this pipeline's."""
        self.idle_draws.note(before, after)

    def note_load(self, folder: str) -> None:
        """The pipeline has chosen among the versions in a dataset's folder. In its own root no observer sees that."""
        if not self.scope.discovers:
            return
        root = self.inspector.root
        is_in_own_root = root is not None and folder.startswith((root + "/", root + os.sep))
        with paused():
            if "://" in folder:
                if is_in_own_root:
                    site = callers.site(sys._getframe())
                    self.note_blind_spot("network", "loads a snapshot from its own store", site)
            elif located := self._places.locate(folder):
                self.add(facts.as_input(facts.LAST_GIVEN + located[0], facts.of_versions(folder)))
                if is_in_own_root:
                    found = self.inspector.observe(GLOB, os.path.join(glob.escape(located[0]), VERSIONS), located[1])
                    assert found is not None
                    self.add(found)

    def watch(self, kind: int, location: str, storage_options: dict[str, Any] | None) -> list[Input]:
        """For what a source of records is about to read. That counts under `fingerprint=` too."""
        with paused():
            if kind == URL:
                self.inspector.options_by_url[location] = storage_options
            found = [self.finder.watch(location, None)] if kind == URL else self.finder.observe(kind, location)
            for item in found:
                self.add(item)
        return found

    def _note_unseen_reads(self, deed: str) -> None:
        if _extension.libc is None and not self.scope.has_declared:
            self.note_blind_spot("native", deed)

    def all_blind_spots(self) -> list[Input]:
        """With those of workers, of reused results and of upstream datasets."""
        return [item for item in list(self.findings.seen.values()) if item.kind == BLIND_SPOT]

    def add(self, item: Input) -> None:
        self.reads.add_from(item, sys._getframe())

    def add_of_upstream(self, item: Input, trust: Collection[str]) -> None:
        """`trust` is that dataset's. A later pass can ask it again only if the pipeline's values hold it."""
        if item.kind != BLIND_SPOT:
            self.add(item)
        elif (kind := blind_spots.kind_of(item)) not in trust or kind in self.inspector.vouching.upstream_trust:
            self.add(item._replace(size=FROM_UPSTREAM))

    def adopt(self, token: Any, inputs: Iterable[Input], trust: Collection[str]) -> None:
        """Takes over the inputs of an upstream snapshot, once, and once for each cache. `token` stands for them."""
        takers = {None, *(cache.function for cache in self.caches.running(sys._getframe()))}
        if not takers <= (known := self._adopted.setdefault(token, set())):
            known |= takers
            for item in inputs:
                self.add_of_upstream(item, trust)

    def settle_all(self, final: bool) -> list[Input]:
        """Every input so far, as it is stored."""
        self.flush()
        found = self.findings.everything()
        return self.settle((item for item in found.values() if not _is_implied(item, found)), final)


def _is_implied(item: Input, found: Inputs) -> bool:
    """That a file exists says nothing more than its content does. Where a link leads does."""
    return item.kind == ENTRY and not item.size and len(item.detail) < 2 and (FILE, item.path, item.home) in found
