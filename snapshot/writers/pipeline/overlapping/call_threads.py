"""The threads on which calls of `preprocess` overlap."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

from snapshot.inputs.activity import paused
from snapshot.writers.pipeline.overlapping.awaiting import CANCELLERS


class CallThreads:
    """Runs so many jobs at once, in the order given. Its own threads do not keep the process alive."""

    def __init__(self, count: int, executor: Executor | None = None) -> None:
        """With an `executor` it borrows that one's threads."""
        self._missing, self._executor = count, executor
        self._started = 0
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._cancellers: set[Callable[[], None]] = set()
        self._is_closed = False

    def submit(self, job: Callable[[], None]) -> None:
        """The job must not raise. It has the caller's context variables."""
        context = contextvars.copy_context()
        context.run(CANCELLERS.set, self._cancellers)
        work = partial(self._run, context, job)
        with paused():
            if self._executor is not None:
                self._executor.submit(work)
                return
            self._jobs.put(work)
            if self._missing and not self._idle.acquire(blocking=False):
                threading.Thread(target=self._serve, name="snapshot call", daemon=True).start()
                self._missing -= 1
                self._started += 1

    def _run(self, context: contextvars.Context, job: Callable[[], None]) -> None:
        if not self._is_closed:
            context.run(job)

    def _serve(self) -> None:
        while (work := self._jobs.get()) is not None:
            work()
            del work  # It holds an item and its result.
            self._idle.release()

    def close(self) -> None:
        """Cancels the tasks of async calls. Any other call runs to its end, and nothing waits for that."""
        self._is_closed = True
        for cancel in self._cancellers.copy():
            cancel()
        for _ in range(self._started):
            self._jobs.put(None)
