"""Hands items to workers in tasks of a useful size, and gives back their results in source order."""

import pickle
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeAlias

from snapshot.errors import SnapshotError, StorageError
from snapshot.formats import spans as span_lists
from snapshot.formats.inputs import FILE, UNTRUSTED, Input, InputId
from snapshot.formats.manifest import Unit
from snapshot.formats.spans import Span
from snapshot.storage import layout
from snapshot.writers.compute import describe
from snapshot.writers.feed import Feed, Source
from snapshot.writers.items import UNKNOWN, Item
from snapshot.writers.pools import WorkerPool
from snapshot.writers.run import Run
from snapshot.writers.schedule import Schedule
from snapshot.writers.worker import Failure, Outcome

_TASK_SHARE = 0.4  # Of the time between two records, which is what a kill may cost.
_OVERRUN = 2
_GROWTH = 8
_MAX_TASK_ITEMS, _MAX_TASK_BYTES = 1 << 15, 16 << 20
_RUNNING_PER_WORKER, _WAITING_PER_WORKER, _MAX_WAITING = 2, 8, 4096
_ATTEMPTS = 4
_SUSPECT_PARTS = 16

Step: TypeAlias = Item | Unit | str | None  # A string names a global generator that was drawn from.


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


def _note(inputs: dict[InputId, Input], item: Input) -> Input:
    """Adds what a worker saw. Where two saw different things, the input changed in between."""
    known = inputs.setdefault(item.identity, item)
    if known.detail:
        is_other = (known.size, known.detail) != (item.size, item.detail)
    else:
        is_other = item.kind == FILE and known.size >= 0 and (known.size, known.mtime) != (item.size, item.mtime)
    if is_other or item.size == UNTRUSTED:
        known = inputs[item.identity] = known._replace(size=UNTRUSTED)
    return known


class Dispatcher:
    def __init__(self, run: Run, schedule: Schedule, source: Source, feed: Feed) -> None:
        self._run, self._schedule, self._source, self._feed = run, schedule, source, feed
        self._least = run.request.recipe.batch or 1
        self._size, self._most = self._least, _MAX_TASK_ITEMS
        self._length = source.length
        self._queue: deque[_Task | Unit] = deque()
        self._tasks = 0  # Of the queue's entries.
        self._running: list[_Task] = []
        self._unsent = 0
        self._elements = 0
        self._news = threading.Event()
        self._pool: WorkerPool | None = None  # Started by the first item that needs it.
        run.on_close.append(self._close)
        run.memory.has_new_workers = isinstance(run.request.workers, int)

    def results(self, steps: Iterator[Item | Unit | None]) -> Iterator[Step]:
        items: list[Item] = []
        claim, due = self._schedule.claim, 0.0
        for step in steps:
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
            elif isinstance(step, Unit):
                self._queue.append(step)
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
        run, queue = self._run, self._queue
        while queue:
            self._news.clear()
            if not run.has_failed:
                self._collect()
                self._send()
            head = queue[0]
            if isinstance(head, Unit):
                self._elements += sum(span.rows for span in head.spans)
                yield queue.popleft()  # type: ignore[misc]
            elif head.outcome is not None or run.has_failed:
                queue.popleft()
                self._tasks -= 1
                run.check()
                yield from head.items if head.outcome is None else self._deliver(head, head.outcome)
            elif drain or self._unsent or self._is_full():
                self._news.wait(0.5)
            else:
                return

    def _is_full(self) -> bool:
        workers = self._pool.size if self._pool else 1
        is_busy = len(self._running) >= _RUNNING_PER_WORKER * workers
        return is_busy or self._tasks >= _WAITING_PER_WORKER * workers or len(self._queue) > _MAX_WAITING

    def _send(self) -> None:
        if not self._unsent:
            return
        run = self._run
        if self._pool is None:
            run.guarded(lambda: run.store.write(f"{run.home}/{layout.PROBE}", [], durable=False))
            self._pool = WorkerPool(run)
            run.on_close.append(self._pool.close)
        index = 0
        while self._unsent and len(self._running) < _RUNNING_PER_WORKER * self._pool.size and not run.has_failed:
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
        return _TASK_SHARE * self._run.flush_interval * (2 if self._run.store.remote else 1)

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
        run = self._run
        try:
            if not future.cancelled() and future.exception() is None and (outcome := future.result()) is not None:
                for item in outcome.shared:
                    known = _note(run.watch.shared, item)
                    _note(run.tracker.seen, known if known.size == UNTRUSTED else item)
                    run.tracker.read.add(item.identity)
                run.watch.announce(outcome.shared)
                for draft in outcome.drafts:
                    run.watch.owned.update(draft.inputs)
                    run.watch.announce(draft.inputs.values())
                    for item in draft.inputs.values():
                        _note(run.tracker.seen, item)
                run.tracker.outputs.update(outcome.outputs)
                run.tracker.scratch.update(outcome.scratch)
                if sum(draft.items for draft in outcome.drafts) == len(task.items):
                    outcome.drafts[-1].state = task.state
                run.journal.receive(outcome.drafts)
        finally:
            task.is_answered = True
            self._news.set()

    def _collect(self) -> None:
        for task in [task for task in self._running if task.is_answered]:
            if task not in self._running:
                continue
            assert task.future is not None
            error = CancelledError() if task.future.cancelled() else task.future.exception()
            if error is not None:
                self._recover(task, error)
            elif (outcome := task.future.result()) is None:
                task.needs_payload = True
                self._retry(task)
            elif outcome.storage_error:
                self._run.writer.error = StorageError(outcome.storage_error)
            else:
                self._running.remove(task)
                task.outcome = outcome
                done = sum(draft.items for draft in outcome.drafts)
                if outcome.failure is None:
                    self._resize(done, outcome.seconds)
                    self._split(task, done)

    def _retry(self, task: _Task) -> None:
        self._running.remove(task)
        task.future, task.is_answered = None, False
        self._unsent += 1

    def _recover(self, task: _Task, error: BaseException) -> None:
        assert self._pool is not None
        if not self._pool.is_loss(error):
            if isinstance(error, BrokenExecutor):
                error.add_note("Finished work is kept. This executor cannot replace a worker; workers=N and Dask can.")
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
        assert self._pool is not None
        size = min(done * self._seconds / max(seconds, 1e-6), max(_GROWTH * done, self._size), self._most)
        if self._length is not None:  # Smaller tasks toward the end, so that the workers finish together.
            size = min(size, max((self._length - self._feed.position) / (2 * self._pool.size), size / 4))
        self._size = max(int(size) // self._least, 1) * self._least
        self._schedule.least = self._size * self._pool.size

    def _deliver(self, task: _Task, outcome: Outcome) -> Iterator[Step]:
        spans: list[Span] = []
        for draft in outcome.drafts:
            span_lists.extend(spans, draft.spans or ())
        yield from outcome.drew
        yield Unit(UNKNOWN, UNKNOWN, len(task.items), outcome.seconds, spans, [])
        if outcome.failure is not None:
            self._raise(task, outcome.failure)
        self._elements += sum(span.rows for span in spans)

    def _raise(self, task: _Task, failure: Failure) -> None:
        error = pickle.loads(failure.error)
        if failure.route is not None:
            error.route = failure.route
            error = error.error(f"element {self._elements + failure.row}")
        item = task.items[failure.position - task.items[0].position]
        error.add_note(f"Raised in a worker by {'the batch that starts at ' * (self._least > 1)}{describe(item)}.")
        raise error from WorkerTraceback(f"\n{failure.text}")

    def _close(self) -> None:
        if isinstance(self._run.request.workers, int):
            return  # Our own pool is killed, and loky cannot fail a future that was cancelled.
        for task in self._running:
            if task.future is not None:
                task.future.cancel()
