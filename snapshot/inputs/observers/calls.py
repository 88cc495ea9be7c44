"""The functions of other libraries whose calls tell something: questions about ranks, work for pools, new threads."""

import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot._signals import tolerating
from snapshot.formats.inputs import FILE, SURROUNDING
from snapshot.inputs import callers, generators, surroundings
from snapshot.inputs.checking import stamps
from snapshot.inputs.code import sources
from snapshot.inputs.observers import Actor, Listener
from snapshot.inputs.observers.reporting import reporting
from snapshot.inputs.observers.swapping import Around, Call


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


def _started(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    listener.thread_started(actor, arguments[0])


def _parsing(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if len(arguments) < 2 or not isinstance(arguments[1], list | tuple):
        listener.read_command_line(actor)


def _imported(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """A module that is loaded already is not opened again."""
    defaults: tuple[Any, ...] = ("", None, 0)
    name, package, level = arguments + defaults[len(arguments) :]
    with tolerating(ImportError, TypeError):  # The call itself will refuse it.
        if path := sources.loaded_from(name := importlib.util.resolve_name("." * level + name, package)):
            listener.got_code(actor, name, path)


def _located(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    _imported(listener, actor, arguments[:1])


def _got_lines(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """`linecache` opens a file once in a process. Tracebacks and warnings use it too."""
    entry: Any = sys.modules["linecache"].cache.get(arguments[0], ()) if arguments else ()
    if len(entry) == 4 and actor.frame is not None and callers.wants_lines_as_data(actor.frame):
        size, seconds, _, path = entry
        if seconds is not None and (found := stamps.status(path)) is not None:
            is_current = (found.st_size, found.st_mtime) == (size, seconds)
            listener.touched(actor, FILE, os.fsdecode(path), None if is_current else stamps.outdated(found))


def _began_loading(listener: Listener, _: Actor, arguments: tuple[Any, ...]) -> Around | None:
    """A `DataLoader` draws a seed for its workers even if it has none."""
    if any(getattr(loader, "num_workers", None) == 0 and loader.generator is None for loader in arguments[1:]):
        return _drawing_a_seed(listener, generators.marks(), generators.torch_state_after_a_seed())
    return None


@contextmanager
def _drawing_a_seed(listener: Listener, marks: list[bytes], expected: bytes) -> Iterator[None]:
    yield
    with reporting(listener):
        if generators.torch_state() == expected:
            listener.drew_idly(marks, generators.renewed(marks, "torch"))


FROM_MEMORY = [
    Call("importlib._bootstrap", "_gcd_import", _imported),
    Call("argparse", "ArgumentParser.parse_known_args", _parsing),
    Call("pydoc", "safeimport", _located),
    Call("linecache", "getlines", _got_lines),
]
THREADS = [Call("threading", "Thread.start", _started)]
IDLE_DRAWS = [Call("torch.utils.data.dataloader", "_BaseDataLoaderIter.__init__", _began_loading)]
SURROUNDINGS = [
    Call(module, function, functools.partial(_asked, name))
    for name, (module, function, _) in surroundings.QUESTIONS.items()
]
OTHER_PROCESSES = [
    Call("multiprocessing.process", "BaseProcess.start", _gave_work),
    Call("multiprocessing.connection", "_ConnectionBase.send", _gave_work),
    Call("multiprocessing.connection", "_ConnectionBase.send_bytes", _gave_work),
    Call("multiprocessing.queues", "Queue.put", _gave_work),
    Call("multiprocessing.pool", "Pool._check_running", _used_pool),
    Call("distributed.client", "Client._graph_to_futures", _gave_work),
    Call("distributed.client", "Client.submit", _gave_work),
    Call("distributed.client", "Client.map", _gave_work),
]
