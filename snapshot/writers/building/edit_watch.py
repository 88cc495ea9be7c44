"""Tells whether a build that computes on demand still fits its pipeline, which the program may edit at any time."""

from collections.abc import Container
from time import monotonic

from snapshot.formats.inputs import ENVIRONMENT, FACT, PATHLESS, SURROUNDING, UNTRUSTED, Input
from snapshot.inputs.activity import paused
from snapshot.inputs.recording.recorder import Recorder
from snapshot.writers.building.changes import Changes
from snapshot.writers.pipeline.carried import CarriedState

_SURROUNDINGS = frozenset({ENVIRONMENT, SURROUNDING, FACT})  # The kinds of input that are quick to check.
_CHECK_SHARE = 0.02  # Of all time, for each of the two costly checks.
_FREE_SECONDS = 0.001  # Files that are checked as quickly are checked every time.


class EditWatch:
    def __init__(self, recorder: Recorder, changes: Changes, state: CarriedState) -> None:
        self._recorder, self._changes, self._state = recorder, changes, state
        self._files_due = self._memory_due = 0.0
        self._unchecked: list[int] = []  # The positions that were computed since memory was last checked.
        self._was_just_checked = False

    def have_changed(self, inputs: list[Input]) -> bool:
        """Since this build first saw them."""
        with paused():
            return any(item.size == UNTRUSTED for item in self._recorder.settle(inputs))

    def is_outdated(self, is_thorough: bool = False) -> bool:
        """Names, variables and settings are compared every time, since a `with` block may change one for a moment.

        The rest is compared as far as there is time.
        """
        self._was_just_checked = False
        if self._changes.has_been_edited() or self._differs(_SURROUNDINGS):
            return True
        if is_thorough or monotonic() >= self._files_due:
            started, shared = monotonic(), list(self._recorder.findings.shared.copy().values())
            if self.have_changed([item for item in shared if item.kind not in PATHLESS]):
                return True
            spent = monotonic() - started
            self._files_due = 0.0 if spent < _FREE_SECONDS else started + spent / _CHECK_SHARE
        if is_thorough or monotonic() >= self._memory_due:
            started = monotonic()
            if self._has_memory_changed():  # It is not known when.
                self._state.doubted += [range(position, position + 1) for position in self._unchecked]
                self._unchecked = []
                return True
            self._memory_due = started + (monotonic() - started) / _CHECK_SHARE
            self._unchecked, self._was_just_checked = [], True
        return False

    def _differs(self, kinds: Container[int]) -> bool:
        recorder = self._recorder
        inputs = [item for item in recorder.findings.shared.copy().values() if item.kind in kinds]
        with paused():
            return any(recorder.inspector.check(item, ())[0] for item in inputs)

    def _has_memory_changed(self) -> bool:
        return self._differs(PATHLESS - _SURROUNDINGS) or not self._state.is_as_last_seen()

    def before_calls(self) -> None:
        """A setting that the calls turn out to need counts as it is now."""
        with paused():
            self._recorder.settings.take_anew()

    def check_before_first_call(self) -> None:
        self._memory_due = 0.0

    def after_calls(self, positions: list[int]) -> None:
        """What has changed since it was checked, right before them, is the pipeline's own doing."""
        recorder = self._recorder
        recorder.flush()
        if self._was_just_checked:
            self._state.verified()
        else:
            self._unchecked += positions
        checked = PATHLESS if self._was_just_checked else _SURROUNDINGS
        with paused():
            inputs = [item for item in recorder.findings.seen.copy().values() if item.kind in checked]
            recorder.inspector.in_memory.forgive_all(inputs)
        if self._state.has_moved and not self._state.doubted:
            self._changes.take_as_own()
        self._changes.hand_over()
