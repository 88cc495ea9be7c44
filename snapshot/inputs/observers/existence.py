"""Where there is no extension, sees the user's code ask about a path by wrapping `os.stat`."""

import functools
import os
import sys
from threading import get_ident
from types import FrameType
from typing import Any

from snapshot.formats.inputs import ENTRY
from snapshot.inputs import callers
from snapshot.inputs.activity import local, paused
from snapshot.inputs.observers import Actor, Listener

_TESTERS = frozenset({"genericpath", "pathlib", "pathlib._abc", "pathlib._local", "pathlib._os"})
_TESTS = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
_LONGEST_PATH = 4096  # Code that takes a text or a path asks about both.


class _StandIn:
    """For `os.stat`, or for somebody else's wrapper of it. A function would be bound by a class that stores it."""

    def __init__(self, real: Any, listener: Listener) -> None:
        functools.update_wrapper(self, real)
        self.real = real
        self.listener: Listener | None = listener

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if (listener := self.listener) is not None and not local.paused and isinstance(path, str | os.PathLike):
            with paused():
                if 0 < len(text := os.fsdecode(path)) <= _LONGEST_PATH and "dir_fd" not in options:
                    _asked(listener, text, sys._getframe(1))
        return self.real(path, *arguments, **options)


def _asked(listener: Listener, path: str, start: FrameType) -> None:
    name = ""
    for frame in callers.frames(start):
        if frame.f_globals.get("__name__") not in _TESTERS:
            # Code that does not name the test was handed it, as in `column.apply(os.path.exists)`.
            if callers.is_users(frame) or (name in _TESTS and name not in frame.f_code.co_names):
                listener.touched(Actor(get_ident(), frame), ENTRY, path)
            if name or frame.f_code is not getattr(os.stat, "__code__", None):  # Else it is a wrapper over ours.
                return
        else:
            name = frame.f_code.co_name


class ExistenceObserver:
    def start(self, listener: Listener) -> None:
        self._stand_in: Any = _StandIn(os.stat, listener)
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if os.stat in functions:  # `shutil` looks it up there.
                functions.add(self._stand_in)
        os.stat = self._stand_in

    def stop(self) -> None:
        self._stand_in.listener, real = None, self._stand_in.real
        if os.stat is self._stand_in:
            os.stat = real
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                functions.discard(self._stand_in)
