"""Notices when `preprocess` carries state from item to item, as a set of duplicates or a table of labels does.

Each result then depends on the items before it, so none is recorded or reused from there on.
"""

import time

from snapshot.inputs.activity import paused
from snapshot.inputs.recorder import Recorder
from snapshot.keys.key import Fingerprint, Recipe
from snapshot.keys.picture import Picture, slots_of
from snapshot.keys.reach import Reach, Slot
from snapshot.writers.pipeline.padding import Padding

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
        self.padding = Padding()  # Kept here because a worker keeps this from task to task.
        self._items_are_recorded = False
        self._take(fingerprint)

    def _take(self, fingerprint: Fingerprint | None, slots: list[Slot] | None = None) -> None:
        """Without a `fingerprint` it holds something unhashable, and only the picture is left."""
        self._baseline = fingerprint
        if fingerprint is not None:
            self.reach = fingerprint.preprocess.reach
        picture = Picture(slots_of(self.reach) if slots is None else slots)
        self._look = picture, picture.take()

    def _present(self) -> Fingerprint | None:
        with paused():
            return self._recipe.recompute()

    def carries(self) -> bool:
        picture, before = self._look  # Other threads may be working with the same function.
        return bool(self.changed) or (not picture.is_same(before) and self._examine(picture.changes(before)))

    def _examine(self, changes: list[tuple[Slot, object]]) -> bool:
        """Loading something on first use is no state: a name goes from None to a value that no item went into."""
        others = [slot for slot, old in changes if old is not None or self.reach.stores.get(slot.name, True)]
        now = self._present()
        if not others:
            self._take(now)
            self.next_deep_check = 0.0
        elif now is not None and self._baseline is not None and now.work_key == self._baseline.work_key:
            ours = {(id(slot.holder), slot.name) for slot in others}  # The key does not count these.
            self._take(now, [slot for slot in self._look[0].slots if (id(slot.holder), slot.name) not in ours])
        else:
            self.changed = sorted({slot.label for slot in others})
        return bool(self.changed)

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
        if now is not None and baseline is not None and now.work_key != baseline.work_key and not self.carries():
            parts = baseline.preprocess.parts
            differing = sorted(
                label for label, digest in now.preprocess.parts.items() if parts.get(label, digest) != digest
            )
            self.changed, self.is_late = differing or ["its own values"], self._items_are_recorded
