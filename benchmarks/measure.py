"""Timing and memory, and running a measurement in a process of its own."""

import ctypes
import gc
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function, *arguments):
    with process() as pool:
        return pool.submit(function, *arguments).result()


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def medians(runs, **actions):
    """Takes turns, so that a noisy moment falls on all alike. Each action returns its own figure."""
    rounds = [{name: action() for name, action in actions.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in actions}


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


class Peak:
    """Resident memory above what there was at the start, mapped files included. Linux only."""

    def __init__(self):
        gc.collect()
        if "snapshot" in sys.modules:  # What earlier passes left would hide what this one needs.
            sys.modules["snapshot._memory"]._lent.clear()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        self._start = _status("VmRSS")

    @property
    def megabytes(self):
        return (_status("VmHWM") - self._start) / 1e6


def table(title, head, rows):
    def cell(value):
        return (
            "-"
            if value is None
            else value
            if isinstance(value, str)
            else f"{value:,.0f}"
            if value >= 100
            else f"{value:.3g}"
        )

    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in ([title, *head], *rows)]
    print("", lines[0], "|---|" + "--:|" * len(head), *lines[1:], sep="\n", flush=True)
