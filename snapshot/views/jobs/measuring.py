"""The jobs that give one number for each element of a view: whether it is kept, or its group."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import wraps
from os import PathLike, fspath
from typing import Any, ParamSpec

import numpy as np
from xxhash import xxh3_64_intdigest

from snapshot.errors import UsageError
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.formats.wire import Array
from snapshot.inputs import callers
from snapshot.views.base import View
from snapshot.views.fields import field_of
from snapshot.views.passes import runs_of

P = ParamSpec("P")

_PIECE = 1 << 16  # Numbers in one stored element.

callers.calls_pipelines(__name__)


def _in_even_pieces(work: Callable[P, Iterator[Array]]) -> Callable[P, Iterator[Array]]:
    """What is stored must not depend on the runs in which elements come, or a rebuild would seem to differ."""

    @wraps(work)
    def pieces(*arguments: P.args, **keywords: P.kwargs) -> Iterator[Array]:
        held: list[Array] = []
        count = 0
        for numbers in work(*arguments, **keywords):
            held.append(numbers)
            if (count := count + len(numbers)) >= _PIECE:
                *whole, rest = np.split(np.concatenate(held), range(_PIECE, count + 1, _PIECE))
                yield from whole
                held, count = [rest], len(rest)
        if count:
            yield np.concatenate(held)

    return pieces


@_in_even_pieces
def kept(view: View, predicate: Callable[[Any], Any]) -> Iterator[Array]:
    for run in runs_of(view):
        yield np.array([_verdict(predicate(element)) for element in run], bool)


def _verdict(result: Any) -> bool:
    if isinstance(result, Iterator):
        raise UsageError("The predicate of filter returned a generator, which is always true. Return True or False.")
    return bool(result)


@_in_even_pieces
def groups(view: View, by: Any) -> Iterator[Array]:
    for run in runs_of(view):
        values = [by(element) if callable(by) else field_of(element, by, "by=") for element in run]
        try:
            yield np.array([xxh3_64_intdigest(encode(_plain(value))) for value in values], np.uint64)
        except Refusal as refusal:
            raise refusal.error("the group that by= gave", False) from None


def _plain(value: Any) -> Any:
    """Equal values of several types are one group: 7, 7.0 and np.int32(7), or a path and its text."""
    if type(value) in (str, int):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date):
        value = np.datetime64(value.isoformat())
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    if isinstance(value, np.timedelta64 | timedelta):
        return str(np.timedelta64(value).astype("m8[us]"))
    if isinstance(value, Fraction | Decimal):
        value = int(value) if math.isfinite(value) and value == int(value) else float(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, Set):
        return sorted(encode(_plain(item)) for item in value)
    if dataclasses.is_dataclass(value):  # The name of its class depends on how the program was started.
        return [_plain(getattr(value, part.name)) for part in dataclasses.fields(value) if part.compare]
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return sorted([encode(_plain(key)), encode(_plain(item))] for key, item in value.items())
    return fspath(value) if isinstance(value, PathLike) else value
