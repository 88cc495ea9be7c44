"""Python values as an Arrow array. Arrow on its own would bend them to the type that it infers from the first."""

import datetime
import enum
import numbers
import os
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from snapshot.errors import UsageError
from snapshot.formats.values import arrays, records

REMEDY = "Yield one structure of numbers, strings, lists and arrays, or iterate over the dataset instead."

_Place: TypeAlias = tuple[Any, ...]  # Names of fields, and `...` for the items of a list.
_KINDS: dict[Any, str] = {  # The first that fits counts.
    bool | np.bool_: "booleans",
    str: "strings",
    bytes | bytearray | memoryview: "bytes",
    datetime.datetime: "timestamps",
    datetime.date: "dates",
    datetime.time: "times",
    datetime.timedelta: "durations",
    numbers.Number: "numbers",
}


def array_of(values: list[Any]) -> pa.Array:
    survey = _Survey()
    plain = [survey.plain(value, ()) for value in values]
    array = pa.array(plain)
    return pa.array(plain, survey.widened(array.type, ())) if survey.has_nanoseconds else array


class _Survey:
    """What kind of value lies at each place. Two kinds at one place are a `TypeError`."""

    def __init__(self) -> None:
        self._kinds: dict[_Place, str] = {}
        self.has_nanoseconds: set[_Place] = set()

    def _note(self, kind: str, place: _Place) -> None:
        if (first := self._kinds.setdefault(place, kind)) != kind:
            raise TypeError(f"it has {kind} among {first}, and one would lose its value")

    def plain(self, value: Any, place: _Place) -> Any:
        if isinstance(value, enum.Enum):
            value = value.name
        elif isinstance(value, os.PathLike | UUID):
            value = str(value)
        elif isinstance(value, np.datetime64 | np.timedelta64):
            value = _numpy_time(value)
        elif isinstance(value, np.ndarray) or arrays.is_tensor(value):
            return self._array(value, place)
        if type(value) in (list, tuple, set, frozenset):
            self._note("lists", place)
            return [self.plain(item, (*place, ...)) for item in value]
        if (parts := records.split(value)) is None:
            return self._scalar(value, place)
        self._note("records", place)
        return {name: self.plain(item, (*place, name)) for name, item in zip(field_names(parts[0].keys), parts[1])}

    def _array(self, value: Any, place: _Place) -> Any:
        if not isinstance(value, np.ndarray):
            if "sparse" in str(value.layout):
                raise TypeError("it has a sparse tensor, which to_dense() would make an ordinary one")
        elif value.dtype.kind in "mM":
            return self.plain(list(value) if value.ndim else value[()], place)
        elif value.dtype.kind not in "biuf" or isinstance(value, np.ma.MaskedArray):
            return self.plain(value.tolist(), place)
        self.plain(value[(slice(1),) * value.ndim].tolist(), place)  # The first number stands for all.
        return value.tolist()

    def _scalar(self, value: Any, place: _Place) -> Any:
        if value is None or (isinstance(value, datetime.datetime) and value != value):  # The second is pandas' NaT.
            return None
        kind = next((name for types, name in _KINDS.items() if isinstance(value, types)), type(value).__name__)
        if getattr(value, "tzinfo", None) is not None:
            if kind == "times":
                raise TypeError(f"{value!r} would lose its zone")
            kind += " with a zone"
        self._note(kind, place)
        if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
            self.has_nanoseconds.add(place)
        return float(value) if isinstance(value, np.float16) else value

    def widened(self, kind: pa.DataType, place: _Place) -> pa.DataType:
        """With room for the nanoseconds that pandas' times have."""
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, self.widened(field.type, (*place, field.name))) for field in kind])
        if pa.types.is_list(kind):
            return pa.list_(self.widened(kind.value_type, (*place, ...)))
        if place not in self.has_nanoseconds:
            return kind
        return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")


def _numpy_time(value: Any) -> Any:
    value = value.astype(time_type(value.dtype))
    if np.isnat(value):
        return None
    return value.item() if value.dtype == "M8[D]" else pa.array(np.array([value]))[0]


def time_type(dtype: np.dtype[Any]) -> str:
    """Arrow counts dates in days, and all else in seconds or their thousandths."""
    unit = np.datetime_data(dtype)[0]
    if unit in ("ps", "fs", "as") or (dtype.kind == "m" and unit in ("Y", "M", "generic")):
        raise TypeError(f"{dtype} has no exact counterpart")
    is_date = dtype.kind == "M" and unit in ("Y", "M", "W", "D", "generic")
    return f"{dtype.kind}8[{'D' if is_date else unit if unit in ('ms', 'us', 'ns') else 's'}]"


def field_names(keys: tuple[Any, ...]) -> list[str]:
    if len(set(names := list(map(str, keys)))) < len(names):
        raise UsageError(f"Two keys of an element would give fields of one name: {keys!r:.200}. {REMEDY}")
    return names
