"""Keeps us from swallowing what a program's signal handler raises, such as the `TimeoutError` of a time limit.

A handler runs inside whatever code the main thread is in, and so inside ours.
"""

import signal
from types import FrameType, TracebackType
from typing import Any


def is_from_a_handler(error: BaseException) -> bool:
    trace = error.__traceback__
    if trace is None or trace.tb_next is None:  # A handler adds a frame.
        return False
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    while trace.tb_next is not None:
        interrupted, trace = trace.tb_frame, trace.tb_next
        if trace.tb_frame.f_code in handlers or _was_given(trace.tb_frame, interrupted):
            return True
    return False


def _code_of(handler: Any) -> Any:
    return getattr(getattr(handler, "func", handler), "__code__", None)


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """A handler may have put another in its place. It still has the frame that it interrupted as an argument."""
    if frame.f_code.co_name == "<module>" or str(frame.f_globals.get("__name__")).startswith("snapshot."):
        return False
    values = list(frame.f_locals.values())
    values += [part for value in values if type(value) is tuple for part in value]
    return any(value is interrupted for value in values)


class tolerating:
    """Like `contextlib.suppress`, but not for what a signal handler raises."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not is_from_a_handler(error)
