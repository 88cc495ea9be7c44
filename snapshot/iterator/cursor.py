"""A position in the epochs of a dataset, and the steps that follow it."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import CorruptError, StateError
from snapshot.fingerprint.key import ALGORITHM
from snapshot.formats.block import Tally
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.limits import Refusal
from snapshot.iterator.options import Options
from snapshot.iterator.state import State, mismatch
from snapshot.provider import Fresh, Provider, Stored, tally
from snapshot.readers import order
from snapshot.readers.epochs import EpochReader, Rows

_REPAIRS = 3
_OTHER_DATA = "Restore it on the data that it came from, or start the epochs afresh."


class Step(NamedTuple):
    rows: Rows
    resolver: Resolver
    epoch: int
    consumed: int  # After this step.


class Cursor:
    """`steps` reads on from the position without moving it: the caller sets `consumed` as they are used."""

    def __init__(self, provider: Provider, options: Options) -> None:
        self._provider, self.options = provider, options
        self.epoch = self.consumed = 0
        self._stages: list[list[int]] = []  # Those of this epoch before the present number of ranks.
        self._stored: Stored | None = None  # Once found, it serves every epoch.
        self._reader: EpochReader | None = None
        self._tally: Tally | None = None  # Of a pass that computes, up to the last step given.
        self._prefix = 0  # The digest of what has been consumed, while no such pass is running.
        self._whole: tuple[int, int] | None = None
        self._key: str | None = None
        self._has_computed = False

    @property
    def is_at_start(self) -> bool:
        return not self.consumed and not self._stages

    def next_epoch(self) -> None:
        self.epoch, self.consumed, self._stages, self._tally, self._prefix = self.epoch + 1, 0, [], None, 0

    def finished(self) -> Stored:
        if self._stored is None:
            self._stored = self._provider.for_epochs()
        return self._stored

    def steps_in_epoch(self) -> int:
        """Of a whole epoch on this rank."""
        options, count = self.options, self.finished().version.manifest.spans.count
        own = order.length(order.share([(0, count)], options.rank, options.world_size, options.equal_ranks))
        size = options.batch_size or 1
        return own // size if options.drop_last else -(-own // size)

    def steps(self, size: int | None) -> Generator[Step, None, None]:
        """The rest of this epoch. Without a `size`, steps are of any length."""
        if self._stored is None and not self.options.needs_count and not self._stages:
            begun = (self._provider.current() if self._has_computed else None) or self._provider.start()
            if isinstance(begun, Fresh):
                yield from self._computed(begun, size)
                return
            self._check_prefix(begun, self.consumed, self._prefix)
            self._stored = begun
        consumed = self.consumed
        for attempt in range(_REPAIRS + 1):
            try:
                with closing(self._replayed(self.finished(), consumed, size)) as steps:
                    for step in steps:
                        consumed = step.consumed
                        yield step
                return
            except CorruptError as damage:
                if attempt == _REPAIRS:
                    raise
                self._stored, self._reader = self._provider.rebuilt(self.finished(), damage), None

    def _replayed(self, stored: Stored, consumed: int, size: int | None) -> Generator[Step, None, None]:
        options, table, epoch = self.options, stored.version.manifest.spans, self.epoch
        self._provider.announce(stored)
        left = order.remaining(table.count, self._stages)
        longest = -(-order.length(left) // options.world_size)
        own = order.share(left, options.rank, options.world_size, options.equal_ranks)
        count = max(order.length(own) - consumed, 0)
        count -= count % (size or 1) if options.drop_last else 0
        shuffle = None
        if options.shuffle and count:
            ranks = self._stages[0][0] if self._stages else options.world_size
            shuffle = order.Shuffle(table.count, table.weight, options.seed, epoch, options.buffer_bytes, ranks)
        reader = self._reader or EpochReader(stored.reader, table, options.buffer_bytes)
        self._reader = None  # Reads that are cut off would leave its memory half filled.
        with closing(reader.steps(order.part(own, consumed, consumed + count), shuffle, size)) as steps:
            for rows in steps:
                # A short last batch counts in full, since ranks with a longer share consumed more in that step.
                consumed = min(consumed + (size or len(rows.numbers)), longest)
                yield Step(rows, stored.reader.resolver, epoch, consumed)
        self._reader = reader

    def _computed(self, fresh: Fresh, size: int | None) -> Generator[Step, None, None]:
        consumed, prefix = self.consumed, self.digest_so_far()
        self._key, self._has_computed, self._tally, self._prefix = fresh.key, True, None, prefix
        with closing(fresh.elements) as elements:
            counted = tally(elements, consumed, fresh.resolver.allow_pickle)
            if counted.result()[1] != prefix:
                raise mismatch("data", _first(consumed, prefix), _first(*counted.result()), _OTHER_DATA)
            self._tally = counted
            for parts, count in (
                self._single(elements, counted) if size is None else self._grouped(elements, counted, size)
            ):
                if count == (size or 1) or not self.options.drop_last:
                    yield Step(
                        Rows(np.arange(consumed, consumed + count), parts), fresh.resolver, self.epoch, consumed + count
                    )
                consumed += count
        self._whole = counted.result()

    @staticmethod
    def _single(elements: Iterator[Any], counted: Tally) -> Iterator[tuple[list[Any], int]]:
        for element in elements:
            with suppress(Refusal):  # Only where nothing is being stored.
                counted.add(element)
            yield [[element]], 1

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

    def digest_so_far(self) -> int:
        """Of what the steps given so far have covered, during a pass that computes."""
        return self._prefix if self._tally is None else self._tally.result()[1]

    def rewind_to(self, digest: int) -> None:
        """Steps were given but not used: `digest` is of what has been consumed."""
        self._tally, self._prefix = None, digest

    def state(self, digest: int | None = None) -> State:
        options = self.options
        if self._stored is None and self._key is None:
            if self._provider.mode == "write" or (found := self._provider.current()) is None:
                self._key = self._provider.key()
            else:
                self._whole = found.version.manifest.spans.count, found.version.manifest.spans.digest
        stages = [*map(list, self._stages), [options.world_size, self.consumed]]
        place = options.shuffle, options.seed, options.buffer_bytes, self.epoch, stages
        if self._stored is not None:
            return State(*place, self._stored.version.manifest.spans.count, self._stored.version.manifest.spans.digest)
        if self._whole is not None and not self.consumed:
            return State(*place, *self._whole)
        return State(*place, None, self.digest_so_far() if digest is None else digest, f"{ALGORITHM}:{self._key}")

    def load(self, state: State) -> None:
        """Changes nothing if it raises."""
        options = self.options
        for name in ("seed", "shuffle"):
            if getattr(state, name) != getattr(options, name):
                saved, present = (f"{name}={getattr(side, name)}" for side in (state, options))
                raise mismatch("order", saved, present, f"Pass {saved} to iterate().")
        stored = self._stored
        if state.elements is not None or (options.needs_count and state.consumed):
            stored = stored or self._provider.for_epochs()
        elif stored is None and self._provider.mode != "write":
            stored = self._provider.current()
        self._check(state, stored)
        self._stored, self._tally, self._whole = stored, None, None
        self._prefix = state.digest if state.elements is None else 0
        self.epoch, self.consumed = state.epoch, 0
        self._stages = [stage for stage in state.stages if stage[1]]
        if self._stages and self._stages[-1][0] == options.world_size:
            self.consumed = self._stages.pop()[1]

    def _check(self, state: State, stored: Stored | None) -> None:
        if state.elements is None:
            algorithm, _, saved = state.key.partition(":")
            present = stored.key if stored else self._provider.key()
            if algorithm == str(ALGORITHM) and saved != present:
                raise mismatch("pipeline", f"key {saved}", f"key {present}", _OTHER_DATA)
            if stored is not None:
                self._check_prefix(stored, state.consumed, state.digest)
            return
        assert stored is not None
        table, sizes = stored.version.manifest.spans, (state.buffer_bytes, self.options.buffer_bytes)
        if (state.elements, state.digest) != (table.count, table.digest):
            saved, present = (
                f"{n:,} elements with digest {d:016x}"
                for n, d in ((state.elements, state.digest), (table.count, table.digest))
            )
            raise mismatch("data", saved, present, _OTHER_DATA)
        if state.shuffle and sizes[0] != sizes[1] and table.weight > min(sizes) and any(n for _, n in state.stages):
            saved, present = (f"buffer_bytes={size}" for size in sizes)
            raise mismatch("order", saved, present, f"Pass {saved} to iterate().")
        if any(consumed > table.count for _, consumed in state.stages):
            raise StateError("The state is damaged: its position lies past the end of the data.")

    def _check_prefix(self, stored: Stored, count: int, digest: int) -> None:
        table = stored.version.manifest.spans
        if count:
            try:
                present = stored.reader.digest_of_first(table, count)
            except CorruptError as damage:
                stored = self._provider.rebuilt(stored, damage)
                present = stored.reader.digest_of_first(stored.version.manifest.spans, count)
            if count > table.count or present != digest:
                raise mismatch("data", _first(count, digest), _first(min(count, table.count), present), _OTHER_DATA)


def _first(count: int, digest: int) -> str:
    return f"the first {count:,} elements have digest {digest:016x}"
