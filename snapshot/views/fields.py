"""Takes a field out of an element, and a region out of a field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.values import arrays, records
from snapshot.readers.summary import brief


def field_of(element: Any, name: Any, option: str) -> Any:
    """A key of a mapping, a position in a tuple, or an attribute of a record. `option` is what asks for it."""
    if isinstance(element, Mapping) and name in element:
        return element[name]
    if (parts := records.split(element)) is not None and name in parts[0].keys:
        return parts[1][parts[0].keys.index(name)]
    has = f"has the fields {brief(list(parts[0].keys))}" if parts else f"has no fields: {brief(element)}"
    raise UsageError(f"{option} names the field {name!r}, but an element {has}.")


def region_of(value: Any, region: Any) -> Any:
    """In memory of its own, so that a small crop does not keep a large array."""
    if isinstance(value, np.ndarray):
        part = value[region]
        return part.copy() if isinstance(part, np.ndarray) else part
    if arrays.is_tensor(value):
        return value[region].clone()
    if isinstance(value, Mapping) or not hasattr(value, "__getitem__"):
        raise UsageError(f"A region is a part of an array or a list, not of {brief(value)}. Name the field to read.")
    return value[region[0] if isinstance(region, tuple) and len(region) == 1 else region]
