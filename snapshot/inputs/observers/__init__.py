"""The ways of seeing what a pipeline touches. Each is an `Observer`; they run only while some pass computes."""

from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from snapshot.inputs.checking.stamps import Stamp
from snapshot.keys.walk.reach import Body

# Uses of a path and of a variable, beside the kinds of input in `formats.inputs`.
WRITE, APPEND, ASSIGN = -1, -2, -3
RESOLVE = -4  # It asked where the links in a path lead.
WALK = -5  # It went through all below a folder.


class Actor(NamedTuple):
    """Who did something. The extension knows the thread, but not the frame."""

    thread: int
    frame: FrameType | None


class Interest(Enum):
    """In the start of a function."""

    NOW = auto()
    NOT_NOW = auto()
    NEVER_AGAIN = auto()  # Until its observer is renewed.


class Listener(Protocol):
    """What an observer reports to."""

    def is_interested(self, actor: Actor) -> bool:
        """Whether the thread works for any pipeline. It spares an observer the work of a report."""

    def touched(self, actor: Actor, kind: int, name: str, stamp: Stamp | None = None) -> None:
        """A `stamp` is what the call found, with a mode of 0 for nothing. Without one the path is looked at now."""

    def interest_in(self, code: CodeType) -> Interest: ...

    def code_started(self, actor: Actor, body: Body) -> bool:
        """The actor's frame is the caller's. Returns whether the listener is never interested again."""

    def call_made(self, actor: Actor, code: CodeType, offset: int) -> None:
        """One that the listener has asked to have watched."""

    def text_run(self, actor: Actor, code: CodeType) -> None:
        """A module of the user's, or a string, is about to be executed."""

    def got_module(self, actor: Actor, module: str) -> None:
        """By its name. It may be loaded already."""

    def unpickled(self, actor: Actor, module: str, member: str) -> None:
        """A class or function of the user's."""

    def asked(self, actor: Actor, fact: str) -> None: ...

    def read_annotations(self, actor: Actor, definition: Any) -> None: ...

    def drew(self, actor: Actor, deed: str) -> None:
        """From a source of randomness that has no marks."""

    def filling_cache(self, actor: Actor, is_over: bool) -> None:
        """A library begins, or ends, to download files that the pipeline will read."""

    def looking_beside(self, actor: Actor, path: str, is_over: bool) -> None:
        """A library begins, or ends, to open that file. It lists the folder only for files of a like name."""

    def ran(self, actor: Actor, deed: str, words: list[str], folder: str = "") -> None:
        """Another process was given work, with a command line of these `words`."""

    def connected(self, actor: Actor, address: str, url: str = "") -> None:
        """To "host:port". The `url` is what was wanted there, if that is known, or "*" for any of a file system.

        That of a request over HTTP has no scheme, and starts with two slashes.
        """

    def missed(self, actor: Actor, deed: str) -> None:
        """C code did something that cannot be followed."""

    def fetching(self, actor: Actor, url: str) -> None:
        """A reader has been given this URL."""

    def reading_from(self, actor: Actor, system: Any, path: str) -> None:
        """An fsspec file system is about to look at that path."""

    def logging_in(self, actor: Actor, cls: Any, arguments: tuple[Any, ...]) -> None:
        """An fsspec file system of that class is being made."""

    def read_stdin(self, actor: Actor) -> None: ...

    def failed(self, reason: str) -> None:
        """A report could not be made, so an input may be missing."""

    def drew_idly(self, before: list[bytes], after: list[bytes]) -> None:
        """The global random generators went from these marks to those by draws that cannot reach the elements."""

    def thread_started(self, actor: Actor, thread: Any) -> None: ...

    def task_submitted(self, actor: Actor, task: Any) -> None:
        """To a pool of threads."""

    def task_taken(self, actor: Actor, task: Any) -> None:
        """By a thread of that pool. None once it is done."""

    def import_began(self, actor: Actor, module: str, is_watched: bool) -> None:
        """Of a module that no installed package provides. It is not watched inside the import of one that does."""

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
