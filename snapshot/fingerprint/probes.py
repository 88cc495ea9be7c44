"""Sees the user's code use an environment variable or test whether a path exists. Neither raises an audit event."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

from snapshot.fingerprint import callers, stamps
from snapshot.fingerprint.events import ASSIGN
from snapshot.fingerprint.stamps import plain_stat
from snapshot.formats.inputs import ENTRY, ENVIRONMENT

_Environ: Any = type(os.environ)
_RELAYS = frozenset({"os", "posixpath", "ntpath", "collections.abc", "_collections_abc"})
_TESTERS = frozenset({"genericpath", "pathlib", "pathlib._abc", "pathlib._local"})
_TESTS = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
_LONGEST_PATH = 4096

# The kind of use, its name or path, the frame that made it, and whether it counts even in a library's frame.
Report: TypeAlias = Callable[[int, str, FrameType, bool], None]

_report: Report | None = None


def listen(report: Report) -> None:
    """Until `stop`, `report` gets each use."""
    global _report
    _report = report
    if type(os.environ) is _Environ:
        os.environ.__class__ = _WatchedEnviron
    if os.stat is plain_stat:
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if plain_stat in functions:  # `shutil` looks it up there.
                functions.add(_watched_stat)
        os.stat = _watched_stat


def stop() -> None:
    global _report
    _report = None
    if type(os.environ) is _WatchedEnviron:
        os.environ.__class__ = _Environ
    if os.stat is _watched_stat:
        os.stat = plain_stat


class _WatchedStat:
    """Not a function, which a class that stores it would bind."""

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        frame = sys._getframe().f_back
        if frame is not None and frame.f_globals.get("__name__") in _TESTERS and isinstance(path, str | os.PathLike):
            _tested(os.fsdecode(path), frame)
        return plain_stat(path, **options)


_watched_stat: Any = functools.update_wrapper(_WatchedStat(), plain_stat)


def _tested(path: str, start: FrameType) -> None:
    if not 0 < len(path) <= _LONGEST_PATH:
        return  # Code that takes a text or a path asks about both.
    name = ""
    for frame in callers.frames(start):
        if frame.f_globals.get("__name__") not in _TESTERS:
            if name in _TESTS and (report := _report) is not None:
                # Code that does not name the test was handed it, as in `column.apply(os.path.exists)`.
                report(ENTRY, path, frame, name not in frame.f_code.co_names)
            return
        name = frame.f_code.co_name


def _variable_used(kind: int, name: Any) -> None:
    if isinstance(name, str) and (report := _report) is not None:
        for frame in callers.frames(sys._getframe(1).f_back):
            if frame.f_globals.get("__name__") not in _RELAYS:
                report(kind, name, frame, kind == ASSIGN)
                return


class _WatchedEnviron(_Environ):  # type: ignore[misc]
    def __getitem__(self, name: str) -> Any:
        _variable_used(ENVIRONMENT, name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _variable_used(ASSIGN, name)
        super().__setitem__(name, value)

    def __iter__(self) -> Any:
        _variable_used(ENVIRONMENT, stamps.ALL_VARIABLES)
        return super().__iter__()
