"""Which threads are working for a pipeline."""

import threading
import weakref
from types import FrameType

from snapshot.inputs import callers
from snapshot.inputs.activity import local


class Crew:
    """The thread that drives a pass, and those that help it."""

    def __init__(self) -> None:
        self.is_in_step = False  # Whether the pipeline has control, and not the library or the consumer.
        self._driver: threading.Thread | None = None
        self._born: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()  # To the crew?

    def begin(self, owns_thread: bool) -> None:
        """This thread drives. With `owns_thread` it is a worker's, and other crews keep off it."""
        self._driver = local.thread
        if owns_thread:
            local.crew = self

    def end(self) -> None:
        self.is_in_step = False
        if local.crew is self:
            local.crew = None

    def note_birth(self, child: threading.Thread, frame: FrameType) -> None:
        self._born[child] = self.includes(frame)

    def includes(self, frame: FrameType, writes: bool = False) -> bool:
        """Whether this thread is working for the pipeline. In doubt its reads count, and its writes do not."""
        thread = local.thread
        if thread is self._driver:
            return self.is_in_step
        if local.crew is not None:
            return False
        if self._born.get(thread) or (self.is_in_step and (not writes or callers.is_driven(frame))):
            return True
        # A pool that was there before the pass may be working ahead for it.
        return (self.is_in_step or thread not in self._born) and callers.is_in_a_pool(frame)
