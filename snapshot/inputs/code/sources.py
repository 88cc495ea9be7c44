"""The source files behind code of the user's that a pass gets by a computed name or from a pickle.

No key has followed that code, so the files are inputs: its own, and those of the user's modules that it imports.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from snapshot._process import learned
from snapshot._signals import is_from_a_handler
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.stamps import Stamp
from snapshot.keys import imports
from snapshot.keys.origins import locating, packages
from snapshot.keys.walk.walker import Walker


class _Source(NamedTuple):
    spec: Any  # Of the module. Each reload makes a new one.
    text: bytes
    stamp: Stamp
    imports: list[str]


def loaded_from(name: str) -> str | None:
    """The file of a module of the user's that is loaded."""
    path = packages.members_of(name).get("__file__") if imports.is_loaded(name) else None
    return path if isinstance(path, str) and packages.of_module(name) is None else None


def followed_by(walker: Walker) -> set[tuple[str, str]]:
    """What needs no such input: the classes in a key, and the modules that it counts whole or ignores."""
    modules = [name for name in walker.reach.imported_by_name if imports.is_loaded(name)]
    modules += [name for name in walker.ignore if isinstance(name, str)]
    return {(name, "") for name in modules} | {(cls.__module__, cls.__qualname__) for cls in walker.classes}


def behind(name: str, path: str) -> Iterator[tuple[str, str, Stamp | None]]:
    """Each module and its file, stamped as it was when loaded. One that is not loaded yet is seen as it is opened."""
    waiting, met = [(name, path)], {name}
    for name, path in waiting:
        source = _source(name, path) if path.endswith(".py") else None
        yield name, path, source and source.stamp
        for other in source.imports if source else ():
            if other not in met and (file := loaded_from(other)):
                met.add(other)
                waiting.append((other, file))


def behind_all() -> Iterator[tuple[str, str, Stamp | None]]:
    """For code that may take any loaded module."""
    for name in list(sys.modules):
        if path := loaded_from(name):
            yield next(behind(name, path))


def text_of(name: str, path: str) -> bytes:
    source = _source(name, path) if path.endswith(".py") else None
    return source.text if source else b""


def _source(name: str, path: str) -> _Source | None:
    namespace = vars(sys.modules[name]) if loaded_from(name) == path else {}
    known: _Source | None = learned.sources.get(path) if namespace else None
    known = known if known and known.spec is namespace.get("__spec__") else None
    if (found := stamps.status(path)) is None:
        return known
    stamp = Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
    if known and known.stamp == stamp:
        return known
    try:
        with open(path, "rb") as file:
            text = file.read()
        if known and known.text != text:
            return known
        tree = ast.parse(text)
        if found.st_mtime_ns > learned.started and not _is_running(tree, path, namespace):
            stamp = stamps.outdated(found)
    except (OSError, SyntaxError, ValueError) as error:
        if is_from_a_handler(error):
            raise
        return known
    imported = list(locating.imported_in(tree, name, path))
    source = learned.sources[path] = _Source(namespace.get("__spec__"), text, stamp, imported)
    return source


def _is_running(tree: ast.Module, path: str, namespace: dict[str, Any]) -> bool:
    """Whether the module's functions and methods are those of this text, and not of one before an edit."""
    codes = [compile(tree, path, "exec", dont_inherit=True)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    values = list(namespace.values())
    values += [member for value in values if issubclass(type(value), type) for member in vars(value).values()]
    functions = (inspect.unwrap(value) for value in values if type(value) in (FunctionType, staticmethod, classmethod))
    running = {function.__code__ for function in functions if type(function) is FunctionType}
    return {code for code in running if code.co_filename == path} <= set(codes)
