"""A position in the epochs of a dataset, and the steps that follow it."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import CorruptError, StateError
from snapshot.formats.block import Tally
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.limits import Refusal
from snapshot.iterator.drift import Begun, Drift, Leg
from snapshot.iterator.options import Options
from snapshot.iterator.state import State, mismatch
from snapshot.keys.key import ALGORITHM
from snapshot.provider.base import Fresh, Provider, Stored, tally
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers import order
from snapshot.readers.epochs import EpochReader, Rows

_REPAIRS = 3
_OTHER_DATA = "Restore it on the data that it came from, or start the epochs afresh."


class Step(NamedTuple):
    rows: Rows
    resolver: Resolver
    epoch: int
    start: int  # What was consumed before it.
    consumed: int  # After this step.

    def positions(self, size: int) -> list[int]:
        """What has been consumed after each of its batches."""
        return [*range(self.start + size, self.start + len(self.rows.numbers), size), self.consumed]


class Cursor:
    """`steps` reads on from the position without moving it: the caller sets `consumed` as they are used.

    If the caller `runs_on` from one epoch into the next without waiting for other ranks, it also counts `taken`.
    """

    def __init__(self, provider: Provider, options: Options, runs_on: bool) -> None:
        self._provider, self.options = provider, options
        self.epoch = self.consumed = 0
        self._stages: list[list[int]] = []  # Those of this epoch before the present number of ranks.
        self._may_drift = runs_on and options.world_size > 1 and not options.equal_ranks
        self._origin = Drift(0, [[options.world_size, 0]], [])
        self.taken = 0  # Steps since `_origin`.
        self._drifts: list[Drift] = []  # Of earlier runs.
        self._begun: Begun = {}  # What those consumed.
        self._stored: Stored | None = None  # Once found, it serves every epoch until `refresh`.
        self._reader: EpochReader | None = None
        self._tally: Tally | None = None  # Of a pass that computes, up to the last step given.
        self._prefix = 0  # The digest of what has been consumed, while no such pass is running.
        self._whole: tuple[int, int] | None = None
        self._key: str | None = None
        self._live: Iterator[Any] | None = None  # A pass that is writing the snapshot.
        self._has_computed = self._has_replayed = self._has_ended = False

    @property
    def is_at_start(self) -> bool:
        return not self.consumed and not self._stages and not self._is_promised

    @property
    def _is_promised(self) -> bool:
        """Whether ranks have been in this epoch or a later one while they were apart."""
        return max(self._begun, default=-1) >= self.epoch

    def next_epoch(self) -> None:
        self.epoch, self.consumed, self._stages, self._tally, self._prefix = self.epoch + 1, 0, [], None, 0

    def refresh(self) -> None:
        """Before an epoch that is a pass of its own: lets go of a version that the pipeline would no longer give."""
        provider = self._provider
        if self._stored is None or not self.is_at_start or not isinstance(provider, PipelineProvider):
            return
        if provider.mode == "passthrough" and (provider.recipe.runs_once or not self._has_replayed):
            return
        found, self._has_replayed = provider.current(), False
        if found is None or found.version.path != self._stored.version.path:
            self._stored, self._reader, self._whole, self._key = found, None, None, None

    def end(self) -> None:
        """The last epoch is over."""
        self._has_ended = self.epoch == self.options.epochs and not self.consumed
        self.release()

    def release(self) -> None:
        """Frees the buffer."""
        self._reader = None

    def finished(self) -> Stored:
        if self._stored is None:
            live, self._live = self._live, None
            deque(live or (), 0)  # Finishing it saves a second run. `steps` goes on from the snapshot.
            is_written = self._has_computed and self._provider.mode == "write"
            self._stored = (self._provider.current() if is_written else None) or self._provider.for_epochs()
        return self._stored

    def steps_in_epoch(self) -> int:
        """Of a whole epoch on this rank."""
        options, count = self.options, self.finished().version.manifest.spans.count
        own = order.length(order.share([(0, count)], options.rank, options.world_size, options.equal_ranks))
        size = options.batch_size or 1
        return own // size if options.drop_last else -(-own // size)

    def steps(self, size: int | None) -> Generator[Step, None, None]:
        """The rest of this epoch. A step holds one or more batches of `size`, or without one any number of rows."""
        consumed = self.consumed
        if self._stored is None and not self.options.needs_count and not self._stages:
            begun = (self._provider.current() if self._has_computed else None) or self._provider.start()
            if isinstance(begun, Fresh):
                if (handover := (yield from self._computed(begun, size))) is None:
                    return
                consumed, begun = handover, self.finished()
            self._check_prefix(begun, consumed, self.digest_so_far())
            self._stored = begun
        self._has_replayed = True
        for attempt in range(_REPAIRS + 1):
            try:
                with closing(self._replayed(self.finished(), consumed, size)) as steps:
                    for step in steps:
                        consumed = step.consumed
                        yield step
                return
            except GeneratorExit:  # As the interpreter exits, the name below may be gone.
                raise
            except CorruptError as damage:
                if attempt == _REPAIRS:
                    raise
                self._stored, self._reader = self._provider.rebuilt(self.finished(), damage), None

    def _replayed(self, stored: Stored, consumed: int, size: int | None) -> Generator[Step, None, None]:
        options, table, epoch = self.options, stored.version.manifest.spans, self.epoch
        self._provider.announce(stored)
        stages = self._begun.get(epoch, []) + self._stages
        left = order.remaining(table.count, stages)
        longest = -(-order.length(left) // options.world_size)
        own = order.share(left, options.rank, options.world_size, options.equal_ranks)
        count = max(order.length(own) - consumed, 0)
        count -= count % (size or 1) if options.drop_last else 0
        shuffle = None
        if options.shuffle and count:
            ranks = stages[0][0] if stages else options.world_size
            shuffle = order.Shuffle(table.count, table.weight, options.seed, epoch, options.buffer_bytes, ranks)
        reader = self._reader or EpochReader(stored.reader, table, options.buffer_bytes)
        self._reader = None  # Reads that are cut off would leave its memory half filled.
        with closing(reader.steps(order.part(own, consumed, consumed + count), shuffle, size)) as steps:
            for rows in steps:
                # A short last batch counts in full, since ranks with a longer share consumed more in that step.
                start, consumed = (
                    consumed,
                    min(consumed + len(rows.numbers) + -len(rows.numbers) % (size or 1), longest),
                )
                yield Step(rows, stored.reader.resolver, epoch, start, consumed)
        self._reader = reader

    def _computed(self, fresh: Fresh, size: int | None) -> Generator[Step, None, int | None]:
        """Returns the position that it had reached, if `finished` took the rest of the pass."""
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
                consumed += count
                if count == (size or 1) or not self.options.drop_last:
                    live = self._live = None if self._provider.mode == "passthrough" else elements
                    try:
                        rows = Rows(np.arange(consumed - count, consumed), parts)
                        yield Step(rows, fresh.resolver, self.epoch, consumed - count, consumed)
                        if self._live is not live:
                            return consumed
                    finally:
                        self._live = None
        self._whole = counted.result()
        return None

    def _single(self, elements: Iterator[Any], counted: Tally) -> Iterator[tuple[list[Any], int]]:
        """`transform` gets a copy, as on replay, since it may edit an object that the pipeline still holds."""
        copies = self.options.transform is not None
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

    def digest_so_far(self) -> int:
        """Of what the steps given so far have covered, during a pass that computes."""
        return self._prefix if self._tally is None else self._tally.result()[1]

    def rewind_to(self, digest: int) -> None:
        """Steps were given but not used: `digest` is of what has been consumed."""
        self._tally, self._prefix = None, digest

    def state(self, digest: int | None = None) -> State:
        options, key = self.options, self._key
        if self._stored is None and key is None:
            if self._provider.mode == "write" or (found := self._provider.current()) is None:
                key = self._key = self._provider.key()
            else:
                self._whole = found.version.manifest.spans.count, found.version.manifest.spans.digest
                key = found.key
        stages = [*map(list, self._stages), [options.world_size, self.consumed]]
        place = options.shuffle, options.seed, options.buffer_bytes, self.epoch, stages
        if self._stored is not None:
            table = self._stored.version.manifest.spans
            state = State(*place, table.count, table.digest, drifts=self._drifts if self._is_promised else [])
            if (drift := self._drift(table.count)) is not None:
                state.epoch, state.stages, state.drifts = drift.epoch, [[options.world_size, 0]], [*self._drifts, drift]
            return state
        if self._whole is not None and not self.consumed:
            return State(*place, *self._whole)
        return State(*place, None, self.digest_so_far() if digest is None else digest, f"{ALGORITHM}:{key}")

    def _drift(self, count: int) -> Drift | None:
        """None if every rank stands where this one does. The end of the last epoch is the end for all of them."""
        options = self.options
        if not self._may_drift or self._has_ended:
            return None
        drift = self._origin.after(Leg(options.batch_size or 1, options.drop_last, options.epochs, self.taken))
        slowest, fastest = drift.positions((0, options.world_size - 1), count, self._begun)
        return None if slowest == fastest else drift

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
        self._stored, self._tally, self._whole, self._key = stored, None, None, None
        self._prefix = state.digest if state.elements is None else 0
        self._move_to(state)

    def _move_to(self, state: State) -> None:
        ranks, count, drifts = self.options.world_size, state.elements or 0, list(state.drifts)
        stages = [stage for stage in state.stages if stage[1]]
        goes_on = (
            self._may_drift and not stages and drifts and (drifts[-1].epoch, drifts[-1].ranks) == (state.epoch, ranks)
        )
        origin = drifts.pop() if goes_on else None
        first, self._drifts, self._begun, self.taken = 0, [], {}, 0
        for drift in drifts:
            if max(self._begun, default=-1) < drift.epoch:
                self._drifts = []  # Their epochs were over before this one began.
            self._drifts.append(drift)
            first, self._begun = drift.settled(count, self._begun)
        if origin is None:
            has_same_ranks = stages and stages[-1][0] == ranks
            origin = Drift(max(state.epoch, first), stages if has_same_ranks else [*stages, [ranks, 0]], [])
        self._origin, self._has_ended = origin, False
        ((self.epoch, self.consumed),) = origin.positions([self.options.rank], count, self._begun)
        self._stages = origin.stages[:-1] if self.epoch == origin.epoch else []

    def _check(self, state: State, stored: Stored | None) -> None:
        if state.elements is None:
            algorithm, _, saved = state.key.partition(":")
            present = stored.key if stored else self._provider.key()
            if algorithm == str(ALGORITHM) and saved and present and saved != present:  # Passthrough has none.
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
        has_begun = state.drifts or any(consumed for _, consumed in state.stages)
        if state.shuffle and sizes[0] != sizes[1] and table.weight > min(sizes) and has_begun:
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
