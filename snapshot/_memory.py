"""Memory for blocks and batches, used again once nothing refers to it.

Fresh pages cost as much as decompressing into them, and the allocator hands large ones back to the system at once.
Nothing here takes a lock, since the garbage collector may end a lease on a thread that is in the middle of `take`.
"""

from typing import Any, ClassVar, TypeAlias

import numpy as np

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

_SPARE_BYTES = 32 << 20
_SMALLEST, _LARGEST = 64 << 10, 16 << 20
_CACHE_LINE = 64


class _Lease:
    """The base of an array, and so of every view, tensor and buffer that is made from it."""

    spare: ClassVar[dict[int, list[tuple[Bytes, int]]]] = {}  # Pieces with their addresses, by size.

    def __init__(self, piece: Bytes, address: int, size: int) -> None:
        self._piece = piece, address
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}

    def __del__(self, limit: int = _SPARE_BYTES) -> None:
        own = len(self._piece[0])
        self.spare.setdefault(own, []).append(self._piece)
        if sum([size * len(pieces) for size, pieces in self.spare.copy().items()]) > limit:
            if len(self.spare) > 1:  # The sizes that are still in use will be back.
                pieces = self.spare.pop(own, [])
                self.spare.clear()
                self.spare[own] = pieces
            del self.spare.get(own, [])[limit // own :]


def _aligned(size: int) -> tuple[Bytes, int]:
    """Some processors read a file five times slower into memory that starts just past a page's edge."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    address = memory.__array_interface__["data"][0]
    skip = -address % _CACHE_LINE
    return memory[skip : skip + size], address + skip


def take(size: int) -> Bytes:
    """Writable bytes of no particular value."""
    if size < _SMALLEST:
        return np.empty(size, np.uint8)
    if size > _LARGEST:
        return _aligned(size)[0]
    rounded = size + -size % (1 << (size.bit_length() - 3))  # There are four sizes to each doubling.
    try:
        piece = _Lease.spare[rounded].pop()
    except LookupError:
        piece = _aligned(rounded)
    return np.asarray(_Lease(*piece, size))
