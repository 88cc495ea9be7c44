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
def reporting(listener: Listener, is_only_chance: bool = False) -> Iterator[None]:
    """With `is_only_chance` it is not made again if the program interrupts it, as a time limit does, and goes on."""
    with paused():
        try:
            yield
        except (KeyboardInterrupt, SystemExit):  # The pass ends, and its finished work must stay in use.
            raise
        except BaseException as error:
            if isinstance(error, Exception) and is_our_failure(error):
                listener.failed(describe(error))
                return
            if is_only_chance:
                listener.failed(f"interrupted by {type(error).__name__}")
            raise
