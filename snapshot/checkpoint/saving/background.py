"""The save that is in flight in this process. Its failure is raised by a later call, or else ends the process."""

import atexit
import gc
import io
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

from snapshot import _threads
from snapshot._process import held


def start(folder: str, write: Callable[[], object]) -> None:
    """Once the process has begun to exit, nothing would wait for the save, so this call does."""
    with suppress(RuntimeError):  # It is too late for that.
        _wait_at_exit(os.getpid())
    if threading._SHUTTING_DOWN:  # type: ignore[attr-defined]
        write()
    else:
        held.saves[folder] = _threads.in_thread("save", write)


def wait(folder: str) -> None:
    """For any save, so that one runs at a time. It raises the failure of one to this folder, once."""
    for save in list(held.saves.values()):
        save.exception()
    own: Future[object] | None = held.saves.pop(folder, None)
    if own is not None and (error := own.exception()) is not None:
        error.add_note("This is the failure of an earlier save(wait=False).")
        raise error


@cache
def _wait_at_exit(process: int) -> None:
    """`atexit` is too late: by then thread pools are closed, and a child of `multiprocessing` never gets there."""
    threading._register_atexit(_report_failures)  # type: ignore[attr-defined]


def _report_failures() -> None:
    has_failed = False
    while held.saves:
        folder, save = held.saves.popitem()
        try:
            save.result()
        except BaseException as error:  # Also a Ctrl-C that ends the wait.
            has_failed = True
            print(f"snapshot: the last save to {folder} failed.", file=sys.stderr)
            traceback.print_exception(error)
    if has_failed and multiprocessing.parent_process() is not None:
        _exit_with_failure()
    elif has_failed:
        atexit.register(_finish_with_failure)


def _finish_with_failure() -> None:
    atexit.unregister(_finish_with_failure)
    atexit._run_exitfuncs()
    _exit_with_failure()


def _exit_with_failure() -> None:
    """Nothing but `os._exit` can change the status by now, and that writes out no buffers."""
    for value in gc.get_objects():
        if issubclass(type(value), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                value.flush()
    os._exit(1)
