"""Sees what Python opens, lists, globs, renames and removes, through the interpreter's audit events."""

import glob
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

from snapshot.formats.inputs import FILE, FOLDER, GLOB
from snapshot.inputs import callers, stamps
from snapshot.inputs.activity import local
from snapshot.inputs.observers import WRITE, Listener

Uses: TypeAlias = list[tuple[int, Any]]


def _opened(arguments: tuple[Any, ...]) -> Uses:
    path, _, flags = arguments
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    return [(FILE, path)] * reads + [(WRITE, path)] * bool(flags & (os.O_WRONLY | os.O_RDWR))


def _connected(arguments: tuple[Any, ...]) -> Uses:
    """Commits stay in a database's log, with the file itself unchanged, for as long as their writer is connected."""
    path = os.fsdecode(arguments[0])
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return []
    real = stamps.behind_link(path)
    log = [(FILE, real + "-wal")] if stamps.status(path) else []
    return [(FILE, path), *log, *((WRITE, real + suffix) for suffix in ("-shm", "-journal", "-wal"))]


def _globbed(folder: Any, pattern: Any) -> Uses:
    """A glob lists folders, which is seen anyway, but it tests its fixed components silently."""
    whole = os.path.join(glob.escape(os.fsdecode(folder or "")), os.fsdecode(pattern))
    parts = whole.split(os.sep)
    is_seen = glob.has_magic(parts[-1]) and not glob.has_magic(os.sep.join(parts[:-1]))
    return [(FOLDER, os.sep.join(parts[:-1]) or ".")] if is_seen else [(GLOB, whole)]


def _removed(arguments: tuple[Any, ...]) -> Uses:
    """`shutil.rmtree` gives names inside an open folder, which are not those in the working folder."""
    path, folder = arguments
    return [(WRITE, path)] if folder < 0 else []


_USES: dict[str, Callable[[tuple[Any, ...]], Uses]] = {
    "open": _opened,
    "os.listdir": lambda a: [(FOLDER, a[0] or ".")],
    "os.scandir": lambda a: [(FOLDER, a[0] or ".")],
    "glob.glob/2": lambda a: _globbed(a[2], a[0]),
    "pathlib.Path.glob": lambda a: _globbed(a[0], a[1]),
    "pathlib.Path.rglob": lambda a: [(FOLDER, a[0])],
    "sqlite3.connect": _connected,
    "os.mkdir": lambda a: [] if stamps.status(a[0]) else [(WRITE, a[0])],
    "os.remove": _removed,
    "os.rmdir": _removed,
    "os.rename": lambda a: [(WRITE, a[0]), (WRITE, a[1])],
}
_THREAD_STARTS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_EVENTS = frozenset({*_USES, *_THREAD_STARTS, "sys.unraisablehook"})


class AuditObserver:
    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._is_hooked = False

    def start(self, listener: Listener) -> None:
        self._listener = listener
        if not self._is_hooked:  # A hook cannot be removed.
            self._is_hooked = True
            sys.addaudithook(self._hook())

    def stop(self) -> None:
        self._listener = None

    def _hook(self) -> Callable[[str, tuple[Any, ...]], None]:
        """A plain function, which the interpreter calls faster than a method."""

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS and (listener := self._listener) is not None and not local.paused:
                local.paused = True
                try:
                    # This frame, in a variable of its own, would keep the callers' values alive.
                    _handle(listener, event, arguments, sys._getframe(1))
                except (TypeError, ValueError, OSError):  # A descriptor, or a path that the call itself will refuse.
                    pass
                finally:
                    local.paused = False

        return hook


def _handle(listener: Listener, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    if event == "open" and local.quoted and arguments[1] == "r" and arguments[0] in local.quoted:
        local.quoted.discard(arguments[0])
    elif event == "sys.unraisablehook":  # The interpreter now opens source files, from C, to print a traceback.
        local.quoted = {caller.f_code.co_filename for caller in callers.frames(frame)}
    elif event in _THREAD_STARTS:
        listener.thread_started(getattr(arguments[0], "__self__", None), frame)
    elif listener.is_interested(frame):
        for kind, given in _USES[event](arguments):
            if (path := callers.input_path(frame, kind, os.fsdecode(given))) is not None:
                listener.touched(kind, path, frame)
