"""A build that goes through its source from start to end, and publishes a version."""

import multiprocessing
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

from snapshot import _threads
from snapshot.errors import FingerprintError
from snapshot.formats.inputs import InputTable
from snapshot.formats.manifest import Manifest
from snapshot.formats.spans import SpanTable
from snapshot.formats.values.decoder import decode
from snapshot.formats.values.limits import Refusal
from snapshot.inputs.activity import downstream, paused
from snapshot.keys import key as keys
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.writers.building import loops, publication, side_effects
from snapshot.writers.building.build import BaseBuild
from snapshot.writers.building.overlapping import OverlappingLoop
from snapshot.writers.building.request import Request
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.computer import Computer
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.record_feed import RecordFeed
from snapshot.writers.pipeline.feeding.source import Source
from snapshot.writers.pipeline.overlapping.overlap import Overlap
from snapshot.writers.reuse.compaction import Compaction
from snapshot.writers.reuse.whole_files import WholeFiles
from snapshot.writers.sharing.claims import EVERYTHING
from snapshot.writers.sharing.schedule import Schedule

_POOL_THREADS = ("ExecutorManagerThread", "QueueFeederThread")  # Those of our pool of processes.


class Builder(BaseBuild):
    """`elements()` yields the dataset if the request `streams`. Afterwards `version` is what was published."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._carried: CarriedState | None = None
        self._schedule: Schedule | None = None
        self._reused = loops.Reused(request.reader, request.streams)
        self._driver: weakref.ref[Any] | None = None  # The timer must not keep a dropped iterator alive.
        self._is_concluded = False
        self.version: Version | None = None
        self.was_replaced = False  # Another process finished first, and nothing has been yielded.

    def elements(self) -> Generator[Any, None, None]:
        generator = self._drive()
        if not self._request.streams:
            return generator
        self._driver = weakref.ref(generator)
        return self._passing_inputs_on(generator) if downstream() else generator

    def _drive(self) -> Generator[Any, None, None]:
        recipe = self._request.recipe
        source, was_dropped = None, False
        try:
            self._open()
            if recipe.preprocess is None and self._await_turn():
                return
            if recipe.runs_once:
                recipe.spent = self._request.fingerprint
            source = Source(recipe, self._request.fingerprint, self._recorder)
            state = self._continue(source)
            iterator = source.start(state, self._journal.position)
            self._draws.note(self._first_marks, is_exact=not self._store.remote)
            yield from self._changes.guarded(self._reused.elements(list(self._journal.spans)))
            if recipe.preprocess is None:
                yield from self._guarded(self._without_preprocess(source, iterator))
                self._finish(self._count_elements())
            else:
                feed = source.feed(iterator, self._journal.position)
                yield from self._guarded(self._with_preprocess(source, feed))
                feed.check()
                self._finish(feed.position)
        except GeneratorExit:
            was_dropped = True
            raise
        except FingerprintError:
            self._is_concluded = True  # It was refused for what it changes.
            raise
        except Refusal as refusal:
            raise refusal.error(f"element {self._count_elements()}") from None
        finally:
            if self._is_closed:  # At exit. By now this module's names may be gone.
                pass
            elif was_dropped and _must_not_wait():
                self._timer.end_with(partial(self._end, source, was_dropped=True))
            else:
                self._end(source, was_dropped)

    def _guarded(self, elements: Generator[Any, None, None]) -> Iterator[Any]:
        """Tells what the consumer does between two elements from what the pipeline does."""
        guarded = self._changes.guarded(elements)
        return self._draws.guarded(guarded) if self._request.streams else guarded

    def _end(self, source: Source | None, was_dropped: bool) -> None:
        try:
            if source is not None:
                source.close()
                self._conclude(was_dropped)
        finally:
            self.close()
        self._report_blind_spots(self._recorder.all_blind_spots())

    def _conclude(self, was_dropped: bool) -> None:
        """Once the pipeline has had its last step: notes what it did beside yielding."""
        if self._is_concluded or self._is_disowned:
            return
        self._is_concluded, is_sound = True, False
        self._calls.close()
        self._recorder.stop()
        has_one_setting = self._recorder.conclude(has_consumer=self._request.streams and not was_dropped)
        self._draws.note_unseeded()
        if not self._request.streams or self._draws.mention:
            self._draws.note(self._first_marks, is_exact=False)
        try:
            is_sound = self._changes.conclude(was_dropped) and has_one_setting
            is_sound = self._note_side_effects() and is_sound
        finally:
            self._journal.is_doubted |= not is_sound
            self._journal.is_doubted |= self._schedule is not None and self._schedule.first_items.have_all_failed

    def _note_side_effects(self) -> bool:
        if self._carried is None or self._schedule is None:
            return side_effects.note_of_source(self._recorder, self._changes, self._changes.labels)
        self._carried.conclude(self._changes.end)
        return side_effects.note_with_items(self._recorder, self._changes, self._carried.changes, self._schedule.done)

    def _open(self) -> None:
        if self._request.repairs:
            self._ledger.stay_quiet()
        self._start_storing(shares_items=self._request.reuses)
        self._recorder.watch_pipeline(self._request.recipe)
        self._report_refusals()
        self._recorder.start()

    def _is_with_consumer(self) -> bool:
        return self._driver is not None and not getattr(self._driver(), "gi_running", False)

    def _await_turn(self) -> bool:
        """Waits while another process is busy with the same pipeline. True if that one finished it."""
        claims, health = self._claims, self._health
        claims.stream = "0"
        while not claims.is_aloof and not health.has_failed:
            health.attempt(claims.look)
            if claims.rival(0) is not None:
                claims.pause()
            elif health.attempt(lambda: claims.take(0, EVERYTHING)) is not None:
                self.version = health.attempt(self._request.find)
                self.was_replaced = self.version is not None
                break
        return self.was_replaced

    def _continue(self, source: Source) -> tuple[Any] | None:
        """The state to which an earlier build had brought a stateful source."""
        if not (source.is_stateful and self._request.reuses):
            return None
        folders = [layout.work_folder(key) for key in keys.equivalents(self._paths.key)]
        if (found := self._health.attempt(lambda: self._ledger.furthest_state(folders))) is None:
            self._report_refusals()
            return None
        path, record = found
        self._journal.continue_from(path, record.units[0])
        return (decode(record.state, self._request.reader.resolver),)

    def _looks(self) -> loops.Looks:
        return loops.Looks(self._draws, self._after_look)

    def _count_elements(self) -> int:
        return self._reused.count + self._writer.rows.count

    def _without_preprocess(self, source: Source, iterator: Iterator[Any]) -> Generator[Any, None, None]:
        self._writer.cuts = source.is_stateful
        self._progress.begin(self._count_elements, source.length, " elements")
        elements, rows = self._recorder.steps(iterator), self._writer.rows
        return loops.without_preprocess(elements, source, rows, self._journal, self._looks(), self._request.streams)

    def _with_preprocess(self, source: Source, feed: Feed) -> Generator[Any, None, None]:
        request, recipe, journal = self._request, self._request.recipe, self._journal
        state = self._carried = CarriedState(recipe, request.fingerprint)
        self._first_item = side_effects.FirstItem.of_source(request.fingerprint, feed.hasher)
        request.reader.resolver.include(feed.hasher.classes)
        schedule = self._schedule = Schedule(feed, self._ledger, journal, self._claims, self._health, state)
        note = schedule.first_items.note_failure
        has_records = isinstance(feed, RecordFeed)
        journal.computer = Computer(
            recipe, self._writer, self._recorder, state, lambda at, e: note(at, lambda: e), has_records=has_records
        )
        journal.first_rows = feed.first_rows
        journal.whole_files = WholeFiles(feed.files) if isinstance(feed, RecordFeed) else None
        schedule.batch = schedule.least = recipe.batch or 1
        schedule.waits, journal.doubted = request.streams, state.doubted
        self._progress.begin(lambda: schedule.done, source.length, " batches" if recipe.columns else " items")
        # A daemon, such as a data loader's worker, may not start processes.
        is_barred = isinstance(request.workers, int) and multiprocessing.current_process().daemon
        threads = request.workers if isinstance(request.workers, ThreadPoolExecutor) else None
        has_workers = request.workers and not is_barred and threads is None
        feed.written.are_read_ahead = bool(request.workers or recipe.batch or recipe.concurrency > 1)
        if not has_workers and (recipe.concurrency > 1 or threads is not None):
            overlap = Overlap(journal.computer, self._recorder, recipe.concurrency, threads)
            self._calls.callback(overlap.close)
            self._changes.works_ahead = True
            overlapping = OverlappingLoop(overlap, source, feed, self._writer, self._reused, self._looks())
            return overlapping.elements(iter(schedule), recipe.batch or 1)
        steps = self._through_workers(schedule, source, feed, state) if has_workers else iter(schedule)
        loop = loops.ItemLoop(source, feed, journal.computer, self._reused, self._looks(), request.streams)
        if recipe.batch:
            return loop.in_batches(steps, schedule)
        return loop.one_by_one(steps, self._record_now, self._timer.record_interval)

    def _through_workers(self, schedule: Schedule, source: Source, feed: Feed, state: CarriedState) -> Iterator[Any]:
        """Workers' results are stored units. Items come through only when workers cannot store them."""
        from snapshot.writers.workers.dispatcher import Dispatcher, Intake
        from snapshot.writers.workers.pool import WorkerPool
        from snapshot.writers.workers.setup import Setup

        request, recorder = self._request, self._recorder
        self._earlier_reads.has_new_workers = isinstance(request.workers, int)
        setup = Setup.of(request.recipe, request.fingerprint, recorder, self._store, self._paths, request.format)
        if isinstance(feed, RecordFeed):
            feed.leaves_reading_to_workers = setup.has_records = True
        pool = self._workers.enter_context(closing(WorkerPool(request.workers, setup, request.fingerprint)))
        intake, schedule.follows_workers = Intake(recorder, self._journal, self._health, state.changes), True
        for result in Dispatcher(pool, intake, schedule, source, feed, self._timer.record_interval).results():
            self._changes.after_step()
            self._report_blind_spots(intake.take_blind_spots())
            yield result

    def _passing_inputs_on(self, elements: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """Another pipeline is reading this one, and may stop before there is a manifest to take the inputs from."""
        with closing(elements):
            news = self._recorder.findings.news = deque()
            for count, element in enumerate(elements):
                if not count:
                    with paused():
                        news += self._recorder.outputs.without(list(self._recorder.findings.everything().values()))
                        news += self._earlier_reads.of_work() + self._earlier_reads.of_source()
                if (code := self._recorder.code) is not None and code.has_news:
                    self._recorder.flush()
                while news:
                    item = news.popleft()
                    for recorder in downstream():
                        recorder.add_of_upstream(item, self._request.recipe.trust)
                yield element

    def _finish(self, items: int) -> None:
        self._conclude(was_dropped=False)
        if not self._is_disowned:
            self._timer.stop()
            self._journal.withdraw_if_doubted()
        if not self._health.has_failed:
            self._journal.finish(self._writer.rows.count)
            self._writer.later(lambda: None).result()
        self._health.attempt(lambda: self._publish(items))
        if self._schedule is not None:
            computed = self._schedule.done - self._schedule.reused - self._journal.continued_at
            unit = "batches" if self._request.recipe.columns else "items"
            self._progress.conclude(f"reused {items - computed:,} {unit}, computed {computed:,}")

    def _publish(self, items: int) -> None:
        request, journal, earlier_reads = self._request, self._journal, self._earlier_reads
        assert journal.position == items, "every item has been placed"
        journal.consolidate()
        self._settled = self._recorder.settle_all(final=True)
        inputs = self._settled + (earlier_reads.of_work() if journal.has_computed else []) + earlier_reads.of_source()
        outputs = sorted(self._recorder.outputs.paths)
        spans, landmarks = SpanTable.of(journal.spans), list(journal.landmarks) if journal.computer else []
        manifest = Manifest(request.fingerprint.identity, spans, InputTable.of(inputs), outputs, landmarks)
        manifest.failures, manifest.is_retried = sorted(journal.failures), self._ledger.has_refused_failures
        twin = request.find() if request.reuses and not request.repairs else None
        # One under a key that only this process takes for the same would not be found by the next.
        is_findable = twin is not None and twin.manifest.identity.key == self._paths.key
        if twin is not None and is_findable and twin.manifest.spans.digest == manifest.spans.digest:
            self.version = twin
            return
        if not request.reuses and (firsts := {unit.first for unit in journal.units}):
            self._ledger.supersede(self._paths.work_folder, firsts)
        compaction = Compaction(request.reader, manifest, [self._paths.work_folder], self._ledger.directory.unread)
        with paused():
            compact = compaction.rewrite(self._paths.home, request.format) if journal.computer else None
        self.version = publication.publish(self._store, self._paths.home, compact or manifest)
        if compact is not None:
            with paused():
                compaction.redirect_records()
        journal.drop_states()
        with suppress(OSError):
            self._ledger.renew_directory()
        publication.warn_of_edits(inputs)
        self._report_blind_spots(inputs)


def _must_not_wait() -> bool:
    """Where an iterator is dropped. This thread may hold any lock, or be one that closing has to wait for."""
    is_awaited = _threads.on_our_thread() or threading.current_thread().name in _POOL_THREADS
    return _threads.is_collecting_garbage() or is_awaited
