"""Memory for blocks and batches, used again once nothing refers to it.

Fresh pages cost as much as decompressing into them, and the allocator hands large ones back to the system at once.
No code runs when an array is dropped, since Python would swallow a Ctrl-C that arrived in it.
"""

import weakref
from itertools import count
from typing import Any, TypeAlias

import numpy as np

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

_KEPT_BYTES = 36 << 20
_SMALLEST, _LARGEST = 64 << 10, 16 << 20
_CACHE_LINE = 64


class _Lease:
    """The base of an array, and so of every view, tensor and buffer that is made from it."""

    def __init__(self, piece: Bytes, address: int, size: int) -> None:
        self._piece = piece
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}


# The pieces lent most lately, each with its address. Whichever thread pops an entry owns it, so there is no lock.
_lent: dict[int, tuple[weakref.ref[_Lease], Bytes, int]] = {}
_loans = count()


def _aligned(size: int) -> tuple[Bytes, int]:
    """Some processors read a file five times slower into memory that starts just past a page's edge."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    address = memory.__array_interface__["data"][0]
    skip = -address % _CACHE_LINE
    return memory[skip : skip + size], address + skip


def _piece(size: int) -> tuple[Bytes, int]:
    lent = _lent.copy()
    for loan, (lease, piece, address) in reversed(lent.items()):
        if len(piece) == size and lease() is None and _lent.pop(loan, None) is not None:
            return piece, address
    room = _KEPT_BYTES - size
    for loan, (_, piece, _) in reversed(lent.items()):
        if (room := room - len(piece)) < 0:
            _lent.pop(loan, None)
    return _aligned(size)


def take(size: int) -> Bytes:
    """Writable bytes of no particular value."""
    if size < _SMALLEST:
        return np.empty(size, np.uint8)
    if size > _LARGEST:
        return _aligned(size)[0]
    piece, address = _piece(size + -size % (1 << (size.bit_length() - 3)))  # There are four sizes to each doubling.
    lease = _Lease(piece, address, size)
    _lent[next(_loans)] = weakref.ref(lease), piece, address
    return np.asarray(lease)
