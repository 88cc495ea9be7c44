"""The backend for FTP. Servers word their refusals as they like, so only a listing shows that a file is absent."""

import errno
import ftplib
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem

from snapshot._process import held
from snapshot.storage.backends import Backend, Info

_UNKNOWN_COMMAND = ("500", "502")


class _Client(FTPFileSystem):  # type: ignore[misc]
    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        """fsspec's own takes any failure for an empty folder. Its `info` and `glob` rest on this."""
        path = self._strip_protocol(path)
        try:
            found = self._entries(path)
        except ftplib.error_perm:
            info = self.info(path)
            try:
                found = self._entries(path) if info["type"] == "directory" else [info]  # It may be new.
            except ftplib.error_perm as refusal:
                self.info(path)
                raise PermissionError(errno.EACCES, str(refusal)) from None
        return found if detail else [info["name"] for info in found]

    def _entries(self, folder: str) -> list[Info]:
        try:
            named = list(self.ftp.mlsd(folder))
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise
            named = self._long_listing(folder)
        return [
            facts
            | {
                "name": posixpath.join(folder, name),
                "type": "directory" if facts["type"] == "dir" else facts["type"],
                "size": int(facts["size"]) if facts["type"] == "file" else 0,
            }
            for name, facts in named
            if name not in (".", "..") and facts["type"] not in ("cdir", "pdir")
        ]

    def _long_listing(self, folder: str) -> list[tuple[str, Info]]:
        """As `ls -l` prints it. That has no exact times, so none are given."""
        lines: list[str] = []
        self.ftp.dir(folder, lines.append)
        rows = [row for line in lines if len(row := line.split(maxsplit=8)) == 9]
        return [
            self._behind_link(folder, name.partition(" -> ")[0])
            if mode[0] == "l"
            else (name, {"type": "dir" if mode[0] == "d" else "file", "size": size})
            for mode, _, _, _, size, _, _, _, name in rows
        ]

    def _behind_link(self, folder: str, name: str) -> tuple[str, Info]:
        """The size in a listing is that of the link itself. Only a file has one to ask for."""
        self.ftp.voidcmd("TYPE I")
        try:
            return name, {"type": "file", "size": self.ftp.size(posixpath.join(folder, name))}
        except ftplib.error_perm as error:
            if str(error).startswith(_UNKNOWN_COMMAND):
                raise PermissionError(errno.EACCES, f"the server does not tell the size of the link {name}") from None
            return name, {"type": "dir", "size": 0}


class Ftp(Backend):
    """A connection serves one request at a time, so each thread borrows its own."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._idle = held.connections.setdefault(repr((fs.storage_args, fs.storage_options)), [])

    def _connected(self) -> Any:
        return _Client(*self.fs.storage_args, **self.fs.storage_options)

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            fs = self._idle.pop()
        except IndexError:
            fs = self._connected()
        try:
            yield fs
        except (ftplib.error_perm, FileNotFoundError):
            self._idle.append(fs)
            raise
        except (OSError, EOFError, ftplib.error_temp):  # The other connections are as old.
            self._idle.clear()
            raise
        self._idle.append(fs)

    @contextmanager
    def _needing(self, path: str) -> Iterator[None]:
        """A refusal becomes a `FileNotFoundError` if `path` is not there."""
        try:
            yield
        except ftplib.error_perm:
            self.info(path)
            raise

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        """The client's own way takes a transfer that breaks off for a short file."""
        size = int(self.info(path)["size"])
        start, end = start or 0, size if end is None else min(end, size)
        if start >= end:
            return b""
        with self._needing(path), self.client() as fs:
            fs.ftp.voidcmd("TYPE I")
            with fs.ftp.transfercmd(f"RETR {path}", start) as connection, connection.makefile("rb") as stream:
                data: bytes = stream.read(end - start)
            with suppress(*[ftplib.error_temp] * (len(data) == end - start)):  # We have hung up on the rest.
                fs.ftp.voidresp()
        return data

    def open_for_writing(self, path: str) -> Any:
        return self._connected().open(path, "wb")

    def make_dir(self, path: str) -> None:
        for _ in path.split("/"):  # Another thread may be making the same folders.
            with suppress(ftplib.error_perm):
                return super().make_dir(path)
        return super().make_dir(path)

    def remove(self, path: str) -> None:
        with self._needing(path):
            super().remove(path)

    def rename(self, source: str, target: str) -> None:
        with self._needing(source):
            super().rename(source, target)
