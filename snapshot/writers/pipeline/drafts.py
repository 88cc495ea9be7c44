"""Groups finished items into the units that are recorded, and later reused, as wholes."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from snapshot import _extension
from snapshot.formats.inputs import FILE, UNTRUSTED, Input, InputId
from snapshot.formats.manifest import Failure, PlaceInBatch, Transition
from snapshot.formats.spans import Span
from snapshot.inputs.activity import paused
from snapshot.inputs.files.settling import SMALL_FILE_BYTES
from snapshot.inputs.recording.recorder import Recorder
from snapshot.writers.pipeline.feeding.items import joint_digest

# An item is a unit of its own from so many seconds on, or among so many first items, however cheap. Otherwise its
# entry in a record would cost more than computing it again.
_ALONE, _ALONE_IN_BATCH = (0.02, 256), (0.0002, 4096)
# An edit costs a whole group, so that is at most this fraction of the items before it, and at most so many seconds.
_GROUP_SHARE, _GROUP_SECONDS = 128, 0.5
_GROUP_ITEMS = 1 << 16  # Matching a group holds all its items in memory.


@dataclass(slots=True)
class FinishedItem:
    """Its rows are those from `start` to `stop` in its writer."""

    position: int
    digest: bytes
    is_fleeting: bool
    starts_file: bool
    steady_state: bytes | None
    seconds: float
    inputs: dict[InputId, Input]
    start: int
    stop: int


@dataclass(eq=False, slots=True)
class Draft:
    """A unit whose rows, from `start` to `stop` in its writer, may not be durable yet."""

    position: int
    first: bytes
    inputs: dict[InputId, Input]
    start: int
    digests: list[bytes] = field(default_factory=list)
    digest: bytes = b""
    items: int = 0
    seconds: float = 0.0
    stop: int = 0
    spans: list[Span] | None = None
    state: bytes = b""  # Of the source, after the last item.
    settled: list[Input] | None = None  # Its inputs as they are stored, if that was worked out ahead.
    failure: Failure | None = None
    transition: Transition | None = None
    batch: PlaceInBatch | None = None
    skipped: tuple[Failure, ...] = ()
    steady_state: bytes | None = None  # That which `preprocess` had before and after it.


def settle_inputs(drafts: list[Draft], recorder: Recorder) -> None:
    """Gives each draft its inputs as they are stored."""
    waiting = [draft for draft in drafts if draft.settled is None]
    inputs = {identity: item for draft in waiting for identity, item in draft.inputs.items()}
    inputs |= {key: item for draft in waiting for key, item in draft.inputs.items() if item.size == UNTRUSTED}
    found = {item.identity: item for item in recorder.settle(inputs.values())}
    for draft in drafts:
        if draft.settled is None:
            draft.settled = [found[identity] for identity in draft.inputs if identity in found]
        else:
            draft.settled = recorder.outputs.without(draft.settled)


class Drafts:
    """One thread appends to `finished`. Any may call the methods, which work under `lock`.

    Items are grouped many at a time: after each step of the pipeline, this code would have left the processor's caches.
    """

    def __init__(self, lock: Any, recorder: Recorder, in_batches: bool) -> None:
        self._lock, self._recorder = lock, recorder
        self._alone = _ALONE_IN_BATCH if in_batches else _ALONE
        self.finished: deque[FinishedItem] = deque()
        self.skipped: dict[int, tuple[Failure, ...]] = {}
        self.failures: dict[int, Failure] = {}  # Of those items, by position.
        self.transitions: dict[int, Transition] = {}
        self.batches: dict[int, PlaceInBatch] = {}
        self.rows = 0  # Of the items that have been grouped.
        self._open: Draft | None = None
        self._closed: list[Draft] = []
        self._unsettled: list[Draft] = []

    def keep_apart(self) -> None:
        """From now on each item is a unit, however quick."""
        self._alone = 0.0, 0

    def __bool__(self) -> bool:
        return bool(self.finished or self._open or self._closed)

    def _group(self) -> None:
        finished, (alone_seconds, alone_at_first) = self.finished, self._alone
        while finished:
            item, group = finished.popleft(), self._open
            position, inputs = item.position, item.inputs
            alone = item.seconds >= alone_seconds or position < alone_at_first or item.is_fleeting
            failure = self.failures.pop(position, None) if self.failures else None
            transition = self.transitions.pop(position, None) if self.transitions else None
            batch = self.batches.pop(position, None) if self.batches else None
            alone = alone or failure is not None or transition is not None
            starts_anew = alone or item.starts_file
            if group is None or starts_anew or group.position + group.items != position or group.inputs != inputs:
                self._close()
                group = self._open = Draft(
                    position, item.digest, inputs, item.start, failure=failure, transition=transition, batch=batch
                )
                group.skipped, group.steady_state = self.skipped.pop(position, ()), item.steady_state
            # In this order, so that an interrupt between two lines leaves a group that `_close` can reject.
            group.digests.append(item.digest)
            group.stop = self.rows = item.stop
            group.state = b""
            group.seconds += item.seconds
            group.items = items = group.items + 1
            if alone or group.seconds > _GROUP_SECONDS or items * _GROUP_SHARE > position or items >= _GROUP_ITEMS:
                self._close()

    def _close(self) -> None:
        group, self._open = self._open, None
        if group is not None and group.items == len(group.digests) > 0:
            group.digest, group.digests = joint_digest(group.digests), []
            self._closed.append(group)
            if group.inputs:
                self._unsettled.append(group)

    def catch_up(self) -> None:
        """Without the extension it digests small files too: another thread would take the lock for each call."""
        with self._lock:
            self._group()
            drafts, self._unsettled = self._unsettled, []
        if drafts and _extension.libc is None:
            small = [d for d in drafts if all(i.kind == FILE and i.size <= SMALL_FILE_BYTES for i in d.inputs.values())]
            with paused():
                settle_inputs(small, self._recorder)

    def end_group(self) -> None:
        with self._lock:
            self._group()
            self._close()

    def take(self) -> list[Draft]:
        with self._lock:
            self.end_group()
            drafts, self._closed, self._unsettled = self._closed, [], []
            return drafts

    def attach_state(self, position: int, state: bytes) -> None:
        """Notes where the source stood after the item at `position`."""
        with self._lock:
            self._group()
            last = self._open or (self._closed[-1] if self._closed else None)
            if state and last is not None and last.position + last.items == position + 1:
                last.state = state
                if last.seconds > _GROUP_SECONDS / 4:
                    self._close()
