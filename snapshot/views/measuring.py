"""The jobs that give one number for each element of a view: whether it is kept, its group, or its length."""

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
from snapshot.formats.columns import Columns, Ranges
from snapshot.formats.values import records
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.formats.wire import Array
from snapshot.inputs import callers
from snapshot.readers.rows import elements_of, resolved
from snapshot.readers.summary import brief
from snapshot.views.base import View
from snapshot.views.mapping import field, fields_of
from snapshot.views.passes import parts_of, runs_of

P = ParamSpec("P")

UNMEASURED = (1 << 32) - 1  # As a length: the element's transform raised.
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
        values = [by(element) if callable(by) else field(element, by, "by=") for element in run]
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


@_in_even_pieces
def lengths(view: View, name: Any, skips: bool) -> Iterator[Array]:
    """Of the field `name`, or with None of each element's longest list or array."""
    for part in parts_of(view):
        found = _by_column(part, name) if isinstance(part, Columns) else None
        if found is None:
            found = np.array([_measured(element, name, skips) for element in elements_of(part, view.resolver)])
        yield found.astype(np.uint32)


def _measured(element: Any, name: Any, skips: bool) -> int:
    try:
        element = resolved(element)
    except Exception as error:
        if skips and not isinstance(error, UsageError):
            return UNMEASURED
        raise
    return length_of(element, name)


def length_of(element: Any, name: Any) -> int:
    return _longest(element) if name is None else _length(field(element, name, "bucket_by"), name)


def _by_column(columns: Columns, name: Any) -> Array | None:
    if name is None:
        chosen = [leaf for leaf in columns.leaves if not leaf.leaf.is_number and leaf.leaf.kind not in ("str", "bytes")]
    else:
        structure, chosen = (fields_of(columns) or {}).get(name, (None, []))
        chosen = chosen if chosen and structure == chosen[0].leaf else []
    arrays = [c for c in chosen if isinstance(c, Ranges) and c.valid is None and c.leaf.dtype not in ("", "str")]
    if columns.overflow is not None or not arrays or len(arrays) < len(chosen):
        return None
    return np.maximum.reduce([column.each_shape()[:, 0] for column in arrays])  # type: ignore[no-any-return]


def _length(value: Any, name: Any) -> int:
    try:
        return len(value)
    except TypeError:
        raise UsageError(
            f"bucket_by={name!r} needs a field with a length, such as token ids, not {brief(value)}."
        ) from None


def _longest(value: Any) -> int:
    if (parts := records.split(value)) is not None:
        return max(map(_longest, parts[1]), default=0)
    return len(value) if isinstance(value, list) or getattr(value, "ndim", 0) > 0 else 0
