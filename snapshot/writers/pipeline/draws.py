"""Notices draws from the global random generators, by comparing their marks around the pipeline's steps."""

import random
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from snapshot import _threads
from snapshot.inputs.observers import generators
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.walk import randomness
from snapshot.keys.walk.reach import Reach, Site

_WATCHED_STEPS = 32  # A look costs more than a quick step, so after these first ones looks get rarer,
_LOOK_SECONDS = 0.02  # but not rarer than this.
_FUNCTIONS_OF_RANDOM = frozenset(f"random.{name}" for name in random.__all__ if name.islower())


class Draws:
    def __init__(self, recorder: Recorder, reaches: list[Reach]) -> None:
        self._recorder, self._reaches = recorder, reaches
        self._started = time.perf_counter()
        unseeded = (pair for reach in reaches for pair in reach.unseeded)
        self._unseeded = [(generator, label, randomness.mark(generator)) for generator, label in unseeded]

    marks = staticmethod(generators.marks)

    @property
    def mention(self) -> Site | None:
        """Where the user's own code names such a generator."""
        return self._reaches[1].draws or self._reaches[0].draws

    def steps_to_next_look(self, done: int) -> int:
        if done < _WATCHED_STEPS:
            return 1
        return max(min(done // 4, int(_LOOK_SECONDS * done / (time.perf_counter() - self._started))), 1)

    def note(self, marks: list[bytes], is_exact: bool = True) -> None:
        """Over a long stretch it is not `is_exact`: the threads of a cluster or of an S3 client also use `random`."""
        for name in self._recorder.idle_draws.others_since(marks) if marks else ():
            if is_exact or name != "random" or self._may_use_random() or not _has_other_threads():
                self._recorder.note_blind_spot(
                    "random", f"draws from the global random generator of {name}", self.mention
                )
                for feed in self._recorder.feeds:
                    feed.excuse_draws(marks, generators.with_present_mark(marks, name))

    def note_unseeded(self) -> None:
        """Draws from the generators that a library's objects have made for themselves."""
        for generator, label, mark in self._unseeded:
            if randomness.mark(generator) != mark:
                self._recorder.note_blind_spot(
                    "random", f"draws from a generator without a seed in {label},", self.mention
                )

    def _may_use_random(self) -> bool:
        code = self._recorder.code
        return self.mention is not None or (code is not None and code.has_named(_FUNCTIONS_OF_RANDOM))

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
