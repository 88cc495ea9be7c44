"""Turns what `libraries` knows of other packages' functions into calls to observe."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from snapshot import libraries
from snapshot.formats.inputs import SURROUNDING
from snapshot.inputs.activity import paused
from snapshot.inputs.observers import Actor, Listener, calls, fetching, generators
from snapshot.inputs.observers.reporting import reporting
from snapshot.inputs.observers.swapping import Around, SwappedCall
from snapshot.libraries.interface import Hook, Meaning


def _asked(hook: Hook, listener: Listener, actor: Actor, _: tuple[Any, ...]) -> None:
    listener.touched(actor, SURROUNDING, hook.label)


def _drew(hook: Hook, listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if arguments[0] is None:
        listener.drew(actor, f"draws from the global random generator of {hook.label}")


def _drawing(hook: Hook, listener: Listener, _: Actor, arguments: tuple[Any, ...]) -> Around | None:
    assert hook.helper is not None
    is_idle: Callable[[], bool] | None = hook.helper(*arguments)
    return None if is_idle is None else generators.drawing_idly(listener, hook.label, is_idle)


@contextmanager
def _filling_cache(listener: Listener, actor: Actor) -> Iterator[None]:
    with reporting(listener):
        listener.filling_cache(actor, is_over=False)
    try:
        yield
    finally:
        with reporting(listener):
            listener.filling_cache(actor, is_over=True)


@contextmanager
def _looking_beside(listener: Listener, actor: Actor, path: str) -> Iterator[None]:
    with reporting(listener):
        listener.looking_beside(actor, path, is_over=False)
    try:
        yield
    finally:
        with reporting(listener):
            listener.looking_beside(actor, path, is_over=True)


def _opening(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Around | None:
    is_file = bool(arguments) and isinstance(arguments[0], str | os.PathLike) and os.path.isfile(arguments[0])
    return _looking_beside(listener, actor, os.fsdecode(arguments[0])) if is_file else None


def _call_for(hook: Hook) -> SwappedCall:
    """One is optional if a pass that misses it errs toward computing again."""
    call = partial(SwappedCall, hook.module, hook.name)
    match hook.meaning:
        case Meaning.ASKS:
            return call(partial(_asked, hook))
        case Meaning.GIVES_WORK:
            return call(calls.gave_work)
        case Meaning.LISTS_ENTRY_POINTS:
            return call(calls.listed_entry_points, parameter="group")
        case Meaning.DRAWS_UNLESS_SEEDED:
            return call(partial(_drew, hook), parameter="seed")
        case Meaning.DRAWS_IDLY:
            return call(partial(_drawing, hook), is_optional=True)
        case Meaning.GETS_URL:
            return call(fetching.given_urls, is_optional=True)
        case Meaning.FILLS_ITS_CACHE:
            return call(lambda listener, actor, _: _filling_cache(listener, actor), is_optional=True)
        case Meaning.LOOKS_FOR_SIDECARS:
            return call(_opening, is_optional=True)
        case Meaning.IS_ITS_OWN_BUSINESS:
            return call(lambda *_: paused(), is_optional=True)


_UNDER_ANY_KEY = (Meaning.ASKS, Meaning.DRAWS_IDLY)  # `fingerprint=` stands for all the others.

ALWAYS = [_call_for(hook) for hook in libraries.HOOKS if hook.meaning in _UNDER_ANY_KEY]
FOR_DISCOVERY = [_call_for(hook) for hook in libraries.HOOKS if hook.meaning not in _UNDER_ANY_KEY]
