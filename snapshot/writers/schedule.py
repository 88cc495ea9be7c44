"""Decides for each source item whether its result is stored, is somebody else's to compute, or is ours."""

import time
from collections import deque
from collections.abc import Iterator

from snapshot.formats.manifest import Unit
from snapshot.writers.claims import EVERYTHING, Claim
from snapshot.writers.feed import Feed
from snapshot.writers.items import Item
from snapshot.writers.run import Run

_CLAIM_SECONDS = {False: 0.25, True: 2.0}  # By whether the store is remote.
_LONE_CLAIM_SECONDS = 1.0  # A claim costs a millisecond, and with nobody to share with it need not be short.
_CLAIM_SHARE = 0.005
_CLAIM_GROWTH = 8
_MAX_DEFERRED_CLAIMS, _MAX_DEFERRED_ITEMS = 256, 1_000_000


class Schedule:
    """Yields an `Item` to compute, a stored `Unit`, or None when all work in hand must be finished first.

    A pass that streams takes them in source order and waits for others. One that does not leaves others' items
    for later and claims the next ones, so that processes share the work.
    """

    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed = run, feed
        self.least = run.request.recipe.batch or 1  # Items in a claim.
        self.done = feed.position
        self.claim = Claim("", 0, 0, is_open=False)
        self._claimed_at = 0.0
        self._deferred: deque[list[Item]] = deque()
        self._waits = run.request.streams

    def __iter__(self) -> Iterator[Item | Unit | None]:
        run, feed, units = self._run, self._feed, self._run.ledger.units
        while True:
            item = feed.next()
            if item is None:
                if not self._deferred:
                    self.claim.is_open = False
                    return
                self._waits = True
                while self._deferred:
                    feed.put_back(self._deferred.pop())
            elif item.digest in units and (unit := self._match(item := feed.kept(item))) is not None:
                run.journal.place(item.position, unit.items, unit.spans)
                self.done += unit.items
                yield unit
            elif (claim := self.claim).is_open and claim.start <= item.position < claim.stop:
                claim.issued += 1
                self.done += 1
                yield item
            else:
                feed.put_back([item])
                yield from self._negotiate(item)

    def _match(self, item: Item) -> Unit | None:
        run = self._run
        try:
            return None if run.has_failed else run.ledger.match(item, self._feed)
        except OSError as error:
            run.writer.error = error
            return None

    def _negotiate(self, item: Item) -> Iterator[None]:
        run, claims, last = self._run, self._run.claims, self.claim
        last.is_open = False
        if run.journal.computer is not None:
            run.journal.computer.drafts.end_group()  # Others take units whole, and divide the items by claims.
        if not claims.stream:
            claims.stream = item.digest[:6].hex()
            run.guarded(claims.look)
        elif run.has_failed:
            run.check()
            self.claim = Claim("", 0, EVERYTHING)
        elif (stop := claims.rival(item.position)) is None:
            self._take(item, last)
        elif self._waits or not self._defer(stop):
            yield None
            if not run.has_failed:
                run.journal.flush()
            claims.pause()
            run.guarded(claims.look)

    def _take(self, item: Item, last: Claim) -> None:
        run, now = self._run, time.monotonic()
        seconds = max(_CLAIM_SECONDS[run.store.remote], _CLAIM_SHARE * (now - run.started))
        seconds = seconds if run.claims.has_company else max(seconds, _LONE_CLAIM_SECONDS)
        size = min(last.issued * seconds / max(now - self._claimed_at, 1e-6), _CLAIM_GROWTH * last.issued)
        claim = run.guarded(lambda: run.claims.take(item.position, max(int(size) // self.least, 1) * self.least))
        if claim is not None:
            self.claim, self._claimed_at = claim, time.monotonic()
        # Memory holds the items left to others only until their results are there.
        while self._deferred and run.claims.rival(self._deferred[0][0].position) is None:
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
