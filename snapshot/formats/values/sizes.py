"""How large a value is at least, found without copying any of it."""

from typing import Any

import numpy as np

from snapshot.formats.values import arrays, records

LARGE_BYTES = 16 << 20  # Before more than this of an element is copied, the whole of it is measured.


def size_of_leaf(value: Any) -> int:
    """Of an array, a dense tensor or a string. Anything else counts for nothing."""
    if type(value) in (str, bytes, bytearray):
        return len(value)
    if isinstance(value, np.ndarray):
        return value.nbytes
    is_dense = arrays.is_tensor(value) and str(value.layout) == "torch.strided" and not value.is_nested
    return int(value.numel() * value.element_size()) if is_dense else 0


def least_size(value: Any) -> int:
    """A container that comes twice counts once, which also ends a cycle. A list of numbers counts for nothing."""
    total, waiting, seen = 0, [value], {}
    while waiting:
        part = waiting.pop()
        if type(part) in (int, float, bool, type(None)) or id(part) in seen:
            continue
        if size := size_of_leaf(part):
            total += size
            continue
        seen[id(part)] = part
        if type(part) is list:
            waiting += part if part and type(part[0]) not in (int, float) else ()
        elif (split := records.split(part)) is not None:
            waiting += split[1]
    return total
