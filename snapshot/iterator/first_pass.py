"""An epoch that is read while it is being computed. There is no view yet, so a running digest identifies the data."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np

from snapshot.formats.blocks.block import Tally
from snapshot.formats.digest import tagged
from snapshot.formats.values.limits import Refusal
from snapshot.iterator.checks import other_prefix
from snapshot.iterator.dealing.epochs import Step
from snapshot.iterator.options import Options
from snapshot.provider.base import Fresh, consume
from snapshot.readers import format1
from snapshot.readers.rows import Rows


def _tagged(counted: Tally) -> tuple[int, int]:
    count, digest = counted.result()
    return count, tagged(digest)


def _after_prefix(elements: Iterator[Any], count: int, expected: int, allow_pickle: bool) -> Tally:
    """Takes the elements that were consumed before, which must have the `expected` digest."""
    counted = Tally(allow_pickle)
    if format1.is_of_a_state(expected):
        consume(elements, count, [counted, old := format1.OldTally(allow_pickle)])
        counted.result()  # This empties its buffer.
        found = old.result()
    else:
        consume(elements, count, [counted])
        found = _tagged(counted)
    if count and found[1] != expected:
        raise other_prefix((count, expected), found)
    return counted


class FirstPass:
    def __init__(self, options: Options, is_stored: bool) -> None:
        self._options, self._is_stored = options, is_stored
        self.key: str | None = None  # Of the pipeline.
        self.whole: tuple[int, int] | None = None  # The count and digest of all elements, once they are known.
        self.has_run = False
        self._tally: Tally | None = None  # While it runs: up to the last step given.
        self._digest = 0  # Otherwise: of what has been consumed.
        self._suspended: Iterator[Any] | None = None  # Its elements, while the consumer has a step.

    @property
    def digest(self) -> int:
        """Of what the steps given so far have covered."""
        return self._digest if self._tally is None else _tagged(self._tally)[1]

    def rewind(self, digest: int) -> None:
        """Steps were given but not used: `digest` is of what has been consumed."""
        self._tally, self._digest = None, digest

    def forget_data(self) -> None:
        self.key = self.whole = None

    def run_to_end(self) -> None:
        """Finishing the snapshot now saves a second run. `steps` then returns where it had got to."""
        suspended, self._suspended = self._suspended, None
        deque(suspended or (), 0)

    def steps(self, fresh: Fresh, epoch: int, consumed: int, size: int | None) -> Generator[Step, None, int | None]:
        """Returns None at the end of the epoch, or the position that it had reached if `run_to_end` took the rest."""
        self.rewind(expected := self.digest)
        self.key, self.has_run = fresh.key, True
        with closing(fresh.elements) as elements:
            counted = _after_prefix(elements, consumed, expected, fresh.resolver.allow_pickle)
            self._tally = counted
            groups = self._single(elements, counted) if size is None else self._grouped(elements, counted, size)
            for parts, count in groups:
                consumed += count
                if count == (size or 1) or not self._options.drop_last:
                    suspended = self._suspended = elements if self._is_stored else None
                    try:
                        rows = Rows(np.arange(consumed - count, consumed), parts)
                        yield Step(rows, fresh.resolver, epoch, consumed - count, consumed)
                        if self._suspended is not suspended:
                            return consumed
                    finally:
                        self._suspended = None
        self.whole = _tagged(counted)
        return None

    def _single(self, elements: Iterator[Any], counted: Tally) -> Iterator[tuple[list[Any], int]]:
        """`transform` gets a copy, as on replay, since it may edit an object that the pipeline still holds."""
        copies = self._options.transform is not None
        for element in elements:
            counted.kept = [] if copies else None
            with suppress(Refusal):  # Only where nothing is being stored.
                counted.add(element)
            if copies:
                counted.result()
            yield [*(counted.kept or ())] or [[element]], 1

    @staticmethod
    def _grouped(elements: Iterator[Any], counted: Tally, size: int) -> Iterator[tuple[list[Any], int]]:
        """Batches are made from copies, since the pipeline may reuse its buffer."""
        while True:
            counted.kept = []
            try:
                for element in islice(elements, size):
                    counted.add(element)
            except Refusal as refusal:
                raise refusal.error("an element in a batch") from None
            counted.result()
            if not counted.kept:
                return
            yield counted.kept, sum(part.rows for part in counted.kept)
