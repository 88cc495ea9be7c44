"""Which pipelines are being tracked just now, and what each thread is doing. A replay needs no more of tracking."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

from snapshot import _threads
from snapshot.formats.inputs import Input


class Reader(Protocol):
    """A tracker, as a dataset that its pipeline reads sees it."""

    def concerns(self, frame: FrameType) -> bool: ...

    def add(self, item: Input) -> None: ...

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None: ...


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.paused = _threads.on_our_thread()
        self.owner: Reader | None = None  # Of a worker's thread.
        self.quoted: set[str] = set()  # Source files that a traceback is about to open.


local = _Local()
running: list[Any] = []  # The trackers. Loop over a copy, since another thread may start or stop one.


@contextmanager
def paused() -> Iterator[None]:
    """What this thread reads meanwhile is the library's own business."""
    before, local.paused = local.paused, True
    try:
        yield
    finally:
        local.paused = before


def readers() -> list[Reader]:
    """The pipelines for which this thread is working just now."""
    return [tracker for tracker in running.copy() if tracker.concerns(sys._getframe())]
