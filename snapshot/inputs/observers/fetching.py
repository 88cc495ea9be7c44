"""Sees a URL being handed to fsspec, which will read it."""

import inspect
import os
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from snapshot.inputs.observers import Actor, Listener
from snapshot.inputs.observers.swapping import CallObserver, SwappedCall
from snapshot.keys.origins import packages

_LOOKS = ("open", "cat", "cat_file", "cat_ranges", "get", "get_file", "ls", "info", "exists", "glob", "find")


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(each) for each in values if isinstance(each, str | os.PathLike)]


def given_urls(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    for text in _texts(arguments[0]) if arguments else ():
        if "://" in text:
            listener.fetching(actor, text)


def _looked_at(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    for path in _texts(arguments[1]) if len(arguments) > 1 else ():
        listener.reading_from(actor, arguments[0], path)


def _made_a_client(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    listener.logging_in(actor, arguments[0], arguments[1:])


def _sent_to_the_loop(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    """fsspec's requests are made on a thread of its own, which also makes ours. Here their origin is known."""
    _, method, paths = (*arguments, None)[:3]
    system: Any = getattr(method, "__self__", None)
    for path in _texts(paths) if hasattr(system, "unstrip_protocol") else ():
        listener.reading_from(actor, system, path)
        url = system.unstrip_protocol(path)
        listener.connected(actor, "/".join(url.split("/")[:3]), url)


class FetchObserver(CallObserver):
    """A fetch that it misses is still seen as a connection, and so is a blind spot."""

    def __init__(self) -> None:
        super().__init__(
            [
                SwappedCall("fsspec.core", "_un_chain", given_urls, is_optional=True),
                SwappedCall("fsspec.spec", "_Cached.__call__", _made_a_client, is_optional=True),
                SwappedCall("fsspec.asyn", "sync", _sent_to_the_loop),
            ]
        )
        self._classes: set[type] = set()

    def _new_functions(self) -> Iterator[tuple[FunctionType, SwappedCall]]:
        yield from super()._new_functions()
        base = packages.members_of("fsspec.spec").get("AbstractFileSystem")
        classes = [base] if base is not None else []
        for cls in classes:
            classes += cls.__subclasses__()
            if cls not in self._classes:
                self._classes.add(cls)
                methods = (vars(cls).get(name) for name in _LOOKS)
                yield from (
                    (method, SwappedCall("", "", _looked_at)) for method in methods if _is_plain_function(method)
                )

    def stop(self) -> None:
        super().stop()
        self._classes.clear()


def _is_plain_function(method: Any) -> bool:
    """A stub would hide what else it is from those who ask."""
    is_other = inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method)
    return isinstance(method, FunctionType) and not is_other
