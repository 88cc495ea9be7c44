"""Polars' lazy frames and expressions as plain values, followed by the Python functions that they hold."""

import json
import re
import warnings
from collections.abc import Callable
from typing import Any

from snapshot.keys import pickles

# A mapped function starts with an array in MessagePack. Its second entry is nil until Polars notes a result's type.
_FUNCTION, _NIL = list(b"PLPYFN\x94"), 0xC0
_NOT_FINITE = re.compile(r'"Float\d*":null')  # JSON has no infinities and no NaN.


def of_frame(frame: Any) -> tuple[Any, ...]:
    """Among its values are the paths that it scans."""
    text, *functions = _as_json(frame.serialize)
    exact = pickles.apart(frame.serialize)[:1] if _NOT_FINITE.search(text) else ()
    return json.loads(text, object_hook=_as_before_use), *functions, *exact


def of_expression(expression: Any) -> tuple[Any, ...] | None:
    """None if it maps no function. Its text tells infinities apart, which JSON does not."""
    if bytes(_FUNCTION) not in pickles.apart(expression.__getstate__)[0]:
        return None
    text, *functions = _as_json(expression.meta.serialize)
    return json.loads(text, object_hook=_as_before_use), *functions, str(expression)


def _as_json(serialize: Callable[..., str]) -> tuple[Any, ...]:
    with warnings.catch_warnings(action="ignore"):
        return pickles.apart(lambda: serialize(format="json"))


def _as_before_use(node: dict[str, Any]) -> dict[str, Any]:
    data = node.get("function")
    if type(data) is list and data[: len(_FUNCTION)] == _FUNCTION:
        start = _skip(data, len(_FUNCTION))
        if start and (end := _skip(data, start)):
            data[start:end] = [_NIL]
    return node


def _skip(data: list[int], at: int) -> int | None:
    """Where the MessagePack value at `at` ends. None if it has a form that types seldom need."""
    pending = 1
    while pending:
        tag, at, pending = data[at], at + 1, pending - 1
        if 0x80 <= tag < 0xA0:  # A short map or array.
            pending += (tag & 0x0F) * (2 if tag < 0x90 else 1)
        elif 0xA0 <= tag < 0xC0:  # A short string.
            at += tag & 0x1F
        elif tag == 0xD9:  # One of up to 255 bytes.
            at += 1 + data[at]
        elif 0xCC <= tag <= 0xCF:  # An unsigned integer.
            at += 1 << (tag - 0xCC)
        elif tag > 0xC3:
            return None
    return at
