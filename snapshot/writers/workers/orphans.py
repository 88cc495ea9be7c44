"""Keeps a process of our own pool from outliving its driver."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

from snapshot import _threads

_PR_SET_PDEATHSIG = 1


def end_with(driver: int) -> None:
    """Linux ends the worker even if it is stuck in C, once the thread that started it has ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    _threads.start("orphan", lambda: _follow(driver), daemon=True)


def _follow(driver: int) -> None:
    if sys.platform == "win32":  # There a process keeps its parent's number after the parent has died.
        import _winapi

        with suppress(OSError):
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, driver), _winapi.INFINITE)
    else:
        while os.getppid() == driver:
            time.sleep(0.25)
    os._exit(1)
