"""What other passes in this process have read. A cache in memory may still be serving it as it was then."""

import os
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from snapshot._process import held, learned
from snapshot.formats.inputs import ABSENT, ENTRY, FILE, FOLDER, GLOB, UNTRUSTED, Input, InputId
from snapshot.inputs.coverage import stem
from snapshot.inputs.findings import Inputs
from snapshot.inputs.recorder import Recorder
from snapshot.inputs.stamps import status
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint

_KINDS = (FILE, FOLDER, GLOB, ENTRY)


@dataclass(eq=False)
class _History:
    """Of one source, or of one `preprocess`, in this process."""

    read: Inputs = field(default_factory=dict)  # By passes that have ended.
    opened: Inputs = field(default_factory=dict)  # Each file as it was last opened.
    companions: dict[InputId, InputId] = field(default_factory=dict)  # From a file such as a.json to its item's a.jpg.


class Carryover:
    """The inputs that a pass may depend on without reading them: its source's, and those that all items share."""

    def __init__(self, root: str, fingerprint: Fingerprint, recorder: Recorder, has_items: bool) -> None:
        self._recorder, self._findings, self._has_items = recorder, recorder.findings, has_items
        place = root, recorder.inspector.cwd
        names = (
            (*place, "work", keys.original(fingerprint.work_key)),
            (*place, "source", keys.original(fingerprint.key)),
        )
        self._work, self._source = (learned.pipelines.setdefault(name, _History()) for name in names)
        self._caches = fingerprint.source.caches, fingerprint.preprocess.caches
        self.has_new_workers = False  # Then `preprocess` runs where no cache can be left.
        if has_items:
            self._findings.opened = self._work.opened
        held.carryovers.add(self)

    def _own_reads(self, history: _History) -> Inputs:
        """What this pass has read so far, of that part of the pipeline."""
        if history not in (self._work, self._source):
            return {}
        self._recorder.share_unfinished()
        read, seen = self._findings.read.copy(), self._findings.seen
        shared = self._findings.shared.copy() if self._has_items else {}
        if history is self._work:
            chosen = set() if self.has_new_workers else read.intersection(shared)
            history.companions.update(_companions_of(self._recorder.ownership.first_readers, chosen))
        else:
            chosen = read.difference(shared, self._findings.owned)
        return {identity: seen[identity] for identity in chosen if identity[0] in _KINDS and identity in seen}

    def _left(self, earlier: Inputs, settled: Container[InputId]) -> list[Input]:
        """Without those that are `settled`, or gone: a pipeline has no reason to look for them."""
        place = self._recorder.inspector.absolute
        unread = (item for identity, item in earlier.copy().items() if identity not in settled)
        return [item for item in unread if item.size == ABSENT or item.kind == GLOB or status(place(item.path))]

    def _checked(self, items: Iterable[Input], memory: Inputs) -> list[Input]:
        """With their present times, or untrusted if they have changed."""
        found = []
        for item in self._recorder.outputs.without(list(items)):
            why, fresh = self._recorder.inspector.check(item, self._recorder.outputs.paths)
            if item.identity in memory:
                memory[item.identity] = fresh  # So that a touched file is read only once.
            found.append(item._replace(size=UNTRUSTED) if why else fresh)
        return found

    def _inherited(self, history: _History) -> list[Input]:
        ended, earlier = history.read, Inputs()
        for other in list(held.carryovers):
            if other is not self:
                earlier |= {
                    i.identity: i for i in other._recorder.outputs.without([*other._own_reads(history).values()])
                }
        earlier |= ended
        owned, companions = self._findings.owned, history.companions
        earlier = {key: item for key, item in earlier.items() if key not in companions or companions[key] in owned}
        return self._checked(self._left(earlier, self._findings.read), ended)

    def _served(self, functions: list[Any]) -> list[Input]:
        """What a `functools` cache has read for any pipeline, other than an item's own file, which `opened` guards."""
        found, named = [], self._findings.named
        for reads, is_one_result in self._recorder.caches.served(functions):
            items = self._left(reads, self._findings.owned)
            found += self._checked((item for item in items if is_one_result or item.identity in named), reads)
        return found

    def of_work(self) -> list[Input]:
        """What the items that this pass computes may depend on without reading it."""
        return [] if self.has_new_workers else self._inherited(self._work) + self._served(self._caches[1])

    def of_source(self) -> list[Input]:
        return self._inherited(self._source) + self._served(self._caches[0])

    def remember(self, settled: Iterable[Input] | None) -> None:
        """At the end of a pass. `settled` are its inputs, if it got as far as a manifest."""
        held.carryovers.discard(self)
        reads = {history: self._own_reads(history) for history in (self._work, self._source)}
        if settled is None:
            settled = self._recorder.settle((reads[self._work] | reads[self._source]).values())
        digested = {item.identity: item for item in settled}
        for history, own in reads.items():
            kept = {item.identity: item for item in self._left(history.read, self._findings.read)}
            history.read = kept | {identity: digested[identity] for identity in own if identity in digested}
        for cache in self._recorder.caches.all_reads():
            for identity, item in cache.copy().items():
                if identity in digested and digested[identity][3:5] == item[3:5]:
                    cache[identity] = digested[identity]
                elif identity in self._findings.read and self._recorder.outputs.covers(item):
                    del cache[identity]


def _companions_of(first_readers: dict[InputId, list[Inputs]], shared: Iterable[InputId]) -> dict[InputId, InputId]:
    """Inputs that have the stem of their first reader's file. Only another item of that file would share them."""
    companions, by_stem = {}, dict[int, dict[str, InputId]]()  # One index for each list of readers.
    for identity in shared:
        if readers := first_readers.get(identity):
            if id(readers) not in by_stem:
                by_stem[id(readers)] = {_bare(own): own for owned in list(readers) for own in list(owned)}
            if (own := by_stem[id(readers)].get(_bare(identity))) is not None:
                companions[identity] = own
    return companions


def _bare(identity: InputId) -> str:
    return os.path.basename(stem(identity[1]))
