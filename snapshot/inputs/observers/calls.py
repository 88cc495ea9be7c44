"""The functions of the standard library whose calls tell something: work for pools, new threads, modules by name."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot._signals import tolerating
from snapshot.formats.inputs import FILE
from snapshot.inputs import callers
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.observers import Actor, Listener
from snapshot.inputs.observers.reporting import reporting
from snapshot.inputs.observers.swapping import Around, SwappedCall


def gave_work(listener: Listener, actor: Actor, _: tuple[Any, ...]) -> None:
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


def _submitted(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    listener.task_submitted(actor, arguments[0])


@contextmanager
def _running_task(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Iterator[None]:
    with reporting(listener):
        listener.task_taken(actor, arguments[0])
    try:
        yield
    finally:
        with reporting(listener):
            listener.task_taken(actor, None)


def _took_task(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> Around:
    return _running_task(listener, actor, arguments)


def _parsing(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if not isinstance(arguments[0], list | tuple):
        listener.asked(actor, facts.COMMAND_LINE)


def listed_entry_points(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    listener.asked(actor, facts.ENTRY_POINTS + str(arguments[0] or ""))


def _looked_for(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if isinstance(name := arguments[0], str) and name.isidentifier():
        listener.asked(actor, facts.IMPORTABLE + name)


def _read_annotations(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    listener.read_annotations(actor, arguments[0])


def _imported(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """A module that is loaded already is not opened again."""
    defaults: tuple[Any, ...] = ("", None, 0)
    name, package, level = arguments + defaults[len(arguments) :]
    with tolerating(ImportError, TypeError):  # The call itself will refuse it.
        listener.got_module(actor, importlib.util.resolve_name("." * level + name, package))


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


_ANNOTATIONS = "annotationlib" if sys.version_info >= (3, 14) else "inspect"

FROM_MEMORY = [
    SwappedCall("importlib._bootstrap", "_gcd_import", _imported),
    SwappedCall("importlib.util", "find_spec", _looked_for, parameter="name"),
    SwappedCall("importlib.metadata", "entry_points", listed_entry_points, parameter="group"),
    SwappedCall("argparse", "ArgumentParser.parse_known_args", _parsing, parameter="args"),
    SwappedCall("argparse", "ArgumentParser.parse_known_intermixed_args", _parsing, parameter="args"),
    SwappedCall("optparse", "OptionParser.parse_args", _parsing, parameter="args"),
    SwappedCall("pydoc", "safeimport", _located),
    SwappedCall("linecache", "getlines", _got_lines),
    SwappedCall(_ANNOTATIONS, "get_annotations", _read_annotations, parameter="obj"),
    SwappedCall("typing", "get_type_hints", _read_annotations, parameter="obj"),
]
THREADS = [
    SwappedCall("threading", "Thread.start", _started),
    SwappedCall("concurrent.futures.thread", "_WorkItem.__init__", _submitted, is_optional=True),
    SwappedCall("concurrent.futures.thread", "_WorkItem.run", _took_task, is_optional=True),
]
OTHER_PROCESSES = [
    SwappedCall("multiprocessing.process", "BaseProcess.start", gave_work),
    SwappedCall("multiprocessing.connection", "_ConnectionBase.send", gave_work),
    SwappedCall("multiprocessing.connection", "_ConnectionBase.send_bytes", gave_work),
    SwappedCall("multiprocessing.queues", "Queue.put", gave_work),
    SwappedCall("multiprocessing.pool", "Pool._check_running", _used_pool),
]
