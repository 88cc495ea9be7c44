"""Who is running, and how much is seen of what they do. A greenlet, as under gevent, counts as a thread of its own."""

import sys
import threading
import weakref
from typing import Any

from snapshot import _extension

# As in c/notes.h.
WATCHED = 0
MUTED = 1  # Audit events are seen, and the calls of C code are not.
PAUSED = 2  # Nothing is seen.


class Running:
    """One thread or greenlet. Only it changes this."""

    def __init__(self, ident: int) -> None:
        self.ident = ident
        self.attention = WATCHED
        self.is_ours = False
        self.reports_for = 0  # The thread whose doings in C it is reporting just now, if any.
        self.quoted: set[str] = set()  # Source files that a traceback is about to open.
        self.host = ""  # The name that it last looked up.

    def attend(self, attention: int) -> None:
        self.attention = attention
        if _extension.libc is not None:
            _extension.libc.attend(self.ident, attention)


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.running = Running(threading.get_ident())


_of_thread = _OfThread()
_of_greenlet: weakref.WeakKeyDictionary[Any, Running] = weakref.WeakKeyDictionary()


def _current_greenlet() -> Any:
    """None for a thread's own code."""
    if (ask := getattr(sys.modules.get("greenlet"), "getcurrent", None)) is None:
        return None
    current = ask()
    return None if current.parent is None else current


def here() -> Running:
    if "greenlet" not in sys.modules or (greenlet := _current_greenlet()) is None:
        return _of_thread.running
    if greenlet not in _of_greenlet:
        _of_greenlet[greenlet] = Running(id(greenlet))  # It is what gevent gives as a thread's identity.
    return _of_greenlet[greenlet]
