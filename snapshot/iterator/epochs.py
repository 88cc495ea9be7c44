"""Which elements of a view one rank gets in each epoch, and in which batches. It reads none of them."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, starmap
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot.errors import warn
from snapshot.formats.wire import Array
from snapshot.iterator import order
from snapshot.iterator.options import Options
from snapshot.iterator.plan import Plan, halved
from snapshot.iterator.state import LENGTHS
from snapshot.views import measuring
from snapshot.views.base import View
from snapshot.views.stages import Job, array_of, stage
from snapshot.views.supply import Supply


class _Planner:
    """Makes the plans of one view, which are the same for every rank."""

    def __init__(self, supply: Supply, view: View, options: Options) -> None:
        self._supply, self._view, self._options = supply, view, options
        self._last: tuple[int, Plan] | None = None  # After its epoch.

    @cached_property
    def _lengths(self) -> Array:
        skips = self._options.on_error == "skip" and bool(self._view.functions)
        job = Job("lengths", self._view, measuring.lengths, (self._options.bucket_by, skips))
        stored = stage(job, self._supply.providers, f"{self._supply.describe()} {self._options.bucket_by!r}").finished()
        stored.note_use()
        lengths = array_of(stored, np.uint32)
        if (has_failed := lengths == measuring.UNMEASURED).any():
            # They are tried again in each epoch. In batches of their own they would cost one rank a step.
            sound = np.sort(lengths[~has_failed]) if not has_failed.all() else np.zeros(1, np.uint32)
            lengths[has_failed] = sound[np.arange(count := has_failed.sum()) * len(sound) // (2 * count)]
        elif len(lengths) and not lengths.any() and self._options.bucket_by is None:
            warn("max_tokens counts the items of lists and arrays, and no element has any. Tokenize first.")
        return lengths

    @cached_property
    def words(self) -> str:
        """What decides the batches, besides the view's digest. That leaves out its functions, which decide lengths."""
        words = self._options.plan_words
        if not (words and self._view.functions):
            return words
        return f"{words}{LENGTHS}{xxh3_64_hexdigest(self._lengths.astype('<u4').tobytes())}"

    def _made(self, epoch: int) -> Plan:
        view, options = self._view, self._options
        windows = _shuffled(view, options, epoch, 1, [(0, view.count)]) if options.shuffle else [np.arange(view.count)]
        return Plan(np.concatenate([np.empty(0, np.int64), *windows]), self._lengths, options, epoch)

    @cached_property
    def _steps(self) -> int:
        """Trainers ask for an epoch's length only once, so all get a few more batches than the first needs."""
        count = len(self._made(0).batches)
        return count + math.isqrt(count)

    def plan(self, epoch: int) -> Plan:
        if self._last is None or self._last[0] != epoch:
            plan = self._made(epoch)
            if self._options.max_tokens and self._options.shuffle and self._view.count > plan.pool_size:
                plan.batches = halved(plan.batches, self._steps - len(plan.batches))
            self._last = epoch, plan
        return self._last[1]


def _shuffled(view: View, options: Options, epoch: int, ranks: int, positions: order.Intervals) -> Iterator[Array]:
    if options.shuffle == "full":
        window = max(options.buffer_bytes // view.average, 1)
        return order.FullShuffle(view.count, options.seed, epoch, window).windows(positions)
    return order.Shuffle(view.count, view.weight, options.seed, epoch, options.buffer_bytes, ranks).windows(positions)


class Epochs:
    """Its methods take the `stages` that are over in an epoch, and how much this rank has `consumed` since."""

    def __init__(self, supply: Supply, view: View, options: Options) -> None:
        self.view, self.options = view, options
        self._planner = _Planner(supply, view, options)
        self.plan = self._planner.plan

    @property
    def plan_words(self) -> str:
        return self._planner.words

    def of_rank(self, rank: int, world_size: int) -> "Epochs":
        other = copy.copy(self)
        other.options = replace(self.options, rank=rank, world_size=world_size)
        return other

    def positions(self, stages: list[list[Any]], consumed: int, size: int | None) -> tuple[order.Intervals, int]:
        """What is left of this rank's share of the epoch's sequence, and the length of the longest share."""
        options, left = self.options, order.remaining(self.view.count, stages)
        own = order.share(left, options.rank, options.world_size, options.equal_ranks)
        count = max(order.length(own) - consumed, 0)
        count -= count % (size or 1) if options.drop_last else 0
        return order.part(own, consumed, consumed + count), -(-order.length(left) // options.world_size)

    def shuffled(self, epoch: int, stages: list[list[Any]], positions: order.Intervals) -> Iterator[Array]:
        """The element numbers at these positions, by window."""
        return _shuffled(self.view, self.options, epoch, stages[0][0] if stages else self.options.world_size, positions)

    def size(self) -> int:
        """The elements of a whole epoch, where no plan makes the batches."""
        return order.length(self.positions([], 0, self.options.batch_size)[0])

    def length(self, epoch: int, stages: list[list[Any]], consumed: int) -> int:
        """The steps that are left."""
        options, size = self.options, self.options.batch_size or 1
        if options.is_planned:
            return len(self.plan(epoch).share(stages, options.rank, options.world_size)[consumed:])
        return -(-order.length(self.positions(stages, consumed, size)[0]) // size)

    def batches(self, epoch: int, stages: list[list[Any]], consumed: int) -> Iterator[list[int]]:
        """The element numbers of each step that is left."""
        options, size = self.options, self.options.batch_size or 1
        if options.is_planned:
            plan = self.plan(epoch)
            yield from (
                numbers.tolist()
                for numbers in plan.numbers(plan.share(stages, options.rank, options.world_size)[consumed:])
            )
            return
        wanted, _ = self.positions(stages, consumed, size)
        if options.shuffle and wanted:
            numbers = chain.from_iterable(window.data for window in self.shuffled(epoch, stages, wanted))
        else:
            numbers = chain.from_iterable(starmap(range, wanted))
        while batch := list(islice(numbers, size)):
            yield batch
