"""Judges the inputs that earlier builds recorded, and makes those of a reused result this pass's own."""

from collections.abc import Iterable
from functools import cached_property

from snapshot._process import learned
from snapshot.formats.inputs import FILE, GUESS, URL, Input
from snapshot.formats.manifest import Work
from snapshot.inputs import blind_spots
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.files.calls import Names
from snapshot.inputs.items.coverage import Coverage
from snapshot.inputs.recording.recorder import Recorder


class ReusedInputs:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._findings, self._outputs = recorder, recorder.findings, recorder.outputs.paths
        self._coverage = Coverage()

    def learn(self, record: Work) -> None:
        """Notes what a record says that the pipeline writes, and which files are single items' own."""
        self._outputs.update(record.outputs)
        self._coverage.add(item for unit in record.units if not unit.is_whole_file for item in unit.inputs)

    def current(self, inputs: Iterable[Input]) -> list[Input] | None:
        """The same inputs with their present times, or None if one has changed."""
        fresh = []
        for item in inputs:
            why, item = self._recorder.inspector.check(item, self._outputs)
            if why or (item.path == facts.REPEATS and self._has_shared_items):
                return None
            fresh.append(item)
        return fresh

    @cached_property
    def _has_shared_items(self) -> bool:
        """Then an item that changes itself has to run, for the sake of the others."""
        return self._recorder.fingerprint.has_shared_items()

    def is_refused(self, inputs: list[Input], build: str) -> bool:
        """Whether a blind spot keeps the results of that build from being used."""
        if build in learned.companions:
            return False
        vouching = self._recorder.inspector.vouching
        padding = vouching.untrusted(item for item in inputs if blind_spots.tells_of(item, blind_spots.PADS))
        return bool(padding) or vouching.refuses(inputs)

    def affected_stems(self, named: list[Input]) -> set[str] | None:
        """The stems of items' files that have a new file beside them. None if a named input of all items changed."""
        named = [item for item in named if item.path not in self._outputs]
        listings = [item for item in named if item.kind != FILE and self._coverage.covers(item)]
        added = {item.identity: self._recorder.inspector.added_to(item) - self._outputs for item in listings}
        affected, strangers = self._coverage.judge(set().union(*added.values()))
        if any(identity in self._findings.declared and paths & strangers for identity, paths in added.items()):
            return None
        return None if self.current(item for item in named if not self._coverage.covers(item)) is None else affected

    def has_all_named(self, names: Iterable[Names], stored: list[Input]) -> bool:
        """An item may name a file that did not exist when its result was made."""
        known = {item.path for item in stored}
        found = (identity for own in names if own for identity in self._recorder.ownership.named_by(own))
        named = [path for kind, path, _ in found if kind not in (GUESS, URL)]
        return all(path in known or path in self._outputs for path in named)

    def adopt(self, own: list[Input], shared: list[Input]) -> None:
        """For a result that is reused. Our own results may depend on its `shared` inputs through a cache in memory."""
        self.adopt_source(own + shared)
        self._findings.owned.update(item.identity for item in own)
        for item in shared:
            self._findings.shared.setdefault(item.identity, item)

    def adopt_source(self, inputs: list[Input]) -> None:
        """For a stateful source that is continued."""
        self._findings.announce(inputs)
        for item in inputs:
            self._findings.seen.setdefault(item.identity, item)

    def adopt_as_read(self, inputs: list[Input]) -> None:
        """For a file of records that is passed over. We read such files ourselves, so no cache can be serving one."""
        self.adopt_source(inputs)
        self._findings.read.update(item.identity for item in inputs)
