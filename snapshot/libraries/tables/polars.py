"""Polars. Its lazy frames and expressions count as plain values, followed by the Python functions that they hold."""

import json
import re
import warnings
from collections.abc import Callable
from typing import Any

from snapshot.libraries.interface import Hook, Library, Meaning
from snapshot.libraries.tables import polars_functions as pickles

# A mapped function starts with an array in MessagePack. Its second entry is nil until Polars notes a result's type.
_FUNCTION, _NIL = list(b"PLPYFN\x94"), 0xC0
_NOT_FINITE = re.compile(r'"Float\d*":null')  # JSON has no infinities and no NaN.


def _of_frame(frame: Any) -> tuple[Any, ...]:
    """Among its values are the paths that it scans."""
    text, *functions = _as_json(frame.serialize)
    exact = pickles.apart(frame.serialize)[:1] if _NOT_FINITE.search(text) else ()
    return json.loads(text, object_hook=_as_before_use), *functions, *exact


def _of_expression(expression: Any) -> tuple[Any, ...] | None:
    """None if it holds no function. Its text tells infinities apart, which JSON does not."""
    state, *functions = pickles.apart(expression.__getstate__)
    if bytes(_FUNCTION) not in state:
        return (state, *functions) if functions else None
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


LIBRARY = Library(
    essences={
        ("polars", "LazyFrame"): _of_frame,
        ("polars", "Expr"): _of_expression,
        **{("polars", name): lambda v: (v.rechunk().to_arrow(),) for name in ("DataFrame", "Series")},
    },
    tables=(("polars", "DataFrame"), ("polars", "LazyFrame")),
    indexable=(("polars", "DataFrame"), ("polars", "Series")),
    instead_of_names={
        ("polars", "DataFrame"): lambda _: "its columns. For its rows, use frame.to_dicts()",
        ("polars", "LazyFrame"): lambda _: "no rows. For those, use frame.collect().to_dicts()",
    },
    hooks=(
        Hook("polars._utils.various", "normalize_filepath", Meaning.GETS_URL),
        *(
            Hook(f"polars.{module}", name, Meaning.DRAWS_UNLESS_SEEDED, "Polars")
            for module, name in [
                ("dataframe.frame", "DataFrame.sample"),
                ("expr.expr", "Expr.sample"),
                ("expr.expr", "Expr.shuffle"),
                ("expr.list", "ExprListNameSpace.sample"),
            ]
        ),
    ),
    expands_paths=("polars",),
)
