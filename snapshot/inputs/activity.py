"""What each thread is doing just now, and for which pipelines. A replay needs no more of `inputs` than this."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from snapshot import _extension, _threads
from snapshot._process import held
from snapshot.formats.inputs import Input


class Downstream(Protocol):
    """A recorder, as a dataset that its pipeline reads sees it. The dataset's inputs become that pipeline's."""

    def add(self, item: Input) -> None: ...

    def note_load(self, folder: str) -> None: ...

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None: ...


class _Local(threading.local):
    def __init__(self) -> None:
        self.paused = _threads.on_our_thread()
        self.quoted: set[str] = set()  # Source files that a traceback is about to open.
        self.importing = ""  # The library that this thread was importing at its last audit event.
        self.random_mark = 0  # Of Python's global generator at that event.
        self.is_catching_up = False  # Whether it is in such an event, collecting the extension's notes.
        self.host = ""  # The name that it last looked up.


local = _Local()


@contextmanager
def paused() -> Iterator[None]:
    """What this thread reads meanwhile is the library's own business."""
    before, before_in_c, local.paused = local.paused, _extension.pause(True), True
    try:
        yield
    finally:
        local.paused = before
        _extension.pause(before_in_c)


def downstream() -> list[Downstream]:
    """The recorders of the pipelines that may be reading a dataset on this thread just now."""
    if not held.recorders:
        return []
    with paused():
        return [recorder for recorder in held.recorders.copy() if recorder.crew.reads_datasets_here()]
