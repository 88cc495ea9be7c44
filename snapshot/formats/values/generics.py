"""Names a class such as `Reply[list[int]]`, which is made as it is needed, by the classes that it is made of."""

import functools
import operator
import types
import typing
from typing import Any

from snapshot.formats.values.classes import Resolver, reference

_UNION, _NONE, _ELLIPSIS = "|", "None", "..."
_CONSTANTS = {_NONE: types.NoneType, _ELLIPSIS: ...}


def described(hint: Any) -> Any:
    """A class's name, or a pair of a name and its arguments. None for any other hint, such as a `Literal`."""
    for name, constant in _CONSTANTS.items():
        if hint is constant:
            return name
    of_a_model = vars(hint).get("__pydantic_generic_metadata__", {}) if isinstance(hint, type) else {}
    origin = of_a_model.get("origin") or typing.get_origin(hint)
    if origin is None:
        return reference(hint) if isinstance(hint, type) else None
    arguments = tuple(map(described, of_a_model.get("args") or typing.get_args(hint)))
    name = _UNION if origin in (typing.Union, types.UnionType) else described(origin)
    return None if name is None or None in arguments else (name, arguments)


def with_arguments(origin: Any, arguments: tuple[Any, ...], resolver: Resolver) -> Any:
    return origin[tuple(_hint(argument, resolver) for argument in arguments)]


def _hint(description: Any, resolver: Resolver) -> Any:
    if type(description) is str:
        return _CONSTANTS.get(description) or resolver.find(description, None, lambda _: True, "`Any`") or Any
    name, arguments = description
    if name == _UNION:
        return functools.reduce(operator.or_, (_hint(argument, resolver) for argument in arguments))
    origin = _hint(name, resolver)
    return Any if origin is Any else with_arguments(origin, arguments, resolver)
