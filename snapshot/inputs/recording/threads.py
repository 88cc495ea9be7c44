"""Which threads are working for a pipeline. Where that cannot be told, what they read counts."""

import sys
import threading
import weakref
from collections.abc import Iterator
from enum import IntEnum
from pathlib import PurePath
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from snapshot._process import held
from snapshot._running import here
from snapshot.inputs import callers
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.reach import Reach

_CARRY_NO_WORK = (type(None), int, float, str, bytes, tuple, frozenset, PurePath, type, FunctionType, ModuleType)
_SEARCHED_OBJECTS = 2000  # For one that a thread shares with the pipeline. The nearest come first.


class Standing(IntEnum):
    OUTSIDE = 0
    PERHAPS = 1  # Its reads count. Its connections are more likely a logger's, or the library's own.
    LIKELY = 2  # Its connections and subprocesses count too.
    WORKING = 3  # And what it writes is the pipeline's product.


class Threads:
    """The thread that drives a pass, and those that help it. Threads are known by `here().ident`."""

    def __init__(self, reaches: list[Reach]) -> None:
        self.stepping = 0  # The thread that is running the pipeline's code, if any is.
        self.importers: list[int] = []  # Any that are importing a module which the pipeline's code would.
        self._reaches = reaches
        self._driver, self._owns_driver = 0, False
        self._born: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()  # To the threads?
        self._shares: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()

    def begin(self, owns_thread: bool) -> None:
        """This thread drives. With `owns_thread` it is a worker's, and other teams keep off it."""
        self._driver, self._owns_driver = here().ident, owns_thread

    def note_birth(self, child: threading.Thread, frame: FrameType) -> None:
        self._born[child] = self.standing(here().ident, frame) > Standing.PERHAPS

    def reads_datasets_here(self) -> bool:
        """Whether a dataset that is being read on this thread is an upstream of the pipeline."""
        uses_datasets = any(reach.uses_datasets for reach in self._reaches)
        standing = self.standing(here().ident, sys._getframe(), may_build=uses_datasets)
        return standing >= (Standing.PERHAPS if uses_datasets else Standing.WORKING)

    def standing(self, ident: int, frame: FrameType | None, may_build: bool = False) -> Standing:
        """Without a `frame`, the thread is judged by where it is now. With `may_build` it may drive another pass."""
        if ident == self.stepping:
            return Standing.WORKING
        if ident in self.importers:
            return Standing.LIKELY
        if ident == self._driver:
            return Standing.OUTSIDE
        others = [recorder.threads for recorder in held.recorders.copy() if recorder.threads is not self]
        if any(threads._owns_driver and threads._driver == ident for threads in others):
            return Standing.OUTSIDE
        thread = vars(threading)["_active"].get(ident)
        if thread is not None and self._born.get(thread):
            return Standing.WORKING
        is_another_teams = (ident in (c._driver, c.stepping) or (thread and c._born.get(thread)) for c in others)
        if not may_build and any(is_another_teams):
            return Standing.OUTSIDE
        if thread is None or (frame := frame or sys._current_frames().get(ident)) is None:
            return Standing.PERHAPS  # It has ended, or is a C library's own.
        if not self.stepping and thread in self._born:  # The consumer started it.
            return Standing.OUTSIDE
        return self._by_stack(thread, list(callers.frames(frame)))

    def _by_stack(self, thread: threading.Thread, stack: list[FrameType]) -> Standing:
        modules = {str(frame.f_globals.get("__name__")) for frame in stack}
        if stack and callers.is_in_a_pool(stack[0]):  # It may also be working ahead, between steps.
            return Standing.LIKELY
        has_event_loop = "asyncio.base_events" in modules
        if thread is threading.main_thread() and not has_event_loop:
            return Standing.OUTSIDE
        if thread not in self._shares:
            self._shares[thread] = self._shares_an_object(stack)
        if self._shares[thread]:
            return Standing.LIKELY
        libraries = {module.partition(".")[0] for module in modules}
        is_a_used_librarys = any(not libraries.isdisjoint(reach.packages) for reach in self._reaches)
        return Standing.PERHAPS if self.stepping and (has_event_loop or is_a_used_librarys) else Standing.OUTSIDE

    def _shares_an_object(self, stack: list[FrameType]) -> bool:
        """Work can only get to a thread through something that both sides hold, such as a queue."""
        ours = {identity for reach in self._reaches for identity in reach.objects}
        for reach in self._reaches:  # What is ignored or has nothing to hash was not looked into.
            ours.update(
                id(part) for value in list(reach.objects.values())[:_SEARCHED_OBJECTS] for part in _attributes(value)
            )
        found: list[Any] = []
        for frame in stack:
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("threading", "snapshot"):
                found += [*frame.f_locals.values(), *_named(frame.f_globals, frame.f_code.co_names)]
        for value in found:
            if id(value) in ours and _can_carry_work(value):
                return True
            if len(found) < _SEARCHED_OBJECTS:
                found += _parts(value)
        return False


def _can_carry_work(value: Any) -> bool:
    module = str(type(value).__module__).partition(".")[0]
    return (
        not issubclass(type(value), _CARRY_NO_WORK) and module not in ("logging", "tqdm", "re") and not callable(value)
    )


def _named(namespace: dict[str, Any], names: tuple[str, ...]) -> Iterator[Any]:
    for value in (namespace[name] for name in names if name in namespace):
        yield value
        if type(value) is ModuleType and packages.of_module(value.__name__) is None:
            yield from (vars(value)[name] for name in names if name in vars(value))


def _attributes(value: Any) -> list[Any]:
    if issubclass(type(value), _CARRY_NO_WORK) or type(value).__module__ == "logging":
        return []
    try:
        return list(object.__getattribute__(value, "__dict__").values())
    except AttributeError:
        return []


def _parts(value: Any) -> list[Any]:
    cls = type(value)
    if cls is MethodType:
        return [value.__self__, value.__func__]
    if cls is FunctionType and packages.of_globals(value.__globals__) is None:
        return [*definitions.closure(value).values(), *_named(value.__globals__, value.__code__.co_names)]
    if cls is list or cls is tuple or cls is dict:
        return list(value.values() if cls is dict else value)[:16]
    return _attributes(value)
