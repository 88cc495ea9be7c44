"""Which threads are working for a pipeline. Where that cannot be told, what they read counts."""

import sys
import threading
import weakref
from collections.abc import Container, Iterator
from enum import IntEnum
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from snapshot import libraries
from snapshot._process import held
from snapshot._running import Running, here
from snapshot.inputs import callers
from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.calls import Calls
from snapshot.inputs.observers import Actor
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.reach import Body, Reach

_CARRY_NO_WORK = (type(None), int, float, str, bytes, tuple, frozenset, PurePath, type, FunctionType, ModuleType)
_SEARCHED_OBJECTS = 2000  # For one that a thread shares with the pipeline. The nearest come first.


class Standing(IntEnum):
    OUTSIDE = 0
    PERHAPS = 1  # Its reads count. Its connections are more likely a logger's, or the library's own.
    LIKELY = 2  # Its connections and subprocesses count too.
    WORKING = 3  # And what it writes is the pipeline's product.


class Threads:
    """The thread that drives a pass, and those that help it. Threads are known by `here().ident`."""

    def __init__(self, reaches: list[Reach], caches: Caches) -> None:
        self.stepping = 0  # The thread that is running the pipeline's code, if any is.
        self.importers: list[int] = []  # Any that are importing a module which the pipeline's code would.
        self.making = held.making  # For the extension, which reads it here.
        self._reaches, self._caches = reaches, caches
        self.calls = Calls(is_driver=lambda ident: ident in (self.stepping, self.driver))
        self.driver, self._owns_driver = 0, False
        self._born: weakref.WeakKeyDictionary[threading.Thread, bool] = (
            weakref.WeakKeyDictionary()
        )  # To a thread of the pipeline?
        self._shares: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
        self._tasks: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # Whether each is its own.
        self._at_tasks: dict[int, bool] = {}  # The same by thread, for those of a pool that run one.
        self._dismissed: weakref.WeakKeyDictionary[Running, set[tuple[int, bool]]] = weakref.WeakKeyDictionary()
        self._dismissed_code: dict[int, CodeType] = {}  # While they live, their ids stay theirs.
        self._older_helpers: set[int] = set()  # Threads that work for it, and whose callers have been looked at.

    def begin(self, owns_thread: bool) -> None:
        """This thread drives. With `owns_thread` it is a worker's, and other passes keep off it."""
        self.driver, self._owns_driver = here().ident, owns_thread

    @property
    def is_busy(self) -> bool:
        """Whether the pipeline has control, or calls in flight."""
        return bool(self.stepping or self.calls.in_flight)

    def is_running_pipeline(self, ident: int) -> bool:
        """Whether that thread is known to."""
        return ident == self.stepping or ident in self.calls.by_thread

    def note_birth(self, child: threading.Thread, frame: FrameType) -> None:
        self._born[child] = self.standing(here().ident, frame) > Standing.PERHAPS
        if self._born[child]:
            self.calls.note_birth(child)

    def note_task(self, task: Any, actor: Actor) -> None:
        """For one that is handed to a pool. Only of the consumer's is it sure that they are not the pipeline's."""
        if (standing := self.standing(*actor)) > Standing.PERHAPS or actor.thread == self.driver:
            self._tasks[task] = standing > Standing.PERHAPS
        if standing > Standing.PERHAPS:
            self.calls.note_task(task)

    def forget_dismissed(self, running: Running) -> None:
        """That thread has taken up other work."""
        self._dismissed.pop(running, None)

    def note_task_taken(self, task: Any) -> None:
        running = here()
        self.forget_dismissed(running)
        self.calls.note_task_taken(task)
        if task is not None and task in self._tasks:
            self._at_tasks[running.ident] = self._tasks[task]
        else:
            self._at_tasks.pop(running.ident, None)

    def dismissed(self, running: Running) -> Container[tuple[int, bool]]:
        """The code that this thread has run for somebody else: its id, and whether the pipeline had control."""
        return self._dismissed.get(running, ())

    def runs_for_pipeline(self, actor: Actor, body: Body, is_users: bool) -> bool:
        """Less is given the benefit of a doubt than with files, since code leads to all the values that it names."""
        is_stepping, standing = self.is_busy, self.standing(*actor)
        thread = vars(threading)["_active"].get(actor.thread)
        if standing == Standing.PERHAPS:
            is_working = is_stepping and (is_users or thread is None or type(thread).__name__ == "_DummyThread")
        elif (
            standing == Standing.LIKELY
            and actor.thread not in self._at_tasks
            and callers.is_in_an_executor(actor.frame)
        ):
            is_working = self._shares_an_object(list(callers.frames(actor.frame)))  # Its task is older than the pass.
        else:
            is_working = standing > Standing.PERHAPS
        if not is_working and (thread is not None or not is_stepping):
            self._dismissed_code[id(body.code)] = body.code
            self._dismissed.setdefault(here(), set()).add((id(body.code), is_stepping))
        return is_working

    def is_older_helper(self, ident: int) -> bool:
        """True only once for each."""
        thread = vars(threading)["_active"].get(ident)
        is_new = thread is not None and self._shares.get(thread, False) and ident not in self._older_helpers
        self._older_helpers.add(ident)
        return is_new

    def reads_datasets_here(self) -> bool:
        """Whether a dataset that is being read on this thread is an upstream of the pipeline."""
        uses_datasets = any(reach.uses_datasets for reach in self._reaches)
        standing = self.standing(here().ident, sys._getframe(), may_build=uses_datasets)
        return standing >= (Standing.PERHAPS if uses_datasets else Standing.WORKING)

    def standing(self, ident: int, frame: FrameType | None, may_build: bool = False) -> Standing:
        """Without a `frame`, the thread is judged by where it is now. With `may_build` it may drive another pass."""
        if self.is_running_pipeline(ident):
            return Standing.WORKING
        if ident in self.importers:
            return Standing.LIKELY
        others = [recorder.threads for recorder in held.recorders.copy() if recorder.threads is not self]
        if any(threads._owns_driver and threads.driver == ident for threads in others):
            return Standing.OUTSIDE
        return max(self._by_thread(ident, frame, others, may_build), self._by_caches(ident, frame, others))

    def _by_caches(self, ident: int, frame: FrameType | None, others: list["Threads"]) -> Standing:
        """Whoever has a cache or a cached property make a result, the pipeline may get it."""
        makers = self._caches.makers_at(frame, list(held.making.get(ident, {}).values()))
        if any(maker in self._caches.results.getters for maker in makers):
            return Standing.LIKELY
        if any(other.is_running_pipeline(ident) for other in others):  # That pass tells the cache what it reads.
            return Standing.OUTSIDE
        return Standing.LIKELY if makers else Standing.OUTSIDE

    def _by_thread(self, ident: int, frame: FrameType | None, others: list["Threads"], may_build: bool) -> Standing:
        if ident == self.driver or self._at_tasks.get(ident) is False:
            return Standing.OUTSIDE
        thread = vars(threading)["_active"].get(ident)
        if thread is not None and self._born.get(thread):
            return Standing.WORKING
        is_anothers = (
            ident == other.driver or other.is_running_pipeline(ident) or (thread and other._born.get(thread))
            for other in others
        )
        if not may_build and any(is_anothers):
            return Standing.OUTSIDE
        if thread is None or (frame := frame or sys._current_frames().get(ident)) is None:
            return Standing.PERHAPS  # It has ended, or is a C library's own.
        if not self.is_busy and thread in self._born:  # The consumer started it.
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
        used = {module.partition(".")[0] for module in modules}
        is_a_used_librarys = any(not used.isdisjoint(reach.packages) for reach in self._reaches)
        return Standing.PERHAPS if self.is_busy and (has_event_loop or is_a_used_librarys) else Standing.OUTSIDE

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
    is_a_report = module in ("logging", "re") or module in libraries.SHOW_PROGRESS
    return not issubclass(type(value), _CARRY_NO_WORK) and not is_a_report and not callable(value)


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
