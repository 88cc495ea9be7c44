"""Whether a `functools` cache has made results while no recorder was watching it.

That happens while a lazy dataset lies idle, and in calls that go on after their pass has ended.
"""

from dataclasses import dataclass
from typing import Any

from snapshot._process import held, learned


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
