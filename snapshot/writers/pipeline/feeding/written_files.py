"""Finds out whether a source that writes a file for each item, such as a download, leaves that file alone afterwards.

If it overwrites or removes it, each item has to be computed before the next is taken.
"""

from collections.abc import Callable
from typing import Any

from snapshot.errors import UsageError
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.stamps import status

_TRIAL_ITEMS = 4


class WrittenFiles:
    def __init__(self) -> None:
        self.are_read_ahead = False  # Whether items are taken before earlier ones have been computed.
        self._paths: set[str] = set()
        self._items = 0
        self._are_short_lived = False

    @property
    def are_on_trial(self) -> bool:
        return 0 < self._items <= _TRIAL_ITEMS and not self._are_short_lived

    @property
    def may_vanish(self) -> bool:
        """At the source's next step."""
        return self._are_short_lived or self.are_on_trial

    def _stamps(self) -> list[tuple[int, int] | None]:
        with paused():
            return [found and (found.st_size, found.st_mtime_ns) for found in map(status, self._paths)]

    def around(self, step: Callable[[], Any]) -> Any:
        """Takes a step of the source, and notes what that does to its earlier files."""
        before, value = self._stamps(), step()
        self._are_short_lived = self._stamps() != before
        return value

    def add(self, paths: list[str]) -> None:
        """Those that the source has written for its newest item."""
        if repeated := self._paths.intersection(paths):
            if self.are_read_ahead and not self.may_vanish:
                raise UsageError(
                    f"The source has overwritten {min(repeated)}, which an earlier item names. With workers, batches "
                    "or concurrency that item may not have been computed yet. Give each item a file of its own."
                )
            self._are_short_lived = True
        self._paths.update(paths)
        self._items += 1
