"""What each of the interpreter's audit events reads or writes."""

import glob
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from snapshot.fingerprint import native, stamps
from snapshot.formats.inputs import FILE, FOLDER, GLOB

WRITE, ASSIGN = -1, -2  # Uses of a path and of a variable, beside the kinds of input.
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_EXCL
NATIVE = "snapshot.native"  # An event of our own, handled like the interpreter's.

Uses: TypeAlias = list[tuple[int, Any]]


def _opened(arguments: tuple[Any, ...]) -> Uses:
    path, _, flags = arguments
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    return [(FILE, path)] * reads + [(WRITE, path)] * bool(flags & (os.O_WRONLY | os.O_RDWR))


def _connected(arguments: tuple[Any, ...]) -> Uses:
    """Commits stay in a database's log, with the file itself unchanged, for as long as their writer is connected."""
    path = os.fsdecode(arguments[0])
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return []
    real = stamps.behind_link(path)
    log = [(FILE, real + "-wal")] if stamps.status(path) else []
    return [(FILE, path), *log, *((WRITE, real + suffix) for suffix in ("-shm", "-journal", "-wal"))]


def _globbed(folder: Any, pattern: Any) -> Uses:
    """A glob lists folders, which is seen anyway, but it tests its fixed components silently."""
    whole = os.path.join(glob.escape(os.fsdecode(folder or "")), os.fsdecode(pattern))
    parts = whole.split(os.sep)
    is_seen = glob.has_magic(parts[-1]) and not glob.has_magic(os.sep.join(parts[:-1]))
    return [(FOLDER, os.sep.join(parts[:-1]) or ".")] if is_seen else [(GLOB, whole)]


def _removed(arguments: tuple[Any, ...]) -> Uses:
    """`shutil.rmtree` gives names inside an open folder, which are not those in the working folder."""
    path, folder = arguments
    return [(WRITE, path)] if folder < 0 else []


USES: dict[str, Callable[[tuple[Any, ...]], Uses]] = {
    "open": _opened,
    "os.listdir": lambda a: [(FOLDER, a[0] or ".")],
    "os.scandir": lambda a: [(FOLDER, a[0] or ".")],
    "glob.glob/2": lambda a: _globbed(a[2], a[0]),
    "pathlib.Path.glob": lambda a: _globbed(a[0], a[1]),
    "pathlib.Path.rglob": lambda a: [(FOLDER, a[0])],
    "sqlite3.connect": _connected,
    NATIVE: lambda a: [(WRITE, a[0])] if a[1] else list(native.inputs_at(os.fsdecode(a[0]))),
    "os.mkdir": lambda a: [] if stamps.status(a[0]) else [(WRITE, a[0])],
    "os.remove": _removed,
    "os.rmdir": _removed,
    "os.rename": lambda a: [(WRITE, a[0]), (WRITE, a[1])],
}
