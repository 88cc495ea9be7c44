"""What each thread is doing just now, and for which pipelines. A replay needs no more of `inputs` than this."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from snapshot import _threads
from snapshot._process import held
from snapshot.formats.inputs import Input


class Downstream(Protocol):
    """A recorder, as a dataset that its pipeline reads sees it. The dataset's inputs become that pipeline's."""

    def add(self, item: Input) -> None: ...

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None: ...


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.paused = _threads.on_our_thread()
        self.crew: Any = None  # Set on a worker's thread, which works for that one pipeline.
        self.quoted: set[str] = set()  # Source files that a traceback is about to open.


local = _Local()


@contextmanager
def paused() -> Iterator[None]:
    """What this thread reads meanwhile is the library's own business."""
    before, local.paused = local.paused, True
    try:
        yield
    finally:
        local.paused = before


def downstream() -> list[Downstream]:
    """The recorders of the pipelines for which this thread is working just now."""
    return [recorder for recorder in held.recorders.copy() if recorder.crew.includes(sys._getframe())]
