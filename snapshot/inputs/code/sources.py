"""Tells whether a loaded module is still what its file says. After an edit or an upgrade, memory has the older code."""

import inspect
import sys
import warnings
from types import FunctionType
from typing import Any

from snapshot._process import learned
from snapshot._signals import tolerating
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.contents import content
from snapshot.keys import imports
from snapshot.keys.origins import definitions, packages


def loaded_from(name: str) -> str | None:
    """The file of a module of the user's that is loaded."""
    path = packages.members_of(name).get("__file__") if imports.is_loaded(name) else None
    return path if isinstance(path, str) and packages.of_module(name) is None else None


def is_outdated(name: str, path: str) -> bool:
    """Only a file that was written while this process ran can be."""
    if (found := stamps.status(path)) is None or found.st_ctime_ns <= learned.started:
        return found is None and path in learned.sources
    members, digest = packages.members(sys.modules.get(name)), content(path)
    spec, earlier = learned.sources.get(path, (None, digest))
    if spec is members.get("__spec__") and earlier != digest:  # Each reload makes a new spec.
        return True
    if path.endswith(".py") and not _is_running(path, members):
        return True
    learned.sources[path] = members.get("__spec__"), digest
    return False


def _is_running(path: str, members: dict[str, Any]) -> bool:
    """Whether the module's functions and methods are those of this text."""
    values = list(members.values())
    classes = [value for value in values if issubclass(type(value), type)]
    values += [member for cls in classes for member in list(vars(cls).values())]
    functions = (inspect.unwrap(value) for value in values if type(value) in (FunctionType, staticmethod, classmethod))
    running = {function.__code__ for function in functions if type(function) is FunctionType}
    with (
        tolerating(OSError, SyntaxError, ValueError),
        open(path, "rb") as file,
        warnings.catch_warnings(action="ignore"),
    ):
        written = definitions.nested(compile(file.read(), path, "exec", dont_inherit=True))
        return {code for code in running if code.co_filename == path} <= set(written)
    return False
