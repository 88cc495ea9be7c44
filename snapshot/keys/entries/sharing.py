"""Whether items hold one object between them. If `preprocess` changes its item, it then changes the others too."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from snapshot.keys.entries.terms import is_immutable
from snapshot.keys.walk.digests import digest_of

_DEEPEST = 4


def exists_in(tables: list[Any]) -> bool:
    """True also where it cannot be told."""
    holders = [table for table in tables if not (type(table) is np.ndarray and not table.dtype.hasobject)]
    holders = [table for table in holders if not is_immutable(table)]
    if any(type(table) not in (list, tuple) for table in holders):
        return True
    counts = Counter(id(part) for table in holders for part in _mutable_parts(table, _DEEPEST))
    return any(count > 1 for count in counts.values())


def _mutable_parts(values: Iterable[Any], depth: int) -> Iterator[Any]:
    for value in values:
        if not is_immutable(value):
            yield value
            inner = value if type(value) in (list, tuple, dict) else getattr(value, "__dict__", {})
            if depth:
                yield from _mutable_parts(inner.values() if type(inner) is dict else inner, depth - 1)


def digest_of_repeats(tables: list[Any]) -> bytes:
    """Of the positions at which an entry is the very object of an earlier one, as after oversampling."""
    first_places: dict[int, int] = {}
    entries = (entry for table in tables if type(table) in (list, tuple) for entry in table)
    repeats = [
        (place, first)
        for place, entry in enumerate(entries)
        if not is_immutable(entry) and (first := first_places.setdefault(id(entry), place)) != place
    ]
    return digest_of(repeats)
