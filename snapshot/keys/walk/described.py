"""Classes whose objects count by what a function says of them: `__fingerprint__`, or one given to `fingerprint_as`."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from snapshot._process import learned
from snapshot.errors import UsageError

_OWN_METHOD = methodcaller("__fingerprint__")


def fingerprint_as(cls: type, function: Callable[[Any], Any]) -> None:
    """Says what identifies the objects of a class that you cannot give a `__fingerprint__` method.

    Args:
        cls: The class. Its subclasses are meant too.
        function: Gets one object, and returns values that change whenever its behaviour does. A path among them
            counts by the content of its file.
    """
    if not isinstance(cls, type):
        raise UsageError(f"fingerprint_as takes a class first, not an object. Pass {type(cls).__qualname__} itself.")
    if cls.__module__ == "builtins":
        raise UsageError(f"A {cls.__name__} always counts by its content. Pass the class of the object that holds it.")
    if not callable(function):
        raise UsageError(f"fingerprint_as takes a function of one object second, not {type(function).__name__}.")
    learned.descriptions[cls] = function


def function_for(cls: type) -> Callable[[Any], Any] | None:
    """That of the nearest class that has one."""
    for base in cls.__mro__ if learned.descriptions else ():
        if base in learned.descriptions:
            return learned.descriptions[base]  # type: ignore[no-any-return]
        if "__fingerprint__" in vars(base):
            break
    return _OWN_METHOD if hasattr(cls, "__fingerprint__") else None
