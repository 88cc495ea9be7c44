"""Says which finished builds have a result of an item, so that the records of all the others need not be read.

It only saves work. A record that it does not list is read, and one that it lists is judged as ever.
"""

from collections.abc import Container
from contextlib import suppress

import numpy as np

from snapshot.errors import SnapshotError
from snapshot.formats import manifest
from snapshot.formats.manifest import Work
from snapshot.storage.base import Store

_LEAST_UNLISTED = 8  # Records that are read one by one before a new directory is worth writing.


class Directory:
    def __init__(self) -> None:
        self._builds: list[str] = []
        self._firsts = np.zeros(0, "<u8")  # The start of the digest of each unit's first item, sorted.
        self._owners = np.zeros(0, "<u4")  # The number of each one's build.
        self._unlisted: dict[str, bytes] = {}
        self.unread: set[str] = set()  # Builds.

    def load(self, store: Store, path: str, present: Container[str]) -> None:
        with suppress(FileNotFoundError, SnapshotError, LookupError, ValueError):
            tensors = manifest.unpack_file(path, store.read(path, manifest.MAX_BYTES))
            builds, firsts, owners = tensors["builds"].item().decode().split(), tensors["firsts"], tensors["owners"]
            kept = np.array([build in present for build in builds], bool)[owners]
            self._builds, self._firsts, self._owners = builds, firsts[kept], owners[kept]
            self.unread = {build for build in builds if build in present}

    def take(self, digest: bytes) -> list[str]:
        """The unread builds that may have this item, which the caller now reads."""
        first = np.uint64(int.from_bytes(digest[:8], "little"))
        if (start := self._firsts.searchsorted(first)) == len(self._firsts) or self._firsts[start] != first:
            return []
        owners = self._owners[start : self._firsts.searchsorted(first, "right")]
        builds = self.unread.intersection(map(self._builds.__getitem__, owners.tolist()))
        self.unread -= builds
        return sorted(builds)

    def note(self, build: str, whole_record: Work) -> None:
        if build not in self._builds:
            self._unlisted[build] = b"".join(unit.first[:8] for unit in whole_record.units)

    def save(self, store: Store, path: str) -> bool:
        if len(self._unlisted) < _LEAST_UNLISTED:
            return False
        added = [np.frombuffer(firsts, "<u8") for firsts in self._unlisted.values()]
        numbers = np.arange(len(added), dtype="<u4") + len(self._builds)
        firsts = np.concatenate([self._firsts, *added])
        owners = np.concatenate([self._owners, numbers.repeat([len(part) for part in added])])
        order, builds = firsts.argsort(kind="stable"), " ".join([*self._builds, *self._unlisted]).encode()
        tensors = {"builds": np.array(builds, object), "firsts": firsts[order], "owners": owners[order]}
        store.write(path, [manifest.pack_file(tensors)], durable=False)
        return True
