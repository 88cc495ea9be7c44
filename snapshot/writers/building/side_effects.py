"""What a pipeline does beside yielding: draws from global random generators, and changes to its own values."""

from typing import Any

from snapshot._process import warn_once
from snapshot.inputs.activity import paused
from snapshot.keys import key as keys
from snapshot.keys import randomness
from snapshot.keys.key import Fingerprint, Recipe

_WATCHED_STEPS = 32  # A look costs more than a quick step, so after these first ones looks get ever rarer.


def steps_to_next_look(done: int) -> int:
    return 1 if done < _WATCHED_STEPS else done // 4


class SideEffects:
    """Around a step that is looked at, a loop calls `marks` and then `after_step`."""

    def __init__(self, recipe: Recipe, fingerprint: Fingerprint, streams: bool) -> None:
        self._recipe, self._fingerprint, self._streams = recipe, fingerprint, streams
        self._mentions_draws = fingerprint.source.draws or fingerprint.preprocess.draws
        self._first_marks = self.marks()
        self._drew: list[str] = []
        self._own_changes: set[str] | None = None  # The values that its first step changed.

    marks = staticmethod(randomness.global_marks)

    def note_draws(self, marks: dict[str, Any]) -> None:
        self._drew += randomness.drawn_since(marks) if marks else []

    def after_step(self, marks: dict[str, Any]) -> None:
        self.note_draws(marks)
        if self._own_changes is None:
            now = self._present() if self._streams else None
            self._own_changes = set() if now is None else keys.differing(self._fingerprint, now)

    def suspect(self, generators: list[str]) -> None:
        """For draws seen over a long stretch, in which the threads of Dask or of an S3 client also use `random`."""
        self._drew += [name for name in generators if name != "random" or self._mentions_draws]

    def _present(self) -> Fingerprint | None:
        with paused():
            return self._recipe.recompute()

    def conclude(self, was_dropped: bool, was_refused: bool) -> None:
        """A pass `was_dropped` by its consumer, who may have edited values since. One that `was_refused` raised."""
        forgiven = set() if was_refused else self._own_changes or set() if was_dropped else None
        if (end := self._present()) is not None:
            keys.reconcile(self._fingerprint, end, forgiven)
        if not self._streams or self._mentions_draws:
            self.suspect(randomness.drawn_since(self._first_marks))
        if self._drew:
            warn_once(
                f"draws {keys.original(self._fingerprint.key)}",
                f"The cached stage draws from the global random generator of {self._drew[0]}. The draws are now "
                "frozen in the snapshot, and their seed is not in its key. Pass a seed as an argument, or draw "
                "after the cache with ds.iterate(transform=...).",
            )
