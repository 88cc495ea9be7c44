"""Gives each block of a version a slot in a file of the local cache.

A file is named by the checksums of its blocks, so it cannot go stale. The checksums also decide where one file ends
and the next begins, so two versions share all files but those around an edit.
"""

import os
import weakref
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot._process import held, warn_once
from snapshot.formats.spans import SpanTable
from snapshot.formats.wire import Array
from snapshot.inputs import activity
from snapshot.storage.local_cache import LocalCache, NoRoom, OpenFile

_FILES = 128  # For one version, at most and on average, so that all can stay open.
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 2048  # In a file, on average.
_FILLED = 0.95
_EVICTIONS = 3  # A file that others have evicted so often is given up: they do not all fit.


class Blocks(NamedTuple):
    """The distinct blocks of a table, in the order of their first spans."""

    first_spans: Array
    of_span: Array

    @classmethod
    def of(cls, table: SpanTable) -> "Blocks":
        _, firsts, inverse = np.unique(table.places, return_index=True, return_inverse=True)
        order = firsts.argsort()
        return cls(firsts[order], order.argsort()[inverse])


class BlockSlot(NamedTuple):
    path: str
    offset: int
    size: int


def _close(paths: list[str]) -> None:
    """Another reader of the same files opens them again."""
    for path in paths:
        held.cache_files.pop(path, None)


class Slots:
    """It serves any number of threads."""

    def __init__(self, cache: LocalCache, subject: str, kind: str, checksums: Array, sizes: Array, salt: str) -> None:
        """`salt` is whatever else decides the content of the slots. `subject` is the version, for warnings."""
        self._cache, self._subject = cache, subject
        with activity.paused():
            self._folder = cache.folder
        each = min(max(1 << (len(sizes) // _FILES).bit_length(), _FEWEST_BLOCKS), _MOST_BLOCKS)
        numbers = np.arange(len(sizes))
        is_first = (checksums % np.uint64(each) == 0) | (numbers == 0)
        latest_firsts = np.maximum.accumulate(np.where(is_first, numbers, 0))
        is_first |= (numbers - latest_firsts) % (3 * each) == 0
        self._file_of, self._sizes = is_first.cumsum() - 1, sizes
        firsts, starts = np.flatnonzero(is_first), sizes.cumsum() - sizes
        self._offsets = starts - starts[firsts][self._file_of]
        contents = zip(np.split(checksums, firsts[1:]), np.split(sizes, firsts[1:]))
        names = [f"{xxh3_128_hexdigest(salt.encode() + a.tobytes() + b.tobytes())}.{kind}" for a, b in contents]
        self._paths = [os.path.join(self._folder, name) for name in names]
        self._file_sizes = dict(zip(self._paths, np.add.reduceat(sizes, firsts).tolist()))
        self.spared = set(names)  # Its files never evict these.
        self._refused: set[str] = set()
        self._evictions: Counter[str] = Counter()
        self._opened: set[str] = set()
        weakref.finalize(self, _close, self._paths)  # An open file would keep its room on the disk after an eviction.

    def __getitem__(self, block: int) -> BlockSlot:
        return BlockSlot(self._paths[self._file_of[block]], self._offsets.item(block), self._sizes.item(block))

    def has_room(self, times: int) -> bool:
        """For so many times its size. It does not warn."""
        with activity.paused(), suppress(OSError):
            return times * sum(self._file_sizes.values()) <= self._cache.capacity(self._cache.copies())
        return False

    def are_filled(self) -> bool:
        """Judged by the room that its files take on the disk, which is a little less than is set aside."""
        with activity.paused(), suppress(OSError):
            filled = sum(os.stat(path).st_blocks * 512 for path in self._file_sizes)
            return filled >= _FILLED * sum(self._file_sizes.values())
        return False

    def expect(self, blocks: list[int]) -> None:
        """Has the disk fetch the starts of these slots all at once, unless the last is in memory."""
        last = self[blocks[-1]]
        if (file := self.file(last.path)) is None or file.is_in_memory(last.offset):
            return
        for slot in map(self.__getitem__, blocks):
            if (file := self.file(slot.path)) is not None:
                file.expect(slot.offset, 1)

    def all_fit(self) -> bool:
        """If not, it warns."""
        with activity.paused():
            try:
                if sum(self._file_sizes.values()) > self._cache.capacity(self._cache.copies()):
                    raise NoRoom
            except OSError as error:
                self._warn(error)
                return False
        return not self._refused

    def file(self, path: str) -> OpenFile | None:
        """None if it cannot be had, after one warning."""
        if path in self._refused:
            return None
        file: OpenFile | None = held.cache_files.get(path)
        if file is not None and not file.is_removed:
            self._opened.add(path)
            return file
        try:
            with activity.paused():
                if path in self._opened and not os.path.exists(path):
                    self._evictions[path] += 1
                if self._evictions[path] > _EVICTIONS and self._is_crowded():
                    raise NoRoom
                file = self._cache.open(path, self._file_sizes[path], self.spared)
        except (FileNotFoundError, FileExistsError):  # The folder is being deleted. The next use makes it again.
            return None
        except OSError as error:
            self.give_up(path, error)
            return None
        self._opened.add(path)
        return file

    def _is_crowded(self) -> bool:
        copies = self._cache.copies()
        others = sum(copy.size for copy in copies if copy.name not in self.spared)
        return others + sum(self._file_sizes.values()) > self._cache.capacity(copies)

    def give_up(self, path: str, error: OSError) -> None:
        self._refused.add(path)
        self._warn(error)

    def _warn(self, error: OSError) -> None:
        if isinstance(error, NoRoom):
            needed = f"{sum(self._file_sizes.values()) / 1e6:,.0f} MB"
            problem = f"needs up to {needed}, which does not fit in {self._folder}"
        else:
            problem = f"cannot be kept in {self._folder} ({error})"
        warn_once(
            f"local copy {self._subject}",
            f"The local copy of {self._subject} {problem}. Reading goes on, more slowly. Give local_cache= a folder "
            "with more room, raise local_cache_bytes=, or pass local_cache=False.",
        )
