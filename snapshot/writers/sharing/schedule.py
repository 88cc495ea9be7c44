"""Decides for each source item whether its result is stored, is somebody else's to compute, or is ours."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from snapshot._signals import is_from_a_handler
from snapshot.errors import SnapshotError, UsageError
from snapshot.formats.manifest import Unit
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.failures import FirstItems
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.feeding.record_feed import FileRead, RecordFeed
from snapshot.writers.pipeline.states import under
from snapshot.writers.reuse.journal import Journal, Placed
from snapshot.writers.reuse.ledger import Ledger, Match
from snapshot.writers.shards.health import Health
from snapshot.writers.sharing.claims import EVERYTHING, Claim, Claims

_CLAIM_SECONDS = {False: 0.25, True: 2.0}  # Long beside the requests that a claim takes, by whether they are remote.
_LONE_CLAIM_SECONDS = 1.0  # With nobody to share with, a claim need not be short.
_CLAIM_SHARE = 0.005  # Of the time so far, so that a long build makes few claims.
_CLAIM_GROWTH = 8  # A few quick items prove little about the next ones.
_MAX_DEFERRED_CLAIMS, _MAX_DEFERRED_ITEMS = 256, 1_000_000  # Items that are left to others wait in memory.


class HeldResult(NamedTuple):
    """A stored one behind items that wait for a batch or a worker. It stands if they leave the state alone."""

    match: Match
    state: bytes


class Schedule:
    """Yields an `Item` to compute, a stored `Unit`, or None when all work in hand must be finished first.

    A pass that streams takes them in source order and waits for others. One that does not leaves others' items
    for later and claims the next ones, so that processes share the work.
    """

    def __init__(
        self, feed: Feed, ledger: Ledger, journal: Journal, claims: Claims, health: Health, state: CarriedState
    ) -> None:
        self._feed, self._ledger, self._journal, self._claims, self._health = feed, ledger, journal, claims, health
        self._state = state
        self.first_items = FirstItems()
        self.reused = 0  # Items.
        self.batch = self.least = 1  # Items in a call, and in a claim.
        self.has_items_waiting: Callable[[], bool] = bool  # For their batch.
        self.follows_workers = False  # Then the state is theirs, and not this process's.
        self.state_of_workers = state.digest
        self.waits = True  # For others' results, instead of going on to later items.
        self.done = feed.position
        self.claim = Claim("", 0, 0, is_open=False)
        self._started, self._claimed_at = time.monotonic(), 0.0
        self._deferred: deque[list[Item]] = deque()

    def __iter__(self) -> Iterator[Item | Unit | HeldResult | None]:
        feed, ledger, units, directory = self._feed, self._ledger, self._ledger.units, self._ledger.directory
        until_pause = 0  # Items. Workers then tell which state they have led to.
        while True:
            if (item := feed.next()) is None:
                if isinstance(feed, RecordFeed) and (file := feed.turn_to_next_file()) is not None:
                    yield from self._begin_file(feed, file)
                    continue
                if not self._deferred:
                    self.claim.is_open = False
                    return
                self.waits = True
                while self._deferred:
                    feed.put_back(self._deferred.pop())
                continue
            digest = under(self.state_of_workers if self.follows_workers else self._state.digest, item.digest)
            if directory.unread:
                self._health.attempt(partial(ledger.read_about, digest))
            if digest in units and (found := self._match(item := feed.kept(item), digest)) is not None:
                yield found if self.follows_workers or self.has_items_waiting() else self._place(found)
            elif (claim := self.claim).is_open and claim.start <= item.position < claim.stop:
                if self.follows_workers and ledger.changers and (digest in ledger.changers or not self.done):
                    until_pause = until_pause or self.batch
                claim.issued += 1
                self.done += 1
                yield item
                if item.is_fleeting and feed.written.may_vanish:
                    yield None
                if until_pause and not (until_pause := until_pause - 1):
                    yield None
            else:
                feed.put_back([item])
                yield from self._negotiate(item)

    def _present_state(self, seconds_saved: float) -> bytes | None:
        return self.state_of_workers if self.follows_workers else self._state.verified(seconds_saved)

    def _match(self, item: Item, digest: bytes) -> HeldResult | None:
        state = self._present_state(self._ledger.seconds_saved(digest))
        try:
            match = None if self._health.has_failed or state is None else self._ledger.match(item, self._feed, state)
        except OSError as error:
            if is_from_a_handler(error):
                raise
            self._health.error = error
            return None
        return None if match is None or state is None else HeldResult(match, state)

    def _place(self, held: HeldResult) -> Unit:
        unit, position = held.match.unit, held.match.items[0].position
        failures = self._journal.failures_of(position, unit)
        steady_state = held.state if unit.is_whole_file or not unit.inputs else None
        self._journal.place(position, Placed(unit.items, unit.spans, failures, steady_state=steady_state))
        self.done += unit.items
        self.reused += unit.items
        for failure in failures:
            self.first_items.note_failure(failure.position, partial(SnapshotError, failure.error))
        return unit

    def _begin_file(self, feed: RecordFeed, file: FileRead) -> Iterator[Unit | HeldResult | None]:
        """Passes over a file of records whose results are all stored."""
        if not self._claims.stream:
            self._claims.stream = file.digest[:6].hex()
            self._health.attempt(self._claims.look)
        state = self.state_of_workers if self.follows_workers else self._state.digest
        self._health.attempt(partial(self._ledger.read_about, under(state, file.digest)))
        if under(state, file.digest) in self._ledger.files:
            if self.follows_workers or self.has_items_waiting():
                yield None  # The work in hand may yet change the state.
            state = self._present_state(math.inf)
            unit = state and self._health.attempt(partial(self._ledger.match_file, file, state))
            if state and unit and unit.batch:
                feed.pass_over_file(unit.items, unit.batch.size)
                feed.first_rows[file.position] = file.first_row
                held = HeldResult(Match(unit, [Item(file.position, None, unit.first, ())], ""), state)
                yield held if self.follows_workers else self._place(held)
                return
        feed.read_file()

    def release(self, held: HeldResult) -> Unit | None:
        """Once the items before it are computed. None if its own must be too."""
        if self._present_state(held.match.unit.seconds) == held.state:
            return self._place(held)
        self.done += held.match.unit.items
        return None

    @property
    def may_batch_across_results(self) -> bool:
        """If such a batch changes the state, nobody can tell which state the results within it belong to."""
        return not self._state.is_likely_to_change and not self._ledger.changers

    def check_batch_across_results(self) -> None:
        """After such a batch."""
        self._state.verified(0.0)
        if self._state.has_changed:
            raise UsageError(
                f"`preprocess` has changed {', '.join(sorted(self._state.changes.labels)[:5])} for the first time, in "
                "a batch that left out items with stored results, so it has not seen the items in their order. Run "
                'the program again: finished work is kept. If this comes back, make one pass with mode="write".'
            )

    @property
    def _may_skip_ahead(self) -> bool:
        """Only once a record has shown that items do not depend on each other."""
        has_state = self._state.has_changed or bool(self._state.changes.labels or self._ledger.changers)
        return not self.waits and not has_state and bool(self._ledger.units or self.done)

    def _negotiate(self, item: Item) -> Iterator[None]:
        claims, last = self._claims, self.claim
        last.is_open = False
        if self._journal.computer is not None:
            self._journal.computer.drafts.end_group()  # Others take units whole, and divide the items by claims.
        if not claims.stream:
            claims.stream = item.digest[:6].hex()
            self._health.attempt(claims.look)
        elif self._health.has_failed:
            self._health.report()
            self.claim = Claim("", 0, EVERYTHING)
        elif self._state.changes.keep_coming(self.done):  # Nobody's results are of use to anybody else.
            claims.release_all()
            self.claim = Claim("", 0, EVERYTHING)
        elif (stop := claims.rival(item.position)) is None:
            self._take(item, last)
        elif item.is_fleeting or not self._may_skip_ahead or not self._defer(stop):
            yield None
            if not self._health.has_failed:
                self._journal.flush()
            claims.pause()
            self._health.attempt(claims.look)

    def _take(self, item: Item, last: Claim) -> None:
        now = time.monotonic()
        seconds = max(_CLAIM_SECONDS[self._claims.is_remote], _CLAIM_SHARE * (now - self._started))
        seconds = seconds if self._claims.has_company else max(seconds, _LONE_CLAIM_SECONDS)
        size = min(last.issued * seconds / max(now - self._claimed_at, 1e-6), _CLAIM_GROWTH * last.issued)
        claim = self._health.attempt(
            lambda: self._claims.take(item.position, max(int(size) // self.least, 1) * self.least)
        )
        if claim is not None:
            self.claim, self._claimed_at = claim, time.monotonic()
        # Memory holds the items left to others only until their results are there.
        while self._deferred and self._claims.rival(self._deferred[0][0].position) is None:
            self._feed.returned.extend(self._deferred.popleft())

    def _defer(self, stop: int) -> bool:
        if len(self._deferred) >= _MAX_DEFERRED_CLAIMS or sum(map(len, self._deferred)) >= _MAX_DEFERRED_ITEMS:
            return False
        items: list[Item] = []
        while (item := self._feed.next()) is not None:
            if item.position >= stop or (items and item.position != items[-1].position + 1):
                self._feed.put_back([item])
                break
            items.append(self._feed.kept(item))
        self._deferred.append(items)
        return True
