"""pandas values, reduced column by column. Going through Arrow would change object columns, labels and types."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from snapshot.formats.values.standard import Reduced


def reduce(value: Any) -> Reduced | None:
    if not type(value).__module__.startswith("pandas"):
        return None
    pd, cls = sys.modules["pandas"], type(value)
    if cls is pd.DataFrame:
        columns = [_values(value.iloc[:, i]) for i in range(value.shape[1])]
        return "pandas.frame", columns, value.columns, value.index, dict(value.attrs)
    if cls is pd.Series:
        return "pandas.series", _values(value), value.index, value.name, dict(value.attrs)
    if cls is pd.RangeIndex:
        return "pandas.range", range(value.start, value.stop, value.step), value.name
    if cls is pd.MultiIndex:
        return "pandas.multi", list(value.levels), [np.asarray(codes) for codes in value.codes], list(value.names)
    if isinstance(value, pd.Index):
        frequency = value.freq if cls in (pd.DatetimeIndex, pd.TimedeltaIndex) else None
        return "pandas.index", _values(value), value.name, frequency
    if isinstance(value, pd.offsets.BaseOffset):
        return _reduce_offset(pd, value)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _reduce_array(pd, value)
    return _reduce_scalar(pd, value)


def _values(holder: Any) -> Any:
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _reduce_offset(pd: Any, offset: Any) -> Reduced | None:
    """Its text, such as "C" for any choice of business days, does not say all that it is."""
    options = {name: item for name, item in offset.kwds.items() if name != "calendar"}
    parts = type(offset).__name__, offset.n, offset.normalize, options
    return ("pandas.offset", *parts) if _offset(pd, *parts) == offset else None


def _offset(pd: Any, name: str, count: int, normalize: bool, options: dict[str, Any]) -> Any:
    cls = vars(pd.offsets)[name]
    if not (isinstance(cls, type) and issubclass(cls, pd.offsets.BaseOffset)):
        raise ValueError(f"{name!r} is not a pandas offset")
    return cls(count, normalize, **options)


def _reduce_array(pd: Any, value: Any) -> Reduced | None:
    dtype = value.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "pandas.categorical", np.asarray(value.codes), value.categories, bool(value.ordered)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "pandas.zoned", np.asarray(value.tz_convert(None)), dtype.tz
    if isinstance(dtype, pd.StringDtype):
        return "pandas.strings", value.to_numpy(object, na_value=None), dtype.storage, dtype.na_value is pd.NA
    if isinstance(dtype, pd.ArrowDtype):
        return "pandas.arrow", value.__arrow_array__()
    if isinstance(dtype, pd.PeriodDtype):
        return "pandas.periods", value.asi8, dtype.name
    if isinstance(dtype, pd.IntervalDtype):
        return "pandas.intervals", value.left, value.right, value.closed
    if isinstance(dtype, pd.SparseDtype):
        return "pandas.sparse", value.to_dense(), value.fill_value, value.kind
    if type(value) in (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray):
        return "pandas.nullable", value.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), value.isna()
    if type(value) in (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray, pd.arrays.NumpyExtensionArray):
        return "pandas.array", value.to_numpy()
    return None


def _reduce_scalar(pd: Any, value: Any) -> Reduced | None:
    if value is pd.NA or value is pd.NaT:
        return "pandas.missing", value is pd.NA
    if type(value) is pd.Timestamp:
        return "pandas.timestamp", value.asm8, value.tz
    if type(value) is pd.Timedelta:
        return "pandas.timedelta", value.asm8
    if type(value) is pd.Period:
        return "pandas.period", value.ordinal, value.freqstr
    if type(value) is pd.Interval:
        return "pandas.interval", value.left, value.right, value.closed
    return None


def _frame(pd: Any, columns: list[Any], labels: Any, index: Any, attrs: dict[Any, Any]) -> Any:
    series = {i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def _series(pd: Any, values: Any, index: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    series = pd.Series(values, index, values.dtype, name)
    series.attrs = attrs
    return series


def _index(pd: Any, values: Any, name: Any, frequency: Any) -> Any:
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency is not None else index


def _strings(pd: Any, values: Any, storage: str, uses_na: bool) -> Any:
    return pd.array(values, pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, np.nan))


def _nullable(pd: Any, values: Any, missing: Any) -> Any:
    kinds = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
    return kinds.get(values.dtype.kind, pd.arrays.IntegerArray)(values, missing)


def _timestamp(pd: Any, utc: Any, zone: Any) -> Any:
    return pd.Timestamp(utc) if zone is None else pd.Timestamp(utc).tz_localize("UTC").tz_convert(zone)


def _with_pandas(build: Callable[..., Any], *arguments: Any) -> Any:
    import pandas

    return build(pandas, *arguments)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": _series,
    "index": _index,
    "offset": _offset,
    "array": lambda pd, values: pd.array(values, values.dtype),
    "range": lambda pd, numbers, name: pd.RangeIndex(numbers, name=name),
    "multi": lambda pd, levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categorical": lambda pd, codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    "zoned": lambda pd, utc, zone: pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).array,
    "strings": _strings,
    "arrow": lambda pd, values: pd.arrays.ArrowExtensionArray(values),
    "periods": lambda pd, ordinals, dtype: pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(dtype)),
    "intervals": lambda pd, left, right, closed: pd.arrays.IntervalArray.from_arrays(left, right, closed),
    "sparse": lambda pd, dense, fill, kind: pd.arrays.SparseArray(dense, fill_value=fill, kind=kind),
    "nullable": _nullable,
    "missing": lambda pd, is_na: pd.NA if is_na else pd.NaT,
    "timestamp": _timestamp,
    "timedelta": lambda pd, value: pd.Timedelta(value),
    "period": lambda pd, ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "interval": lambda pd, left, right, closed: pd.Interval(left, right, closed),
}
BUILDERS: dict[str, Callable[..., Any]] = {f"pandas.{n}": partial(_with_pandas, b) for n, b in _BUILDERS.items()}
