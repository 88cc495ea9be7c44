"""Sums up the results of each file of records as one unit, so that a later build need not read an unchanged file."""

from dataclasses import dataclass, field

from snapshot.formats import spans as span_lists
from snapshot.formats.inputs import UNTRUSTED
from snapshot.formats.manifest import WHOLE_FILE, Failure, PlaceInBatch, Unit
from snapshot.formats.spans import Span
from snapshot.inputs.recording.recorder import Recorder
from snapshot.writers.pipeline.feeding.record_feed import FileRead
from snapshot.writers.pipeline.states import under


@dataclass
class _Sum:
    state: bytes | None  # None if its rows must be judged one by one.
    items: int = 0
    spans: list[Span] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


class WholeFiles:
    def __init__(self, files: list[FileRead]) -> None:
        """The feed adds to `files` before it gives their items."""
        self._files, self._current = files, 0
        self._sums: dict[int, _Sum] = {}

    def add(self, position: int, items: int, spans: list[Span], failures: list[Failure], state: bytes | None) -> None:
        """For each result in source order. `state` is None if it changes that, or has inputs of its own."""
        while self._current + 1 < len(self._files) and self._files[self._current + 1].position <= position:
            self._current += 1
        total = self._sums.setdefault(self._current, _Sum(state))
        if state != total.state:
            total.state = None
        if total.state is not None:
            total.items += items
            total.failures += failures
            span_lists.extend(total.spans, spans)

    def units(self, recorder: Recorder) -> list[Unit]:
        found = []
        for number, total in self._sums.items():
            file = self._files[number]
            if total.state is None or total.items != file.items or not file.inputs:
                continue
            inputs = recorder.settle(file.inputs)
            if len(inputs) == len(file.inputs) and all(item.size != UNTRUSTED for item in inputs):
                unit = Unit(under(total.state, file.digest), WHOLE_FILE, file.items, 0.0, total.spans, inputs)
                skipped = (each._replace(position=each.position - file.first_row) for each in total.failures)
                found.append(unit._replace(batch=PlaceInBatch(0, 0, file.rows), skipped=tuple(skipped)))
        return found
