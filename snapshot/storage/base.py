"""What the layers above may ask of a folder, wherever it is. Paths are relative, use "/", and are never patterns.

This is the contract, which `tests/stores` checks on every kind of store:

- Listings, sizes and reads are fresh. They show what any other client has finished writing or removing.
- A file appears whole or not at all, and writing it again replaces it. A reader finds the old content or the new.
- Each file has the time of its last write.
- Any number of threads may read ranges at once.
- A store that cannot be reached says so. It never passes for an empty one.
"""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

from snapshot._process import learned
from snapshot.errors import CorruptError, SnapshotError, StorageError
from snapshot.formats.wire import Array, Buffer
from snapshot.storage.outages import Unreachable

TEMPORARY = r"\.[0-9a-f]{8}\.tmp"
_LOGIN = re.compile(r"(?<!abfs)(?<!abfss)(?<!az)://[^/\s]*@")  # Azure has its container there.
_QUERY = re.compile(r"(://\S*?)\?[^\s/=?]*=\S*")  # Not the wildcard in part-?/day=1.
_RENAME_PAUSES = (0.02, 0.1, 0.5, 1.0)


def temporary_name(path: str) -> str:
    return f"{path}.{os.urandom(4).hex()}.tmp"


def redact(text: str) -> str:
    """Drops the user name, password and query of every URL in `text`."""
    return _QUERY.sub(r"\1", _LOGIN.sub("://", text))


def insisting(rename: Callable[[], object]) -> None:
    """A virus scanner, an open reader on Windows or a network share may refuse a rename for a moment."""
    for pause in _RENAME_PAUSES:
        try:
            rename()
            return
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
            time.sleep(pause)
    rename()


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Reports a refusal by the storage as a `StorageError`."""
    try:
        yield
    except SnapshotError:
        raise
    except OSError as error:
        failure = StorageError(f"{what}: {redact(str(error))}. Check the space and the permissions there.")
        failure.errno = error.errno
        raise failure from error


class Entry(NamedTuple):
    is_dir: bool
    size: int
    mtime: float


class Upload(Protocol):
    """A file in the making. Nothing shows under its name before `commit`, and after that it is durable."""

    def write(self, data: Buffer) -> None: ...
    def commit(self) -> None: ...
    def abort(self) -> None: ...


class Store(ABC):
    """A missing file is a `FileNotFoundError`; any other failure is another `OSError`."""

    root: str
    remote: bool
    asks_for_cache = False  # Whether its URL has one of fsspec's caches, for which the local cache stands in.

    @property
    @abstractmethod
    def last_names(self) -> tuple[str, str]:
        """Of the folder above it, and its own."""

    def url(self, path: str = "") -> str:
        return f"{self.root.removesuffix('/')}/{path}" if path else self.root

    def where(self, path: str = "") -> str:
        """The location as messages show it."""
        return redact(self.url(path))

    @abstractmethod
    def at(self, path: str) -> "Store":
        """The store of a folder inside this one, or of its parent for ".."."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def read_range(self, path: str, offset: int, size: int) -> Buffer:
        """Fewer bytes come back where the file ends early, and no more are allocated than it has."""

    def read_pieces(self, path: str, offset: int, sizes: Sequence[int]) -> Generator[Buffer, None, None]:
        """Like `read_range`, for consecutive ranges."""
        data = memoryview(self.read_range(path, offset, sum(sizes)))
        for start, stop in pairwise(accumulate(sizes, initial=0)):
            yield data[start:stop]

    def read_into(self, path: str, offset: int, out: Array) -> int:
        data = self.read_range(path, offset, len(out))
        out.data[: len(data)] = data
        return len(data)

    def read(self, path: str, limit: int) -> bytes:
        if self.size(path) > limit:
            raise self._too_large(path, limit)
        return bytes(self.read_range(path, 0, limit))

    def _too_large(self, path: str, limit: int) -> CorruptError:
        return CorruptError(f"{self.where(path)} is larger than the limit of {limit:,} bytes for such a file.")

    @abstractmethod
    def list(self, path: str = "") -> dict[str, Entry]:
        """The entries of a folder by name; none if it does not exist."""

    @abstractmethod
    def create(self, path: str, durable: bool = True) -> Upload: ...

    def write(self, path: str, pieces: Iterable[Buffer], durable: bool = True) -> None:
        upload = self.create(path, durable)
        try:
            for piece in pieces:
                upload.write(piece)
            upload.commit()
        except BaseException:
            upload.abort()
            raise

    @abstractmethod
    def make_dir(self, path: str) -> None: ...

    @abstractmethod
    def rename(self, source: str, target: str) -> None: ...

    def link(self, source: str, target: str) -> None:
        """Gives a file a second name, by copying it where there are no links."""
        size, step = self.size(source), 64 << 20
        self.write(target, (self.read_range(source, offset, step) for offset in range(0, size, step)))

    @abstractmethod
    def remove(self, path: str) -> None:
        """Removes a file if it is there."""

    @abstractmethod
    def remove_dir(self, path: str) -> None:
        """Removes a folder if it is empty."""

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return self.size(path) >= 0
        return False

    def takes_writes(self) -> bool:
        """Whether this folder can be written to. A store is asked once."""
        if self.root not in learned.writable:
            try:
                self.write(probe := temporary_name("probe"), [], durable=False)
                self.remove(probe)
                learned.writable[self.root] = True
            except Unreachable:
                raise
            except OSError:
                learned.writable[self.root] = False
        return learned.writable[self.root]

    def hold(self, path: str) -> Callable[[], None] | None:
        """Locks a file until the returned function is called or the process ends. None where there are no locks."""
        return None

    def is_held(self, path: str) -> bool | None:
        return None
