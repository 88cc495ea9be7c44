"""Where there is no extension, sees questions about a path by wrapping `os.stat`, `lstat` and `readlink`."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

from snapshot._running import PAUSED, here
from snapshot.formats.inputs import ENTRY
from snapshot.inputs import callers
from snapshot.inputs.observers import RESOLVE, Actor, Listener
from snapshot.inputs.observers.reporting import reporting

_Report: TypeAlias = Callable[[Listener, str, FrameType], None]

_TESTERS = frozenset({"genericpath", "posixpath", "pathlib", "pathlib._abc", "pathlib._local", "pathlib._os"})
_TESTS = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
_LONGEST_PATH = 4096  # Code that takes a text or a path asks about both.


class _StandIn:
    """For a function of `os`, or somebody else's wrapper of it. A function would be bound by a class that stores it."""

    def __init__(self, real: Any, listener: Listener, report: _Report) -> None:
        functools.update_wrapper(self, real)
        self.real, self.report = real, report
        self.listener: Listener | None = listener

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        listener = self.listener
        if listener is not None and here().attention != PAUSED and isinstance(path, str | bytes | os.PathLike):
            with reporting(listener):
                if 0 < len(text := os.fsdecode(path)) <= _LONGEST_PATH and options.get("dir_fd") is None:
                    self.report(listener, text, sys._getframe(1))
        return self.real(path, *arguments, **options)


def _resolved(listener: Listener, path: str, frame: FrameType) -> None:
    if not callers.library_being_imported(frame):
        listener.touched(Actor(here().ident, frame), RESOLVE, path)


def _asked(listener: Listener, path: str, start: FrameType) -> None:
    name = ""
    for frame in callers.frames(start):
        if frame.f_globals.get("__name__") not in _TESTERS:
            # Code that does not name the test was handed it, as in `column.apply(os.path.exists)`.
            if callers.is_users(frame) or (name in _TESTS and name not in frame.f_code.co_names):
                listener.touched(Actor(here().ident, frame), ENTRY, path)
            if name or frame.f_code is not getattr(os.stat, "__code__", None):  # Else it is a wrapper over ours.
                return
        else:
            name = frame.f_code.co_name


class ExistenceObserver:
    def __init__(self) -> None:
        self._stand_ins: dict[str, Any] = {}

    def start(self, listener: Listener) -> None:
        for name, report in (("stat", _asked), ("lstat", _asked), ("readlink", _resolved)):
            stand_in = self._stand_ins[name] = _StandIn(getattr(os, name), listener, report)
            for functions in _capabilities():
                if stand_in.real in functions:  # `shutil` looks it up there.
                    functions.add(stand_in)
            setattr(os, name, stand_in)

    def stop(self) -> None:
        while self._stand_ins:
            name, stand_in = self._stand_ins.popitem()
            stand_in.listener = None
            if getattr(os, name) is stand_in:
                setattr(os, name, stand_in.real)
                for functions in _capabilities():
                    functions.discard(stand_in)


def _capabilities() -> list[Any]:
    return [os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks]
