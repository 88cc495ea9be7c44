"""What the layers above may ask of a folder, wherever it is. Paths are relative, use "/", and are never patterns."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

from snapshot.errors import CorruptError, SnapshotError, StorageError
from snapshot.formats.wire import Array, Buffer

TEMPORARY = r"\.[0-9a-f]{8}\.tmp"


def temporary_name(path: str) -> str:
    return f"{path}.{os.urandom(4).hex()}.tmp"


def redact(text: str) -> str:
    """Drops the user name, password and query of every URL in `text`."""
    return re.sub(r"(://[^\s?]*)\?\S*=\S*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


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

    def hold(self, path: str) -> Callable[[], None] | None:
        """Locks a file until the returned function is called or the process ends. None where there are no locks."""
        return None

    def is_held(self, path: str) -> bool | None:
        return None
