"""Dask."""

from typing import Any

from snapshot.libraries.interface import Hook, Library, Meaning


class Cluster:
    """What an executor of Dask offers beyond the standard interface. For any other, there are no workers to count."""

    def __init__(self, executor: Any) -> None:
        self._client = getattr(executor, "_client", None)
        self._scattered: Any = None

    def count_threads(self) -> int:
        return 0 if self._client is None else sum(self._client.nthreads().values())

    def broadcast(self, payload: bytes) -> Any:
        """What stands for `payload` as the argument of a task, once every worker has it."""
        assert self._client is not None
        if self._scattered is None or self._scattered.status != "finished":
            self._scattered = self._client.scatter(payload, broadcast=True, hash=False)
        return self._scattered

    def close(self) -> None:
        self._scattered = None

    @staticmethod
    def has_lost_task(error: BaseException) -> bool:
        return type(error).__name__ in ("KilledWorker", "FutureCancelledError")


LIBRARY = Library(
    hooks=tuple(
        Hook("distributed.client", f"Client.{name}", Meaning.GIVES_WORK)
        for name in ("_graph_to_futures", "submit", "map")
    ),
    plumbing=("dask", "distributed"),
)
