"""Notices a `preprocess` that pads its results to the longest of their batch, as a tokenizer does with `padding=True`.

Results are reused by item, so after an edit they keep the lengths of batches that no longer exist. Only the results are
looked at: a trial call would be proof, but could change what the pipeline goes on to yield.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from snapshot import libraries
from snapshot.inputs.blind_spots import PADS

_ENDS = slice(None, 2), slice(-2, None)
_DEPTH, _PARTS = 3, 64  # Of a result that are looked into.
# Sorted data may change its length just where a batch ends, but hardly twice in a row with batches of this size.
_TELLING_SHAPES, _TELLING_ROWS = 3, 4


def _is_dense(value: Any) -> bool:
    if libraries.is_plain_tensor(value):
        return str(value.layout).endswith(".strided") and not (value.is_nested or value.is_meta or value.is_quantized)
    return type(value) is np.ndarray


def _fields(value: Any, place: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Its lists and arrays, each with the keys that lead there."""
    holds_rows = type(value) is list and bool(value) and (type(value[0]) is list or _is_dense(value[0]))
    if type(value) is list or _is_dense(value):
        yield place, value
    parts = getattr(value, "__dict__", {}) if is_dataclass(value) else value
    if len(place) < _DEPTH and (holds_rows or isinstance(parts, Mapping | tuple)) and len(parts) <= _PARTS:
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _fields(part, (*place, key))


def _shape(value: Any) -> tuple[int, ...] | None:
    return None if value is None else (len(value),) if type(value) is list else tuple(value.shape)


def _is_filled(rows: list[Any], end: slice) -> bool:
    """Whether at least half of them, but not the longest, have one number twice at this end."""
    pairs = (row[end] if type(row) is list else row.reshape(-1)[end].tolist() for row in rows)
    fillers = Counter(p[0] for p in pairs if len(p) == 2 and {*map(type, p)} <= {int, float, bool} and p[0] == p[1])
    return any(len(rows) <= 2 * count < 2 * len(rows) for count in fillers.values())


class PaddingWatch:
    def __init__(self) -> None:
        # The fields that have had one shape within each batch, with those shapes.
        self._shapes: dict[tuple[Any, ...], set[tuple[int, ...]]] | None = None

    def deed(self, results: list[Any]) -> str | None:
        """What to report, given the results of the next batch."""
        if len(results) < 2 or self._shapes == {}:
            return None
        each, earlier = [dict(_fields(result)) for result in results], self._shapes
        self._shapes = kept = {}
        for place in each[0] if earlier is None else earlier:
            rows = [fields.get(place) for fields in each]
            shape, *others = set(map(_shape, rows))
            if shape is None or others:
                continue
            shapes = kept[place] = {shape, *(earlier or {}).get(place, ())}
            is_telling = len(shapes) >= _TELLING_SHAPES and len(rows) >= _TELLING_ROWS
            if is_telling or (len(shapes) > 1 and any(_is_filled(rows, end) for end in _ENDS)):
                self._shapes = {}
                what = f"the field {place[-1]!r}" if place else "its results"
                return f"{PADS} {what} to the longest of each batch"
        return None
