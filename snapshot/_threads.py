"""Background threads that survive `fork` and interpreter shutdown, and that input tracking knows as ours."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from snapshot import _extension

T = TypeVar("T")
R = TypeVar("R")

PREFIX = "snapshot-"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CPU_THREADS = max(2, min(CORES, 8))


_this_thread = threading.local()


def on_our_thread() -> bool:
    return hasattr(_this_thread, "is_ours")


def _become_ours() -> None:
    _this_thread.is_ours = True
    _extension.pause(True)


def start(role: str, work: Callable[[], None], daemon: bool) -> threading.Thread:
    def run() -> None:
        _become_ours()
        work()

    thread = threading.Thread(target=run, name=PREFIX + role, daemon=daemon)
    thread.start()
    return thread


class Pool:
    """Threads that start on first use, and again in a forked child."""

    def __init__(self, role: str, threads: int) -> None:
        self._role = role
        self._threads = threads
        self._executor: ThreadPoolExecutor | None = None
        self._pid = 0

    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        if self._executor is None or self._pid != os.getpid():
            self._executor = ThreadPoolExecutor(self._threads, PREFIX + self._role, _become_ours)
            self._pid = os.getpid()
        try:
            return self._executor.submit(function, *args)
        except RuntimeError:  # The interpreter is exiting, and work finished so far must still be saved.
            future: Future[R] = Future()
            try:
                future.set_result(function(*args))
            except Exception as error:
                future.set_exception(error)
            return future

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None and self._pid == os.getpid():
            # The garbage collector may close an iterator from one of the threads that would be joined.
            executor.shutdown(wait=not on_our_thread(), cancel_futures=True)


def map_ahead(
    function: Callable[[T], R],
    jobs: Iterable[T],
    threads: int,
    budget: int,
    cost: Callable[[T], int] = lambda _: 1,
) -> Generator[R, None, None]:
    """Yields `function(job)` in order, working ahead on threads while the jobs in flight cost less than `budget`."""
    pool = Pool("read", threads)
    pending: deque[tuple[T, Future[R]]] = deque()
    source = iter(jobs)
    load, pid = 0, os.getpid()
    try:
        while True:
            if pid != os.getpid():  # Forked: the threads that owed these results do not exist here.
                pid = os.getpid()
                pending = deque((job, pool.submit(function, job)) for job, _ in pending)
            if load < budget:
                for job in source:
                    pending.append((job, pool.submit(function, job)))
                    load += cost(job)
                    if load >= budget:
                        break
            if not pending:
                return
            load -= cost(pending[0][0])
            yield pending.popleft()[1].result()
    finally:
        pool.close()
