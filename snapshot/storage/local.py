"""A folder on a mounted disk, through the system's own calls: fsspec offers neither fsync nor locks."""

import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import BinaryIO

from snapshot import _memory
from snapshot._process import held
from snapshot.formats.wire import Array, Buffer
from snapshot.storage.base import Entry, Store, insisting, temporary_name

if sys.platform != "win32":
    import fcntl

_WRITE_BACK_BYTES = 4 << 20


def _sync(descriptor: int) -> None:
    """On macOS `fsync` leaves the data in the drive's own cache. Not every file system there has the stronger call."""
    os.fsync(descriptor)
    if sys.platform != "win32" and (command := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, command)


def _sync_dir(path: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _make_dirs(path: str) -> None:
    if not os.path.isdir(path):
        _make_dirs(os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
        _sync_dir(os.path.dirname(path))


def _create(path: str) -> BinaryIO:
    with suppress(FileNotFoundError):  # `gc` may take a folder away while it is still empty.
        _make_dirs(os.path.dirname(path))
        return open(path, "xb", buffering=0)
    _make_dirs(os.path.dirname(path))
    return open(path, "xb", buffering=0)


class _LocalUpload:
    def __init__(self, path: str, durable: bool) -> None:
        self._path, self._temporary, self._durable = path, temporary_name(path), durable
        self._file = _create(self._temporary)
        self._size = self._started = 0

    def write(self, data: Buffer) -> None:
        view = memoryview(data)
        while view:
            written = self._file.write(view[:_WRITE_BACK_BYTES])
            view, self._size = view[written:], self._size + written
            if self._size - self._started >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
                # Starts the disk on these pages now, so that the final fsync finds little left. Pages that are
                # still being written stay cached.
                os.posix_fadvise(self._file.fileno(), self._started, self._size - self._started, os.POSIX_FADV_DONTNEED)
                self._started = self._size

    def commit(self) -> None:
        if self._durable:
            _sync(self._file.fileno())
        self._file.close()
        insisting(lambda: os.replace(self._temporary, self._path))
        if self._durable:
            _sync_dir(os.path.dirname(self._path))

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.remove(self._temporary)


class LocalStore(Store):
    remote = False

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)

    @property
    def last_names(self) -> tuple[str, str]:
        parent, last = os.path.split(self.root)
        return os.path.basename(parent), last

    def where(self, path: str = "") -> str:
        return self.url(path)

    def at(self, path: str) -> "LocalStore":
        return LocalStore(self.url(path))

    def size(self, path: str) -> int:
        with self._open(path) as file:
            return os.fstat(file.fileno()).st_size

    def _open(self, path: str) -> BinaryIO:
        try:
            return open(self.url(path), "rb", buffering=0)
        except (NotADirectoryError, IsADirectoryError) as error:
            raise FileNotFoundError(*error.args, error.filename) from None

    def read_range(self, path: str, offset: int, size: int) -> Buffer:
        (data,) = self.read_pieces(path, offset, [size])
        return data

    def read_pieces(self, path: str, offset: int, sizes: Sequence[int]) -> Generator[Buffer, None, None]:
        """Each is read as it is asked for, so that it is still in the processor's cache when it is used."""
        with self._open(path) as file:
            left = max(os.fstat(file.fileno()).st_size - offset, 0)
            file.seek(offset if left else 0)
            for size in sizes:
                out = _memory.take(min(size, left))
                left -= len(out)
                yield out[: self._fill(file, out)].data

    def read_into(self, path: str, offset: int, out: Array) -> int:
        with self._open(path) as file:
            file.seek(offset if len(out) else 0)
            return self._fill(file, out)

    @staticmethod
    def _fill(file: BinaryIO, out: Array) -> int:
        filled = 0
        while filled < len(out) and (count := file.readinto(out[filled:])):  # type: ignore[attr-defined]
            filled += count
        return filled

    def list(self, path: str = "") -> dict[str, Entry]:
        entries = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.url(path)) as found:
            for entry in found:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    entries[entry.name] = Entry(entry.is_dir(), status.st_size, status.st_mtime)
        return entries

    def create(self, path: str, durable: bool = True) -> _LocalUpload:
        return _LocalUpload(self.url(path), durable)

    def make_dir(self, path: str) -> None:
        _make_dirs(self.url(path))

    def rename(self, source: str, target: str) -> None:
        folder = os.path.dirname(self.url(target))
        _make_dirs(folder)
        insisting(lambda: os.replace(self.url(source), self.url(target)))
        _sync_dir(folder)

    def link(self, source: str, target: str) -> None:
        temporary = temporary_name(target)
        _make_dirs(os.path.dirname(self.url(target)))
        try:
            os.link(self.url(source), self.url(temporary))
        except OSError:
            super().link(source, target)
        else:
            self.rename(temporary, target)
            self.remove(temporary)  # Renaming a file onto another name of itself does nothing.

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.url(path))

    def remove_dir(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(self.url(path))

    def takes_writes(self) -> bool:
        place = self.root
        while not os.path.exists(place):
            place = os.path.dirname(place)
        return os.access(place, os.W_OK)

    def _lock(self, path: str, exclusive: bool) -> BinaryIO:
        if sys.platform == "win32":
            raise OSError("no locks")
        file = open(self.url(path), "r+b" if exclusive else "rb", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file

    def hold(self, path: str) -> Callable[[], None] | None:
        try:
            file = self._lock(path, exclusive=True)
        except OSError:
            return None
        held.locked_files.add(file)

        def release() -> None:
            held.locked_files.discard(file)
            file.close()

        return release

    def is_held(self, path: str) -> bool | None:
        try:
            self._lock(path, exclusive=False).close()
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        except OSError:
            return None
        return False
