"""The calls in the user's code that ask for the date or for entropy. Each is a blind spot once it is made."""

import os
from collections.abc import Callable, Container
from types import CodeType

from snapshot.inputs.code import dates_and_entropy
from snapshot.inputs.code.dates_and_entropy import SuspectCalls
from snapshot.keys.walk.reach import Body


class Suspects:
    def __init__(self, note_blind_spot: Callable[[str, str, object], None]) -> None:
        self._note_blind_spot = note_blind_spot
        self._calls: dict[CodeType, SuspectCalls] = {}  # Those that have not been taken.
        self._helpers: dict[CodeType, bool] = {}  # Whether the date that each returns goes further than a log.

    def examine(self, body: Body, earlier_readings: Container[str]) -> None:
        if body.code not in self._calls:
            calls = self._calls[body.code] = dates_and_entropy.of(body, earlier_readings)
            for helper, goes_further in calls.helpers.items():
                self._helpers[helper] = self._helpers.get(helper, False) or goes_further

    def is_cleared(self, code: CodeType) -> bool:
        """Whether no later run of it can be a new blind spot."""
        return not self._calls[code].certain and not self._calls[code].returned

    def offsets_in(self, code: CodeType) -> set[int]:
        if (calls := self._calls.get(code)) is None:
            return set()
        return set(calls.certain | calls.returned if self._helpers.get(code, True) else calls.certain)

    def note_call(self, code: CodeType, offset: int) -> None:
        if offset in self.offsets_in(code):
            calls = self._calls[code]
            taken = calls.certain.pop(offset, None) or calls.returned.pop(offset)
            self._note_blind_spot(taken.kind, taken.deed, f"{os.path.basename(code.co_filename)}:{taken.line}")

    def assume_all(self) -> None:
        for code in list(self._calls):
            for offset in self.offsets_in(code):
                self.note_call(code, offset)
