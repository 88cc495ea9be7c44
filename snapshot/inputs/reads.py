"""Turns what observers report into inputs, each stamped as it was when the pipeline first touched it."""

from types import FrameType

from snapshot.formats.inputs import ABSENT, ENTRY, ENVIRONMENT, FILE, GLOB, Input
from snapshot.inputs import stamps
from snapshot.inputs.caches import Caches
from snapshot.inputs.findings import Findings, Inputs
from snapshot.inputs.observers import ASSIGN, WRITE
from snapshot.inputs.outputs import Outputs
from snapshot.inputs.places import Places


class Reads:
    def __init__(self, findings: Findings, places: Places, outputs: Outputs, caches: Caches) -> None:
        self._findings, self._places, self._outputs, self._caches = findings, places, outputs, caches
        self._inspector = places.inspector
        self._assigned: set[str] = set()  # Variables that the pipeline has set itself.
        self.of_item: Inputs | None = None  # While `preprocess` has control: where its reads are collected.
        self.tested: list[Input] = []  # The paths whose existence this step has asked about.

    def add(self, item: Input) -> None:
        findings = self._findings
        item = findings.seen.setdefault(identity := item.identity, item)
        findings.read.add(identity)
        if findings.opened is not None and item.kind == FILE:
            findings.opened[identity] = item
        if (of_item := self.of_item) is not None:
            of_item[identity] = item

    def note(self, kind: int, path: str, frame: FrameType) -> None:
        if kind == ASSIGN or (kind == ENVIRONMENT and path in self._assigned):
            self._assigned.add(path)
            return
        if "\0" in path:  # Nothing can have such a name, and a zero byte ends a stored one.
            return
        located = (path, "") if kind in (ENVIRONMENT, GLOB) else self._places.locate(path)
        if located is None:
            return
        if kind == WRITE:
            self._note_output(located[0])
            return
        identity = kind, located[0], located[1]
        if (item := self._findings.seen.get(identity)) is not None:
            found = stamps.status(self._inspector.absolute(item.path)) if kind == FILE and item.size >= 0 else None
            if found is not None and (found.st_size, found.st_mtime_ns) != (item.size, item.mtime):
                self._findings.rewritten.add(identity)
        elif kind == FILE:
            item = stamps.observe_file(*located, path, stamps.status(path))
        else:
            item = self._inspector.observe(*identity)
        if item is None:
            return
        if self._caches.by_code:
            is_outdated = identity in self._findings.rewritten or item.size == ABSENT
            self._caches.note((is_outdated and self._inspector.observe(*identity)) or item, frame)
        (self.tested.append if kind == ENTRY else self.add)(item)

    def _note_output(self, path: str) -> None:
        self._outputs.note(path, by_source=self.of_item is None)

    def end_step(self) -> None:
        """A path that has come or gone within the step is the pipeline's product, perhaps of a subprocess or of C."""
        seen = self._findings.seen
        while self.tested:
            item = self.tested.pop()
            was_opened = (FILE, item.path, item.home) in (seen if self.of_item is None else self.of_item)
            if not was_opened and (item.identity in seen or self._inspector.observe(*item.identity) == item):
                self.add(item)
                continue
            self._findings.read.add(item.identity)
            self._caches.forget(item.identity)
            if not was_opened:
                self._note_output(item.path)
