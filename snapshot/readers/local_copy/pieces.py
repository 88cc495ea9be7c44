"""Reads ranges of one large entry from the local copy, and verifies the pieces of its block that they touch."""

import os

import numpy as np

from snapshot.formats.blocks import entries
from snapshot.formats.blocks.entries import CHECKSUM_BYTES, PIECE_BYTES
from snapshot.formats.wire import Array
from snapshot.readers.local_copy.unpacked import Ready
from snapshot.storage.local_cache import OpenFile


class DamagedCopy(Exception):
    """In the local copy, which is then filled again."""


class EntryInPieces:
    def __init__(self, file: OpenFile, ready: Ready, row: int, table: int) -> None:
        self._file, self._ready, self._size = file, ready, ready.offsets[-1]
        listed = os.pread(file.descriptor, CHECKSUM_BYTES * -(-self._size // PIECE_BYTES), table)
        self._checksums = memoryview(listed[: len(listed) - len(listed) % CHECKSUM_BYTES]).cast("Q")
        self._first, self._last = 0, np.empty(0, np.uint8)  # What was read last, from this offset on.
        self._origin = 0
        self._origin = int(self.read(4 * row, 4 * row + 4).view("<u4")[0])  # Those in `ready` are not verified.

    def read(self, start: int, stop: int) -> Array:
        start, stop = start + self._origin, stop + self._origin
        if not self._first <= start <= stop <= self._first + len(self._last):
            first, after = start // PIECE_BYTES, -(-stop // PIECE_BYTES)
            data = np.empty(max(min(after * PIECE_BYTES, self._size) - first * PIECE_BYTES, 0), np.uint8)
            os.preadv(self._file.descriptor, [data.data], self._ready.place + first * PIECE_BYTES)
            found = entries.checksums_of_pieces(data, first, self._ready.key)
            if stop > self._size or found != self._checksums[first:after].tolist():
                raise DamagedCopy
            self._first, self._last = first * PIECE_BYTES, data
        return self._last[start - self._first : stop - self._first]
