"""The size and times of a file, which mostly prove that it is unchanged."""

import os
import stat
import sys
import time
from typing import NamedTuple, TypeAlias

from snapshot._signals import is_from_a_handler, tolerating
from snapshot.formats.inputs import (
    ENTRY,
    FILE,
    RECHECK,
    Input,
)
from snapshot.inputs.checking import links
from snapshot.inputs.checking.contents import content

LOGS = ("-wal", ".wal")  # Of databases. An empty one comes and goes with each reader.
BYTECODE = "__pycache__"  # Imports make and fill such folders at any time.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_100_000_000  # Of a file system's clock; the second is FAT's.
_INODE_MASK = (1 << 62) - 1
plain_stat = os.stat  # Without the extension, that name is wrapped while a pass computes.


class Stamp(NamedTuple):
    """What the extension found of a file at the moment of a call."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: int


Status: TypeAlias = os.stat_result | Stamp


def is_absolute(path: str) -> bool:
    return path[:1] == "/" if os.sep == "/" else os.path.isabs(path)  # It is asked several times for each file.


def status(path: str) -> os.stat_result | None:
    try:
        return plain_stat(path)
    except (OSError, ValueError) as error:
        if is_from_a_handler(error):
            raise
        return None


def outdated(found: Status) -> Stamp:
    """For a file of which memory holds an earlier content. It matches no file."""
    return Stamp(found.st_mode, found.st_size, 0, 0, 0)


def behind_link(path: str) -> str:
    """A database keeps its log beside the real file."""
    return os.path.realpath(path) if os.path.islink(path) else path


def change_mark(found: Status) -> int:
    """The change time, mixed with the inode: files written in one tick have the same times, and may swap places.

    Mounts of object stores number their inodes anew each time. They are told by their coarser times.
    """
    return mixed(found.st_ctime_ns, found.st_ino)


def mixed(ctime: int, inode: int) -> int:
    return ctime ^ (inode & _INODE_MASK) if ctime % 1000 else ctime


def stands(item: Input, found: Status | None) -> bool:
    """Whether size and times alone prove it unchanged."""
    return found is not None and (found.st_size, found.st_mtime_ns, change_mark(found)) == (
        item.size,
        item.mtime,
        item.ctime,
    )


def change_time(found: Status) -> int:
    """An edit within the same tick of the file system's clock would leave the times as they are."""
    if sys.platform == "win32":  # There it is the time of creation, and any program can set the other back.
        return RECHECK
    tick = _TICK_NS if found.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    return RECHECK if time.time_ns() - found.st_ctime_ns < tick else change_mark(found)


def observe_file(path: str, home: str, place: str, found: Status | None) -> Input | None:
    is_log = path.endswith(LOGS)
    if found is None or (is_log and not found.st_size):
        return Input.absent(FILE, path, home)
    if not stat.S_ISREG(found.st_mode):
        return None
    ctime, detail = change_time(found), b""
    if ctime == RECHECK or is_log:  # Under root, SQLite resets the owner of its log.
        with tolerating(OSError):
            detail = content(place)
    return Input(FILE, path, home, found.st_size, found.st_mtime_ns, ctime, detail)


def observe_entry(path: str, home: str, place: str) -> Input:
    """Its detail says whether it is a folder, and then where it leads if it is a link."""
    target = os.fsencode(links.target_of(place))
    if (found := status(place)) is None and not target:
        return Input.absent(ENTRY, path, home)
    kind = b"-" if found is None else b"d" if stat.S_ISDIR(found.st_mode) else b"f"
    return Input(ENTRY, path, home, 0, 0, 0, kind + target)
