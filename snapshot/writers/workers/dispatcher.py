"""Hands items to workers in tasks of a useful size, and gives back their results in source order."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeAlias

from snapshot.errors import SnapshotError, StorageError, UsageError
from snapshot.formats import spans as span_lists
from snapshot.formats.inputs import BLIND_SPOT, Input
from snapshot.formats.manifest import Unit
from snapshot.formats.spans import Span
from snapshot.inputs import blind_spots
from snapshot.inputs.recording.recorder import Recorder
from snapshot.inputs.recording.reports import take_in
from snapshot.writers.pipeline.failures import describe
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item
from snapshot.writers.pipeline.feeding.record_feed import with_values
from snapshot.writers.pipeline.feeding.source import Source
from snapshot.writers.pipeline.states import StateChanges
from snapshot.writers.reuse.journal import Journal
from snapshot.writers.shards.health import Health
from snapshot.writers.sharing.schedule import HeldResult, Schedule
from snapshot.writers.workers.pool import WorkerPool
from snapshot.writers.workers.worker import Outcome, Stop

_TASK_SHARE = 0.4  # Of the time between two records, which is what a kill may cost.
_OVERRUN = 2  # A task that takes so many times its planned time returns what it has.
_GROWTH = 8  # A few quick items prove little about the next ones.
_MAX_TASK_ITEMS, _MAX_TASK_BYTES = 1 << 15, 16 << 20  # Its items wait in the driver's memory.
_ROUNDS = 8
_RUNNING_PER_WORKER = 2  # So that a worker never waits for its next task.
_WAITING_PER_WORKER, _MAX_WAITING = 8, 4096  # Tasks, and all entries, that may queue behind a slow one.
_ATTEMPTS = 4  # A worker may die for reasons of its own, but hardly so often on one item.
_SUSPECT_PARTS = 16  # A task that keeps killing workers is cut into so many, to find the item in few rounds.

Step: TypeAlias = Item | Unit | None


class WorkerTraceback(Exception):
    """Shows, as the cause of an error, where it happened in the worker."""


@dataclass(eq=False)
class _Task:
    items: list[Item]
    state: bytes = b""
    future: Future[Outcome | None] | None = None
    outcome: Outcome | None = None
    is_answered: bool = False
    needs_payload: bool = False
    losses: int = 0
    limit: int = _MAX_TASK_ITEMS  # Items to send at once, while searching for one that kills its worker.


class Intake:
    """Takes what workers have finished into the build, on any thread."""

    def __init__(self, recorder: Recorder, journal: Journal, health: Health, changes: StateChanges) -> None:
        self._recorder, self._journal, self.health, self._changes = recorder, journal, health, changes
        self._blind_spots: deque[Input] = deque()
        self._lacks: tuple[str, ...] = ()

    def check(self) -> None:
        """Raises if the workers compute with other values than this process would."""
        if self._lacks:
            raise UsageError(blind_spots.refusal(self._lacks[0], self._recorder.inspector.vouching.trust))

    def take_blind_spots(self) -> list[Input]:
        """Those that have come since the last call."""
        return [self._blind_spots.popleft() for _ in range(len(self._blind_spots))]

    def receive(self, outcome: Outcome) -> None:
        if outcome.inputs is not None:
            take_in(self._recorder, outcome.inputs, (item for d in outcome.drafts for item in d.inputs.values()))
            self._blind_spots.extend(item for item in outcome.inputs.shared if item.kind == BLIND_SPOT)
            self._lacks += self._recorder.inspector.vouching.untrusted(
                spot for spot in self._recorder.blind_spots if blind_spots.tells_of(spot, blind_spots.WORKERS_LACK)
            )
        if self._lacks:  # A serial run would take these results for its own.
            return
        self._changes.include(outcome.changes)
        self._journal.doubted += outcome.doubted
        self._journal.receive(outcome.drafts)


class Dispatcher:
    def __init__(
        self,
        pool: WorkerPool,
        intake: Intake,
        schedule: Schedule,
        source: Source,
        feed: Feed,
        record_interval: Callable[[], float],
    ) -> None:
        self._pool, self._intake, self._health = pool, intake, intake.health
        self._schedule, self._source, self._feed, self._record_interval = schedule, source, feed, record_interval
        self._least = pool.setup.recipe.batch or 1
        self._size, self._most = self._least, _MAX_TASK_ITEMS  # Items in the next task, and in any.
        self._length = source.length
        self._queue: deque[_Task | HeldResult] = deque()
        self._tasks = self._held_items = 0  # In the queue.
        self._running: list[_Task] = []
        self._unsent = 0
        self._elements = 0
        self._news = threading.Event()
        self._has_sent = False
        if pool.setup.recipe.concurrency > 1:
            self._resize(0, 0.0)

    def results(self) -> Iterator[Step]:
        items: list[Item] = []
        claim, due = self._schedule.claim, 0.0
        for step in self._schedule:
            continues = type(step) is Item and claim is self._schedule.claim
            if items and not (continues and step.position == items[-1].position + 1):  # type: ignore[union-attr]
                self._enqueue(items)
                items = []
                yield from self._advance(drain=False)
            if type(step) is Item:
                claim = self._schedule.claim
                if not items:
                    due = monotonic() + self._seconds  # A slow source must not hold up the pass for a full task.
                items.append(self._feed.kept(step))
                if len(items) < self._size and (monotonic() < due or len(items) % self._least):
                    continue
                self._enqueue(items)
                items = []
            elif isinstance(step, HeldResult):
                self._queue.append(step)
                self._held_items += len(step.match.items)
            yield from self._advance(drain=step is None)
            if step is None:
                yield None
        if items:
            self._enqueue(items)
        yield from self._advance(drain=True)

    def _enqueue(self, items: list[Item]) -> None:
        is_last_pulled = self._feed.position == items[-1].position + 1
        self._queue.append(_Task(items, self._source.state() if is_last_pulled else b""))
        self._tasks += 1
        self._unsent += 1

    def _advance(self, drain: bool) -> Iterator[Step]:
        """Gives what is ready, and waits while there is no room for more work."""
        queue = self._queue
        while queue:
            self._news.clear()
            if not self._health.has_failed:
                self._collect()
                self._send()
            head = queue[0]
            if isinstance(head, HeldResult):
                yield from self._release(head)
            elif head.outcome is not None or self._health.has_failed:
                queue.popleft()
                self._tasks -= 1
                self._health.report()
                yield from with_values(head.items) if head.outcome is None else self._deliver(head, head.outcome)
            elif drain or self._unsent or self._is_full():
                self._news.wait(0.5)
            else:
                return

    def _release(self, held: HeldResult) -> Iterator[Unit]:
        """The head of the queue becomes a task if those before it have changed the state."""
        self._held_items -= len(held.match.items)
        if (unit := self._schedule.release(held)) is None:
            self._queue[0] = _Task(held.match.items)
            self._tasks += 1
            self._unsent += 1
        else:
            self._queue.popleft()
            self._elements += sum(span.rows for span in unit.spans)
            yield unit

    def _is_full(self) -> bool:
        workers = self._pool.size if self._has_sent else 1
        is_busy = len(self._running) >= _RUNNING_PER_WORKER * workers
        most_tasks = _WAITING_PER_WORKER * workers
        holds_too_much = len(self._queue) > _MAX_WAITING or self._held_items > most_tasks * self._most
        return is_busy or self._tasks >= most_tasks or holds_too_much

    def _send(self) -> None:
        if not self._unsent:
            return
        if not self._has_sent:
            self._has_sent, setup = True, self._pool.setup
            self._health.attempt(lambda: setup.store.write(setup.probe, [], durable=False))
        index = 0
        while (
            self._unsent and len(self._running) < _RUNNING_PER_WORKER * self._pool.size and not self._health.has_failed
        ):
            task = self._queue[index]
            if isinstance(task, _Task) and task.future is None:
                if task.losses > 1 and self._running:
                    return  # A suspect runs alone, so that no other task is blamed for a crash.
                self._split(task, max(min(task.limit, self._size), self._least))
                task.future, sent = self._pool.submit(task.items, _OVERRUN * self._seconds, task.needs_payload)
                task.future.add_done_callback(partial(self._answered, task))
                self._most = max(min(_MAX_TASK_BYTES * len(task.items) // sent, _MAX_TASK_ITEMS), 1)
                self._running.append(task)
                self._unsent -= 1
                if task.losses > 1:
                    return
            index += 1

    @property
    def _seconds(self) -> float:
        return _TASK_SHARE * self._record_interval() * (2 if self._pool.setup.store.remote else 1)

    def _split(self, task: _Task, count: int) -> None:
        if count < len(task.items):
            rest = _Task(task.items[count:], task.state)
            if task.outcome is None:
                rest.losses, rest.limit = task.losses, task.limit
            task.items, task.state = task.items[:count], b""
            self._queue.insert(self._queue.index(task) + 1, rest)
            self._tasks += 1
            self._unsent += 1

    def _answered(self, task: _Task, future: Future[Outcome | None]) -> None:
        """On the executor's thread, so that finished work is recorded even while the consumer is busy."""
        try:
            if not future.cancelled() and future.exception() is None and (outcome := future.result()) is not None:
                if sum(draft.items for draft in outcome.drafts) == len(task.items):
                    outcome.drafts[-1].state = task.state
                self._intake.receive(outcome)
        finally:
            task.is_answered = True
            self._news.set()

    def _collect(self) -> None:
        for task in [task for task in self._running if task.is_answered]:
            if task not in self._running:
                continue
            self._intake.check()
            assert task.future is not None
            error = CancelledError() if task.future.cancelled() else task.future.exception()
            if error is not None:
                self._recover(task, error)
            elif (outcome := task.future.result()) is None:
                task.needs_payload = True
                self._retry(task)
            elif outcome.storage_error:
                self._health.error = StorageError(outcome.storage_error)
            else:
                self._running.remove(task)
                task.outcome = outcome
                done = sum(draft.items for draft in outcome.drafts)
                if outcome.stop is None:
                    self._resize(done, outcome.seconds)
                    self._split(task, done)

    def _retry(self, task: _Task) -> None:
        self._running.remove(task)
        task.future, task.is_answered = None, False
        self._unsent += 1

    def _recover(self, task: _Task, error: BaseException) -> None:
        if not self._pool.is_loss(error):
            if isinstance(error, BrokenExecutor):
                error.add_note("Finished work is kept. This executor cannot replace a worker; workers=N can.")
            raise error
        self._pool.restart()
        for lost in [other for other in self._running if other.is_answered and other.future is not None]:
            if lost.future is not None and (lost.future.cancelled() or lost.future.exception() is not None):
                lost.losses += 1
                if lost.losses > 1 and len(lost.items) > self._least:
                    lost.losses, lost.limit = 2, max(len(lost.items) // _SUSPECT_PARTS // self._least, 1) * self._least
                self._retry(lost)
        if task.losses >= _ATTEMPTS:
            raise SnapshotError(
                f"A worker died {task.losses} times, lately on {describe(task.items[0])}. It may be running out of "
                "memory or crashing in native code; run with workers=0 to see. Finished work is kept."
            ) from error

    def _resize(self, done: int, seconds: float) -> None:
        size = min(done * self._seconds / max(seconds, 1e-6), max(_GROWTH * done, self._size), self._most)
        if self._length is not None:  # Smaller tasks toward the end, so that the workers finish together.
            size = min(size, max((self._length - self._feed.position) / (2 * self._pool.size), size / 4))
        if (concurrency := self._pool.setup.recipe.concurrency) > 1:
            size = max(size, self._size_for_overlap(concurrency * self._least))
        self._size = max(int(size) // self._least, 1) * self._least
        self._schedule.least = self._size * self._pool.size

    def _size_for_overlap(self, in_flight: int) -> float:
        """A task ends with its slowest call, so it needs several rounds of them to keep its worker busy."""
        size = min(_ROUNDS * in_flight, max(self._most, in_flight))
        return size if self._length is None else min(size, max(self._length / self._pool.size, 1))

    def _deliver(self, task: _Task, outcome: Outcome) -> Iterator[Step]:
        spans: list[Span] = []
        for draft in outcome.drafts:
            if outcome.stop is not None and draft.position > outcome.stop.position:
                break
            span_lists.extend(spans, draft.spans or ())
        self._schedule.state_of_workers = outcome.state
        yield Unit(UNKNOWN, UNKNOWN, len(task.items), outcome.seconds, spans, [])
        for draft in outcome.drafts:
            if draft.failure is not None:
                self._schedule.first_items.note_failure(draft.position, partial(pickle.loads, outcome.skipped_error))
            for failure in draft.skipped:
                row = task.items[draft.position - task.items[0].position].value.first + failure.position
                self._schedule.first_items.note_failure(row, partial(pickle.loads, outcome.skipped_error))
        if outcome.stop is not None:
            self._raise(task, outcome.stop)
        self._elements += sum(span.rows for span in spans)

    def _raise(self, task: _Task, failure: Stop) -> None:
        error = pickle.loads(failure.error)
        if failure.route is not None:
            error.route = failure.route
            error = error.error(f"element {self._elements + failure.row}")
        item = task.items[failure.position - task.items[0].position]
        if not any(note.startswith("Raised by") for note in getattr(error, "__notes__", ())):
            culprit = f"the batch that starts at {describe(item)}" if self._least > 1 else describe(item)
            error.add_note(f"Raised by {culprit}.")
        raise error from WorkerTraceback(f"\n{failure.text}")
