"""Sees the user's code test whether a path exists, which raises no audit event, by wrapping `os.stat`."""

import functools
import os
import sys
from types import FrameType
from typing import Any

from snapshot.formats.inputs import ENTRY
from snapshot.inputs import callers
from snapshot.inputs.activity import local, paused
from snapshot.inputs.observers import Listener
from snapshot.inputs.stamps import plain_stat

_TESTERS = frozenset({"genericpath", "pathlib", "pathlib._abc", "pathlib._local"})
_TESTS = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
_LONGEST_PATH = 4096  # Code that takes a text or a path asks about both.


class ExistenceObserver:
    """It stands in for `os.stat` itself. A function would be bound by a class that stores it."""

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._stand_in: Any = functools.update_wrapper(self, plain_stat)

    def start(self, listener: Listener) -> None:
        self._listener = listener
        if os.stat is plain_stat:
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if plain_stat in functions:  # `shutil` looks it up there.
                    functions.add(self._stand_in)
            os.stat = self._stand_in

    def stop(self) -> None:
        self._listener = None
        if os.stat is self._stand_in:
            os.stat = plain_stat

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        frame = sys._getframe().f_back
        if frame is not None and frame.f_globals.get("__name__") in _TESTERS and isinstance(path, str | os.PathLike):
            self._tested(os.fsdecode(path), frame)
        return plain_stat(path, **options)

    def _tested(self, path: str, start: FrameType) -> None:
        if (listener := self._listener) is None or local.paused or not 0 < len(path) <= _LONGEST_PATH:
            return
        name = ""
        for frame in callers.frames(start):
            if frame.f_globals.get("__name__") not in _TESTERS:
                with paused():
                    # Code that does not name the test was handed it, as in `column.apply(os.path.exists)`.
                    if name in _TESTS and (name not in frame.f_code.co_names or callers.is_users(frame)):
                        listener.touched(ENTRY, path, frame)
                return
            name = frame.f_code.co_name
