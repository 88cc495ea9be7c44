"""The files that earlier passes in this process read. A cache in memory may still be serving what they held then."""

from collections.abc import Iterable

from snapshot.fingerprint import key as keys
from snapshot.fingerprint.key import Fingerprint
from snapshot.fingerprint.stamps import status
from snapshot.formats.inputs import ABSENT, FILE, UNTRUSTED, Input, InputId
from snapshot.writers.watch import Watch

_read: dict[tuple[str, ...], dict[InputId, Input]] = {}
_opened: dict[tuple[str, ...], dict[InputId, Input]] = {}


class ProcessMemory:
    """Of one pipeline: what its source read, and what all items of `preprocess` share."""

    def __init__(self, root: str, fingerprint: Fingerprint, watch: Watch, has_items: bool) -> None:
        self._watch, self._tracker, self._has_items = watch, watch.tracker, has_items
        place = root, watch.tracker.inspector.cwd
        self._work = *place, "work", keys.original(fingerprint.work_key)
        self._source = *place, "source", keys.original(fingerprint.key)
        self.has_new_workers = False  # Then `preprocess` runs where no cache can be left.
        if has_items:
            watch.tracker.opened = _opened.setdefault(self._work, {})

    def _not_read_again(self, memory: tuple[str, ...]) -> list[Input]:
        place, read = self._tracker.inspector.absolute, self._tracker.read
        earlier = _read.get(memory, {}).copy()
        return [item for identity, item in earlier.items() if identity not in read and status(place(item.path))]

    def _inherited(self, memory: tuple[str, ...]) -> list[Input]:
        """With their present times, or untrusted if they have changed."""
        found = []
        for item in self._not_read_again(memory):
            why, fresh = self._tracker.inspector.check(item, ())
            _read.setdefault(memory, {})[item.identity] = fresh  # So that a touched file is read only once.
            found.append(item._replace(size=UNTRUSTED) if why else fresh)
        return found

    def of_work(self) -> list[Input]:
        """What the items that this pass computes may depend on without reading it."""
        return [] if self.has_new_workers else self._inherited(self._work)

    def of_source(self) -> list[Input]:
        return self._inherited(self._source)

    def remember(self, settled: Iterable[Input] | None) -> None:
        """At the end of a pass. `settled` are its inputs, if it got as far as a manifest."""
        watch, seen = self._watch, self._tracker.seen.copy()
        files = {key: seen[key] for key in self._tracker.read.copy() if key[0] == FILE and seen[key].size != ABSENT}
        items = watch.settle(files.values()) if settled is None else [i for i in settled if i.identity in files]
        shared = watch.shared.copy() if self._has_items else {}
        if self._has_items and not self.has_new_workers:
            self._keep(self._work, [item for item in items if item.identity in shared])
        own = [item for item in items if item.identity not in shared and item.identity not in watch.owned]
        self._keep(self._source, own)

    def _keep(self, memory: tuple[str, ...], items: list[Input]) -> None:
        _read[memory] = {item.identity: item for item in self._not_read_again(memory) + items}
