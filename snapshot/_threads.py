"""Background threads that survive `fork` and interpreter shutdown, and that input tracking knows as ours."""

import atexit
import gc
import os
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from snapshot._running import PAUSED, here

T = TypeVar("T")
R = TypeVar("R")

PREFIX = "snapshot-"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CPU_THREADS = max(2, min(CORES, 8))

# The garbage collector calls these with its phase and a new dict. A callback written in Python would run signal
# handlers, and whatever they raise there is lost.
_phases = OrderedDict.fromkeys(["start", "stop"])  # The present one is last.
_latest: dict[str, object] = {}  # Each phase's last dict,
_latest_here = threading.local()  # and its last on this thread.
_CALLBACKS: list[Any] = [partial(setattr, _latest_here), _latest.__setitem__, _phases.move_to_end]


def is_collecting_garbage() -> bool:
    """Then this thread may be anywhere, and hold any lock, so it must not wait. Known once a thread has started.

    Other threads go on running while a finalizer does, and are not collecting.
    """
    return list(_phases)[-1] == "start" and getattr(_latest_here, "start", None) is _latest["start"]


def _follow_the_collector() -> None:
    gc.callbacks.extend(callback for callback in _CALLBACKS if callback not in gc.callbacks)


@atexit.register
def _leave_the_collector() -> None:
    """Under gevent, a thread's own values cannot be set while the interpreter is taken apart."""
    for callback in _CALLBACKS:
        if callback in gc.callbacks:
            gc.callbacks.remove(callback)


def on_our_thread() -> bool:
    return here().is_ours


def _become_ours() -> None:
    here().is_ours = True
    here().attend(PAUSED)


def start(role: str, work: Callable[[], None], daemon: bool) -> threading.Thread:
    def run() -> None:
        _become_ours()
        work()

    _follow_the_collector()
    thread = threading.Thread(target=run, name=PREFIX + role, daemon=daemon)
    thread.start()
    return thread


def in_thread(role: str, work: Callable[[], R]) -> Future[R]:
    """The thread does not keep the process alive."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start(role, run, daemon=True)
    return future


class Pool:
    """Threads that start on first use, and again in a forked child."""

    def __init__(self, role: str, threads: int) -> None:
        self._role = role
        self._threads = threads
        self._executor: ThreadPoolExecutor | None = None
        self._pid = 0
        self._is_finalizing = sys.is_finalizing  # By then this module's names may be gone.

    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        if self._executor is None or self._pid != os.getpid():
            _follow_the_collector()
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
        if executor is not None and not self._is_finalizing() and self._pid == os.getpid():
            # An iterator may be dropped on one of the threads that would be joined.
            executor.shutdown(wait=not on_our_thread() and not is_collecting_garbage(), cancel_futures=True)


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
