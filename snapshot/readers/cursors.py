"""A cursor that needs no window."""

from collections.abc import Collection
from typing import Any

from snapshot.formats.wire import Array
from snapshot.readers.opened import Opened
from snapshot.readers.rows import Part


class EntryCursor:
    """Takes single entries from the local copy. With `fields`, the others may be None."""

    def __init__(self, opened: Opened, numbers: Array, fields: Collection[Any] | None) -> None:
        self._picker, self._numbers, self._fields = opened.picker, numbers, fields

    def take(self, count: int) -> Part:
        numbers, self._numbers = self._numbers[:count], self._numbers[count:]
        if self._fields is None:
            return self._picker.columns(numbers)
        return self._picker.elements(numbers.tolist(), self._fields)
