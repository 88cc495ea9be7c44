"""What other passes in this process have read. A cache in memory may still be serving it as it was then."""

from collections.abc import Container, Iterable
from typing import Any

from snapshot._process import held
from snapshot.formats.inputs import ABSENT, ENTRY, FILE, FOLDER, GLOB, PATHLESS, UNTRUSTED, URL, Input, InputId
from snapshot.inputs.checking.stamps import LOGS, status
from snapshot.inputs.files.findings import History, Inputs, history_of
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint

_KINDS = (FILE, FOLDER, GLOB, ENTRY)
_NEVER_GONE = PATHLESS | {GLOB, URL}


def _left(recorder: Recorder, earlier: Inputs, settled: Container[InputId]) -> list[Input]:
    """Without those that are `settled`, or gone: a pipeline has no reason to look for them."""
    place = recorder.inspector.absolute
    unread = (item for identity, item in earlier.copy().items() if identity not in settled)
    return [item for item in unread if item.size == ABSENT or item.kind in _NEVER_GONE or status(place(item.path))]


def _checked(recorder: Recorder, items: Iterable[Input], memory: Inputs) -> list[Input]:
    """With their present times, or untrusted if they have changed."""
    found = []
    for item in recorder.outputs.without(list(items)):
        why, fresh = recorder.inspector.check(item, recorder.outputs.paths)
        if why and item.path.endswith(LOGS):  # A database that is still open has read its log's news.
            why, fresh = [], recorder.inspector.observe(*item.identity) or item
        if item.identity in memory:
            memory[item.identity] = fresh  # So that a touched file is read only once.
        found.append(item._replace(size=UNTRUSTED) if why else fresh)
    return found


def unread_but_remembered(recorder: Recorder, earlier: Inputs) -> list[Input]:
    """Those of an earlier pass's inputs that this one has not read again."""
    return _checked(recorder, _left(recorder, earlier, recorder.findings.read), earlier)


class EarlierReads:
    """The inputs that a pass may depend on without reading them: its source's, and those that all items share."""

    def __init__(self, root: str, fingerprint: Fingerprint, recorder: Recorder) -> None:
        self._recorder, self._findings = recorder, recorder.findings
        self._has_items = recorder.findings.history is not None
        self._work = recorder.findings.history or History()
        self._source = history_of(root, "source", keys.original(fingerprint.key))
        self._caches = [reach.caches for reach in fingerprint.reaches]
        self.has_new_workers = False  # Then `preprocess` runs where no cache can be left.
        held.earlier_reads.add(self)

    def _own_reads(self, history: History) -> Inputs:
        """What this pass has read so far, of that part of the pipeline."""
        if history not in (self._work, self._source):
            return {}
        self._recorder.ownership.share_unfinished()
        # What an import has read lives on in a module, whose values are inputs of their own.
        read, seen = self._findings.read - self._findings.imported, self._findings.seen
        shared = self._findings.shared.copy() if self._has_items else {}
        if history is self._work:
            chosen = set() if self.has_new_workers else read.intersection(shared)
        else:
            chosen = read.difference(shared, self._findings.owned)
        return {identity: seen[identity] for identity in chosen if identity[0] in _KINDS and identity in seen}

    def _inherited(self, history: History) -> list[Input]:
        ended, earlier = history.read, Inputs()
        for other in held.earlier_reads.members():
            if other is not self:
                earlier |= {
                    i.identity: i for i in other._recorder.outputs.without([*other._own_reads(history).values()])
                }
        earlier |= ended
        return _checked(self._recorder, _left(self._recorder, earlier, self._findings.read), ended)

    def _served(self, functions: list[Any]) -> list[Input]:
        """What a `functools` cache has read for any pipeline, other than an item's own file, which `opened` guards."""
        found, findings = [], self._findings
        for reads in self._recorder.caches.served(functions):
            earlier = {
                identity: item
                for identity, item in reads.copy().items()
                if identity not in (findings.seen if item.kind in PATHLESS else findings.read)
            }
            found += _checked(self._recorder, _left(self._recorder, earlier, findings.owned), reads)
        return found

    def of_work(self) -> list[Input]:
        """What the items that this pass computes may depend on without reading it."""
        return [] if self.has_new_workers else self._inherited(self._work) + self._served(self._caches[1])

    def of_source(self) -> list[Input]:
        return self._inherited(self._source) + self._served(self._caches[0])

    def remember(self, settled: Iterable[Input] | None) -> None:
        """At the end of a pass. `settled` are its inputs, if it got as far as a manifest."""
        held.earlier_reads.discard(self)
        self._recorder.caches.remember()
        reads = {history: self._own_reads(history) for history in (self._work, self._source)}
        if settled is None:
            settled = self._recorder.settle((reads[self._work] | reads[self._source]).values())
        digested = {item.identity: item for item in settled}
        for history, own in reads.items():
            kept = {item.identity: item for item in _left(self._recorder, history.read, self._findings.read)}
            history.read = kept | {identity: digested[identity] for identity in own if identity in digested}
        for cache in self._recorder.caches.all_reads():
            for identity, item in cache.copy().items():
                if identity in digested and digested[identity].has_size_and_time_of(item):
                    cache[identity] = digested[identity]
                elif identity in self._findings.read and self._recorder.outputs.covers(item):
                    del cache[identity]
