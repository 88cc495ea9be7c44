"""The ways of seeing what a pipeline touches. Each is an `Observer`; they run only while some pass computes."""

from types import FrameType
from typing import Protocol

WRITE, ASSIGN = -1, -2  # Uses of a path and of a variable, beside the kinds of input in `formats.inputs`.


class Listener(Protocol):
    """What an observer reports to, on the thread that acted. `frame` is the one that did."""

    def is_interested(self, frame: FrameType) -> bool:
        """Whether this thread works for any pipeline. It spares an observer the work of a report."""

    def touched(self, kind: int, name: str, frame: FrameType) -> None: ...

    def thread_started(self, target: object, frame: FrameType) -> None: ...


class Observer(Protocol):
    """It changes no call's result, and reports nothing while `activity.local.paused` is set."""

    def start(self, listener: Listener) -> None: ...

    def stop(self) -> None: ...
