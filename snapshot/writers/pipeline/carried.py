"""Notices when `preprocess` carries state from item to item, as a set of duplicates or a table of labels does.

Each result then depends on the items before it, so none is recorded or reused from there on.
"""

import time

from snapshot.inputs.activity import paused
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.change_probe import ChangeProbe, variables_of
from snapshot.keys.key import Fingerprint, Recipe
from snapshot.keys.walk.reach import Reach, Variable
from snapshot.writers.pipeline.padding import PaddingWatch

_CHECK_SHARE = 0.005  # Of the time, for computing the whole key again.
_LEAST_SECONDS = 1.0  # Between two such checks.


def note_changes(recorder: Recorder, labels: list[str], reaches: list[Reach]) -> None:
    sites = [reach.sites[label] for label in labels for reach in reversed(reaches) if label in reach.sites]
    recorder.note_blind_spot("state", f"changes {', '.join(labels[:5])}", sites[0] if sites else "")


class CarriedState:
    """`carries` is quick enough for every item. `check_deeply` also sees edits in place."""

    def __init__(self, recipe: Recipe, fingerprint: Fingerprint) -> None:
        self._recipe = recipe.preprocess_alone(fingerprint.preprocess.reach.ignored)
        self.changed: list[str] = []  # The labels of the values that it carries.
        self.is_late = False  # Whether results were recorded before the change was noticed.
        self.next_deep_check = 0.0  # By `time.perf_counter`.
        self.padding = PaddingWatch()  # Kept here because a worker keeps this from task to task.
        self._items_are_recorded = False
        self._first = fingerprint
        self._take(fingerprint)

    def _take(self, fingerprint: Fingerprint | None, variables: list[Variable] | None = None) -> None:
        """Without a `fingerprint` it holds something unhashable, and only the probe is left."""
        self._baseline = fingerprint
        if fingerprint is not None:
            self.reach = fingerprint.preprocess.reach
        probe = ChangeProbe(variables_of(self.reach) if variables is None else variables)
        self._look = probe, probe.take()

    def _present(self) -> Fingerprint | None:
        with paused():
            return self._recipe.recompute(self._first)

    def carries(self) -> bool:
        probe, before = self._look  # Other threads may be working with the same function.
        return bool(self.changed) or (not probe.is_same(before) and self._examine(probe.changes(before)))

    def _examine(self, changes: list[tuple[Variable, object]]) -> bool:
        """Loading something on first use is no state: a name goes from None to a value that no item went into."""
        others = [
            variable for variable, old in changes if old is not None or self.reach.stores.get(variable.name, True)
        ]
        now = self._present()
        if not others:
            self._take(now)
            self.next_deep_check = 0.0
        elif now is not None and self._baseline is not None and now.works_like(self._baseline):
            ours = {(id(variable.holder), variable.name) for variable in others}  # The key does not count these.
            self._take(
                now,
                [variable for variable in self._look[0].variables if (id(variable.holder), variable.name) not in ours],
            )
        else:
            self.changed = sorted({variable.label for variable in others})
        return bool(self.changed)

    def before_import(self) -> None:
        self.carries()

    def after_import(self) -> None:
        """What it has added to the pipeline's values, as a plugin does to a registry, is loaded once."""
        probe, before = self._look
        if self.changed or self._baseline is None:
            return
        if probe.is_same(before):
            self._baseline.follow_imports()
            self._take(self._baseline)
        else:
            self._take(self._present())

    def check_deeply(self) -> None:
        """After an item, and before its result is recorded."""
        started = time.perf_counter()
        if not self.carries() and self._baseline is not None:
            self.compare(self._present())
        self._items_are_recorded = True
        now = time.perf_counter()
        self.next_deep_check = now + max((now - started) / _CHECK_SHARE, _LEAST_SECONDS)

    def compare(self, now: Fingerprint | None) -> None:
        baseline = self._baseline
        if now is not None and baseline is not None and not now.works_like(baseline) and not self.carries():
            before, after = (each.preprocess.imported_parts | each.preprocess.parts for each in (baseline, now))
            differing = sorted(label for label, digest in after.items() if before.get(label, digest) != digest)
            self.changed, self.is_late = differing or ["its own values"], self._items_are_recorded
