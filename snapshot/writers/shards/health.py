"""Whether a build can still store what it computes."""

from collections.abc import Callable
from typing import TypeVar

from snapshot._signals import is_from_a_handler
from snapshot.errors import StorageError, warn
from snapshot.inputs.activity import paused
from snapshot.storage.base import Store, redact

T = TypeVar("T")


class Health:
    """Any thread may set `error`. From then on nothing more is stored, and the caller's thread reports it."""

    def __init__(self, store: Store, carries_on: bool) -> None:
        """A build that `carries_on` has a consumer, who gets the elements all the same."""
        self._store, self._carries_on = store, carries_on
        self._is_reported = False
        self.error: BaseException | None = None

    @property
    def has_failed(self) -> bool:
        return self.error is not None

    def give_up(self, reason: str) -> None:
        """Stops the storing, with no report."""
        self.error, self._is_reported = OSError(reason), True

    def attempt(self, operation: Callable[[], T]) -> T | None:
        """Does something with the store on the caller's thread. None if that fails, or if something has before."""
        if self.error is None:
            try:
                with paused():
                    return operation()
            except OSError as error:
                if is_from_a_handler(error):
                    raise
                self.error = error
        self.report()
        return None

    def report(self) -> None:
        """After a failure: warns once if the build carries on, and else raises."""
        error = self.error
        if error is None or self._is_reported:
            return
        if not isinstance(error, OSError):
            raise error
        message = f"Cannot write the snapshot at {self._store.where()}: {redact(str(error))}."
        if not self._carries_on:
            remedy = "Make room or restore access, and run again; finished work is kept."
            raise StorageError(f"{message} {remedy}") from error
        self._is_reported = True
        warn(f"{message} This pass carries on without caching.")
