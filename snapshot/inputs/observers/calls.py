"""Sees calls of a few functions of other libraries: questions about ranks, work for pools and buckets, imports.

A function's code is swapped for the time of a pass, so a call is seen under whatever name it was imported.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from snapshot.formats.inputs import FILE, SURROUNDING
from snapshot.inputs import callers, sources, stamps, surroundings
from snapshot.inputs.activity import local, paused
from snapshot.inputs.observers import Actor, Listener
from snapshot.keys import randomness

Report: TypeAlias = Callable[[Listener, Actor, tuple[Any, ...]], None]  # It gets the call's positional arguments.


def _asked(name: str, listener: Listener, actor: Actor, _: tuple[Any, ...]) -> None:
    listener.touched(actor, SURROUNDING, name)


def _gave_work(listener: Listener, actor: Actor, _: tuple[Any, ...]) -> None:
    """A pool of threads wakes its own through a pipe, and a log may go through a queue."""
    if not any(
        module == "multiprocessing.pool" or module.startswith("logging") for module in callers.libraries(actor.frame)
    ):
        listener.ran(actor, "gives work to another process", [])


def _used_pool(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if not isinstance(arguments[0], sys.modules["multiprocessing.pool"].ThreadPool):
        listener.ran(actor, "gives work to another process", [])


def _fetched(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """fsspec's requests are made on a thread of its own, which also makes ours. Here their origin is known."""
    _, method, paths = (*arguments, None)[:3]
    system = getattr(method, "__self__", None)
    for path in paths if isinstance(paths, list) else [paths]:
        if isinstance(path, str) and hasattr(system, "unstrip_protocol"):
            url = system.unstrip_protocol(path)  # type: ignore[union-attr]
            listener.connected(actor, "/".join(url.split("/")[:3]), url)


def _imported(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """A module that is loaded already is not opened again."""
    defaults: tuple[Any, ...] = ("", None, 0)
    name, package, level = arguments + defaults[len(arguments) :]
    with suppress(ImportError, TypeError):  # The call itself will refuse it.
        if path := sources.loaded_from(name := importlib.util.resolve_name("." * level + name, package)):
            listener.got_code(actor, name, path)


def _located(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    _imported(listener, actor, arguments[:1])


def _got_lines(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """`linecache` opens a file once in a process. Tracebacks and warnings use it too."""
    entry: Any = sys.modules["linecache"].cache.get(arguments[0], ()) if arguments else ()
    if len(entry) == 4 and callers.libraries(actor.frame) in (["linecache"], ["linecache"] * 2):
        size, seconds, _, path = entry
        if seconds is not None and (found := stamps.status(path)) is not None:
            is_current = (found.st_size, found.st_mtime) == (size, seconds)
            listener.touched(actor, FILE, os.fsdecode(path), None if is_current else stamps.outdated(found))


def _began_loading(listener: Listener, _: Actor, arguments: tuple[Any, ...]) -> None:
    """A `DataLoader` draws a seed for its workers even if it has none."""
    if any(getattr(loader, "num_workers", None) == 0 and loader.generator is None for loader in arguments[1:]):
        listener.drew_idly(*randomness.around_a_loaders_seed())


FROM_MEMORY: list[tuple[str, str, Report]] = [
    ("importlib._bootstrap", "_gcd_import", _imported),
    ("pydoc", "safeimport", _located),
    ("linecache", "getlines", _got_lines),
]
IDLE_DRAWS: list[tuple[str, str, Report]] = [
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter.__init__", _began_loading)
]
SURROUNDINGS: list[tuple[str, str, Report]] = [
    (module, function, functools.partial(_asked, name))
    for name, (module, function, _) in surroundings.QUESTIONS.items()
]
OTHER_PROCESSES: list[tuple[str, str, Report]] = [
    ("multiprocessing.process", "BaseProcess.start", _gave_work),
    ("multiprocessing.connection", "_ConnectionBase.send", _gave_work),
    ("multiprocessing.connection", "_ConnectionBase.send_bytes", _gave_work),
    ("multiprocessing.queues", "Queue.put", _gave_work),
    ("multiprocessing.pool", "Pool._check_running", _used_pool),
    ("distributed.client", "Client._graph_to_futures", _gave_work),
    ("distributed.client", "Client.submit", _gave_work),
    ("distributed.client", "Client.map", _gave_work),
    ("fsspec.asyn", "sync", _fetched),
]


def _stub(*arguments: Any, **keywords: Any) -> Any:
    return "relay".__call__(arguments, keywords)  # type: ignore[operator]


class CallObserver:
    def __init__(self, calls: list[tuple[str, str, Report]]) -> None:
        self._calls = calls
        self._listener: Listener | None = None
        self._swapped: dict[tuple[str, str], tuple[FunctionType, CodeType, CodeType]] = {}

    def start(self, listener: Listener) -> None:
        self._listener = listener
        self.refresh()

    def refresh(self) -> None:
        """Takes in the modules that have been loaded since."""
        for module, name, report in self._calls if self._listener is not None else ():
            if (module, name) not in self._swapped and (found := sys.modules.get(module)) is not None:
                function: Any = found
                for part in name.split("."):
                    function = getattr(function, "__dict__", {}).get(part)
                while isinstance(function, FunctionType) and function.__closure__:  # A decorator, or a patch.
                    function = getattr(function, "__wrapped__", None)
                if isinstance(function, FunctionType):
                    self._swap(module, name, function, report)

    def _swap(self, module: str, name: str, function: FunctionType, report: Report) -> None:
        code = function.__code__
        real = FunctionType(code, function.__globals__, None, function.__defaults__)
        real.__kwdefaults__ = function.__kwdefaults__

        def relay(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if (listener := self._listener) is not None and not local.paused:
                with paused():
                    report(listener, Actor(get_ident(), sys._getframe(1)), arguments)
            return real(*arguments, **keywords)

        constants = tuple(relay if constant == "relay" else constant for constant in _stub.__code__.co_consts)
        stub = _stub.__code__.replace(co_consts=constants, co_name=code.co_name, co_qualname=code.co_qualname)
        if self._swapped.setdefault((module, name), (function, code, stub))[2] is stub:
            function.__code__ = stub

    def stop(self) -> None:
        self._listener = None
        while self._swapped:
            function, code, stub = self._swapped.popitem()[1]
            if function.__code__ is stub:
                function.__code__ = code
