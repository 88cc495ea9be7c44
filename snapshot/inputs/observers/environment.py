"""Sees the user's code use an environment variable, by giving `os.environ` a subclass as its class."""

import os
import sys
from typing import Any

from snapshot.formats.inputs import ENVIRONMENT
from snapshot.inputs import callers
from snapshot.inputs.activity import local, paused
from snapshot.inputs.observers import ASSIGN, Listener
from snapshot.keys.environment import ALL_VARIABLES

_Environ: Any = type(os.environ)
_RELAYS = frozenset({"os", "posixpath", "ntpath", "collections.abc", "_collections_abc"})


class EnvironmentObserver:
    def start(self, listener: Listener) -> None:
        _WatchedEnviron.listener = listener
        if type(os.environ) is _Environ:
            os.environ.__class__ = _WatchedEnviron

    def stop(self) -> None:
        if type(os.environ) is _WatchedEnviron:
            os.environ.__class__ = _Environ


class _WatchedEnviron(_Environ):  # type: ignore[misc]
    listener: Listener

    def __getitem__(self, name: str) -> Any:
        _used(ENVIRONMENT, name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _used(ASSIGN, name)
        super().__setitem__(name, value)

    def __iter__(self) -> Any:
        _used(ENVIRONMENT, ALL_VARIABLES)
        return super().__iter__()


def _used(kind: int, name: Any) -> None:
    if isinstance(name, str) and not local.paused:
        for frame in callers.frames(sys._getframe(1).f_back):
            if frame.f_globals.get("__name__") not in _RELAYS:
                with paused():
                    if kind == ASSIGN or callers.is_users(frame):
                        _WatchedEnviron.listener.touched(kind, name, frame)
                return
