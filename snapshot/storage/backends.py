"""Makes each kind of fsspec file system keep the contract in `base.py`. Paths here are the file system's own."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from snapshot.errors import StorageError
from snapshot.storage.outages import status_of

Info = dict[str, Any]

NEXT = ".next"  # After the name of a file whose new content waits for the old to be removed.


def modified(info: Info) -> float:
    """0 if the store does not say."""
    for name in ("mtime", "LastModified", "last_modified", "created"):
        if isinstance(value := info.get(name), datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return float(value)
    if isinstance(value := info.get("modificationTime"), int):  # HDFS
        return value / 1000
    with suppress(KeyError, ValueError):  # FTP
        return datetime.strptime(info["modify"][:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    with suppress(KeyError, ValueError):  # HTTP
        return datetime.strptime(info["Last-Modified"][5:], "%d %b %Y %H:%M:%S GMT").replace(tzinfo=UTC).timestamp()
    return 0.0


def forget_listings(fs: Any) -> None:
    """`invalidate_cache` of a path spares its subfolders or its parent, depending on the client."""
    fs.invalidate_cache()
    fs.dircache.clear()


class Backend:
    """Folders exist, and a file gets its name by a rename."""

    holds_objects = False

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    @contextmanager
    def client(self) -> Iterator[Any]:
        """One that remembers no listing."""
        forget_listings(self.fs)
        yield self.fs

    def info(self, path: str) -> Info:
        with self.client() as fs:
            return dict(fs.info(path))

    def ls(self, path: str) -> list[Info]:
        with self.client() as fs:
            return list(fs.ls(path, detail=True))

    def glob(self, pattern: str) -> list[Info]:
        with self.client() as fs:
            return list(fs.glob(pattern, detail=True).values())

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.client() as fs:
            return fs.cat_file(path, start=start, end=end)  # type: ignore[no-any-return]

    def write(self, path: str, data: bytes) -> None:
        with self.client() as fs:
            fs.pipe_file(path, data)

    def open_for_writing(self, path: str) -> Any:
        return self.fs.open(path, "wb")

    def make_dir(self, path: str) -> None:
        with self.client() as fs:
            fs.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        with self.client() as fs:
            fs.rm_file(path)

    def remove_dir(self, path: str) -> None:
        if not self.ls(path):  # Some clients would remove what is in it.
            with self.client() as fs:
                fs.rmdir(path)

    def copy(self, source: str, target: str) -> bool:
        """Within the store and in one step, or else not at all."""
        return False

    def rename(self, source: str, target: str) -> None:
        """HDFS does not rename onto a file, and does not say so. Then the new content waits beside the old."""
        if not self._move(source, target):
            with suppress(FileNotFoundError):
                self.remove(target + NEXT)
            if self._move(source, target + NEXT):
                self.remove(target)
                if self._move(target + NEXT, target):
                    return
            raise StorageError("this file system does not rename files, so nothing can be published on it")

    def _move(self, source: str, target: str) -> bool:
        import fsspec

        with self.client() as fs, suppress(FileExistsError):
            if type(fs).mv is fsspec.AbstractFileSystem.mv:  # That one would take the names as patterns.
                fs.cp_file(source, target)
                fs.rm_file(source)
                return True
            fs.mv(source, target)
        try:
            self.info(source)
        except FileNotFoundError:
            return True
        return False


class Objects(Backend):
    """An object appears only when it is whole, there are no folders, and the client retries by itself."""

    holds_objects = True

    def __init__(self, fs: Any) -> None:
        super().__init__(type(fs)(*fs.storage_args, **{**fs.storage_options, "use_listings_cache": False}))

    @contextmanager
    def client(self) -> Iterator[Any]:
        yield self.fs

    def write(self, path: str, data: bytes) -> None:
        try:
            super().write(path, data)
        except FileNotFoundError:
            raise StorageError(f"there is no bucket or container {path.split('/')[0]!r}. Make it first") from None

    def make_dir(self, path: str) -> None:
        pass

    def remove_dir(self, path: str) -> None:
        pass

    def copy(self, source: str, target: str) -> bool:
        self.fs.cp_file(source, target)  # Unlike gcsfs's `mv`, it takes no name as a pattern.
        return True


class Azure(Objects):
    def copy(self, source: str, target: str) -> bool:
        return False  # Its client only starts one.


class Http(Backend):
    """It only reads. A folder is listed through the server's index page."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._whole: tuple[Any, bytes] | None = None  # From a server that ignores ranges: the last file that it sent.
        self._lock = threading.Lock()

    def info(self, path: str) -> Info:
        try:
            info = super().info(path)
        except FileNotFoundError as error:  # The client says so of every failure.
            raise error.__cause__ if error.__cause__ and status_of(error) not in (404, 410) else error from None
        is_folder = info.get("url", "").endswith("/") and not path.endswith("/")  # The server has led us into it.
        return {**info, "type": "directory"} if is_folder else info

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if self._whole is None or not start:
            data = super().read(path, start, end)
            if start is None or end is None or len(data) <= end - start:
                return data
            self._whole = self._whole or (None, b"")
            return data[start:end]
        with self._lock:
            if self._whole[0] != (info := self.info(path)):
                self._whole = info, super().read(path)
            return self._whole[1][start:end]

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise OSError(errno.EROFS, "HTTP can only be read. Write to a disk or a bucket, and serve that folder")

    write = open_for_writing = make_dir = remove = remove_dir = rename = _refuse


_KINDS: dict[str, type[Backend]] = {"s3": Objects, "gcs": Objects, "abfs": Azure, "http": Http}


def kind_of(fs: Any) -> type[Backend]:
    protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    return next((_KINDS[name] for name in protocols if name in _KINDS), Backend)
