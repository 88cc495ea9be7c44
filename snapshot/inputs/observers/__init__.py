"""The ways of seeing what a pipeline touches. Each is an `Observer`; they run only while some pass computes."""

from types import FrameType
from typing import Any, NamedTuple, Protocol

from snapshot.inputs.checking.stamps import Stamp

# Uses of a path and of a variable, beside the kinds of input in `formats.inputs`.
WRITE, APPEND, ASSIGN = -1, -2, -3
RESOLVE = -4  # It asked where the links in a path lead.
WALK = -5  # It went through all below a folder.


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

    def fetching(self, actor: Actor, url: str) -> None:
        """A reader has been given this URL."""

    def reading_from(self, actor: Actor, system: Any, path: str) -> None:
        """An fsspec file system is about to look at that path."""

    def logging_in(self, actor: Actor, cls: Any, arguments: tuple[Any, ...]) -> None:
        """An fsspec file system of that class is being made."""

    def read_command_line(self, actor: Actor) -> None: ...

    def read_stdin(self, actor: Actor) -> None: ...

    def failed(self, reason: str) -> None:
        """A report could not be made, so an input may be missing."""

    def drew_idly(self, before: list[bytes], after: list[bytes]) -> None:
        """The global random generators went from these marks to those by draws that cannot reach the elements."""

    def thread_started(self, actor: Actor, thread: Any) -> None: ...

    def import_began(self, actor: Actor, module: str) -> None:
        """Of a module that no installed package provides."""

    def import_ended(self, actor: Actor, module: str) -> None:
        """Of the same, whether it has worked or not."""

    def modules_loaded(self) -> None:
        """By anybody, this library too."""

    def collect(self) -> None:
        """Has the extension report what is waiting, so that reports come in order."""


class Observer(Protocol):
    """It changes no call's result, and reports nothing of a thread that is paused."""

    def start(self, listener: Listener) -> None: ...

    def stop(self) -> None: ...
