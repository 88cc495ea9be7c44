"""The labelled arrays and datasets of xarray."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from snapshot.formats.values.limits import Refusal, check_size, unsupported
from snapshot.formats.values.standard import Reduced


def reduce(value: Any) -> Reduced | None:
    if not type(value).__module__.startswith("xarray."):
        return None
    xr = sys.modules["xarray"]
    if type(value) is xr.DataArray:
        return "xarray.array", value.name, _variable(value.variable), *_with_indexes(value.coords.variables, value)
    if type(value) is xr.Dataset:
        variables, indexes = _with_indexes(value.variables, value)
        return "xarray.dataset", list(value.coords), dict(value.attrs), dict(value.encoding), variables, indexes
    return None


def _variable(variable: Any, has_data: bool = True) -> tuple[Any, ...]:
    """One that is not loaded yet is read now, where no observer sees. Only a single file was seen as it was opened."""
    is_readable = variable._in_memory or os.path.isfile(variable.encoding.get("source", ""))
    if has_data and (variable.chunks is not None or not is_readable):
        raise Refusal("its values are not loaded yet", "Call .load() on it")
    check_size(variable.nbytes)
    return variable.dims, variable.data if has_data else None, dict(variable.attrs), dict(variable.encoding)


def _with_indexes(variables: Any, holder: Any) -> tuple[dict[Any, Any], list[Any]]:
    """The values of an indexed coordinate are those of its index."""
    indexes = []
    for index, coordinates in holder.xindexes.group_by_index():
        if type(index).__name__ not in ("PandasIndex", "PandasMultiIndex"):
            raise unsupported(index)
        types = index.level_coords_dtype if type(index).__name__ == "PandasMultiIndex" else index.coord_dtype
        if type(types) is not dict and not isinstance(types, np.dtype):  # One of pandas' own, which the index has too.
            types = None
        indexes.append((list(coordinates), index.index, index.dim, types))
    return {name: _variable(each, has_data=name not in holder.xindexes) for name, each in variables.items()}, indexes


def _built(stored: dict[Any, Any], stored_indexes: list[Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    import xarray as xr

    indexes: dict[Any, Any] = {}
    indexed: dict[Any, Any] = {}
    for names, values, dimension, types in stored_indexes:
        kinds = xr.indexes.PandasMultiIndex if type(types) is dict else xr.indexes.PandasIndex
        index = kinds(values, dimension, types)
        indexes |= dict.fromkeys(names, index)
        indexed |= dict(zip(names, index.create_variables().values(), strict=True))
    variables = {}
    for name, (dimensions, data, attributes, encoding) in stored.items():
        variable = indexed.get(name)
        if variable is None:  # Its checks would convert an array of objects, but an array of pandas needs them.
            variable = xr.Variable(dimensions, data, fastpath=isinstance(data, np.ndarray))
        variables[name] = variable
        variable.attrs, variable.encoding = attributes, encoding
    return variables, indexes


def _array(name: Any, own: tuple[Any, ...], stored: dict[Any, Any], stored_indexes: list[Any]) -> Any:
    import xarray as xr

    coordinates, indexes = _built(stored, stored_indexes)
    return xr.DataArray(_built({name: own}, [])[0][name], coordinates, name=name, indexes=indexes, fastpath=True)


def _dataset(
    coordinates: list[Any], attributes: Any, encoding: Any, stored: dict[Any, Any], stored_indexes: list[Any]
) -> Any:
    import xarray as xr

    variables, indexes = _built(stored, stored_indexes)
    return xr.Dataset._construct_direct(
        variables, set(coordinates), attrs=attributes, indexes=indexes, encoding=encoding
    )


BUILDERS: dict[str, Callable[..., Any]] = {"xarray.array": _array, "xarray.dataset": _dataset}
