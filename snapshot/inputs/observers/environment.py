"""Sees a pipeline use an environment variable, by giving `os.environ` a subclass as its class."""

import os
import re
import sys
from types import CodeType, FrameType
from typing import Any, ClassVar

from snapshot import libraries
from snapshot._process import held
from snapshot._running import PAUSED, here
from snapshot.formats.inputs import ENVIRONMENT
from snapshot.inputs import callers
from snapshot.inputs.observers import ASSIGN, Actor, Listener
from snapshot.inputs.observers.reporting import reporting
from snapshot.keys.origins.environment import ALL_VARIABLES

_Environ: Any = type(os.environ)
_RELAYS = frozenset({"os", "posixpath", "ntpath", "collections.abc", "_collections_abc"})
# These read variables to find a terminal, a program, a proxy or a credential. None of that changes an element.
_PLUMBING = libraries.PLUMBING | {"snapshot"}
_OF_THE_SESSION = re.compile(
    rf"_|OLDPWD|PWD|SHLVL|HOSTNAME|DISPLAY|(?:TERM|{'|'.join(libraries.SESSION_VARIABLES)})\w*"
)


class EnvironmentObserver:
    def start(self, listener: Listener) -> None:
        _WatchedEnviron.listener = listener
        if type(os.environ) is _Environ:
            os.environ.__class__ = _WatchedEnviron

    def stop(self) -> None:
        if type(os.environ) is _WatchedEnviron:
            os.environ.__class__ = _Environ


class _WatchedEnviron(_Environ):  # type: ignore[misc]
    """Another thread may give the object its own class back at any moment, so `super()` would fail here."""

    listener: Listener
    scanners: ClassVar[set[CodeType]] = set()  # Libraries' functions that go through every variable.

    def __getitem__(self, name: str) -> Any:
        _used(ENVIRONMENT, name)
        return _Environ.__getitem__(self, name)

    def __setitem__(self, name: str, value: str) -> None:
        _used(ASSIGN, name)
        _Environ.__setitem__(self, name, value)

    def __iter__(self) -> Any:
        _used(ENVIRONMENT, ALL_VARIABLES)
        return _Environ.__iter__(self)


def _used(kind: int, name: Any) -> None:
    if not isinstance(name, str) or here().attention == PAUSED or not held.recorders:
        return
    for frame in callers.frames(sys._getframe(1).f_back):
        if frame.f_globals.get("__name__") not in _RELAYS:
            with reporting(_WatchedEnviron.listener):
                if kind == ASSIGN or callers.is_users(frame) or _is_read_for_the_pipeline(name, frame):
                    _WatchedEnviron.listener.touched(Actor(here().ident, frame), kind, name)
            return


libraries.hide_from_compilers(_used)


def _is_read_for_the_pipeline(name: str, frame: FrameType) -> bool:
    """Whether a library's read counts, as one for an interpolation in a config does."""
    if not callers.is_plain(frame) and callers.library_being_imported(frame):
        return False
    if not _PLUMBING.isdisjoint(module.partition(".")[0] for module in callers.libraries(frame)):
        return False
    if name == ALL_VARIABLES:
        _WatchedEnviron.scanners.add(frame.f_code)
    return frame.f_code not in _WatchedEnviron.scanners or _OF_THE_SESSION.fullmatch(name) is None
