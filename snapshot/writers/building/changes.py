"""Tells who changed a pipeline's values while it ran: the pipeline itself, or the loop that takes its elements.

The pipeline's own changes follow from its key, so its result stands. After anybody else's, the result is a mixture
that no key describes, and it must be neither published nor recorded.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from snapshot.errors import warn
from snapshot.inputs.activity import paused
from snapshot.keys import differences
from snapshot.keys import key as keys
from snapshot.keys.change_probe import ChangeProbe, variables_of
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.writers.shards.health import Health

_MOST_SECONDS = 1.0  # For looking whether the source's values go on changing.


class Changes:
    def __init__(self, recipe: Recipe, start: Fingerprint, health: Health, streams: bool) -> None:
        self._recipe, self._start, self._health, self._streams = recipe, start, health, streams
        self._probe = ChangeProbe(variables_of(*start.reaches))
        self._first = self._last_own = self._probe.take()
        self._by_first_step: set[str] | None = None  # The labels of the values that it changed.
        self._is_mixed = self._was_unchanged_before_import = False
        self.end: Fingerprint | None = None  # Once concluded: the state in which the pipeline left itself,
        self.labels: set[str] = set()  # and the values that it has changed.
        self._looks, self._seconds = 0, 0.0
        self.works_ahead = False  # Whether the pipeline's calls go on while the consumer has an element.
        self._own: set[str] = set()  # Then: the names that have changed while the consumer had none.
        self._by_look: dict[int, dict[str, str]] = {}  # The source's parts after 1, 2, 4 ... looks at the pipeline.

    def _present(self) -> Fingerprint | None:
        with paused():
            return self._recipe.recompute(self._start)

    def _differing(self, now: Fingerprint | None) -> set[str]:
        """What only came with a new value, such as its package, is left out."""
        return set() if now is None else keys.differing(self._start, now).intersection(self._start.parts)

    def after_step(self) -> None:
        self._looks += 1
        has_code = self._recipe.preprocess is None or bool(self._start.source.reach.bodies)
        is_first = self._by_first_step is None
        is_due = has_code and self._looks.bit_count() == 1 and self._seconds < _MOST_SECONDS
        if is_first and not (self._streams or has_code):
            self._by_first_step = set()
        elif is_first or (is_due and (self._by_first_step or not self._probe.is_same(self._first))):
            started, now = time.perf_counter(), self._present()
            self._seconds += time.perf_counter() - started
            self._by_look |= {} if now is None else {self._looks: now.source.parts}
            if is_first:
                self._by_first_step = self._differing(now)

    def source_keeps_changing(self) -> bool:
        """Once concluded: whether its values have changed in both halves of the pass. Items that change do."""
        if self.end is None or (not self._start.source.reach.bodies and self._recipe.preprocess is not None):
            return True
        early = [parts for look, parts in self._by_look.items() if look <= max(self._looks // 2, 1)]
        return bool(early) and self._start.source.parts != early[-1] != self.end.source.parts

    def before_import(self) -> None:
        self._was_unchanged_before_import = not self._by_first_step and self._probe.is_same(self._first)

    def after_import(self) -> None:
        """The pipeline may reach more now. What the import alone has changed, as in a registry, is no state."""
        is_imports_change = self._was_unchanged_before_import and not self._probe.is_same(self._first)
        self._was_unchanged_before_import = False
        if is_imports_change and (now := self._present()) is not None:
            keys.take_for_one(self._start, now)
            self._start, self._probe = now, ChangeProbe(variables_of(*now.reaches))
            self._first = self._last_own = self._probe.take()
            return
        self._start.follow_imports()
        known = {(id(variable.holder), variable.name) for variable in self._probe.variables}
        added = [
            variable
            for variable in variables_of(*self._start.reaches)
            if (id(variable.holder), variable.name) not in known
        ]
        self._probe, values = ChangeProbe(self._probe.variables + added), ChangeProbe(added).take()
        self._first, self._last_own = self._first + values, self._last_own + values

    def hand_over(self) -> None:
        """For a build that computes on demand, as the consumer gets control."""
        self._last_own = self._probe.take()

    def has_been_edited(self) -> bool:
        """Whether the consumer has given a name of the pipeline another value since then."""
        if self._probe.is_same(self._last_own):
            return False
        if (now := self._present()) is None or not now.is_like(self._start):
            return True
        self.hand_over()
        return False

    def take_as_own(self) -> None:
        """What has changed among the values of `preprocess` so far."""
        labels = self._differing(self._present()).intersection(self._start.preprocess.parts)
        self._by_first_step = labels | (self._by_first_step or set())

    def guarded(self, elements: Generator[Any, None, None]) -> Iterator[Any]:
        """Looks at the pipeline's names before and after the consumer has each element."""
        may_have_variables = self._probe.variables or any(reach.waiting for reach in self._start.reaches)
        return self._guarded(elements) if self._streams and may_have_variables else elements

    def _guarded(self, elements: Generator[Any, None, None]) -> Iterator[Any]:
        probe, seen = self._probe, self._first
        with closing(elements):
            try:
                for element in elements:
                    if probe is not self._probe or not probe.is_same(seen):
                        if self.works_ahead:
                            self._own.update(variable.label for variable, _ in probe.changes(seen))
                        probe = self._probe
                        seen = probe.take()
                    yield element
                    if not probe.is_same(seen):
                        self._consumer_changed([variable.label for variable, _ in probe.changes(seen)])
                        seen = probe.take()
            except GeneratorExit:
                self._last_own = seen if probe is self._probe else self._probe.take()
                raise

    def _consumer_changed(self, labels: list[str]) -> None:
        if self.works_ahead:
            stores = self._start.preprocess.reach.stores
            labels = [label for label in labels if label not in self._own and label not in stores]
            if not labels:
                return
        if not self._is_mixed and ((now := self._present()) is None or not now.is_like(self._start)):
            self._refuse(labels, "")

    def _refuse(self, labels: list[str], doubt: str) -> None:
        self._is_mixed, had_failed = True, self._health.has_failed
        self._health.give_up("its values were changed")
        if not had_failed:
            warn(
                f"{', '.join(sorted(set(labels))[:5])} changed in the middle of a pass, so its elements fit no one "
                f"key and are not stored. Change it between passes, or call materialize() first.{doubt}"
            )

    def conclude(self, was_dropped: bool) -> bool:
        """False if records may have been written after somebody else's change. One that `was_dropped` is unfinished."""
        if self._is_mixed or (end := self._present()) is None or end.is_like(self._start):
            return True
        labels, own = self._differing(end), self._by_first_step or set()
        is_edited_since = was_dropped and not self._probe.is_same(self._last_own)
        last = self._last_own if was_dropped else self._probe.take()
        changes_itself = not self._streams or bool(own) or not labels or bool(self._probe.changes(self._first, last))
        if changes_itself and not (was_dropped and labels - own):
            self.end = end
            keys.take_for_one(self._start, end)
            self.labels = differences.changed_fields(self._start.parts, end.parts) or keys.differing(self._start, end)
        elif not changes_itself and not was_dropped:
            self._refuse(list(labels), " If it does not affect the elements, pass it in ignore=[...].")
        return changes_itself or is_edited_since
