"""Whether a `functools` cache has made results while no recorder was watching it.

That happens while a lazy dataset lies idle, in calls that go on after their pass has ended, and on a thread that has
begun a result before the pass did.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple

from snapshot._process import held, learned
from snapshot.inputs import callers
from snapshot.inputs.observers.makers import Makers


@dataclass
class _Sight:
    misses: int | None  # When a recorder last watched it. None if it was in the middle of one.
    lapses: int = 0


def _is_watched(function: Any) -> bool:
    return any(recorder.scope.discovers and recorder.caches.has(function) for recorder in held.recorders.copy())


def lapses_of(function: Any) -> int:
    """How often it has been found with such results."""
    misses = function.cache_info().misses
    sight: _Sight = learned.cache_sights.setdefault(function, _Sight(misses))
    if sight.misses != misses and not _is_watched(function):
        sight.misses = misses
        sight.lapses += 1
    return sight.lapses


def look_away(function: Any, is_making_a_result: bool) -> None:
    """Before a recorder stops."""
    learned.cache_sights[function].misses = None if is_making_a_result else function.cache_info().misses


class Underway(NamedTuple):
    """A result whose beginning nobody saw."""

    maker: int
    thread: int
    frame: FrameType  # The result is stored once this has ended.

    def is_over(self) -> bool:
        return self.frame not in callers.frames(sys._current_frames().get(self.thread))


def underway(makers: Makers) -> Iterator[Underway]:
    """As a recorder starts."""
    for thread, top in sys._current_frames().items():
        is_watched = any(recorder.threads.is_running_pipeline(thread) for recorder in held.recorders.copy())
        if thread == get_ident() or is_watched:
            continue
        for frame in callers.frames(top):
            if (maker := makers.running_in(frame)) and maker not in list(held.making.get(thread, {}).values()):
                caller = frame.f_back
                is_stored_by_caller = caller is not None and caller.f_code.co_name == "__get__"
                yield Underway(maker, thread, caller if caller and is_stored_by_caller else frame)
