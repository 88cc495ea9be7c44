"""The ways of seeing what a pipeline touches. Each is an `Observer`; they run only while some pass computes."""

from types import FrameType
from typing import Any, NamedTuple, Protocol

from snapshot.inputs.stamps import Stamp

WRITE, APPEND, ASSIGN = -1, -2, -3  # Uses of a path and of a variable, beside the kinds of input in `formats.inputs`.


class Actor(NamedTuple):
    """Who did something. The extension knows the thread, but not the frame."""

    thread: int
    frame: FrameType | None


class Listener(Protocol):
    """What an observer reports to."""

    def is_interested(self, actor: Actor) -> bool:
        """Whether the thread works for any pipeline. It spares an observer the work of a report."""

    def touched(self, actor: Actor, kind: int, name: str, stamp: Stamp | None = None) -> None:
        """A `stamp` is what the call found, with a mode of 0 for nothing. Without one the path is looked at now."""

    def got_code(self, actor: Actor, module: str, path: str, member: str = "") -> None:
        """From the user's `module`, whose file is `path`: all of it, or one `member`."""

    def ran(self, actor: Actor, deed: str, words: list[str], folder: str = "") -> None:
        """Another process was given work, with a command line of these `words`."""

    def connected(self, actor: Actor, address: str, url: str = "") -> None:
        """To "host:port". The `url` is what was wanted there, if that is known, or "*" for any of a file system."""

    def missed(self, actor: Actor, deed: str) -> None:
        """C code did something that cannot be followed."""

    def drew_idly(self, before: int, after: int) -> None:
        """A global random generator went from one mark to the other by a draw that cannot reach the elements."""

    def thread_started(self, actor: Actor, target: Any) -> None: ...

    def importing(self) -> None:
        """Modules may have been loaded, or are about to be."""

    def collect(self) -> None:
        """Has the extension report what is waiting, so that reports come in order."""


class Observer(Protocol):
    """It changes no call's result, and reports nothing while `activity.local.paused` is set."""

    def start(self, listener: Listener) -> None: ...

    def stop(self) -> None: ...
