"""The parts that every build has, and how they start and close. None of them refers back to the build."""

import atexit
import sys
from contextlib import ExitStack, suppress

from snapshot._process import held
from snapshot.formats.inputs import Input
from snapshot.inputs.activity import paused
from snapshot.inputs.blind_spots import Occasion
from snapshot.inputs.files.findings import Findings, history_of
from snapshot.inputs.recording import dispatch
from snapshot.inputs.recording.earlier_reads import EarlierReads
from snapshot.inputs.recording.recorder import Recorder, Remit
from snapshot.inputs.recording.reports import RecordWriter
from snapshot.inputs.recording.reused_inputs import ReusedInputs
from snapshot.keys import key as keys
from snapshot.storage import layout
from snapshot.storage.base import Entry, Store
from snapshot.storage.lease import Lease
from snapshot.writers.building import publication, side_effects
from snapshot.writers.building.changes import Changes
from snapshot.writers.building.progress import Progress
from snapshot.writers.building.request import Request
from snapshot.writers.building.timer import Timer
from snapshot.writers.pipeline.draws import Draws
from snapshot.writers.pipeline.states import States
from snapshot.writers.reuse.journal import Journal
from snapshot.writers.reuse.ledger import Ledger
from snapshot.writers.shards.health import Health
from snapshot.writers.shards.writer import ShardWriter
from snapshot.writers.sharing.claims import Claims
from snapshot.writers.sharing.pacing import Pace


class BaseBuild:
    """A subclass decides which items are computed, and when."""

    def __init__(self, request: Request) -> None:
        recipe, fingerprint, store = request.recipe, request.fingerprint, request.reader.blocks.store
        self._request, self._store = request, store
        record_pending_results(store)
        # Results are recorded with the state that they were computed under, and so under the key before any pass.
        work_key = fingerprint.work_key if recipe.preprocess is None else States.of(fingerprint).work_key
        self._paths = paths = layout.BuildPaths(layout.new_version(request.newest), fingerprint.key, work_key)
        history = None if recipe.preprocess is None else history_of(store.root, "work", keys.original(paths.work_key))
        scope = Remit(recipe.fingerprint is None, recipe.ignored_paths, has_declared=bool(recipe.inputs))
        self._recorder = recorder = Recorder(request.inspector, scope, fingerprint, Findings(history))
        self._earlier_reads = EarlierReads(store.root, fingerprint, recorder)
        self._health = health = Health(store, carries_on=request.streams)
        on_texts = recorder.reads.working_folder.note_texts
        self._writer = writer = ShardWriter(store, paths.home, request.format, health, health.report, on_texts)
        self._ledger = Ledger(request.reader, ReusedInputs(recorder), paths, request.streams or request.repairs)
        self._ledger.takes_failures = recipe.skips and not request.retries
        self._claims = claims = Claims(store, paths.work_folder, paths.id, self._on_listing)
        self._journal = Journal(store, paths, writer, RecordWriter(recorder, self._earlier_reads), claims.recorded)
        self._timer = Timer(self._journal, writer, claims, health)
        label = f"{request.name}: {request.why}" if request.why else request.name
        self._progress = Progress(label, request.shows_progress, request.advice, request.is_costly)
        self._changes = Changes(recipe, fingerprint, health, request.streams)
        recorder.imports.watchers.append(self._changes)
        self._draws = Draws(recorder, fingerprint.reaches)
        self._first_marks = self._draws.marks()
        self._first_item: side_effects.FirstItem | None = None
        self._lease: Lease | None = None
        self._workers, self._calls = ExitStack(), ExitStack()
        self._settled: list[Input] | None = None  # The inputs, once they have been settled for the manifest.
        self._is_closed = self._is_disowned = False

    def _start_storing(self, shares_items: bool) -> None:
        held.builders.add(self)
        self._claims.is_aloof = not shares_items
        self._lease = self._health.attempt(lambda: Lease(self._store, self._paths.lease))
        has_items = self._request.recipe.preprocess is not None
        pace = Pace(has_items=has_items, may_share=shares_items, is_aloof=not shares_items)
        self._timer.start(pace, self._is_with_consumer, self._chores)

    def _is_with_consumer(self) -> bool:
        """Whether it has yielded an element, and waits to be asked for the next."""
        return False

    def _chores(self) -> None:
        dispatch.collect()
        if self._request.recipe.preprocess is None:  # Otherwise each record does that.
            self._recorder.work_ahead()
        self._progress.update()
        if self._lease is not None and not self._health.has_failed:
            self._lease.renew()

    def _on_listing(self, entries: dict[str, Entry]) -> bool:
        is_whole = not self._request.reuses or self._ledger.read(self._paths.work_folder, entries)
        self._report_refusals()
        return is_whole

    def _after_look(self) -> None:
        self._draws.note_unseeded()
        self._changes.after_step()
        if self._first_item is not None and self._first_item.has_changed():
            side_effects.note_changed_items(self._recorder)
            self._journal.is_doubted |= self._request.fingerprint.has_shared_items()
        self._recorder.note_first_step()
        self._report_blind_spots(self._recorder.blind_spots)

    def _report_blind_spots(self, found: list[Input]) -> None:
        if found and not self._is_disowned and not sys.is_finalizing():
            self._request.warn(self._recorder.inspector.vouching.untrusted(found), Occasion.HAPPENS)

    def _report_refusals(self) -> None:
        """Before anything is computed again because of them."""
        self._request.warn(list(self._recorder.inspector.vouching.refused), Occasion.REFUSED)

    def _record_now(self) -> None:
        self._health.attempt(lambda: self._journal.flush().result())

    def record_for(self, store: Store) -> None:
        """Another dataset of this process is about to look there. A pass records by itself once it is left waiting."""

    def close(self) -> None:
        """Keeps finished work, and removes what nothing will ever name."""
        if not self._is_disowned:
            self._calls.close()
        self._recorder.stop()
        if self._is_closed or self._is_disowned:
            return
        self._is_closed = True
        self._timer.stop()
        self._workers.close()
        self._journal.withdraw_if_doubted()
        self._journal.flush()
        self._writer.later(self._journal.lift_doubts)
        self._writer.close()
        self._claims.close()
        with paused(), suppress(OSError):
            if self._recorder.scope.discovers:
                self._earlier_reads.remember(self._settled)
            publication.tidy(self._store, self._paths.home, self._journal.has_records)
        if self._lease is not None:
            self._lease.close()
        self._progress.close()

    def close_at_exit(self) -> None:
        if not self._is_disowned:
            self._timer.stop()  # It may be closing this build already.
        self.close()

    def disown(self) -> None:
        """In a forked child. The parent goes on writing, and a child that continues the iterator just computes."""
        self._writer.lock._at_fork_reinit()
        self._is_disowned = True
        self._health.give_up("forked")


def record_pending_results(store: Store) -> None:
    with paused():
        for builder in held.builders.members():
            builder.record_for(store)


@atexit.register
def _close_all() -> None:
    for builder in held.builders.members():
        builder.close_at_exit()
