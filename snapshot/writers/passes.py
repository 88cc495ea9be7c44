"""Drives a pipeline through one run, on the caller's thread."""

import multiprocessing
import time
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from types import GeneratorType
from typing import Any

from snapshot.errors import FingerprintError
from snapshot.fingerprint import key as keys
from snapshot.fingerprint import randomness
from snapshot.fingerprint.activity import readers
from snapshot.fingerprint.key import Recipe
from snapshot.formats.manifest import Unit
from snapshot.formats.spans import Span
from snapshot.formats.values.decoder import decode
from snapshot.formats.values.limits import Refusal
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.writers.claims import EVERYTHING
from snapshot.writers.compute import Computer, batch_results, describe
from snapshot.writers.feed import Feed, Source, iterable_of
from snapshot.writers.items import Item, detached
from snapshot.writers.run import Request, Run
from snapshot.writers.schedule import Schedule

_WATCHED_STEPS = 32  # Global generators are compared around these first steps, and then ever more rarely.
_LONG_ITEM_SECONDS = 1.0
_MAX_STEPS_BEHIND_A_BATCH = 4096


def uncached(recipe: Recipe) -> Generator[Any, None, None]:
    """What the pipeline yields, with no storage involved."""
    items, preprocess = iter(iterable_of(recipe.source)), recipe.preprocess
    if preprocess is None:
        yield from items
    elif recipe.batch:
        ignored = {id(value) for value in recipe.ignore}
        while batch := [detached(item, ignored, {}) for item in islice(items, recipe.batch)]:
            yield from batch_results(preprocess, batch)
    else:
        for item in items:
            result = preprocess(item)
            yield from result if type(result) is GeneratorType else (result,)


class Pass:
    """`elements()` yields the dataset if the request `streams`. Afterwards `version` is what was published."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._run = Run(request)
        self._own_changes: set[str] | None = None
        self._marks = randomness.global_marks()
        self._drew: list[str] = []
        self._replayed = 0  # Elements that did not go through this process's writer.
        self.version: Version | None = None
        self.was_replaced = False  # Another process finished first, and nothing has been yielded.

    def elements(self) -> Generator[Any, None, None]:
        generator = self._drive()
        reference = weakref.ref(generator)  # The timer thread must not keep a dropped iterator alive.
        if self._request.streams:
            self._run.has_control = lambda: getattr(reference(), "gi_running", False)
        return self._passing_inputs_on(generator) if self._request.streams and readers() else generator

    def _passing_inputs_on(self, elements: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """Another pipeline is reading this one, and may stop before there is a manifest to take the inputs from."""
        with closing(elements):
            news = self._run.watch.news = deque()
            for count, element in enumerate(elements):
                news += () if count else self._run.inputs_so_far()
                while news:
                    item = news.popleft()
                    for reader in readers():
                        reader.add(item)
                yield element

    def _drive(self) -> Generator[Any, None, None]:
        run, request, recipe = self._run, self._request, self._request.recipe
        source, forgiven = None, None
        try:
            run.open()
            if recipe.preprocess is None and self._await_turn():
                return
            if recipe.runs_once:
                recipe.spent = request.fingerprint
            marks = randomness.global_marks()
            source = Source(recipe.source, run.tracker)
            self._drew += randomness.drawn_since(marks)
            stored, state = self._resume(source)
            iterator = source.start(state)
            for span, columns in request.reader.blocks.stream(stored) if request.streams else ():
                yield from request.reader.decode(span, columns)
            if recipe.preprocess is None:
                run.writer.cuts = source.is_stateful
                run.progress = lambda: self._replayed + run.writer.rows.count
                run.show(source.length, " elements")
                yield from self._plain(source, iterator)
                run.publish(run.writer.rows.count, run.progress())
            else:
                feed = Feed(iterator, run.journal.position, run.watch, recipe.ignore)
                yield from self._preprocessed(source, feed)
                feed.check()
                run.publish(0, feed.position)
            self.version = run.version
        except GeneratorExit:
            forgiven = self._own_changes or set()
            raise
        except FingerprintError:
            forgiven = set()
            raise
        except Refusal as refusal:
            raise refusal.error(f"element {self._replayed + run.writer.rows.count}") from None
        finally:
            try:
                if source is not None:
                    source.close()
            finally:
                run.close()
            if source is not None:
                self._conclude(forgiven)

    def _await_turn(self) -> bool:
        """Waits while another process is busy with the same pipeline. True if that one finished it."""
        run, claims = self._run, self._run.claims
        claims.stream = "0"
        while not claims.is_aloof and not run.has_failed:
            run.guarded(claims.look)
            if claims.rival(0) is not None:
                claims.pause()
            elif run.guarded(lambda: claims.take(0, EVERYTHING)) is not None:
                self.version = run.guarded(self._request.find)
                self.was_replaced = self.version is not None
                break
        return self.was_replaced

    def _resume(self, source: Source) -> tuple[list[Span], tuple[Any] | None]:
        run, request = self._run, self._request
        if not (source.is_stateful and request.reuses):
            return [], None
        folders = [f"{layout.WORK}/{key}" for key in keys.equivalents(request.fingerprint.key)]
        record = run.guarded(lambda: run.ledger.furthest_state(folders, run.journal.state_paths.append))
        if record is None:
            return [], None
        (done,) = record.units
        run.journal.place(0, done.items, done.spans)
        run.journal.base, self._replayed = done.items, sum(span.rows for span in done.spans)
        return done.spans, (decode(record.state, request.reader.resolver),)

    def _after_watched_step(self, marks: dict[str, Any]) -> None:
        self._drew += randomness.drawn_since(marks)
        if self._own_changes is None:
            now = self._request.recipe.recompute() if self._request.streams else None
            self._own_changes = set() if now is None else keys.differing(self._request.fingerprint, now)

    def _plain(self, source: Source, iterator: Iterator[Any]) -> Iterator[Any]:
        run, streams = self._run, self._request.streams
        tracker, rows, journal = run.tracker, run.writer.rows, run.journal
        count, is_stateful = 0, source.is_stateful
        while True:
            marks, tracker.active = randomness.global_marks(), True
            before, stride = count, 1 if count < _WATCHED_STEPS else count // 4
            for element in islice(iterator, stride):
                tracker.active = False
                if tracker.tested:
                    tracker.end_step()
                rows.add(element)
                if marks:
                    self._after_watched_step(marks)
                    marks = {}
                count += 1
                if is_stateful and (state := source.state()):
                    journal.mark = count, state
                if streams:
                    try:
                        yield element
                    except GeneratorExit:
                        if is_stateful and (state := source.state(force=True)):
                            journal.mark = count, state
                        raise
                tracker.active = True
            tracker.active = False
            if count - before < stride:
                return

    def _preprocessed(self, source: Source, feed: Feed) -> Iterator[Any]:
        run, request = self._run, self._request
        assert request.recipe.preprocess is not None
        generators = request.fingerprint.preprocess.generators
        computer = Computer(request.recipe.preprocess, bool(request.recipe.batch), run.writer, run.watch, generators)
        run.journal.computer, run.memory.share_reads = computer, computer.share_reads
        request.reader.resolver.include(feed.hasher.classes)
        schedule = Schedule(run, feed)
        run.progress = lambda: schedule.done
        run.show(source.length, " items")
        steps: Iterator[Item | Unit | None] = iter(schedule)
        # A daemon, such as a data loader's worker, may not start processes.
        if request.workers and not (isinstance(request.workers, int) and multiprocessing.current_process().daemon):
            from snapshot.writers.parallel import Dispatcher

            steps = self._from_workers(Dispatcher(run, schedule, source, feed).results(steps))
        if request.recipe.batch:
            yield from self._in_batches(steps, computer, source, feed, request.recipe.batch)
        else:
            yield from self._one_by_one(steps, computer, source, feed)

    def _from_workers(self, results: Iterator[Any]) -> Iterator[Item | Unit | None]:
        """Workers' results are stored units by now. Items come through only when workers cannot store them."""
        for result in results:
            if isinstance(result, str):
                self._suspect([result])
            else:
                if self._own_changes is None:
                    self._after_watched_step({})
                yield result

    def _replay(self, unit: Unit) -> Iterator[Any]:
        reader = self._request.reader
        self._replayed += sum(span.rows for span in unit.spans)
        if self._request.streams and len(unit.spans) > 2:
            for span, columns in reader.blocks.stream(unit.spans):
                yield from reader.decode(span, columns)
        elif self._request.streams:
            for span in unit.spans:
                yield from reader.copies(span)

    def _one_by_one(self, steps: Iterator[Any], computer: Computer, source: Source, feed: Feed) -> Iterator[Any]:
        run, streams, is_stateful = self._run, self._request.streams, source.is_stateful
        count, next_watched, flushed = 0, 0, time.monotonic()
        marks = randomness.global_marks()
        for step in steps:
            if type(step) is not Item:
                yield from self._replay(step) if step else ()
                marks = marks and randomness.global_marks()
                continue
            state = source.state() if is_stateful and feed.position == step.position + 1 else b""
            try:
                result = computer.call(step)
                if type(result) is GeneratorType:
                    for element in computer.expand(step, result):
                        if marks:
                            self._after_watched_step(marks)
                            marks = {}
                        if streams:
                            yield element
            except Refusal as refusal:
                subject = f"element {self._replayed + computer.rows}"
                error = refusal.error(subject)
                error.add_note(f"It was made from {describe(step)}.")
                raise error from None
            if marks:
                self._after_watched_step(marks)
                marks = {}
            if state:
                computer.drafts.attach_state(step.position, state)
            if computer.seconds > _LONG_ITEM_SECONDS and time.monotonic() - flushed > run.flush_interval:
                flushed = time.monotonic()  # The next item may hold the interpreter's lock, and stall the timer.
                run.guarded(lambda: run.journal.flush().result())
            if streams and type(result) is not GeneratorType:
                yield result
            count += 1
            if count > next_watched:
                next_watched = count if count < _WATCHED_STEPS else count + count // 4
                marks = randomness.global_marks()

    def _in_batches(
        self, steps: Iterator[Any], computer: Computer, source: Source, feed: Feed, size: int
    ) -> Iterator[Any]:
        """Stored results that lie between the items of a batch wait for it."""
        waiting: list[Item | Unit] = []
        items: list[Item] = []
        for step in _then_none(steps):
            if step is not None:
                waiting.append(step)
                if type(step) is Item:
                    items.append(feed.kept(step))
            if step is None or len(items) in (0, size) or len(waiting) - len(items) > _MAX_STEPS_BEHIND_A_BATCH:
                results: Iterator[Any] = iter(())
                if items:
                    state = source.state() if feed.position == items[-1].position + 1 else b""
                    marks = randomness.global_marks()
                    results = iter(computer.call_batch(items))
                    computer.drafts.attach_state(items[-1].position, state)
                    self._after_watched_step(marks)
                for entry in waiting:
                    if isinstance(entry, Unit):
                        yield from self._replay(entry)
                    elif self._request.streams:
                        yield next(results)
                waiting, items = [], []

    @property
    def _mentions_draws(self) -> bool:
        return self._request.fingerprint.source.draws or self._request.fingerprint.preprocess.draws

    def _suspect(self, generators: list[str]) -> None:
        """For draws seen over a long stretch, in which the threads of Dask or of an S3 client also use `random`."""
        self._drew += [name for name in generators if name != "random" or self._mentions_draws]

    def _conclude(self, forgiven: set[str] | None) -> None:
        request = self._request
        if self._run.is_forked:
            return
        if (end := request.recipe.recompute()) is not None:
            keys.reconcile(request.fingerprint, end, forgiven)
        if not request.streams or self._mentions_draws:
            self._suspect(randomness.drawn_since(self._marks))
        if self._drew:
            keys.warn_once(
                f"draws {keys.original(request.fingerprint.key)}",
                f"The cached stage draws from the global random generator of {self._drew[0]}. The draws are now "
                "frozen in the snapshot, and their seed is not in its key. Pass a seed as an argument, or draw "
                "after the cache with ds.iterate(transform=...).",
            )


def _then_none(steps: Iterator[Any]) -> Iterator[Any]:
    yield from steps
    yield None
