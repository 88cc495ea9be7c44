"""greenlet, under gevent for one."""

import sys
from collections.abc import Callable
from typing import Any


class _SwitchTracer:
    def __init__(self, on_switch: Callable[[], None], previous: Any) -> None:
        self.on_switch, self.previous = on_switch, previous

    def __call__(self, event: str, greenlets: Any) -> None:
        self.on_switch()
        if self.previous is not None:
            self.previous(event, greenlets)


def follow_switches(on_switch: Callable[[], None]) -> None:
    """On this thread, from now on."""
    greenlet = sys.modules.get("greenlet")
    if greenlet is not None and hasattr(greenlet, "settrace") and not isinstance(greenlet.gettrace(), _SwitchTracer):
        greenlet.settrace(_SwitchTracer(on_switch, greenlet.gettrace()))


def leave_switches() -> None:
    greenlet = sys.modules.get("greenlet")
    if greenlet is not None and hasattr(greenlet, "settrace") and isinstance(greenlet.gettrace(), _SwitchTracer):
        greenlet.settrace(greenlet.gettrace().previous)
