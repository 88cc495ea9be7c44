"""Notices draws from the global random generators, by comparing their marks around the pipeline's steps."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from snapshot import _threads
from snapshot.inputs import generators
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.walk.reach import Reach, Site

_WATCHED_STEPS = 32  # A look costs more than a quick step, so after these first ones looks get rarer,
_LOOK_SECONDS = 0.02  # but not rarer than this.


class Draws:
    def __init__(self, recorder: Recorder, reaches: list[Reach]) -> None:
        self._recorder, self._reaches = recorder, reaches
        self._started = time.perf_counter()

    marks = staticmethod(generators.marks)

    @property
    def mention(self) -> Site | None:
        """Where the user's own code names such a generator."""
        return self._reaches[1].draws or self._reaches[0].draws

    def note_unseen(self) -> None:
        """Draws from generators that have no marks."""
        for package, site in filter(None, (reach.unseen_draw for reach in self._reaches)):
            self._recorder.note_blind_spot("random", f"may draw from the global random generator of {package}", site)

    def steps_to_next_look(self, done: int) -> int:
        if done < _WATCHED_STEPS:
            return 1
        return max(min(done // 4, int(_LOOK_SECONDS * done / (time.perf_counter() - self._started))), 1)

    def note(self, marks: list[bytes], is_exact: bool = True) -> None:
        """Over a long stretch it is not `is_exact`: the threads of Dask or of an S3 client also use `random`."""
        for name in self._recorder.idle_draws.others_since(marks) if marks else ():
            if is_exact or name != "random" or self.mention or not _has_other_threads():
                self._recorder.note_blind_spot(
                    "random", f"draws from the global random generator of {name}", self.mention
                )

    def guarded(self, elements: Iterator[Any]) -> Generator[Any, None, None]:
        """Compares the marks over every stretch in which the consumer does not have control, since it may draw too."""
        present = generators.marks
        marks = present()
        with closing(elements):  # type: ignore[type-var]
            for element in elements:
                if present() != marks:
                    self.note(marks, is_exact=False)
                yield element
                marks = present()
        self.note(marks, is_exact=False)


def _has_other_threads() -> bool:
    current = threading.current_thread()
    return any(each is not current and not each.name.startswith(_threads.PREFIX) for each in threading.enumerate())
