"""Where there is no extension, sees `sys.stdin` being read. Its buffer asks the raw file for more by name."""

import io
import sys
from typing import Any

from snapshot._running import PAUSED, here
from snapshot.inputs.observers import Actor, Listener
from snapshot.inputs.observers.reporting import reporting

_METHODS = ("read", "readall", "readinto")


class StdinObserver:
    def __init__(self) -> None:
        self._raw: io.FileIO | None = None

    def start(self, listener: Listener) -> None:
        raw = getattr(getattr(sys.__stdin__, "buffer", None), "raw", None)
        if type(raw) is io.FileIO and vars(raw).keys().isdisjoint(_METHODS):
            self._raw = raw
            vars(raw).update({name: _reported(listener, getattr(raw, name)) for name in _METHODS})

    def stop(self) -> None:
        raw, self._raw = self._raw, None
        for name in _METHODS if raw is not None else ():
            vars(raw).pop(name, None)


def _reported(listener: Listener, method: Any) -> Any:
    def read(*arguments: Any) -> Any:
        if here().attention != PAUSED:
            with reporting(listener):
                listener.read_stdin(Actor(here().ident, sys._getframe(1)))
        return method(*arguments)

    return read
