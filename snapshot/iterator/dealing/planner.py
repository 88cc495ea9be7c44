"""Measures a view once, and makes the plan of each epoch from that. Plans are the same for every rank."""

import math
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot.errors import warn
from snapshot.iterator import order
from snapshot.iterator.dealing.plan import Plan, halved
from snapshot.iterator.options import Options
from snapshot.iterator.state import EVERY_AXIS, LENGTHS
from snapshot.provider.base import Provider
from snapshot.provider.stages import stage
from snapshot.views.base import View
from snapshot.views.jobs.job import Job
from snapshot.views.jobs.lengths import Lengths, measured


class Planner:
    def __init__(self, provider: Provider, view: View, options: Options, by_first_axis: bool) -> None:
        """`by_first_axis` measures as the states do whose plan lacks `EVERY_AXIS`."""
        self._provider, self._view, self._options, self._by_first_axis = provider, view, options, by_first_axis
        self._last: tuple[int, Plan] | None = None  # After its epoch.

    @cached_property
    def _lengths(self) -> Lengths:
        options, provider = self._options, self._provider
        skips = options.on_error == "skip" and bool(self._view.functions)
        job = Job("lengths", self._view, measured, (options.bucket_by, skips), version=2)
        stored = stage(job, provider, f"{provider.describe()} {options.bucket_by!r}").finished()
        stored.note_use()
        first, sorted_by, limited = Lengths.read(stored)
        if len(limited) and not limited.any() and options.bucket_by is None:
            warn("max_tokens counts the items of lists and arrays, and no element has any. Tokenize first.")
        if self._by_first_axis:
            return Lengths(first, first, first)
        return Lengths(first, sorted_by, sorted_by if options.max_tokens is None else limited)

    @cached_property
    def words(self) -> str:
        """What decides the batches, besides the view's digest. That leaves out its functions, which decide lengths."""
        words = self._options.plan_words
        if not words:
            return words
        first, *others = self._lengths
        has_other_axes = not all(np.array_equal(first, other) for other in others)
        if self._view.functions:
            counted = np.concatenate(others) if has_other_axes else first
            words += LENGTHS + xxh3_64_hexdigest(counted.astype("<u4").tobytes())
        return words + EVERY_AXIS if has_other_axes else words

    def _made(self, epoch: int) -> Plan:
        view, options = self._view, self._options
        if options.shuffle:
            windows = order.shuffled(view, options, epoch, ranks=1, positions=[(0, view.count)])
            sequence = np.concatenate([np.empty(0, np.int64), *windows])
        else:
            sequence = np.arange(view.count)
        return Plan(sequence, self._lengths, options, epoch)

    @cached_property
    def _steps(self) -> int:
        """Trainers ask for an epoch's length only once, so all get a few more batches than the first needs."""
        count = len(self._made(0).batches)
        return count + math.isqrt(count)

    def plan(self, epoch: int) -> Plan:
        if self._last is None or self._last[0] != epoch:
            plan, lengths = self._made(epoch), self._lengths
            # One pool that is sorted by its widths is cut alike in every epoch.
            may_vary = self._view.count > plan.pool_size or not np.array_equal(lengths.sorted_by, lengths.limited)
            if self._options.max_tokens and self._options.shuffle and may_vary:
                plan.batches = halved(plan.batches, self._steps - len(plan.batches))
            self._last = epoch, plan
        return self._last[1]
