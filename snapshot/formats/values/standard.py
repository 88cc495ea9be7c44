"""Types of the standard library and NumPy, each reduced to a name and plainer values."""

import array
import datetime as dt
import pathlib
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from snapshot.formats.values import arrays
from snapshot.formats.values.limits import unsupported

Reduced: TypeAlias = tuple[Any, ...]  # A builder's name, then its arguments.

_FACTORIES: dict[str, Any] = {
    cls.__name__: cls for cls in (int, float, str, bytes, bool, list, tuple, set, dict, Counter, OrderedDict, deque)
}
_PATHS = {cls.__name__: cls for cls in (pathlib.PurePosixPath, pathlib.PureWindowsPath, type(pathlib.Path()))}


def _defaultdict(value: Any) -> Reduced:
    if value.default_factory is not None and value.default_factory not in _FACTORIES.values():
        raise unsupported(value, " with this default_factory")
    return "defaultdict", getattr(value.default_factory, "__name__", None), dict(value)


def _zone(value: Any) -> Reduced:
    if value.key is None:
        raise unsupported(value, " without a key")
    return "zone", value.key


def _clock(v: dt.time | dt.datetime) -> Reduced:
    return v.hour, v.minute, v.second, v.microsecond, v.tzinfo


def _masked(value: Any) -> Reduced:
    mask, fill = np.ma.getmask(value), value.fill_value
    if value.dtype.kind in "iufSU" and fill.dtype != value.dtype and fill == np.ma.default_fill_value(value):
        fill = None  # The default does not fit a narrow type, and would be cast if it were given.
    return "masked", np.asarray(value.data), None if mask is np.ma.nomask else mask, fill, value.hardmask


def reduce(value: Any) -> Reduced | None:
    reducer = _REDUCERS.get(type(value))
    if reducer is not None:
        return reducer(value)
    if (rare := _RARE.get(type(value).__module__)) and type(value) is _class(type(value).__module__):
        return rare[1](value)
    if isinstance(value, np.dtype):
        return "dtype", arrays.dtype_text(value)
    if isinstance(value, np.ndarray) and type(value) is np.ma.MaskedArray:
        return _masked(value)
    return None


@cache
def _class(module: str) -> Any:
    return getattr(import_module(module), _RARE[module][0])


# By module, since importing these would take a tenth of the library's own start.
_RARE: dict[str, tuple[str, Callable[[Any], Reduced]]] = {
    "decimal": ("Decimal", lambda v: ("decimal", str(v))),
    "fractions": ("Fraction", lambda v: ("fraction", v.numerator, v.denominator)),
    "uuid": ("UUID", lambda v: ("uuid", v.bytes)),
    "zoneinfo": ("ZoneInfo", _zone),
}

_REDUCERS: dict[type, Callable[[Any], Reduced]] = {
    complex: lambda v: ("complex", v.real, v.imag),
    bytearray: lambda v: ("bytearray", bytes(v)),
    range: lambda v: ("range", v.start, v.stop, v.step),
    slice: lambda v: ("slice", v.start, v.stop, v.step),
    deque: lambda v: ("deque", list(v), v.maxlen),
    defaultdict: _defaultdict,
    MappingProxyType: lambda v: ("mappingproxy", dict(v)),
    SimpleNamespace: lambda v: ("namespace", vars(v)),
    array.array: lambda v: ("array", v.typecode, v.tobytes()),
    dt.date: lambda v: ("date", v.year, v.month, v.day),
    dt.time: lambda v: ("time", v.fold, *_clock(v)),
    dt.datetime: lambda v: ("datetime", v.fold, v.year, v.month, v.day, *_clock(v)),
    dt.timedelta: lambda v: ("timedelta", v.days, v.seconds, v.microseconds),
    dt.timezone: lambda v: ("timezone", *v.__getinitargs__()),
    time.struct_time: lambda v: ("struct_time", *v, v.tm_zone, v.tm_gmtoff),
    np.memmap: lambda v: ("memmap", np.asarray(v)),
    np.matrix: lambda v: ("matrix", np.asarray(v)),
    np.recarray: lambda v: ("recarray", np.asarray(v)),
    np.str_: lambda v: ("numpy.str", str.__str__(v)),
    np.bytes_: lambda v: ("numpy.bytes", bytes(memoryview(v))),
    **dict.fromkeys(_PATHS.values(), lambda v: ("path", type(v).__name__, str(v))),
}

BUILDERS: dict[str, Callable[..., Any]] = {
    "complex": complex,
    "bytearray": lambda data: bytearray(memoryview(data)),
    "range": range,
    "slice": slice,
    "deque": lambda items, limit: deque(list.copy(items), limit),
    "defaultdict": lambda factory, items: defaultdict(_FACTORIES.get(factory), dict.copy(items)),
    "mappingproxy": MappingProxyType,
    "namespace": lambda items: SimpleNamespace(**items),
    "array": lambda code, data: array.array(code, memoryview(data).tobytes()),
    "decimal": lambda text: _class("decimal")(text),
    "fraction": lambda numerator, denominator: _class("fractions")(numerator, int(denominator)),
    "uuid": lambda data: _class("uuid")(bytes=data),
    "date": dt.date,
    "time": lambda fold, *parts: dt.time(*parts, fold=fold),
    "datetime": lambda fold, *parts: dt.datetime(*parts, fold=fold),
    "timedelta": dt.timedelta,
    "timezone": dt.timezone,
    "zone": lambda key: _class("zoneinfo")(key),
    "struct_time": lambda *fields: time.struct_time(fields),
    "path": lambda kind, text: _PATHS.get(kind, pathlib.Path)(text),
    "dtype": arrays.parse_dtype,
    "memmap": lambda values: values.view(np.memmap),
    "matrix": lambda values: values.view(np.matrix),
    "recarray": lambda values: values.view(np.recarray),
    "masked": lambda data, mask, fill, hard: np.ma.MaskedArray(
        data, np.ma.nomask if mask is None else mask, fill_value=fill, hard_mask=hard
    ),
    "numpy.str": np.str_,
    "numpy.bytes": lambda data: np.bytes_(memoryview(data).tobytes()),
    "numpy.strings": lambda items, options: items.astype(np.dtypes.StringDType(**options)),
}
