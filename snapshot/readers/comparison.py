"""Says how an element that was computed again differs from the stored one."""

from contextlib import suppress
from typing import Any

import numpy as np

from snapshot.formats.values import arrays, records
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.readers.summary import brief

NOTHING: Any = object()  # In place of an element that one side lacks.


def difference(old: Any, new: Any, place: str = "", words: tuple[str, str] = ("stored", "computed")) -> str | None:
    """Names the first leaf that differs in type or in bits."""
    before, after = records.split(old), records.split(new)
    if before is not None and after is not None and before[0] == after[0]:
        found = (difference(a, b, f"{place}[{key!r}]", words) for key, a, b in zip(before[0].keys, before[1], after[1]))
        return next(filter(None, found), None)
    with suppress(Refusal):
        if old is not NOTHING and new is not NOTHING and encode(old, True) == encode(new, True):
            return None
    if type(old) is type(new) and (text := _of_numbers(_as_array(old), _as_array(new), words)):
        return f"{place}: {text}"
    if type(old) is type(new) is list and len(old) == len(new):
        found = (difference(a, b, f"{place}[{n}]", words) for n, (a, b) in enumerate(zip(old, new)))
        return next(filter(None, found), None)
    if type(old) is type(new) is str and brief(old) == brief(new):
        start = next((n for n, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))
        return difference(old[start : start + 80], new[start : start + 80], f"{place}[{start}:]", words)
    was, now = ("nothing" if value is NOTHING else brief(value) for value in (old, new))
    return f"{place}: {words[0]} {was}, {words[1]} {now}"


def _as_array(value: Any) -> Any:
    """None unless it holds floats, or is an array of other numbers."""
    if arrays.is_tensor(value):
        with suppress(Refusal):
            return arrays.tensor_bits(value.float() if arrays.tensor_dtype(value) == "bfloat16" else value)
    elif type(value) is float or (type(value) is list and value and all(type(item) is float for item in value)):
        return np.array(value)
    elif hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value)
        return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array
    return None


def _of_numbers(old: Any, new: Any, words: tuple[str, str]) -> str:
    """Empty unless they differ in their values alone."""
    if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype) or old.dtype.kind not in "iufc":
        return ""
    differs = (old != new) & ((old == old) | (new == new))  # Not so where both are NaN.
    if not differs.any():
        return ""
    wide = complex if old.dtype.kind == "c" else float
    with np.errstate(all="ignore"):
        gaps = np.where(differs, abs(old.astype(wide) - new.astype(wide)), 0)
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    values = f"{words[0]} {old[worst]!s}, {words[1]} {new[worst]!s}"
    if not old.ndim:
        return f"{values}, a difference of {gaps[worst]:.3g}"
    extent = f"{differs.sum():,} of {old.size:,} numbers differ, by up to {gaps[worst]:.3g}"
    return f"{values} at {list(map(int, worst))}; {extent}"
