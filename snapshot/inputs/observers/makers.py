"""Sees when a maker starts and ends. That is the function behind a `functools` cache or a cached property.

What C does is reported later, and without a frame. So it is collected at both moments, while `held.making` still says
for which results it was done.
"""

from types import CodeType

from snapshot._extension import unhandled
from snapshot._process import held
from snapshot._running import WATCHED, here
from snapshot.inputs.observers import Listener


def note_maker(listener: Listener, code: CodeType, is_over: bool) -> None:
    running = here()
    if running.attention != WATCHED:
        return
    try:
        if unhandled[0]:
            listener.collect()
    finally:
        if is_over:
            _end(running.ident, code)
    if not is_over:
        held.making.setdefault(running.ident, []).append(code)


def _end(thread: int, code: CodeType) -> None:
    makers = held.making.get(thread, [])
    if makers and makers[-1] is code:  # Otherwise it started before the pass did.
        makers.pop()
    if not makers:
        held.making.pop(thread, None)
