"""Sees each import begin and end. What an installed package does meanwhile is that package's own business."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot._running import MUTED, PAUSED, WATCHED, here
from snapshot.inputs.activity import attending
from snapshot.inputs.observers import Actor, Listener, generators
from snapshot.inputs.observers.reporting import reporting
from snapshot.inputs.observers.swapping import Around, CallObserver, SwappedCall
from snapshot.keys.origins import packages


def _loading(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Around:
    return _around(listener, actor, arguments[0])


def _loading_lazily(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Around | None:
    """A module that LazyLoader made asks for its own attributes as it loads."""
    members = packages.members(arguments[0])
    state = members["__spec__"].loader_state
    return None if state.get("is_loading") else _around(listener, actor, members["__name__"])


@contextmanager
def _around(listener: Listener, actor: Actor, module: str) -> Iterator[None]:
    attention, is_installed = here().attention, True
    if attention != PAUSED:
        with reporting(listener):
            is_installed = packages.of_module(module.partition(".")[0]) is not None
    if not is_installed:
        inner = _of_the_user(listener, actor, module, is_watched=attention == WATCHED)
    else:
        inner = _of_a_package(listener) if attention == WATCHED else attending(attention)
    try:
        with inner:
            yield
    finally:
        with reporting(listener, is_only_chance=True):
            listener.modules_loaded()


@contextmanager
def _of_the_user(listener: Listener, actor: Actor, module: str, is_watched: bool) -> Iterator[None]:
    with reporting(listener, is_only_chance=True):
        listener.import_began(actor, module, is_watched)
    try:
        with attending(WATCHED):
            yield
    finally:
        with reporting(listener, is_only_chance=True):
            listener.import_ended(actor, module)


@contextmanager
def _of_a_package(listener: Listener) -> Iterator[None]:
    marks = generators.marks()
    try:
        with attending(MUTED):
            yield
    finally:
        with reporting(listener):
            generators.refresh()
            listener.drew_idly(marks, generators.marks())


def _searching(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Around:
    """The importer tests paths, and asks other packages' finders, to find a module."""
    return _muted()


@contextmanager
def _muted() -> Iterator[None]:
    with attending(max(here().attention, MUTED)):
        yield


class ImportObserver(CallObserver):
    sees_paused_threads = True  # What this library loads, the pipeline may go on to use.

    def __init__(self) -> None:
        super().__init__(
            [
                SwappedCall("importlib._bootstrap", "_find_and_load_unlocked", _loading),
                SwappedCall("importlib.util", "_LazyModule.__getattribute__", _loading_lazily),
                SwappedCall("importlib._bootstrap", "_find_spec", _searching, is_optional=True),
                SwappedCall("importlib._bootstrap_external", "_path_stat", _searching, is_optional=True),
            ]
        )
