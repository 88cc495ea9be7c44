"""Reading single entries: any element of a version, or a part of a large one, from its unpacked blocks."""

import os
import struct
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from operator import itemgetter, xor
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from snapshot import _memory, _threads
from snapshot._process import held
from snapshot.formats.blocks import entries, regions
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.blocks.entries import CHECKSUM_BYTES, LARGE_BYTES, WIDE_BYTES
from snapshot.formats.blocks.regions import ReadRange
from snapshot.formats.blocks.structure import Structure
from snapshot.formats.wire import Array, Buffer
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.readers.local_copy.pieces import DamagedCopy, EntryInPieces
from snapshot.readers.local_copy.unpacked import Places, Ready, Unpacked
from snapshot.readers.rows import Part
from snapshot.storage.local_cache import LocalCache

_SLACK_BYTES = 1 << 16  # Lets a gather of fixed width read past the last row.
_JOB_BYTES, _JOBS_AHEAD = 4 << 20, 3
_PROBES = 4  # Of a batch's entries, to see whether they come from the disk.
_checksum, _body = struct.Struct("<Q").unpack_from, itemgetter(slice(CHECKSUM_BYTES, None))


class Picker:
    """It serves any number of threads. What it returns is the caller's own to edit."""

    def __init__(self, version: Version, reader: ElementReader, cache: LocalCache | None) -> None:
        self._reader, self._table = reader, (table := version.manifest.spans)
        self.unpacked = unpacked = Unpacked(version, reader, cache)
        self._block_of = unpacked.blocks.of_span
        self._shifts = table.columns["first"] - table.starts[:-1]  # From an element's number to its row.
        self._starts: list[int] = table.starts.tolist()
        self._spans: list[tuple[int, int]] = list(zip(self._block_of.tolist(), self._shifts.tolist()))
        self._spans_in_job = max(_JOB_BYTES // int(table.columns["raw_size"].max(initial=1)), 1)

    def element(self, number: int) -> Any:
        block, shift = self._spans[bisect_right(self._starts, number) - 1]
        offsets, memory, path, place, key, decode = self.unpacked.ready.get(block) or self.unpacked.open(block)
        row = number + shift
        start = offsets[row]
        size = offsets[row + 1] - start
        entry: Buffer
        if memory is not None:
            entry = bytearray(memory[start : start + size])
        else:
            entry = bytearray(size) if size < WIDE_BYTES else _memory.take(size).data
            try:
                file = held.cache_files.get(path) or self.unpacked.file(path)
                is_whole = os.preadv(file.descriptor, [entry], place + start) == size
            except OSError:
                is_whole = False
            if not is_whole or xxh3_64_intdigest(memoryview(entry)[CHECKSUM_BYTES:]) ^ _checksum(entry)[0] != key + row:
                entry = _entry_in_memory(self.unpacked.fill(block), row)
        try:
            return decode(entry)
        except Exception:
            with self._reader.blocks.decoding(self._table[self._table.locate(number)[0]]):
                raise

    def _in_part(self, number: int, read_part: Callable[[Structure, Ready, ReadRange], Any]) -> Any:
        """What `read_part` makes of the entry. None if the entry is not large, and so is better read whole."""
        block, shift = self._spans[bisect_right(self._starts, number) - 1]
        ready, row = self.unpacked.ready.get(block) or self.unpacked.open(block), number + shift
        if ready.offsets[row + 1] - ready.offsets[row] < LARGE_BYTES:
            return None
        if ready.memory is None:
            with suppress(OSError, DamagedCopy):
                pieces = EntryInPieces(self.unpacked.file(ready.path), ready, row, self.unpacked.table_of(block, ready))
                return read_part(self.unpacked.structure(block), ready, pieces.read)
            ready = self.unpacked.fill(block)
        assert ready.memory is not None
        entry = np.frombuffer(ready.memory, np.uint8)[ready.offsets[row] :]
        return read_part(self.unpacked.structure(block), ready, lambda start, stop: entry[start:stop])

    def fields(self, number: int, names: Collection[Any]) -> Any:
        """The element, in which other fields than these may be None."""

        def read_part(kind: Structure, ready: Ready, read: ReadRange) -> Any:
            entry = regions.entry_with_only(kind, names, read)
            return None if entry is None else ready.decode(entry)

        found = self._in_part(number, read_part)
        return self.element(number) if found is None else found

    def region(self, number: int, field: Any, region: Any) -> Any:
        """`element[field][region]`, or None if that is as quickly taken from the whole field."""
        return self._in_part(number, lambda kind, _, read: regions.region_of(kind, field, region, read))

    def elements(self, numbers: Sequence[int], names: Collection[Any] | None = None) -> list[Any]:
        """With `names`, other fields may be None."""
        if len(numbers) > 1 and not (self.unpacked.is_all_ready and self._is_cached(numbers)):
            blocks, rows = self._located(np.array(numbers, np.int64))
            if names is None and not self._is_cached(numbers):
                with suppress(KeyError, OSError):
                    _expect(self.unpacked.places(blocks, rows))
        if names is None:
            return list(map(self.element, numbers))
        return [self.fields(number, names) for number in numbers]

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        """In order, span by span. Whole blocks are read ahead on threads, and filled there if need be."""
        if start >= stop:
            return
        indexes = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        groups = (indexes[at : at + self._spans_in_job] for at in range(0, len(indexes), self._spans_in_job))
        jobs = _threads.map_ahead(self._read_blocks, groups, _threads.CPU_THREADS, budget=_JOBS_AHEAD)
        with closing(jobs):
            for index, ready in zip(indexes, chain.from_iterable(jobs)):
                numbers = range(max(self._starts[index], start), min(self._starts[index + 1], stop))
                with self._reader.blocks.decoding(self._table[index]):
                    elements = self._in_block(ready, index, numbers)
                yield len(numbers), iter(elements)

    def _read_blocks(self, indexes: range) -> list[Ready]:
        blocks = (self._spans[index][0] for index in indexes)
        return [self.unpacked.read_whole(block) or self._copy_of(self.unpacked.fill(block)) for block in blocks]

    @staticmethod
    def _copy_of(ready: Ready) -> Ready:
        """The consumer may edit it, and a block that had no room in a file is kept in memory."""
        return ready._replace(memory=np.array(ready.memory).data)

    def _in_block(self, ready: Ready, index: int, numbers: range) -> list[Any]:
        offsets, memory, _, _, key, decode = ready
        assert memory is not None
        block, shift = self._spans[index]
        elements = []
        for row in range(numbers.start + shift, numbers.stop + shift):
            entry: Buffer = memory[offsets[row] : offsets[row + 1]]
            if xxh3_64_intdigest(entry[CHECKSUM_BYTES:]) ^ _checksum(entry)[0] != key + row:
                entry = _entry_in_memory(self.unpacked.fill(block), row)
            elif offsets[row] != entries.aligned(offsets[row]):
                entry = bytearray(entry)
            elements.append(decode(entry))
        return elements

    def _is_cached(self, numbers: Sequence[int]) -> bool:
        """Whether a few of these entries can be read without waiting for the disk."""
        for number in numbers[-_PROBES:]:
            block, shift = self._spans[bisect_right(self._starts, number) - 1]
            if (ready := self.unpacked.ready.get(block)) is not None and ready.memory is None:
                file = held.cache_files.get(ready.path)
                if file is not None and not file.is_in_memory(ready.place + ready.offsets[number + shift]):
                    return False
        return True

    def columns(self, numbers: Array) -> Part:
        """By column, if they have one structure and their entries are sound."""
        blocks, rows = self._located(numbers)
        if (kind := self.unpacked.structure_of(blocks)) is not None and not self.unpacked.is_small:
            with suppress(KeyError, OSError, ValueError):
                places = self.unpacked.places(blocks, rows)
                if not self._is_cached(numbers[-_PROBES:].tolist()):
                    _expect(places)
                return _read_apart(kind, places) or _read(kind, places)
        return list(map(self.element, numbers.tolist()))

    def _located(self, numbers: Array) -> tuple[Array, Array]:
        """Their blocks, which it makes ready, and their rows in those."""
        indexes = self._table.starts.searchsorted(numbers, "right") - 1
        self.unpacked.open_together(blocks := self._block_of[indexes])
        return blocks, numbers + self._shifts[indexes]


def _entry_in_memory(ready: Ready, row: int) -> bytearray:
    assert ready.memory is not None
    return bytearray(ready.memory[ready.offsets[row] : ready.offsets[row + 1]])


def _expect(places: Places) -> None:
    """The reads then overlap."""
    for file, offset, size in zip(places.files, places.offsets, places.sizes):
        file.expect(offset, size)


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
    if start is None or size < WIDE_BYTES or places.sizes.count(size) < count:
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
