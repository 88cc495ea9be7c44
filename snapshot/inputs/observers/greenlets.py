"""Tells the extension which greenlet is running, since it knows only threads."""

import sys
from typing import Any

from snapshot._running import here


def _tell() -> None:
    running = here()
    running.attend(running.attention)


class _Tracer:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, event: str, greenlets: Any) -> None:
        _tell()
        if self.previous is not None:
            self.previous(event, greenlets)


def follow() -> None:
    """On this thread, from now on."""
    greenlet = sys.modules.get("greenlet")
    if greenlet is not None and hasattr(greenlet, "settrace") and not isinstance(greenlet.gettrace(), _Tracer):
        greenlet.settrace(_Tracer(greenlet.gettrace()))


def leave() -> None:
    greenlet = sys.modules.get("greenlet")
    if greenlet is not None and hasattr(greenlet, "settrace") and isinstance(greenlet.gettrace(), _Tracer):
        greenlet.settrace(greenlet.gettrace().previous)
