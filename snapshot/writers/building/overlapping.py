"""The loop of a pass with `concurrency`: calls end in any order, and their elements are yielded in the source's."""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import chain
from typing import Any, NamedTuple

from snapshot.formats.manifest import Unit
from snapshot.writers.building.loops import Looks, Reused
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.feeding.source import Source
from snapshot.writers.pipeline.overlapping.overlap import Overlap, Slot
from snapshot.writers.shards.writer import ShardWriter

_MOST_WAITING, _MOST_WAITING_BYTES = 1 << 16, 64 << 20  # Results that are held behind a slow call.
_MOST_BEHIND_A_BATCH = 4096  # Stored results, behind items whose batch is not full yet.


class _Queued(NamedTuple):
    result: Slot | Unit
    written: int  # The bytes that the build had written when it joined the queue.


class OverlappingLoop:
    """Its `steps` are an `Item` to compute, a stored `Unit`, or None when all work in hand must be finished."""

    def __init__(
        self, overlap: Overlap, source: Source, feed: Feed, writer: ShardWriter, reused: Reused, looks: Looks
    ) -> None:
        self._overlap, self._source, self._feed, self._writer = overlap, source, feed, writer
        self._reused, self._looks, self._streams = reused, looks, reused.streams
        self._queue: deque[_Queued] = deque()  # Only if there is a consumer.
        self._ahead = 0  # So many items are started before the consumer asks for them.
        self._next_look, self._marks = 1, looks.draws.marks()

    def elements(self, steps: Iterator[Any], batch: int) -> Generator[Any, None, None]:
        self._ahead, waiting, behind = 2 * self._overlap.limit * batch, list[Slot](), 0
        for step in chain(steps, [None]):
            if type(step) is Item:
                is_last_taken = self._feed.position == step.position + 1
                step = Slot(self._feed.kept(step), self._source.state() if is_last_taken else b"")
                waiting.append(step)
            elif waiting:
                behind += 1
            if self._streams and step is not None:
                self._queue.append(_Queued(step, self._writer.bytes))
            if waiting and (step is None or len(waiting) == batch or behind > _MOST_BEHIND_A_BATCH):
                self._overlap.start(waiting)
                waiting, behind = [], 0
            if self._streams:
                yield from self._hand_out(to_the_end=step is None)
            else:
                self._wait_for_room(to_the_end=step is None)

    def _wait_for_room(self, to_the_end: bool) -> None:
        overlap = self._overlap

        def may_go_on() -> bool:
            return overlap.failed is not None or (overlap.is_idle if to_the_end else overlap.has_room)

        while not overlap.wait(may_go_on):
            self._look()
        self._look()
        if overlap.failed is not None:
            overlap.raise_error_of(overlap.failed)

    def _may_start_more(self) -> bool:
        queue = self._queue
        holds_much = len(queue) > _MOST_WAITING or self._writer.bytes - queue[0].written > _MOST_WAITING_BYTES
        return self._overlap.failed is None and self._overlap.has_room and (len(queue) < self._ahead or not holds_much)

    def _hand_out(self, to_the_end: bool) -> Iterator[Any]:
        """Yields what is ready, and returns when it is time to take another item."""
        queue = self._queue

        def is_ready() -> bool:
            head = queue[0].result
            return not isinstance(head, Slot) or head.is_done or head.error is not None

        while queue:
            if is_ready():
                yield from self._elements_of(queue.popleft().result)
                if not to_the_end and len(queue) < self._ahead and queue and self._may_start_more():
                    return  # So that the calls go on while a slow consumer has the next element.
                continue
            head = queue[0].result
            is_batch_open = isinstance(head, Slot) and not head.is_started
            if is_batch_open or (not to_the_end and self._may_start_more()):
                return
            self._overlap.wait(lambda: is_ready() or (not to_the_end and self._may_start_more()))
            self._look()

    def _elements_of(self, result: Slot | Unit) -> Iterator[Any]:
        if not isinstance(result, Slot):
            return self._reused.elements(result.spans)
        self._look()
        if result.error is not None:
            self._overlap.raise_error_of(result)
        return iter(result.elements)

    def _look(self) -> None:
        """After 1, 2, 4 ... calls."""
        if self._overlap.finished >= self._next_look:
            self._next_look = 2 * self._overlap.finished
            if not self._streams:  # Otherwise each stretch between two elements is compared.
                self._looks.draws.note(self._marks, is_exact=False)
            self._looks.then()
