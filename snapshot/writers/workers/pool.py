"""Gets jobs to an executor, ours or the user's, and the build's setup to each of its workers once."""

import os
import threading
import time
import weakref
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from snapshot import _threads, libraries
from snapshot._copies import as_given
from snapshot._process import learned
from snapshot.errors import UsageError
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.memory import program
from snapshot.inputs.code import set_by_script
from snapshot.keys import imports
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins.locating import Importable
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.workers import shipping, worker
from snapshot.writers.workers.setup import Setup, prepare
from snapshot.writers.workers.worker import Assignment, Outcome

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_COLLECT_SECONDS = 3.0
_RECOUNT_SECONDS = 5.0  # Counting a cluster's workers is a request to its scheduler.


class WorkerPool:
    """Nothing is started or sent before the first `submit`."""

    def __init__(self, workers: Any, setup: Setup, fingerprint: Fingerprint) -> None:
        self.setup, self._walker = setup, fingerprint.preprocess
        # Workers end with the thread that starts them, and the caller's may hand the pass to another and end.
        self._starter = _threads.Pool("start", 1)
        self._modules = fingerprint.preprocess.modules | fingerprint.source.modules
        self._token, self._attempts = os.urandom(8).hex(), 0
        self._own = workers if isinstance(workers, int) else 0
        self._executor: Executor | None = None if self._own else workers
        self._cluster = libraries.Cluster(workers)
        self._has_workers = False
        self._count, self._counted = self._own, -_RECOUNT_SECONDS
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        if not self._own:
            learned.worker_setups[self._token] = setup  # For workers that are threads, or forks, of this process.

    @property
    def size(self) -> int:
        if not self._own and time.monotonic() - self._counted > _RECOUNT_SECONDS:
            with paused():
                threads = self._cluster.count_threads()
            self._has_workers = threads > 0
            self._count = threads or getattr(self._executor, "_max_workers", _threads.CORES)
            self._counted = time.monotonic()
        return self._count

    @cached_property
    def _payload(self) -> bytes:
        try:
            text, modules = program.as_loaded(), Importable(imports.importable(self._walker)).modules
            assigned = self._sendable(set_by_script.assigned_values(text, modules))
            tables = self._sendable(set_by_script.filled_tables(text))
            return shipping.pack(self.setup, self._walker, self._modules, assigned, tables)
        except Exception as error:
            raise UsageError(
                f"`preprocess` cannot be sent to workers: {error}. "
                "Open such objects inside the function, or use workers=0."
            ) from error

    def _sendable(self, values: set_by_script.Values) -> set_by_script.Values:
        return {place: value for place, value in values.items() if shipping.can_send(value, self._modules)}

    def submit(self, items: list[Item], seconds: float, with_payload: bool) -> tuple[Future[Outcome | None], int]:
        """The future, and about how many bytes the items take."""
        with paused():
            return self._submit(items, seconds, with_payload)

    def _submit(self, items: list[Item], seconds: float, with_payload: bool) -> tuple[Future[Outcome | None], int]:
        try:
            fields = shipping.dumps(list(map(_fields_of, items)), self._modules)
        except Exception as error:
            raise UsageError(f"Source items cannot be sent to workers: {error}. Yield plain values.") from error
        payload: Any = self._payload if with_payload else None
        if self._has_workers:  # Else it waits in the queue, and a cluster may grow for it.
            payload = self._cluster.broadcast(self._payload)
        if self._executor is None:
            import loky

            limits = _limits_for(self._own)
            start = self._token, self._payload, os.getpid()
            self._executor = loky.ProcessPoolExecutor(self._own, initializer=prepare, initargs=start, env=limits)
        self._attempts += 1
        future: Future[Outcome | None]
        try:
            send = partial(
                self._executor.submit, worker.run, Assignment(self._token, self._attempts, fields, seconds), payload
            )
            future = self._starter.submit(send).result() if self._own else send()
        except BrokenExecutor as error:
            (future := Future()).set_exception(error)
        self._futures.add(future)
        return future, len(fields)

    def is_loss(self, error: BaseException) -> bool:
        """Whether a job was lost with its worker, and can be tried again."""
        if isinstance(error, BrokenExecutor):
            return bool(self._own)
        return isinstance(error, CancelledError) or self._cluster.has_lost_task(error)

    def restart(self) -> None:
        if self._own and (executor := self._executor) is not None:
            self._executor = None
            executor.shutdown(wait=True, kill_workers=True)  # type: ignore[call-arg]

    def _collect_answers(self) -> None:
        """Asks workers that have calls in flight for those that have ended. Each task's callback takes them in."""
        with paused(), suppress(OSError):
            self.setup.store.remove(self.setup.probe)
        deadline = time.monotonic() + _COLLECT_SECONDS
        for future in list(self._futures):
            is_taken_in = threading.Event()
            future.add_done_callback(partial(_set, is_taken_in))
            is_taken_in.wait(max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        if self.setup.recipe.concurrency > 1 and not all(future.done() for future in list(self._futures)):
            self._collect_answers()
        for future in () if self._own else list(self._futures):  # loky cannot fail a future that was cancelled.
            future.cancel()
        self.restart()
        self._starter.close()
        self._cluster.close()
        learned.worker_setups.pop(self._token, None)


def _limits_for(workers: int) -> dict[str, str]:
    """Variables for each of our own workers, unless the user has set them."""
    limits = dict.fromkeys(_THREAD_LIMITS, str(max(_threads.CORES // workers, 1)))
    limits["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"  # A large batch is no leak, and a restart loads everything again.
    return {name: value for name, value in limits.items() if name not in os.environ}


def _fields_of(item: Item) -> tuple[Any, ...]:
    if item.spares:
        item = item._replace(value=as_given(item.value, item.spares, source_goes_on=True), spares=())
    return tuple(item)


def _set(event: threading.Event, _: Future[Any]) -> None:
    event.set()
