"""Memory for blocks and batches, used again once nothing refers to it.

Fresh pages cost as much as decompressing into them, and the allocator hands large ones back to the system at once.
"""

from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SPARE_BYTES = 32 << 20
_SMALLEST, _LARGEST = 64 << 10, 14 << 20
_CACHE_LINE = 64

Bytes = NDArray[np.uint8]


class _Spares:
    """It takes no lock, since the garbage collector may end a lease on a thread that is in the middle of `take`."""

    def __init__(self) -> None:
        self._pieces: deque[Bytes] = deque()

    def take(self, size: int) -> Bytes | None:
        with suppress(IndexError):
            for _ in range(len(self._pieces)):
                if size <= len(piece := self._pieces.pop()) <= size + size // 2:
                    return piece
                self._pieces.appendleft(piece)
        return None

    def give(self, piece: Bytes, limit: int = _SPARE_BYTES) -> None:
        self._pieces.append(piece)
        try:
            while sum(map(len, self._pieces.copy())) > limit:
                self._pieces.popleft()
        except (IndexError, RuntimeError):  # Another thread is at it.
            return


class _Lease:
    """The base of an array, and so of every view, tensor and buffer that is made from it."""

    spares = _Spares()

    def __init__(self, piece: Bytes, size: int) -> None:
        self._piece = piece
        self.__array_interface__: dict[str, Any] = piece[:size].__array_interface__

    def __del__(self) -> None:
        self.spares.give(self._piece)


def _aligned(size: int) -> Bytes:
    """Some processors read a file five times slower into memory that starts just past a page's edge."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.__array_interface__["data"][0] % _CACHE_LINE :][:size]


def take(size: int) -> Bytes:
    """Writable bytes of no particular value."""
    if size < _SMALLEST:
        return np.empty(size, np.uint8)
    if size > _LARGEST:
        return _aligned(size)
    piece = _Lease.spares.take(size)
    return np.asarray(_Lease(_aligned(size + size // 8) if piece is None else piece, size))
