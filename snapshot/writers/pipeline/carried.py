"""Follows the state that `preprocess` carries from item to item, as a memo or a table of labels does.

A probe after every call sees names and small containers change. The whole work key sees all, and is computed after
1, 2, 4 ... calls, before a stored result is taken after computed ones, and at the end, as far as there is time.
If the code assigns to entries that the probe does not see, and a later item might undo that, it follows every call.
"""

import math
import threading
import time
from typing import Any

from snapshot.inputs.activity import paused
from snapshot.keys import differences
from snapshot.keys.change_probe import ChangeProbe, may_miss_a_store, variables_of
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.reach import LENGTH, Variable
from snapshot.writers.pipeline.padding import PaddingWatch
from snapshot.writers.pipeline.states import StateChanges, States

# The time that checks may take: so many seconds, and this share of the pass.
_WHILE_STEADY, _ONCE_CHANGED, _BEFORE_REUSE = (0.02, 0.005), (1.0, 0.05), (5.0, 0.25)
_LEAST_SECONDS = 1.0  # Between two checks that only the clock calls for.


class CarriedState:
    def __init__(self, recipe: Recipe, fingerprint: Fingerprint) -> None:
        self._recipe = recipe.preprocess_alone(fingerprint.preprocess.reach.ignored)
        self._first, self._states = fingerprint, States.of(fingerprint)
        self.digest: bytes | None = self._states.digest(fingerprint)  # As last seen. None while it is not known.
        self.changes = StateChanges()
        self.has_changed = False
        self.can_change_back = False  # Whether items give names other values, so that a batch may hide its changes.
        self.doubted: list[range] = []  # Positions among which an item has changed it unseen.
        self.padding = PaddingWatch()  # Kept here because a worker keeps this from task to task.
        self._lock = threading.RLock()  # Other threads may be working with the same function.
        self._imported: dict[str, bytes] = {}  # The digests of what no key has, as they were first seen.
        self._uncounted: set[tuple[int, Any]] = set()  # The variables that prove to be in no key.
        self._unchecked: list[int] = []  # The lowest and the highest position since the last check.
        self._was_steady = True  # At the last check.
        self._calls, self._next_call, self._next_time = 0, 1, 0.0
        self._started, self._spent, self._cost = time.perf_counter(), 0.0, 0.0
        self._checks_every_call = may_miss_a_store(fingerprint.preprocess.reach)
        self._take(fingerprint)

    def _take(self, fingerprint: Fingerprint | None) -> None:
        """Without a `fingerprint` it holds something unhashable, and only the probe is left."""
        self._baseline = fingerprint
        if fingerprint is not None:
            self.reach = fingerprint.preprocess.reach
            self._imported = self.reach.imported | self._imported
        probe = ChangeProbe(each for each in variables_of(self.reach) if _place(each) not in self._uncounted)
        self._look = probe, probe.take()

    @property
    def has_moved(self) -> bool:
        """Whether the calls have given `preprocess` another key, as far as it has been checked."""
        return self.has_changed or (self._baseline is not None and self._baseline.work_key != self._first.work_key)

    @property
    def is_likely_to_change(self) -> bool:
        """It has, or the code assigns something that comes from an item."""
        return self.has_changed or self._checks_every_call or any(self.reach.stores.values())

    def is_as_last_seen(self) -> bool:
        """Whoever may have changed it. This costs a whole work key."""
        baseline, now = self._baseline, self._present()
        return baseline is None or now is None or (now.work_key == baseline.work_key and now.agrees_with(baseline))

    def _present(self) -> Fingerprint | None:
        with paused():
            return self._recipe.recompute(self._first)

    def _digest_of(self, now: Fingerprint) -> bytes:
        reach, state = now.preprocess.reach, self._states.digest(now)
        fixed = (pair for pair in reach.imported.copy().items() if pair[0] not in reach.growing)
        changed = sorted(pair for pair in fixed if self._imported.get(pair[0], pair[1]) != pair[1])
        return digest_of(state, changed) if changed else state

    def _has_time(self, allowance: tuple[float, float]) -> bool:
        seconds, share = allowance
        return self._spent <= seconds + share * (time.perf_counter() - self._started)

    def _probe_differs(self) -> bool:
        probe, before = self._look
        return not probe.is_same(before)

    def after_call(self, first: int, last: int, now: float) -> bytes | None:
        """The state that the items at these positions have left."""
        self._calls += 1
        is_due = self._calls >= self._next_call or now > self._next_time or self._checks_every_call
        if is_due or self._probe_differs():
            with self._lock:
                if self._check_if_there_is_time(last):
                    return self.digest
        if known := self._unchecked:
            self._unchecked = [known[0] if known[0] < first else first, known[1] if known[1] > last else last]
        else:
            self._unchecked = [first, last]
        return self.digest

    def _check_if_there_is_time(self, position: int) -> bool:
        differs, self._next_call = self._probe_differs(), 2 * self._calls
        allowance = _ONCE_CHANGED if self.has_changed or self._checks_every_call else _WHILE_STEADY
        if self._has_time(allowance) or (differs and not self.has_changed):
            self._check(position)
            return True
        self._next_time = time.perf_counter() + _LEAST_SECONDS
        if differs:
            probe, before = self._look
            self._note_change({variable.label for variable, _ in probe.changes(before)}, position, 1)
            self.digest, self._look = None, (probe, probe.take())
        elif self._checks_every_call:
            self.digest = None
        return False

    def verified(self, worth: float = math.inf) -> bytes | None:
        """The state for sure. None if that would take too long, and longer than the seconds that it is `worth`."""
        if self._unchecked or self._probe_differs():
            if worth < self._cost and not self._has_time(_BEFORE_REUSE):
                return None
            with self._lock:
                self._check(None)
        self._calls, self._next_call = 0, 1 if self.has_changed else self._next_call
        return self.digest

    def check_if_cheap(self) -> None:
        if self._unchecked and self._has_time(_ONCE_CHANGED if self.has_changed else _WHILE_STEADY):
            self.verified()

    def conclude(self, end: Fingerprint | None) -> None:
        """`end` is the pipeline as the pass has left it, if that has changed."""
        if end is not None and self._unchecked:
            with self._lock:
                self._check(None, end)

    def _check(self, position: int | None, now: Fingerprint | None = None) -> None:
        """`position` is that of the item which has just ended, if any."""
        started, (probe, before) = time.perf_counter(), self._look
        changes = probe.changes(before)
        if now is None and (self._baseline is not None or changes):
            now = self._present()
        self._compare(now, changes, position)
        self._take(now)
        self._unchecked, ended = [], time.perf_counter()
        self._cost = ended - started
        self._spent += self._cost
        self._next_time = ended + max(self._cost / _WHILE_STEADY[1], _LEAST_SECONDS)

    def _compare(self, now: Fingerprint | None, changes: list[tuple[Variable, Any]], position: int | None) -> None:
        baseline = self._baseline
        others = [variable for variable, old in changes if not self._is_loaded_once(variable, old)]
        if now is None or baseline is None:
            if others:
                self._note_change({variable.label for variable in others}, position, 1)
                self.digest = None
            return
        labels = differences.changed_fields(_parts(baseline), _parts(now))
        unseen = {label for label in labels if not any(differences.are_related(label, v.label) for v, _ in changes)}
        if changes and not others and not unseen and self.digest is not None:
            self._take_for_same(baseline, now)
        elif self.digest is None and not labels:  # It was only out of sight.
            self.digest = self._digest_of(now)
        elif (digest := self._digest_of(now)) != self.digest:
            is_in_doubt = bool(self._unchecked and (unseen or not changes)) and self.digest is not None
            if is_in_doubt:
                self.doubted.append(range(self._unchecked[0], self._unchecked[1] + 1))
            count = len(self.doubted[-1]) + 1 if is_in_doubt and not self._was_steady else 1
            self._note_change(labels or {variable.label for variable in others} or {"its own values"}, position, count)
            self.digest = digest
            self.can_change_back |= any(self._is_set_by_items(variable, old) for variable, old in changes)
        else:
            self._was_steady = True
            values = dict(zip(map(_place, self._look[0].variables), self._look[0].take()))
            self._uncounted.update(_place(each) for each, old in changes if not _is_equal(old, values[_place(each)]))

    def _is_loaded_once(self, variable: Variable, old: Any) -> bool:
        """That is no state: a name goes from None to a value that no item went into."""
        return old is None and not self.reach.stores.get(variable.name, True)

    def _is_set_by_items(self, variable: Variable, old: Any) -> bool:
        had_a_value = old is not None and type(old) is not bool and variable.name is not LENGTH
        return had_a_value or self.reach.stores.get(variable.name, False)

    def _take_for_same(self, before: Fingerprint, now: Fingerprint) -> None:
        self._states.take_for_same(before, now)
        old, new = before.preprocess.reach.imported, now.preprocess.reach.imported
        self._imported |= {label: new[label] for label in new if old.get(label) == self._imported.get(label)}

    def _note_change(self, labels: set[str], position: int | None, count: int) -> None:
        position = max(self._unchecked, default=0) if position is None else position
        self.changes.include(StateChanges(labels, count if self.has_changed else 0, position))
        self.has_changed, self._was_steady = True, False

    def take_changes(self) -> tuple[StateChanges, list[range]]:
        """In a worker: those since the last call, and the positions in doubt."""
        with self._lock:
            found, self.changes, self.doubted = (self.changes, self.doubted), StateChanges(), []
            return found

    def before_import(self) -> None:
        if self._probe_differs():
            with self._lock:
                self._check(None)

    def after_import(self) -> None:
        """What it has added to the pipeline's values, as a plugin does to a registry, is loaded once."""
        with self._lock:
            if (baseline := self._baseline) is None:
                return
            if not self._probe_differs():
                baseline.follow_imports()
                self._take(baseline)
                return
            if (now := self._present()) is not None:
                self._take_for_same(baseline, now)
            self._take(now)


def _place(variable: Variable) -> tuple[int, Any]:
    return id(variable.holder), variable.name


def _parts(fingerprint: Fingerprint) -> dict[str, str]:
    return fingerprint.preprocess.imported_parts | fingerprint.preprocess.parts


def _is_equal(old: Any, new: Any) -> bool:
    return type(old) is type(new) and type(old) in PRIMITIVES and old == new
