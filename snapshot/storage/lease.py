"""Tells other processes that a run is alive. A lease only saves repeated work; correctness never rests on it."""

import time
from collections.abc import Callable
from contextlib import suppress

from snapshot.storage.base import Entry, Store

BEAT_SECONDS = 1.5
LEASE_SECONDS = 6.0
_CLOCK_SKEW_SECONDS = 120.0
LOCKED = b"locked"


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
            store.write(staged, [LOCKED], durable=False)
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
            store.write(self._path, [b"%d" % (time.time_ns() + 10**20)], durable=False)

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
    """Whether the owner is certainly gone. A stopped process that still holds its lock is not."""
    if entry.size == len(LOCKED) and (held := store.is_held(path)) is not None:
        return not held and not store.is_held(path)  # The second look is for a renewal during the first.
    return time.time() - entry.mtime > _CLOCK_SKEW_SECONDS
