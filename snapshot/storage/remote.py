"""A folder behind any fsspec URL."""

import errno
import os
import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from snapshot.errors import StorageError, UsageError
from snapshot.formats.wire import Buffer
from snapshot.storage.base import Entry, Store, redact, temporary_name

T = TypeVar("T")

# An object appears on these only when it is whole, there are no folders, and the client retries by itself.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "abfs", "az"})
_PAUSES = (0.05, 0.25, 1.0)
_LASTING = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM})
_BUFFERED_BYTES = 96 << 20
_FIRST_READ_BYTES = 8 << 20


def modified(info: dict[str, Any]) -> float:
    for name in ("mtime", "LastModified", "last_modified", "created"):
        if isinstance(value := info.get(name), datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return float(value)
    return 0.0


class RemoteStore(Store):
    remote = True

    def __init__(self, root: str, options: dict[str, Any] | None) -> None:
        self.root = root if root.endswith(":///") or root.endswith("://") else root.rstrip("/")
        self._options = options or {}
        self._connection: tuple[int, Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.root, self._options)

    def _connect(self) -> tuple[int, Any, str]:
        if self._connection is None or self._connection[0] != os.getpid():  # Asynchronous clients do not survive fork.
            import fsspec

            try:
                fs, base = fsspec.core.url_to_fs(self.root, **self._options)
            except (ImportError, ValueError) as error:
                raise UsageError(
                    f"Cannot open {self.where()}: {redact(str(error))}. For S3 and Google Cloud Storage, install "
                    "dataset-snapshot[s3] or dataset-snapshot[gcs]."
                ) from None
            self._connection = os.getpid(), fs, base
        return self._connection

    @property
    def fs(self) -> Any:
        return self._connect()[1]

    def full(self, path: str) -> str:
        base = self._connect()[2]
        return posixpath.normpath(f"{base.rstrip('/')}/{path}") if path else base

    @property
    def holds_objects(self) -> bool:
        protocol = self.fs.protocol
        return not _OBJECT_STORES.isdisjoint([protocol] if isinstance(protocol, str) else protocol)

    def call(self, path: str, operation: Callable[[], T], retry: bool = True) -> T:
        pauses = list(_PAUSES) if retry and not self.holds_objects else []
        while True:
            try:
                return operation()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise FileNotFoundError(errno.ENOENT, "No such file", self.where(path)) from None
            except Exception as error:  # Clients raise their own families, such as botocore's.
                lasting = isinstance(error, PermissionError) or getattr(error, "errno", None) in _LASTING
                if not pauses or lasting or not isinstance(error, OSError):
                    raise StorageError(f"{self.where(path)}: {type(error).__name__}: {redact(str(error))}") from error
                time.sleep(pauses.pop(0))

    def at(self, path: str) -> "RemoteStore":
        root = self.root
        for part in filter(None, path.split("/")):
            head, scheme, tail = root.rpartition("://")
            root = head + scheme + (posixpath.dirname(tail) if part == ".." else posixpath.join(tail, part))
        return RemoteStore(root, self._options)

    def info(self, path: str) -> dict[str, Any]:
        self.fs.invalidate_cache(self.full(path))
        return self.call(path, lambda: dict(self.fs.info(self.full(path))))

    def size(self, path: str) -> int:
        info = self.info(path)
        if info["type"] == "directory":
            raise FileNotFoundError(errno.ENOENT, "No such file", self.where(path))
        return int(info["size"])

    def read_range(self, path: str, offset: int, size: int) -> Buffer:
        if size > _BUFFERED_BYTES:
            size = min(size, self.size(path) - offset)
        if size <= 0:
            return b""
        try:
            return self.call(path, lambda: self.fs.cat_file(self.full(path), start=offset, end=offset + size))
        except StorageError:
            if self.size(path) <= offset:  # S3 refuses a range that starts past the end.
                return b""
            raise

    def read(self, path: str, limit: int) -> bytes:
        """One request for a small file."""
        data = bytes(self.read_range(path, 0, _FIRST_READ_BYTES))
        if len(data) == _FIRST_READ_BYTES:
            return super().read(path, limit)
        if len(data) > limit:
            raise self._too_large(path, limit)
        return data

    def list(self, path: str = "") -> dict[str, Entry]:
        folder = self.full(path)
        self.fs.invalidate_cache(folder)
        try:
            found = self.call(path, lambda: self.fs.ls(folder, detail=True))
        except FileNotFoundError:
            return {}
        return {
            posixpath.basename(name): Entry(info["type"] == "directory", info.get("size") or 0, modified(info))
            for info in found
            if (name := info["name"].rstrip("/")).strip("/") != folder.strip("/")
        }

    def create(self, path: str, durable: bool = True) -> "_Upload":
        return _Upload(self, path)

    def make_dir(self, path: str) -> None:
        if not self.holds_objects:
            self.call(path, lambda: self.fs.makedirs(self.full(path), exist_ok=True))

    def link(self, source: str, target: str) -> None:
        if self.holds_objects:
            self.call(source, lambda: self.fs.cp_file(self.full(source), self.full(target)))
        else:
            super().link(source, target)

    def rename(self, source: str, target: str) -> None:
        import fsspec

        self.make_dir(posixpath.dirname(target))
        if type(self.fs).mv is fsspec.AbstractFileSystem.mv:  # That one would take the names as patterns.
            self.call(source, lambda: self.fs.cp_file(self.full(source), self.full(target)))
            self.remove(source)
        else:
            self.call(source, lambda: self.fs.mv(self.full(source), self.full(target)))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.call(path, lambda: self.fs.rm_file(self.full(path)))

    def remove_dir(self, path: str) -> None:
        if not self.holds_objects:
            with suppress(OSError):
                self.call(path, lambda: self.fs.rmdir(self.full(path)), retry=False)


class _Upload:
    """Keeps a file of ordinary size in memory, so that it goes up in one call that can be repeated."""

    def __init__(self, store: RemoteStore, path: str) -> None:
        self._store, self._path = store, path
        self._temporary = path if store.holds_objects else temporary_name(path)
        self._buffer = bytearray()
        self._stream: Any = None

    def write(self, data: Buffer) -> None:
        store, view = self._store, memoryview(data)
        if self._stream is None and len(self._buffer) + len(view) <= _BUFFERED_BYTES:
            self._buffer += view
            return
        if self._stream is None:
            store.make_dir(posixpath.dirname(self._path))
            self._stream = store.call(self._path, lambda: store.fs.open(store.full(self._temporary), "wb"))
        for piece in (memoryview(self._buffer), view):
            for start in range(0, len(piece), _FIRST_READ_BYTES):
                chunk = piece[start : start + _FIRST_READ_BYTES]
                store.call(self._path, lambda: self._stream.write(chunk), retry=False)  # noqa: B023
        self._buffer = bytearray()

    def commit(self) -> None:
        store = self._store
        if self._stream is not None:
            store.call(self._path, self._stream.close, retry=False)
        else:
            data, self._buffer = bytes(self._buffer), bytearray()
            store.make_dir(posixpath.dirname(self._path))
            store.call(self._path, lambda: store.fs.pipe_file(store.full(self._temporary), data))
        if self._temporary != self._path:
            store.rename(self._temporary, self._path)

    def abort(self) -> None:
        with suppress(Exception):
            if self._stream is not None and self._temporary == self._path:
                self._stream.discard()
                self._stream.closed = True  # Closing it would publish the part that was sent.
            elif self._stream is not None:
                self._stream.close()
        if self._temporary != self._path:
            with suppress(OSError):
                self._store.remove(self._temporary)
