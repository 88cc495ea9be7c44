"""Notices draws from the global random generators, by looking at their states around some steps."""

import time
from typing import Any

from snapshot.inputs.recorder import Recorder
from snapshot.keys import randomness
from snapshot.keys.reach import Reach

_WATCHED_STEPS = 32  # A look costs more than a quick step, so after these first ones looks get rarer,
_LOOK_SECONDS = 0.02  # but not rarer than this.


class Draws:
    def __init__(self, recorder: Recorder, reaches: list[Reach]) -> None:
        self._recorder = recorder
        self.mention = reaches[1].draws or reaches[0].draws  # Where the user's own code names such a generator.
        for package, site in filter(None, (reach.unseen_draw for reach in reaches)):
            recorder.note_blind_spot("random", f"may draw from the global random generator of {package}", site)
        self._started = time.perf_counter()

    marks = staticmethod(randomness.global_marks)

    def steps_to_next_look(self, done: int) -> int:
        if done < _WATCHED_STEPS:
            return 1
        return max(min(done // 4, int(_LOOK_SECONDS * done / (time.perf_counter() - self._started))), 1)

    def note(self, marks: dict[str, Any], is_exact: bool = True) -> None:
        """Over a long stretch it is not `is_exact`: the threads of Dask or of an S3 client also use `random`."""
        for name in randomness.drawn_since(marks, self._recorder.idle_draws) if marks else ():
            if is_exact or name != "random" or self.mention:
                self._recorder.note_blind_spot(
                    "random", f"draws from the global random generator of {name}", self.mention
                )
