"""The folder on this machine that holds copies of stored blocks: where it is, how large it may get, and what goes.

Nothing in it is trusted. Readers verify what they read, and take a file that is missing, short or damaged as not yet
filled. A file's whole size is set aside when it is made, so the folder never grows past the limit.
"""

import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from snapshot._checks import whole_number
from snapshot._process import held, learned
from snapshot.errors import UsageError
from snapshot.storage.locations import local_path

if sys.platform != "win32":
    import fcntl
    import resource

VARIABLE = "SNAPSHOT_LOCAL_CACHE"
_DEFAULT_LIMIT = 100 << 30
_SHARE_OF_DISK, _SHARE_OF_MEMORY = 2, 8  # Without a given limit, the part of the free space that it may take.
_SPARE_SHARE, _MOST_SPARE = 20, 10 << 30  # Whatever the limit, a twentieth of the disk stays free, or this much.
_OPEN_FILES, _SHARE_OF_DESCRIPTORS = 384, 4  # In one process: at most so many, and this part of its limit.
_AROUND_BYTES = 256 << 10
_LOCK_SECONDS = 30.0  # A lock only saves work, and its holder may have been stopped.
_is_ours = re.compile(r"[0-9a-f]{32}\.(?:entries|blocks)").fullmatch


class NoRoom(OSError):
    """The limit or the disk does not allow another file."""


class Copy(NamedTuple):
    """A file in the folder."""

    name: str
    size: int  # What is set aside for it.
    filled: int
    used: float


class OpenFile:
    """It is closed when the last thread lets go of it, so no thread ever writes to a descriptor that was reused."""

    __slots__ = ("descriptor",)

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self.descriptor).st_nlink

    def is_in_memory(self, offset: int) -> bool:
        """Whether the system has this byte in its cache. True where it does not tell."""
        try:
            os.preadv(self.descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
        except BlockingIOError:
            return False
        except (OSError, AttributeError):
            pass
        return True

    def expect(self, offset: int, size: int) -> None:
        """Starts the disk on a range, and on its surroundings, which cost it little more."""
        if hasattr(os, "posix_fadvise"):
            start, stop = offset - offset % _AROUND_BYTES, offset + size + -(offset + size) % _AROUND_BYTES
            os.posix_fadvise(self.descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)

    def write(self, data: Any, offset: int) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.descriptor, view, offset)
            view, offset = view[written:], offset + written

    @contextmanager
    def locked(self, offset: int = 0, size: int = 0) -> Iterator[None]:
        """Waits a while for other processes to let go of a range, and then goes on in any case."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, size, offset)
            except (BlockingIOError, PermissionError):
                time.sleep(0.002)
                continue
            except OSError:
                pass  # There are no locks here.
            break
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN, size, offset)


@dataclass(frozen=True)
class LocalCache:
    parent: str | None = None  # The folder that the user chose.
    limit: int | None = None

    @classmethod
    def chosen(cls, location: Any, limit: Any) -> "LocalCache | None":
        """From the options `local_cache` and `local_cache_bytes`. It touches no storage."""
        limit = None if limit is None else whole_number("local_cache_bytes", limit, 0)
        location = os.environ.get(VARIABLE) or None if location is None else location
        path = local_path(os.fsdecode(location)) if isinstance(location, str | os.PathLike) else None
        if location is not None and location is not False and (not path or "\0" in path):
            raise UsageError(f"local_cache must be a folder on this machine, None or False, not {location!r}.")
        if location is False or not hasattr(os, "preadv"):
            return None
        return cls(path and os.path.abspath(path), limit)

    @property
    def folder(self) -> str:
        """Each user has one of their own, since a checksum is no defence against someone who can write."""
        return os.path.join(self.parent or _temporary_folder(), f"dataset-snapshot-{os.getuid()}")

    def copies(self) -> list[Copy]:
        """The least recently used first."""
        found = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder) as listing:
            for entry in listing:
                with suppress(FileNotFoundError):
                    if _is_ours(entry.name):
                        status = entry.stat(follow_symlinks=False)
                        filled = min(status.st_blocks * 512, status.st_size)
                        found.append(Copy(entry.name, status.st_size, filled, status.st_mtime))
        return sorted(found, key=lambda copy: copy.used)

    def capacity(self, copies: list[Copy]) -> int:
        """The most that the folder may hold now."""
        place = self.folder
        while not os.path.exists(place):
            place = os.path.dirname(place)
        disk = shutil.disk_usage(place)
        available = disk.free + sum(copy.filled for copy in copies)
        share = _SHARE_OF_MEMORY if _is_memory(place) else _SHARE_OF_DISK
        limit = min(available // share, _DEFAULT_LIMIT) if self.limit is None else self.limit
        return max(min(limit, available - min(disk.total // _SPARE_SHARE, _MOST_SPARE)), 0)

    def remove(self, name: str) -> None:
        path = os.path.join(self.folder, name)
        held.cache_files.pop(path, None)
        with suppress(FileNotFoundError):
            os.remove(path)

    def open(self, path: str, size: int, spared: Collection[str]) -> OpenFile:
        """The file at `path`, made if need be. For that any file may be evicted but the `spared`. Raises `OSError`.

        All threads get the same one, since closing any descriptor of a file ends all the process's locks on it.
        """
        with held.opening:
            file: OpenFile | None = held.cache_files.get(path)
            if file is not None and not file.is_removed:
                return file
            self._make_private()
            try:
                file = OpenFile(os.open(path, os.O_RDWR | os.O_NOFOLLOW))
                os.utime(file.descriptor)
            except FileNotFoundError:
                file = self._create(path, size, spared)
            held.cache_files[path] = file
            for oldest in list(held.cache_files)[: -most_open_files()]:
                held.cache_files.pop(oldest, None)
            return file

    def _make_private(self) -> None:
        if not os.path.lexists(folder := self.folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
            raise PermissionError("it is a link, or belongs to another user")
        if status.st_mode & 0o077:
            os.chmod(folder, 0o700)

    def _create(self, path: str, size: int, spared: Collection[str]) -> OpenFile:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        with OpenFile(os.open(os.path.join(self.folder, "lock"), flags, 0o600)).locked():
            copies = [copy for copy in self.copies() if copy.name != os.path.basename(path)]
            excess = sum(copy.size for copy in copies) + size - self.capacity(copies)
            evictable = [copy for copy in copies if copy.name not in spared]
            if excess > sum(copy.size for copy in evictable):
                raise NoRoom
            for copy in evictable:
                if excess > 0:
                    self.remove(copy.name)
                    excess -= copy.size
            file = OpenFile(os.open(path, flags, 0o600))
            os.ftruncate(file.descriptor, size)
            return file


def most_open_files() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _OPEN_FILES if limit < 0 else min(max(limit // _SHARE_OF_DESCRIPTORS, 1), _OPEN_FILES)


def _temporary_folder() -> str:
    import tempfile

    usual = tempfile.gettempdir()
    return "/var/tmp" if _is_memory(usual) and os.access("/var/tmp", os.W_OK) and not _is_memory("/var/tmp") else usual


def _is_memory(path: str) -> bool:
    if path not in learned.memory_folders:
        kinds, real = {"": ""}, os.path.join(os.path.realpath(path), "")
        with suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as mounts:
            kinds |= {os.path.join(fields[1], ""): fields[2] for fields in map(str.split, mounts)}
        mount = max(filter(real.startswith, kinds), key=len)
        learned.memory_folders[path] = kinds[mount] in ("tmpfs", "ramfs")
    return learned.memory_folders[path]
