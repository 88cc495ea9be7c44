"""One pass that computes: its set-up, its timer, and the publication or abandonment of its version."""

import atexit
import logging
import os
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from snapshot import _threads
from snapshot.errors import SnapshotWarning, StorageError
from snapshot.fingerprint import key as keys
from snapshot.fingerprint.activity import paused
from snapshot.fingerprint.key import Fingerprint, Recipe
from snapshot.fingerprint.stamps import Inspector
from snapshot.fingerprint.tracker import Tracker
from snapshot.formats.inputs import UNTRUSTED, Input, InputTable
from snapshot.formats.manifest import Manifest
from snapshot.formats.shard import Format
from snapshot.formats.spans import SpanTable
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Entry, Store, redact
from snapshot.storage.lease import Lease
from snapshot.writers import progress
from snapshot.writers.claims import Claims
from snapshot.writers.journal import Journal
from snapshot.writers.ledger import Ledger
from snapshot.writers.memory import ProcessMemory
from snapshot.writers.shards import ShardWriter
from snapshot.writers.watch import Watch

_TICK_SECONDS, _QUIET_TICK_SECONDS = 0.05, 0.25
_FLUSH_SECONDS, _FLUSH_SHARE = 1.0, 0.015
_FLUSH_ROWS = 2_000_000  # Until a flush, each row costs 16 bytes of running sums.
_IDLE_TICKS, _IDLE_SHARE = 20, 0.85
_EAGER_FLUSHES = 500
_POOL_THREADS = ("ExecutorManagerThread", "QueueFeederThread")  # loky's

log = logging.getLogger("snapshot")
_live: weakref.WeakSet["Run"] = weakref.WeakSet()


@dataclass
class Request:
    """What a run is asked to do."""

    recipe: Recipe
    fingerprint: Fingerprint
    inspector: Inspector
    reader: ElementReader
    format: Format
    workers: Any
    label: str  # The dataset's name and why it is computed.
    shows_progress: bool
    streams: bool  # Elements are wanted, so a storage failure is only a warning.
    reuses: bool
    repairs: bool
    newest: str  # The id of the newest version so far.
    find: Callable[[], Version | None]  # A valid version that somebody else has finished meanwhile.


class Run:
    def __init__(self, request: Request) -> None:
        self.request, recipe, fingerprint = request, request.recipe, request.fingerprint
        self.store: Store = request.reader.blocks.store
        self.id = layout.new_version(request.newest)
        self.home = f"{fingerprint.key}/{self.id}"
        self.tracker = Tracker(request.inspector, recipe.ignored_paths, recipe.fingerprint is None, fingerprint.caches)
        self.watch = Watch(self.tracker, recipe.fingerprint is None)
        self.writer = ShardWriter(self.store, self.home, request.format, self.check)
        self.ledger = Ledger(request.reader, self.watch, self.id, request.streams or request.repairs)
        self._folder = f"{layout.WORK}/{fingerprint.work_key}"
        self.claims = Claims(self.store, self._folder, self.id, self._on_listing)
        stems = f"{self._folder}/{self.id}", f"{layout.WORK}/{fingerprint.key}/{self.id}"
        self.journal = Journal(self.store, stems, self.writer, self.watch, self.claims)
        self.memory = ProcessMemory(self.store.root, fingerprint, self.watch, recipe.preprocess is not None)
        self.journal.inherited = self.memory.of_work
        self.version: Version | None = None
        self.has_control: Callable[[], bool] = lambda: True  # False while the consumer has it.
        self.progress: Callable[[], int] = lambda: 0
        self.on_close: list[Callable[[], None]] = []
        self.started = time.monotonic()
        self.is_forked = self._is_closed = self._has_warned = False
        self._inputs: list[Input] | None = None  # As they were settled for the manifest.
        self._lease: Lease | None = None
        self._bar: Any = None
        self._stop = threading.Event()
        self._timer = threading.Thread(target=self._keep_time, name=_threads.PREFIX + "timer", daemon=True)

    def open(self) -> None:
        request, finder = self.request, self.watch.finder
        _live.add(self)
        self.claims.is_aloof = not request.reuses
        if request.repairs:
            self.ledger.stay_quiet()
        self._lease = self.guarded(lambda: Lease(self.store, f"{self._folder}/{self.id}.lease"))
        self._timer.start()
        with paused():
            self.watch.declare(finder.declared(request.recipe.inputs))
            if self.watch.discovers:
                self.watch.name(finder.mentioned(request.fingerprint.preprocess.mentions), for_items=True)
            if self.watch.discovers and not self._has_only_items:
                folders = list(finder.folders)
                self.watch.name(finder.mentioned(request.fingerprint.source.mentions), for_items=False)
                finder.folders = folders
        self.guarded(self._read_equivalents)
        self.tracker.start()

    @property
    def _has_only_items(self) -> bool:
        """Whether the source is a list of plain items, each of whose files is looked at when its turn comes."""
        recipe, reaches_code = self.request.recipe, bool(self.request.fingerprint.source.modules)
        return recipe.preprocess is not None and type(recipe.source) in (list, tuple) and not reaches_code

    def _read_equivalents(self) -> None:
        for work_key in keys.equivalents(self.request.fingerprint.work_key) if self.request.reuses else ():
            if (folder := f"{layout.WORK}/{work_key}") != self._folder:
                self.ledger.read(folder, self.store.list(folder))

    def _on_listing(self, entries: dict[str, Entry]) -> bool:
        return not self.request.reuses or self.ledger.read(self._folder, entries)

    def inputs_so_far(self) -> list[Input]:
        """All that the elements given so far may depend on, as it was first seen."""
        with paused():
            watched = self.watch.without_outputs(list(self.watch.so_far().values()))
            return watched + self.memory.of_work() + self.memory.of_source()

    def show(self, total: int | None, unit: str) -> None:
        log.info("Computing %s", self.request.label)
        if self.request.shows_progress:
            self._bar = progress.open_bar(self.request.label, total, unit)

    @property
    def has_failed(self) -> bool:
        return self.writer.error is not None

    def guarded(self, operation: Callable[[], Any]) -> Any:
        """Does something with the store on the caller's thread. A failure ends the caching, not the pass."""
        if not self.has_failed:
            try:
                with paused():
                    return operation()
            except OSError as error:
                self.writer.error = error
        self.check()
        return None

    def check(self) -> None:
        error = self.writer.error
        if error is None or self.is_forked or self._has_warned:
            return
        if not isinstance(error, OSError):
            raise error
        message = f"Cannot write the snapshot at {self.store.where()}: {redact(str(error))}."
        if not self.request.streams:
            raise StorageError(
                f"{message} Make room or restore access, and run again; finished work is kept."
            ) from error
        self._has_warned = True
        warnings.warn(f"{message} This pass carries on without caching.", SnapshotWarning, stacklevel=2)

    def _keep_time(self) -> None:
        samples: deque[bool] = deque(maxlen=_IDLE_TICKS)
        flushed, eager_flushes, idle_spells, looked = time.monotonic(), 0, 0, 0.0
        claims, journal, pending = self.claims, self.journal, None
        # Each tick takes the interpreter's lock from the pipeline, so they are rare while it is busy and alone.
        while not self._stop.wait(_TICK_SECONDS if claims.has_company or any(samples) else _QUIET_TICK_SECONDS):
            now = time.monotonic()
            if self._bar is not None:
                self._bar.update(self.progress() - self._bar.n)
            if self.has_failed:
                claims.release_all()
                continue
            with suppress(OSError):
                if self._lease is not None:
                    self._lease.renew()
            samples.append(not self.has_control())
            is_idle = sum(samples) >= _IDLE_SHARE * _IDLE_TICKS and not claims.is_aloof
            # Ranks in lockstep wait for this one's results while it waits for them.
            is_awaited = samples[-1] and not claims.is_aloof and claims.has_company and journal.computer is not None
            interval = _FLUSH_SECONDS if claims.has_company and not claims.is_aloof else self.flush_interval
            is_due = now - flushed >= interval or self.writer.sealed - max(self.writer.taken, looked) > _FLUSH_ROWS
            if (is_idle or is_due or (is_awaited and journal.has_news)) and (pending is None or pending.done()):
                eager_flushes += not is_due and claims.has_company and journal.has_news
                flushed, looked = now if journal.has_news else flushed, self.writer.sealed
                pending = journal.flush()
                if is_idle:
                    samples.clear()
                    idle_spells += 1
                    self.writer.later(claims.release_all)
            # Sharing takes frequent records, so a pass that mostly waits for its consumer shares only in company.
            is_alone = idle_spells > 1 and not claims.has_company
            stands_apart = idle_spells > 0 if self.request.recipe.preprocess is None else is_alone
            was_aloof = claims.is_aloof
            claims.is_aloof = stands_apart or eager_flushes > _EAGER_FLUSHES or not self.request.reuses
            if claims.is_aloof and not was_aloof:
                self.writer.later(claims.release_all)

    @property
    def flush_interval(self) -> float:
        return max(_FLUSH_SECONDS, _FLUSH_SHARE * (time.monotonic() - self.started))

    def publish(self, rows: int, items: int) -> None:
        self.tracker.stop()
        self._end_timer()
        if not self.has_failed:
            self.journal.finish(rows)
            self.writer.later(lambda: None).result()
        self.guarded(lambda: self._publish(items))

    def _publish(self, items: int) -> None:
        request, journal = self.request, self.journal
        assert journal.position == items, "every item has been placed"
        self.journal.consolidate()
        self._inputs = self.watch.everything(final=True)
        inputs = self._inputs + (self.memory.of_work() if journal.units else []) + self.memory.of_source()
        manifest = Manifest(
            request.fingerprint.identity,
            SpanTable.of(journal.spans),
            InputTable.of(inputs),
            sorted(self.tracker.outputs),
        )
        twin = request.find() if request.reuses and not request.repairs else None
        if twin is not None and twin.manifest.spans.digest == manifest.spans.digest:
            self.version = twin
            return
        index, data = manifest.to_bundle(self.home)
        if not request.reuses:
            firsts = {unit.first for unit in journal.units}
            for work_key in keys.equivalents(request.fingerprint.work_key) if firsts else ():
                self.ledger.supersede(f"{layout.WORK}/{work_key}", firsts)
        self.store.write(f"{self.home}/{layout.DATA}", [data])
        # Invariant: a visible index names only durable files. Readers trust it without a lock.
        self.store.write(f"{self.home}/{layout.INDEX}", [index])
        self.version = Version(self.store, self.home, manifest)
        journal.drop_states()
        if edited := list({item.path: None for item in inputs if item.size == UNTRUSTED}):
            warnings.warn(
                f"{', '.join(edited[:3])} changed while the snapshot was being written, or after a cache in memory "
                "had read it, so the next pass computes again. For the latter, restart the process. "
                "If it is no input, pass its path in ignore=[...].",
                SnapshotWarning,
                stacklevel=2,
            )

    def _end_timer(self) -> None:
        if not self.is_forked:
            self._stop.set()
            if self._timer.is_alive():
                self._timer.join()

    def close(self) -> None:
        """Keeps finished work, and removes what nothing will ever name."""
        self.tracker.stop()
        if self._is_closed or self.is_forked:
            return
        thread = threading.current_thread().name
        if (_threads.on_our_thread() or thread in _POOL_THREADS) and thread != _threads.PREFIX + "close":
            # The garbage collector dropped the iterator on a thread that closing has to wait for.
            threading.Thread(target=self.close, name=_threads.PREFIX + "close").start()
            return
        self._is_closed = True
        self._end_timer()
        for action in self.on_close:
            action()
        self.journal.flush()
        self.writer.later(self.journal.lift_doubts)
        self.writer.close()
        self.claims.close()
        with paused(), suppress(OSError):
            if self.watch.discovers:
                self.memory.remember(self._inputs)
            self._tidy()
        if self._lease is not None:
            self._lease.close()
        if self._bar is not None:
            self._bar.update(self.progress() - self._bar.n)
            self._bar.close()

    def _tidy(self) -> None:
        is_named = self.version is not None and self.version.home == self.home
        files = self.store.list(self.home)
        if not is_named and not self.journal.has_records and layout.INDEX not in files:
            for name in files:
                self.store.remove(f"{self.home}/{name}")
            self.store.remove_dir(self.home)
            return
        # Half a manifest with no lease beside it would look like damage.
        for name in files.keys() & {layout.PROBE, *([] if layout.INDEX in files else [layout.DATA])}:
            self.store.remove(f"{self.home}/{name}")


def _after_fork() -> None:
    """The parent goes on writing. A child that continues the iterator just computes."""
    for run in _live:
        run.writer.lock._at_fork_reinit()
        run.is_forked, run.writer.error = True, OSError("forked")


def _at_exit() -> None:
    for run in list(_live):
        run.close()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
