"""SciPy's sparse arrays and matrices, reduced to dense arrays. Duplicates, stored zeros and the order are kept."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from snapshot.formats.values.standard import Reduced

_FORMATS = ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")
_NAMES = frozenset(f"{form}_{kind}" for form in _FORMATS for kind in ("array", "matrix"))


def reduce(value: Any) -> Reduced | None:
    name = type(value).__name__
    if name not in _NAMES or getattr(sys.modules.get("scipy.sparse"), name, None) is not type(value):
        return None
    parts: tuple[Any, ...]
    if value.format == "coo":
        parts = value.data, *value.coords
    elif value.format == "dia":
        parts = value.data, value.offsets
    elif value.format == "dok":
        parts = value.dtype, [(np.array(place).tolist(), item) for place, item in value.items()]
    else:
        rows = value.tocsr() if value.format == "lil" else value
        parts = rows.data, rows.indices, rows.indptr
    return "scipy.sparse", name, tuple(map(int, value.shape)), *parts


def _build(name: str, shape: tuple[int, ...], *parts: Any) -> Any:
    """The constructors check the indexes, and may narrow them, so the stored ones are then put back."""
    import scipy.sparse

    if name not in _NAMES:
        raise ValueError(f"{name!r} is not a sparse type")
    cls, form = getattr(scipy.sparse, name), name[:3]
    if form == "dok":
        value = cls(shape, dtype=parts[0])
        for listed, item in parts[1]:
            place = tuple(listed) if type(listed) is list else listed
            value[place] = 1  # This checks the place, but would not store a zero.
            value._dict[place] = item
    elif form == "coo":
        value = cls((parts[0], parts[1:]), shape)
        value.coords = parts[1:]
    elif form == "dia":
        value = cls(parts, shape)
        value.offsets = parts[1]
    else:
        value = (scipy.sparse.csr_array if form == "lil" else cls)(parts, shape)
        value.check_format(full_check=True)
        value.data, value.indices, value.indptr = parts
    return cls(value) if form == "lil" else value


BUILDERS: dict[str, Callable[..., Any]] = {"scipy.sparse": _build}
