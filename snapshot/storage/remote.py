"""A folder behind any fsspec URL."""

import errno
import os
import posixpath
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from snapshot._process import learned, warn_once
from snapshot.errors import StorageError, UsageError
from snapshot.formats.wire import Buffer
from snapshot.storage import backends
from snapshot.storage.backends import Backend, modified
from snapshot.storage.base import Entry, Store, insisting, redact, temporary_name
from snapshot.storage.outages import Unreachable, is_outage, status_of

T = TypeVar("T")

PATIENCE_SECONDS = 60.0  # For which a reader waits for a server that has answered before, as it restarts.
_PAUSES = (0.05, 0.25, 1.0)
_LASTING = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM})
_PAST_THE_END = 416  # The HTTP status.
_BUFFERED_BYTES = 96 << 20
_FIRST_READ_BYTES = 8 << 20
_is_http = re.compile(r"(?:\w+::)*https?://").match
_is_cached = re.compile(r"(?:simplecache|filecache|blockcache|cached)::").match


def _connected(url: str, options: dict[str, Any]) -> tuple[Backend, str]:
    """With the path of `url`. fsspec's caches are left out, since they serve a file that has since been replaced."""
    import fsspec
    from fsspec.implementations.cached import CachingFileSystem

    fs, path = fsspec.core.url_to_fs(url, **options)
    while isinstance(fs, CachingFileSystem):
        fs = fs.fs
    if fs.protocol == "ftp":
        from snapshot.storage.ftp import Ftp

        return Ftp(fs), path
    return backends.kind_of(fs)(fs), path


class RemoteStore(Store):
    remote = True

    def __init__(self, root: str, options: dict[str, Any] | None) -> None:
        self.root = root if root.endswith(":///") or root.endswith("://") else root.rstrip("/")
        if "dir" in root.split("::")[:-1]:
            warn_once("dir::", f"Behind dir::, the files of {redact(root)} lie under that path twice. Leave dir:: out.")
        self.asks_for_cache = _is_cached(root) is not None
        self._options = options or {}
        self._connection: tuple[int, Backend, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.root, self._options)

    def _connect(self) -> tuple[int, Backend, str]:
        if self._connection is None or self._connection[0] != os.getpid():  # Asynchronous clients do not survive fork.
            try:
                self._connection = os.getpid(), *_connected(self.root, self._options)
            except (ImportError, ValueError) as error:
                raise UsageError(
                    f"Cannot open {self.where()}: {redact(str(error))}. For S3, Google Cloud Storage and Azure, "
                    "install dataset-snapshot[s3], [gcs] or [azure]."
                ) from None
            except Exception as error:  # Some clients connect, and log in, at once.
                raise self._unreachable("", error) from error
        return self._connection

    @property
    def backend(self) -> Backend:
        return self._connect()[1]

    @property
    def holds_objects(self) -> bool:
        return self.backend.holds_objects

    def _spelled(self, path: str) -> str:
        return quote(path) if _is_http(self.root) else path

    def url(self, path: str = "") -> str:
        return super().url(self._spelled(path))

    @property
    def last_names(self) -> tuple[str, str]:
        *_, parent, last = ["", *self.root.split("/")]
        return (unquote(parent), unquote(last)) if _is_http(self.root) else (parent, last)

    def full(self, path: str) -> str:
        """As the backend names it."""
        scheme, separator, base = self._connect()[2].rpartition("://")
        return scheme + separator + (posixpath.normpath(f"{base.rstrip('/')}/{self._spelled(path)}") if path else base)

    def call(self, path: str, operation: Callable[[], T], retry: bool = True, is_read: bool = False) -> T:
        pauses, server = list(_PAUSES), f"{self.root.split('/')[:3]} {self._options!r}"
        deadline = time.monotonic() + (PATIENCE_SECONDS if is_read and server in learned.reached else 0)
        while True:
            try:
                result = operation()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                learned.reached.add(server)
                raise FileNotFoundError(errno.ENOENT, "No such file", self.where(path)) from None
            except UsageError:
                raise
            except Exception as error:  # Clients raise their own families, such as botocore's.
                if is_outage(error) and time.monotonic() < deadline:
                    time.sleep(pauses.pop(0) if pauses else _PAUSES[-1])
                elif retry and pauses and self._may_pass(error):
                    time.sleep(pauses.pop(0))
                else:
                    raise self._failure(path, error, is_read) from error
            else:
                learned.reached.add(server)
                return result

    def _may_pass(self, error: Exception) -> bool:
        if self._connection is None or self.holds_objects:
            return False
        is_lasting = isinstance(error, PermissionError | StorageError) or getattr(error, "errno", None) in _LASTING
        return is_outage(error) or (isinstance(error, OSError) and not is_lasting)

    def _failure(self, path: str, error: Exception, is_read: bool) -> StorageError:
        if isinstance(error, Unreachable):
            return Unreachable(str(error))
        if isinstance(error, NotImplementedError):
            return StorageError(f"{self.where(path)}: this file system does not write, rename and remove files.")
        is_refusal = isinstance(error, PermissionError) or status_of(error) not in (None, _PAST_THE_END)
        if is_outage(error) or (is_read and is_refusal):
            return self._unreachable(path, error)
        return StorageError(f"{self.where(path)}: {type(error).__name__}: {redact(str(error))}")

    def _unreachable(self, path: str, error: Exception) -> Unreachable:
        return Unreachable(
            f"Cannot reach {self.where(path)}: {type(error).__name__}: {redact(str(error))}. Check the address, the "
            'network and the credentials. A dataset can do without its store with mode="passthrough".'
        )

    def at(self, path: str) -> "RemoteStore":
        root = self.root
        for part in filter(None, self._spelled(path).split("/")):
            head, scheme, tail = root.rpartition("://")
            root = head + scheme + (posixpath.dirname(tail) if part == ".." else posixpath.join(tail, part))
        return RemoteStore(root, self._options)

    def info(self, path: str) -> dict[str, Any]:
        return self.call(path, lambda: self.backend.info(self.full(path)), is_read=True)

    def size(self, path: str) -> int:
        info = self.info(path)
        if info["type"] == "directory":
            raise FileNotFoundError(errno.ENOENT, "No such file", self.where(path))
        if info["size"] is None:
            raise StorageError(f"{self.where(path)}: the server does not tell the sizes of files, as a store must.")
        return int(info["size"])

    def read_range(self, path: str, offset: int, size: int) -> Buffer:
        if size > _BUFFERED_BYTES:
            size = min(size, self.size(path) - offset)
        if size <= 0:
            return b""
        try:
            return self.call(path, lambda: self.backend.read(self.full(path), offset, offset + size), is_read=True)
        except StorageError as error:
            if not isinstance(error, Unreachable) and self.size(path) <= offset:  # S3 refuses a range past the end.
                return b""
            raise

    def read(self, path: str, limit: int) -> bytes:
        try:
            return self._read(path, limit)
        except FileNotFoundError:
            if self.holds_objects:
                raise
        with suppress(FileNotFoundError):  # It may be in the middle of being replaced.
            return self._read(path + backends.NEXT, limit)
        return self._read(path, limit)

    def _read(self, path: str, limit: int) -> bytes:
        """One request for a small file."""
        data = bytes(self.read_range(path, 0, _FIRST_READ_BYTES))
        if len(data) == _FIRST_READ_BYTES:
            return super().read(path, limit)
        if len(data) > limit:
            raise self._too_large(path, limit)
        return data

    def list(self, path: str = "") -> dict[str, Entry]:
        try:
            found = self.call(path, lambda: self.backend.ls(self.full(path)), is_read=True)
        except FileNotFoundError:
            return {}
        folder, entries = self.full(path).strip("/"), {}
        for info in found:
            parent, _, name = info["name"].strip("/").rpartition("/")
            if _is_http(self.root):  # An index page has no sizes or times, and may have any links.
                if unquote(parent) != unquote(folder) or name[:1] in "?#." or "?" in name:
                    continue
                name = unquote(name)
                with suppress(FileNotFoundError):
                    info = info if info["type"] == "directory" else self.info(posixpath.join(path, name))
            elif info["name"].strip("/") == folder:
                continue
            entries[name] = Entry(info["type"] == "directory", info.get("size") or 0, modified(info))
        return entries

    def create(self, path: str, durable: bool = True) -> "_RemoteUpload":
        return _RemoteUpload(self, path)

    def make_dir(self, path: str) -> None:
        self.call(path, lambda: self.backend.make_dir(self.full(path)))

    def link(self, source: str, target: str) -> None:
        if not self.call(source, lambda: self.backend.copy(self.full(source), self.full(target))):
            super().link(source, target)

    def rename(self, source: str, target: str) -> None:
        self.make_dir(posixpath.dirname(target))
        if self.backend.holds_objects:
            self.link(source, target)
            self.remove(source)
        else:
            self.call(source, lambda: insisting(lambda: self.backend.rename(self.full(source), self.full(target))))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.call(path, lambda: self.backend.remove(self.full(path)))

    def remove_dir(self, path: str) -> None:
        with suppress(OSError):
            self.call(path, lambda: self.backend.remove_dir(self.full(path)), retry=False)


class _RemoteUpload:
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
            self._stream = store.call(self._path, lambda: store.backend.open_for_writing(store.full(self._temporary)))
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
            store.call(self._path, lambda: store.backend.write(store.full(self._temporary), data))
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
