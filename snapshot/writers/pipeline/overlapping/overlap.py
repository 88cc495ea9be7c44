"""Has several calls of `preprocess` in flight. Each stores its result as it ends, whatever the others are doing."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from types import GeneratorType
from typing import Any, NoReturn

from snapshot.formats.inputs import Input, InputId
from snapshot.formats.values.limits import Refusal
from snapshot.inputs import callers
from snapshot.inputs.activity import paused
from snapshot.inputs.files.calls import Call
from snapshot.inputs.recording import dispatch
from snapshot.inputs.recording.helping import helping
from snapshot.inputs.recording.recorder import Recorder
from snapshot.writers.pipeline.computer import Computer, SkippedItem
from snapshot.writers.pipeline.failures import refusal_of
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.overlapping.call_threads import CallThreads

# After an error, calls in flight get twice the time of the longest so far, within these bounds.
_GRACE_SECONDS = 2.0, 30.0
_WAKE_SECONDS = 0.25

callers.calls_pipelines(__name__)


@dataclass(eq=False, slots=True)
class Slot:
    """The place of one item's result."""

    item: Item
    source_state: bytes = b""  # After the item.
    is_started: bool = False
    is_done: bool = False
    elements: list[Any] = field(default_factory=list)
    error: BaseException | None = None


class Overlap:
    def __init__(self, computer: Computer, recorder: Recorder, limit: int, executor: Executor | None = None) -> None:
        self._computer, self._recorder, self.limit = computer, recorder, limit
        self._calls, self._threads = recorder.threads.calls, CallThreads(limit, executor)
        self._calls.are_concurrent = True
        self._changed = threading.Condition()  # Guards the computer too.
        self._suspected: dict[Call, dict[InputId, Input]] = {}  # What threads of no call have read in its time.
        self._unfinished = 0  # Calls that are running, or waiting for a thread.
        self._longest = 0.0
        self._is_closed = False
        self.finished = 0  # Calls.
        self.failed: Slot | None = None  # The earliest in the source. No call of a later item begins.

    @property
    def has_room(self) -> bool:
        """A few calls wait, so that a thread need not wait for its next one."""
        return self._unfinished < self.limit + 1 + self.limit // 8

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    def start(self, slots: list[Slot]) -> None:
        """One call, for an item or a batch."""
        with self._changed:
            self._unfinished += 1
        for slot in slots:
            slot.is_started = True
        self._threads.submit(partial(self._work, slots))

    def wait(self, until: Callable[[], bool]) -> bool:
        """For a moment at most."""
        with self._changed:
            return self._changed.wait_for(until, _WAKE_SECONDS)

    def _work(self, slots: list[Slot]) -> None:
        try:
            if self.failed is None or slots[0].item.position < self.failed.item.position:
                self._call(slots)
        except BaseException as error:
            with self._changed:
                slot = next((slot for slot in slots if not slot.is_done), slots[-1])
                slot.error = error
                if self.failed is None or slot.item.position < self.failed.item.position:
                    self.failed = slot
        with self._changed:
            self._unfinished -= 1
            self.finished += 1
            self._changed.notify_all()

    def _call(self, slots: list[Slot]) -> None:
        """A batch that fails is halved until the bad items are alone."""
        computer, items, call = self._computer, [slot.item for slot in slots], Call(is_running=True)
        with self._changed, paused():
            if self._is_closed:
                return
            self._calls.in_flight.add(call)
            self._recorder.ownership.begin(call, [item.names for item in items])
            before, started = computer.state.digest, perf_counter()
        with helping(self._recorder, call):
            try:
                result = computer.apply(items, self._results)
                seconds = perf_counter() - started
                dispatch.collect()
                with self._changed, paused():
                    if not self._is_closed:
                        self._store(call, slots, result, before, seconds)
            finally:
                with self._changed:
                    self._calls.in_flight.discard(call)
                    self._suspected.pop(call, None)
        if type(result) is SkippedItem and len(slots) > 1:
            self._call(slots[: len(slots) // 2])
            self._call(slots[len(slots) // 2 :])

    def _results(self, function: Callable[[Any], Any], argument: Any) -> list[Any]:
        """The elements of an item, or one for each item of a batch. They are copies, since the consumer comes later."""
        result = function(argument)
        elements = result if type(result) is GeneratorType or self._computer.has_batches else [result]
        return list(map(self._computer.copy_of, elements))

    def _store(self, call: Call, slots: list[Slot], result: Any, before: bytes | None, seconds: float) -> None:
        computer, recorder, items = self._computer, self._recorder, [slot.item for slot in slots]
        if type(result) is not SkippedItem:
            self._longest = max(self._longest, seconds)
        call.pending += [self._calls.unclaimed.pending.pop() for _ in range(len(self._calls.unclaimed.pending))]
        recorder.reads.end_step()
        if unclaimed := recorder.ownership.assign_unclaimed():
            for other in self._calls.in_flight:
                self._suspected.setdefault(other, {}).update(unclaimed)
        recorder.ownership.last_counts = {}
        inputs = [self._suspected.get(call, {}) | owned for owned in recorder.ownership.end(call)]
        recorder.ownership.share_unfinished(recorder.ownership.last_counts)  # Before a record can name this result.
        try:
            computer.keep(items, result, inputs, before, seconds)
        except BaseException:
            computer.drafts.end_group()  # No unit may span the rows that it has left.
            raise
        if type(result) is SkippedItem and len(slots) > 1:
            return
        if slots[-1].source_state:
            computer.drafts.attach_state(items[-1].position, slots[-1].source_state)
        for index, slot in enumerate(slots):
            if type(result) is not SkippedItem:
                slot.elements = [result[index]] if computer.has_batches else result
            slot.is_done = True

    def raise_error_of(self, failed: Slot) -> NoReturn:
        """The calls in flight get some time to end first, since they may have been paid for."""
        least, most = _GRACE_SECONDS
        with self._changed:
            self._changed.wait_for(lambda: self.is_idle or self._longest > 0, most)
            self._changed.wait_for(lambda: self.is_idle, min(least + 2 * self._longest, most) if self._longest else 0)
        assert failed.error is not None
        if isinstance(failed.error, Refusal):
            raise refusal_of(failed.error, failed.item, "an element") from None
        raise failed.error

    def close(self) -> None:
        """Nothing is stored after this."""
        with self._changed:
            self._is_closed = True
        self._threads.close()
