"""Keeps a report, which runs inside the program's own call, from changing what that call does."""

from collections.abc import Iterator
from contextlib import contextmanager

from snapshot._signals import is_from_a_handler
from snapshot.errors import SnapshotError
from snapshot.inputs.activity import paused
from snapshot.inputs.observers import Listener


def is_our_failure(error: Exception) -> bool:
    """Not so what the program has thrown in, from a signal handler or from another thread."""
    if isinstance(error, TimeoutError) and error.errno is None:
        return False
    return (type(error).__module__ == "builtins" or isinstance(error, SnapshotError)) and not is_from_a_handler(error)


def describe(error: Exception) -> str:
    """It is stored, so it leaves out any text that the program may have put there."""
    return type(error).__name__ + (f": {error.strerror}" if isinstance(error, OSError) and error.strerror else "")


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    with paused():
        try:
            yield
        except Exception as error:
            if not is_our_failure(error):
                raise
            listener.failed(describe(error))
