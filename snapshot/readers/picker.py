"""Reads single elements anywhere in a version, from its unpacked blocks or else from the reader's few recent ones."""

import os
import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter, xor
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from snapshot import _memory
from snapshot._process import held
from snapshot.formats import entries
from snapshot.formats.columns import Columns
from snapshot.formats.entries import CHECKSUM_BYTES
from snapshot.formats.structure import Structure
from snapshot.formats.wire import Array
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.readers.rows import Part
from snapshot.readers.unpacked import Places, Unpacked
from snapshot.storage.local_cache import LocalCache

_SLACK_BYTES = 1 << 16  # Lets a gather of fixed width read past the last row.
_WIDE_BYTES = 8 << 10  # Of an entry. From here on, sparing its copy is worth a few more calls.
_checksum, _body = struct.Struct("<Q").unpack_from, itemgetter(slice(CHECKSUM_BYTES, None))


class Picker:
    """It serves any number of threads. What it returns is the caller's own to edit."""

    def __init__(self, version: Version, reader: ElementReader, cache: LocalCache | None) -> None:
        self._reader, self._table = reader, (table := version.manifest.spans)
        self._unpacked = unpacked = Unpacked(version, reader, cache)
        self._block_of, self.holds_all = unpacked.blocks.of_span, unpacked.holds_all
        self._shifts = table.columns["first"] - table.starts[:-1]  # From an element's number to its row.
        self._starts: list[int] = table.starts.tolist()
        self._spans: list[tuple[int, int]] = list(zip(self._block_of.tolist(), self._shifts.tolist()))

    def element(self, number: int) -> Any:
        block, shift = self._spans[bisect_right(self._starts, number) - 1]
        if (packed := self._unpacked.ready.get(block) or self._unpacked.open(block)) is None:
            return self._reader.element(self._table, number)
        offsets, memory, path, place, key, decode = packed
        row = number + shift
        start = offsets[row]
        if memory is not None:
            entry = memory[start : offsets[row + 1]]
        else:
            entry = bytearray(offsets[row + 1] - start)
            try:
                file = held.cache_files.get(path) or self._unpacked.file(path)
                os.preadv(file.descriptor, [entry], place + start)
            except OSError:
                return self._refilled(block, number)
            if xxh3_64_intdigest(memoryview(entry)[CHECKSUM_BYTES:]) ^ _checksum(entry)[0] != key + row:
                return self._refilled(block, number)
        try:
            return decode(entry)
        except Exception:  # That way of reading names the file and the block in its error.
            return self._reader.element(self._table, number)

    def _refilled(self, block: int, number: int) -> Any:
        """This one element comes from the store, so a disk that never gives back what it took causes no loop."""
        self._unpacked.fill(block)
        return self._reader.element(self._table, number)

    def elements(self, numbers: Sequence[int]) -> list[Any]:
        if len(numbers) > 1 and not self._unpacked.is_all_ready:
            self._located(np.array(numbers, np.int64))
        return list(map(self.element, numbers))

    def columns(self, numbers: Array) -> Part:
        """By column, if they have one structure and their entries are sound."""
        blocks, rows = self._located(numbers)
        if (kind := self._unpacked.structure_of(blocks)) is not None and not self._unpacked.is_small:
            with suppress(KeyError, OSError, ValueError):
                places = self._unpacked.places(blocks, rows)
                return _read_apart(kind, places) or _read(kind, places)
        return list(map(self.element, numbers.tolist()))

    def _located(self, numbers: Array) -> tuple[Array, Array]:
        """Their blocks, which it makes ready, and their rows in those."""
        indexes = self._table.starts.searchsorted(numbers, "right") - 1
        self._unpacked.open_together(blocks := self._block_of[indexes])
        return blocks, numbers + self._shifts[indexes]


def _read(kind: Structure, places: Places) -> Columns:
    """With no Python code for any one entry."""
    bounds = np.cumsum([0, *places.sizes])
    memory, listed = _memory.take(int(bounds[-1]) + _SLACK_BYTES), bounds.tolist()
    buffers = list(map(memory.data.__getitem__, map(slice, listed, listed[1:])))
    deque(map(os.preadv, [file.descriptor for file in places.files], zip(buffers), places.offsets), 0)
    _verify(places, buffers, map(xxh3_64_intdigest, map(_body, buffers)))
    return entries.columns_of(kind, memory, bounds[:-1])


def _read_apart(kind: Structure, places: Places) -> Columns | None:
    """Where each entry is a head and one large array, the arrays go back to back, and so are a batch already."""
    size, count, start = places.sizes[0], len(places.sizes), entries.start_of_only_array(kind)
    if start is None or size < _WIDE_BYTES or places.sizes.count(size) < count:
        return None
    heads, arrays, found = np.empty((count, start), np.uint8), _memory.take(count * (size - start)), []
    for file, offset, head, array in zip(places.files, places.offsets, heads, arrays.reshape(count, -1)):
        os.preadv(file.descriptor, [head.data, array.data], offset)
        (checksum := xxh3_64(_body(head))).update(array.data)
        found.append(checksum.intdigest())
    _verify(places, heads, found)
    return entries.with_arrays_apart(kind, heads, arrays)


def _verify(places: Places, buffers: Iterable[Any], found: Iterable[int]) -> None:
    if list(map(xor, found, map(itemgetter(0), map(_checksum, buffers)))) != places.keys:
        raise ValueError("an entry is damaged")
