"""Views of some of another view's elements."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot._words import counted
from snapshot.errors import UsageError
from snapshot.formats.wire import Array
from snapshot.readers.rows import Cursor
from snapshot.readers.summary import brief
from snapshot.readers.windows import Window
from snapshot.views.base import Fields, View
from snapshot.views.derived.base import Derived, share_of

_PASSES = 8  # Numbers that go through the parent more often than this come back to its blocks again and again.
_LISTED = 1 << 20  # A slice of up to so many numbers is the same view as the list of them.


class Selection(Derived):
    def __init__(self, parent: View, numbers: Array | range) -> None:
        if isinstance(numbers, range) and len(numbers) <= _LISTED:
            numbers = np.arange(numbers.start, numbers.stop, numbers.step, dtype=np.int64)
        if isinstance(numbers, range):
            words, self._is_random = f"{numbers.start} {len(numbers)} {numbers.step}", False
        else:
            numbers = np.ascontiguousarray(numbers, "<i8")
            falls = int(np.count_nonzero(numbers[1:] < numbers[:-1]))
            words, self._is_random = xxh3_128_hexdigest(numbers.data), min(falls, len(numbers) - falls) > _PASSES
        super().__init__([parent], len(numbers), share_of(parent, len(numbers)), f"select {words}")
        self._parent, self._numbers = parent, numbers

    def _inner(self, numbers: Array) -> Array:
        chosen = self._numbers
        return numbers * chosen.step + chosen.start if isinstance(chosen, range) else chosen[numbers]

    def element(self, number: int) -> Any:
        return self._parent.element(int(self._numbers[number]))

    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        return self._parent.gather(self._inner(np.array(numbers, np.int64)).tolist(), fields)

    def read(self, number: int, field: Any, region: Any) -> Any:
        return self._parent.read(int(self._numbers[number]), field, region)

    def traced(self, numbers: Array, measure: Callable[[View, Array], Array]) -> Array:
        return self._parent.traced(self._inner(numbers), measure)

    def cursor(self, numbers: Array, window: Window, is_random: bool, fields: Fields = None) -> Cursor:
        return self._parent.cursor(self._inner(numbers), window, is_random or self._is_random, fields)

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        chosen = self._numbers[start:stop]
        is_one_run = chosen.step == 1 if isinstance(chosen, range) else bool((np.diff(chosen) == 1).all())
        if len(chosen) and is_one_run:
            return self._parent.runs(int(chosen[0]), int(chosen[-1]) + 1)
        return super().runs(start, stop)


def checked(indexes: Any) -> slice | Array:
    """A copy of what the user gave to `select`."""
    try:
        if isinstance(indexes, slice):
            range(0)[indexes]
            return indexes
        is_array = hasattr(indexes, "__array__")
        array = np.array(np.asarray(indexes) if is_array else list(indexes))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"select takes whole numbers, a slice or a boolean mask, not {brief(indexes)}: {error}."
        ) from None
    if array.shape == (0,):
        return array.astype(np.int64)
    if array.ndim != 1 or array.dtype.kind not in "biu" or isinstance(indexes, bytes | set | frozenset):
        raise UsageError(f"select takes a list of whole numbers, a slice or a boolean mask, not {brief(indexes)}.")
    return array


def selected(parent: View, indexes: slice | Array) -> Selection:
    count = parent.count
    if isinstance(indexes, slice):
        return Selection(parent, range(count)[indexes])
    if indexes.dtype.kind == "b":
        if len(indexes) != count:
            raise UsageError(
                f"The mask has {len(indexes)} values, and the dataset {counted(count, 'element')}. Give one for each."
            )
        return Selection(parent, np.flatnonzero(indexes))
    if len(indexes) and (int(indexes.min()) < -count or int(indexes.max()) >= count):
        wrong = [index for index in indexes.tolist() if not -count <= index < count]
        raise UsageError(f"These indexes of select are out of range for {counted(count, 'element')}: {brief(wrong)}.")
    return Selection(parent, indexes.astype(np.int64) % max(count, 1))
