"""What other passes in this process have read. A cache in memory may still be serving it as it was then."""

import os
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

from snapshot.fingerprint import key as keys
from snapshot.fingerprint.key import Fingerprint
from snapshot.fingerprint.stamps import status
from snapshot.formats.inputs import ABSENT, ENTRY, FILE, FOLDER, GLOB, UNTRUSTED, Input, InputId
from snapshot.writers.coverage import stem
from snapshot.writers.watch import Watch

Inputs: TypeAlias = dict[InputId, Input]
_Name: TypeAlias = tuple[str, ...]

_KINDS = (FILE, FOLDER, GLOB, ENTRY)

_read: dict[_Name, Inputs] = {}  # By passes that have ended.
_opened: dict[_Name, Inputs] = {}
_companions: dict[_Name, dict[InputId, InputId]] = {}  # From a file such as a.json to the item's own a.jpg.
_running: weakref.WeakSet["ProcessMemory"] = weakref.WeakSet()


class ProcessMemory:
    """Of one pipeline: what its source read, and what all items of `preprocess` share."""

    def __init__(self, root: str, fingerprint: Fingerprint, watch: Watch, has_items: bool) -> None:
        self._watch, self._tracker, self._has_items = watch, watch.tracker, has_items
        place = root, watch.tracker.inspector.cwd
        self._work = *place, "work", keys.original(fingerprint.work_key)
        self._source = *place, "source", keys.original(fingerprint.key)
        self._caches = fingerprint.source.caches, fingerprint.preprocess.caches
        self.has_new_workers = False  # Then `preprocess` runs where no cache can be left.
        self.share_reads: Callable[[], None] = lambda: None  # Those of an unfinished item.
        if has_items:
            watch.tracker.opened = _opened.setdefault(self._work, {})
        _running.add(self)

    def _own_reads(self, name: _Name) -> Inputs:
        """What this pass has read so far, of that part of the pipeline."""
        if name not in (self._work, self._source):
            return {}
        self.share_reads()
        watch, read, seen = self._watch, self._tracker.read.copy(), self._tracker.seen
        shared = watch.shared.copy() if self._has_items else {}
        if name == self._work:
            chosen = set() if self.has_new_workers else read.intersection(shared)
            _companions.setdefault(name, {}).update(_companions_of(watch, chosen))
        else:
            chosen = read.difference(shared, watch.owned)
        return {identity: seen[identity] for identity in chosen if identity[0] in _KINDS and identity in seen}

    def _left(self, earlier: Inputs, settled: Container[InputId]) -> list[Input]:
        """Without those that are `settled`, or gone: a pipeline has no reason to look for them."""
        place = self._tracker.inspector.absolute
        unread = (item for identity, item in earlier.copy().items() if identity not in settled)
        return [item for item in unread if item.size == ABSENT or item.kind == GLOB or status(place(item.path))]

    def _checked(self, items: Iterable[Input], memory: Inputs) -> list[Input]:
        """With their present times, or untrusted if they have changed."""
        found = []
        for item in self._watch.without_outputs(list(items)):
            why, fresh = self._tracker.inspector.check(item, self._watch.made)
            if item.identity in memory:
                memory[item.identity] = fresh  # So that a touched file is read only once.
            found.append(item._replace(size=UNTRUSTED) if why else fresh)
        return found

    def _inherited(self, name: _Name) -> list[Input]:
        ended, earlier = _read.get(name, {}), Inputs()
        for other in list(_running):
            if other is not self:
                earlier |= {i.identity: i for i in other._watch.without_outputs([*other._own_reads(name).values()])}
        earlier |= ended
        owned, companions = self._watch.owned, _companions.get(name, {})
        earlier = {key: item for key, item in earlier.items() if key not in companions or companions[key] in owned}
        return self._checked(self._left(earlier, self._tracker.read), ended)

    def _served(self, functions: list[Any]) -> list[Input]:
        """What a `functools` cache has read for any pipeline, other than an item's own file, which `opened` guards."""
        found, named = [], self._watch.unread
        for reads, is_one_result in self._tracker.caches.served(functions):
            items = self._left(reads, self._watch.owned)
            found += self._checked((item for item in items if is_one_result or item.identity in named), reads)
        return found

    def of_work(self) -> list[Input]:
        """What the items that this pass computes may depend on without reading it."""
        return [] if self.has_new_workers else self._inherited(self._work) + self._served(self._caches[1])

    def of_source(self) -> list[Input]:
        return self._inherited(self._source) + self._served(self._caches[0])

    def remember(self, settled: Iterable[Input] | None) -> None:
        """At the end of a pass. `settled` are its inputs, if it got as far as a manifest."""
        _running.discard(self)
        reads = {name: self._own_reads(name) for name in (self._work, self._source)}
        if settled is None:
            settled = self._watch.settle((reads[self._work] | reads[self._source]).values())
        digested = {item.identity: item for item in settled}
        for name, own in reads.items():
            kept = {item.identity: item for item in self._left(_read.get(name, {}), self._tracker.read)}
            _read[name] = kept | {identity: digested[identity] for identity in own if identity in digested}
        for cache in self._tracker.caches.all_reads():
            for identity, item in cache.copy().items():
                if identity in digested and digested[identity][3:5] == item[3:5]:
                    cache[identity] = digested[identity]
                elif identity in self._tracker.read and self._watch.made.covers(item):
                    del cache[identity]


def _companions_of(watch: Watch, shared: Iterable[InputId]) -> dict[InputId, InputId]:
    """Inputs that have the stem of their first reader's file. Only another item of that file would share them."""
    companions, by_stem = {}, dict[int, dict[str, InputId]]()  # One index for each list of readers.
    for identity in shared:
        if readers := watch.first_readers.get(identity):
            if id(readers) not in by_stem:
                by_stem[id(readers)] = {_bare(own): own for owned in list(readers) for own in list(owned)}
            if (own := by_stem[id(readers)].get(_bare(identity))) is not None:
                companions[identity] = own
    return companions


def _bare(identity: InputId) -> str:
    return os.path.basename(stem(identity[1]))
