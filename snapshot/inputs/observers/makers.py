"""Sees when a maker starts and ends. That is the function behind a `functools` cache or a cached property.

What C does is reported later, and without a frame. So it is collected at both moments, while `held.making` still says
for which results it was done. Code is known by its id, since that of two files can be equal.
"""

import inspect
from collections.abc import Iterable
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from snapshot._extension import unhandled
from snapshot._process import held
from snapshot._running import WATCHED, here
from snapshot.inputs.observers import Listener

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _layers(function: Any) -> list[Any]:
    """It, and all that it decorates."""
    layers: list[Any] = []
    while function is not None and not any(function is layer for layer in layers):
        layers.append(function)
        if inspect.isclass(function):
            function = function.__init__
        elif isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, partial):
            function = function.func
        else:
            function = getattr(function, "__wrapped__", None)
    return layers


def _codes(function: Any) -> list[CodeType]:
    """Cython gives its functions code too, which never runs."""
    return [layer.__code__ for layer in _layers(function) if type(layer) is FunctionType]


def maker_id(function: Any) -> int:
    """The id of the innermost code, or 0 if there is none."""
    codes = _codes(function)
    return id(codes[-1]) if codes else 0


def closure_in(frame: FrameType) -> list[Any]:
    variables = frame.f_locals
    return [variables[name] for name in frame.f_code.co_freevars if name in variables]


class Makers:
    def __init__(self) -> None:
        self.watched: dict[int, CodeType] = {}  # With the code of their decorators, which serves other functions too.
        self.innermost: set[int] = set()

    def add(self, functions: Iterable[Any]) -> list[CodeType]:
        """Returns the code that is new. A generator does its work only after it has been cached."""
        new: dict[int, CodeType] = {}
        for function in functions:
            self.innermost.add(maker_id(function))
            new |= {id(code): code for code in _codes(function) if not code.co_flags & _SUSPENDS}
        added = [code for identity, code in new.items() if identity not in self.watched]
        self.watched |= new
        return added

    def decorated_by(self, closure: Iterable[Any]) -> int:
        """The maker that a decorator with these variables leads to, or 0."""
        makers = (maker_id(value) for value in closure if type(value) is FunctionType)
        return next((maker for maker in makers if maker in self.innermost), 0)

    def running_in(self, frame: FrameType) -> int:
        identity = id(frame.f_code)
        if identity in self.innermost:
            return identity
        return self.decorated_by(closure_in(frame)) if identity in self.watched else 0


def note_start(listener: Listener, call: int, maker: int) -> None:
    """`call` is a number that no other call has while this one runs."""
    running = here()
    if maker and running.attention == WATCHED:
        if unhandled[0]:
            listener.collect()
        held.making.setdefault(running.ident, {})[call] = maker


def note_end(listener: Listener, call: int) -> None:
    """It is told again if a signal handler interrupts it."""
    thread = here().ident
    if (calls := held.making.get(thread)) is None:
        return
    try:
        if call in calls and unhandled[0]:
            listener.collect()
    finally:
        calls.pop(call, None)
        if not calls:
            held.making.pop(thread, None)
