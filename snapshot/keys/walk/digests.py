"""Digests of plain data, which holds no code and no objects to follow."""

import marshal
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from xxhash import xxh3_128, xxh3_128_digest

from snapshot.formats.values import arrays
from snapshot.formats.wire import Array, flat_bytes

PRIMITIVES = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
_CHUNK_BYTES = 8 << 20
MANY_ITEMS, _PLAIN_LEVELS = 1024, 6  # Rows are hashed so many at a time. The limit on levels ends a cycle.


def digest_of(*parts: Any) -> bytes:
    """Of primitives, and of lists and tuples of them. Version 2 of marshal writes equal values as equal bytes."""
    return xxh3_128_digest(marshal.dumps(parts, 2))


def array_digest(array: Array) -> bytes:
    hasher = xxh3_128(digest_of(arrays.dtype_text(array.dtype), array.shape))

    def feed(part: Array) -> None:
        if part.dtype.names is not None:  # Padding between fields holds whatever was in memory.
            for name in part.dtype.names:
                feed(part[name])
        elif part.flags.c_contiguous or part.nbytes <= _CHUNK_BYTES:
            hasher.update(flat_bytes(part).data)
        elif (step := _CHUNK_BYTES * len(part) // part.nbytes) == 0:
            for row in part:
                feed(row)
        else:
            for start in range(0, len(part), step):
                feed(part[start : start + step])

    feed(array)
    return hasher.digest()


def leaves_of(values: list[Any], ignored: Collection[int] = ()) -> list[Any] | None:
    """The primitives at the last of a few levels of dicts, lists and tuples, and above. None if there is any other."""
    leaves: list[Any] = []
    for _ in range(_PLAIN_LEVELS):
        kinds = set(map(type, values))
        if kinds <= PRIMITIVES:
            return leaves + values
        if not kinds - PRIMITIVES <= {dict, list, tuple} or (ignored and any(id(value) in ignored for value in values)):
            return None
        if not kinds.isdisjoint(PRIMITIVES):
            leaves += [value for value in values if type(value) in PRIMITIVES]
            values = [value for value in values if type(value) not in PRIMITIVES]
        dicts = values if kinds == {dict} else [value for value in values if type(value) is dict]
        values = [*chain.from_iterable(values), *chain.from_iterable(map(dict.values, dicts))]
    return None


class Leaves:
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self._rows), MANY_ITEMS):
            yield from leaves_of(self._rows[start : start + MANY_ITEMS]) or ()
