"""Digests a file's content without disturbing the program that uses the file.

Closing any descriptor of a file releases all the POSIX locks that the process holds on it, and a database
would then lose data. So the descriptor of a database, or of any locked file, is kept open and used again.
"""

import os
import struct
import sys

from xxhash import xxh3_128

from snapshot._process import held
from snapshot._signals import tolerating

if sys.platform != "win32":
    import fcntl

    _ANY_LOCK, _NO_LOCK = struct.pack("hhqqq", fcntl.F_WRLCK, 0, 0, 0, 0), struct.pack("h", fcntl.F_UNLCK)

_CHUNK_BYTES = 1 << 20
_SQLITE = b"SQLite format 3\0"
_KEPT_UNLOCKED = 32  # Another thread may lock a database at any moment, so the latest ones stay open anyway.


def content(path: str, size: int = -1) -> bytes:
    """With the `size` that the file is thought to have, a small one takes a single read."""
    hasher, step = xxh3_128(), size + 1 if 0 < size < _CHUNK_BYTES else _CHUNK_BYTES
    descriptor, is_database = _open(path), path.endswith("-shm")
    try:
        while chunk := os.read(descriptor, step):
            hasher.update(chunk)
            is_database = is_database or chunk.startswith(_SQLITE)
            if len(chunk) == size == step - 1:
                break
            step = _CHUNK_BYTES
    finally:
        if sys.platform != "win32" and (is_database or _is_locked(descriptor)):
            keep(descriptor)
        else:
            os.close(descriptor)
    return hasher.digest()


def _open(path: str) -> int:
    """Whichever thread pops a kept descriptor owns it."""
    if held.databases:
        wanted = os.stat(path)
        for key in held.databases.copy():
            if key[:2] == (wanted.st_dev, wanted.st_ino) and (descriptor := held.databases.pop(key, None)) is not None:
                os.lseek(descriptor, 0, os.SEEK_SET)
                return descriptor
    return os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))


def keep(descriptor: int) -> None:
    found = os.fstat(descriptor)
    held.databases[found.st_dev, found.st_ino, descriptor] = descriptor
    for key in list(held.databases.copy())[:-_KEPT_UNLOCKED]:
        if (old := held.databases.pop(key, None)) is not None:
            if _is_locked(old):
                held.databases[key] = old
            else:
                os.close(old)


def _is_locked(descriptor: int) -> bool:
    """Only Linux can be asked in a way that shows this process's own locks."""
    if sys.platform != "linux":
        return False
    with tolerating(OSError):
        return not fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _ANY_LOCK).startswith(_NO_LOCK)
    return False
