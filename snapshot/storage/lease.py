"""Tells other processes that a run is alive. A lease only saves repeated work; correctness never rests on it."""

import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress

from snapshot._process import held
from snapshot.errors import CorruptError
from snapshot.storage.base import Entry, Store

BEAT_SECONDS = 1.5
LEASE_SECONDS = 6.0
_CLOCK_SKEW_SECONDS = 120.0
_MAX_BYTES = 1024
_ONE_LENGTH = 10**20  # Added to the time in a lease that has no lock.
_LOCKED = b"locked"  # The owner's process and its machine follow.
ENDED = b"ended."  # Of a lease that nobody owns. Format version 1 knows it by its length.


class Lease:
    """A file that its owner keeps rewriting, and keeps locked where locks work."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path
        self._release: Callable[[], None] = lambda: None
        self._renewed = 0.0
        self.renew()

    def renew(self) -> None:
        if time.monotonic() - self._renewed < BEAT_SECONDS:
            return
        self._renewed = time.monotonic()
        store, release = self._store, None
        if not store.remote:
            # Locked before it is visible, or an onlooker would take the owner for dead.
            staged = f"{self._path}.00000000.tmp"
            store.write(staged, [b"%s %d %s" % (_LOCKED, os.getpid(), _machine())], durable=False)
            release = store.hold(staged)
            if release is None:
                store.remove(staged)
            else:
                try:
                    store.rename(staged, self._path)
                except OSError:
                    release()
                    raise
                self._release()
                self._release = release
        if release is None:
            store.write(self._path, [b"%d" % (time.time_ns() + _ONE_LENGTH)], durable=False)

    def close(self) -> None:
        with suppress(OSError):
            self._store.remove(self._path)
        self._release()


class Onlooker:
    """Judges leases. It trusts its own clock, by watching for renewals, and the store's only for long-dead ones."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[str, tuple[float, float]] = {}

    def is_alive(self, path: str, entry: Entry | None) -> bool:
        if entry is None or abandoned(self._store, path, entry):
            return False
        if path not in self._seen or self._seen[path][0] != entry.mtime:
            self._seen[path] = entry.mtime, time.monotonic()
        return time.monotonic() - self._seen[path][1] < LEASE_SECONDS


def abandoned(store: Store, path: str, entry: Entry) -> bool:
    """Whether the owner is certainly gone. A stopped process that still holds its lock is not.

    A free lock alone proves nothing: on some mounts each machine has its own locks.
    """
    if is_held := store.is_held(path):
        return False
    renewed = entry.mtime
    if not store.remote or not renewed:
        try:
            content = store.read(path, _MAX_BYTES)
        except FileNotFoundError:
            return True
        except (OSError, CorruptError):
            content = b""
        _, process, machine = [*content.split(b" ", 2), b"", b""][:3]
        if content == _LOCKED and is_held is not None:  # Format version 1 names no owner, so its lock must tell.
            return not store.is_held(path)
        if content == ENDED or (machine == _machine() and process.isdigit() and _has_let_go(int(process), path)):
            return True
        if not renewed:  # The store keeps no times.
            renewed = (int(content) - _ONE_LENGTH) / 1e9 if content.isdigit() else time.time()
    return time.time() - renewed > _CLOCK_SKEW_SECONDS and not store.is_held(path)


def _machine() -> bytes:
    """What processes share if they know each other by the same numbers. Containers may share a name and a kernel."""
    parts = [os.fsencode(platform.node())]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as boot:
        parts += [boot.read().strip(), os.readlink(b"/proc/self/ns/pid")]
    return b" ".join(parts)


def _has_let_go(process: int, path: str) -> bool:
    """Only systems with locks write a lease that names a process, and there signal 0 sends nothing."""
    if process == os.getpid():
        return not any(path.rpartition("/")[2] in file.name for file in held.locked_files.copy())
    try:
        os.kill(process, 0)
    except (PermissionError, OverflowError):
        return False
    except ProcessLookupError:
        return True
    with suppress(OSError), open(f"/proc/{process}/stat", "rb") as status:
        return status.read().rpartition(b") ")[2][:1] == b"Z"  # Its parent has not yet asked how it ended.
    return False
