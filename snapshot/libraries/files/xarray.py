"""xarray, and netCDF4 under it."""

import os
from collections.abc import Mapping
from typing import Any

from snapshot.libraries.interface import ClassName, Library, Parts, WatchedPath
from snapshot.libraries.python import is_open_for_writing, on_disk

_SWITCHES = ("mask", "scale", "always_mask", "chartostring")


def _manager(manager: Any) -> Parts:
    """It opens a file whenever that is needed. Each has an id of its own."""
    arguments = [
        WatchedPath(each) if isinstance(each, str) and os.path.isfile(each) else each for each in manager._args
    ]
    return manager._opener, arguments, manager._mode if isinstance(manager._mode, str) else None, manager._kwargs


def _with_empty_tables(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    """It makes some of them when they are first asked for."""
    return {name: {} if item is None and name in ("_attrs", "_encoding") else item for name, item in state.items()}


def _switches(variables: Mapping[str, Any]) -> list[Any]:
    return [(name, [getattr(variable, switch) for switch in _SWITCHES]) for name, variable in variables.items()]


def _group(group: Any) -> Parts | None:
    if not group.isopen() or is_open_for_writing(path := group.filepath()):
        return None
    groups = [group]
    for each in groups:
        groups += each.groups.values()
    return on_disk(path, "r", [(each.path, _switches(each.variables)) for each in groups])


def _variable(variable: Any) -> Parts | None:
    parts = _group(variable.group())
    return parts and (*parts, variable.name)


LIBRARY = Library(
    inert=(
        *(("xarray", name) for name in ("SerializableLock", "CombinedLock", "DummyLock")),
        ("dask", "SerializableLock"),
    ),
    essences={
        ("xarray", "CachingFileManager"): _manager,
        ("netCDF4", "Dataset"): _group,
        ("netCDF4", "Variable"): _variable,
    },
    scratch={("xarray", "DataWithCoords"): ("_cache",)},
    significant={("xarray", name): _with_empty_tables for name in ("DataWithCoords", "NamedArray")},
    files={("netCDF4", "Dataset"): lambda v: [v.filepath()], ("netCDF4", "Variable"): lambda v: [v.group().filepath()]},
    instead_of_names={
        ("xarray", "Dataset"): lambda _: "the names of its variables. For slices, use data.isel(...) in a loop"
    },
    reads_in_c={"xarray": (), "netCDF4": ()},
)
