"""Calls `preprocess`, stores what it gives, and groups the items into units. Drivers and workers both use it."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import GeneratorType
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.errors import FingerprintError, UsageError
from snapshot.fingerprint import randomness
from snapshot.fingerprint.tracker import paused
from snapshot.formats.inputs import FILE, Input, InputId
from snapshot.formats.spans import Span
from snapshot.readers.summary import brief
from snapshot.writers.items import UNKNOWN, Item
from snapshot.writers.shards import ShardWriter
from snapshot.writers.watch import Watch

# An item is a unit of its own from so many seconds on, or among so many first items, however cheap.
_ALONE, _ALONE_IN_BATCH = (0.02, 256), (0.0002, 4096)
_GROUP_SHARE = 128  # Later a group is at most this fraction of the items before it, and at most so many seconds.
_GROUP_SECONDS = 0.5
_GROUP_ITEMS = 1 << 16

_SETTLED_TOGETHER, _SMALL_FILE_BYTES = 32, 256 << 10

_END = object()


def describe(item: Item) -> str:
    return f"source item {item.position} ({brief(item.value)})"


@dataclass(eq=False)
class Draft:
    """A unit whose rows, which end at row `stop` of its writer, may not be durable yet."""

    position: int
    first: bytes
    inputs: dict[InputId, Input]
    digests: list[bytes] = field(default_factory=list)
    digest: bytes = b""
    items: int = 0
    seconds: float = 0.0
    stop: int = 0
    spans: list[Span] | None = None
    state: bytes = b""  # Of the source, after the last item.
    settled: list[Input] | None = None  # Its inputs as they are stored, if that was worked out ahead.

    def stored_inputs(self, watch: Watch) -> list[Input]:
        return watch.settle(self.inputs.values()) if self.settled is None else watch.without_outputs(self.settled)


def joint_digest(digests: list[bytes]) -> bytes:
    return UNKNOWN if UNKNOWN in digests else xxh3_128_digest(b"".join(digests))


class Computer:
    """Finished drafts gather in `drafts`. `writer.lock` guards them, since a timer may end the open group."""

    def __init__(
        self, preprocess: Callable[..., Any], writer: ShardWriter, watch: Watch, generators: list[tuple[Any, str]]
    ) -> None:
        self._preprocess, self._writer, self._watch = preprocess, writer, watch
        self._tracker, self._generators = watch.tracker, generators
        self.drafts: list[Draft] = []
        self.group: Draft | None = None
        self.rows = 0  # Added so far, those of the item in flight included.
        self.finished_rows = 0
        self._read: dict[InputId, Input] = {}
        self._owned: dict[InputId, Input] = {}
        self._in_flight: list[tuple[tuple[str, ...], dict[InputId, Input]]] = []  # Each item's names and inputs.
        self._unsettled: list[Draft] = []
        self.seconds = 0.0

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        tracker = self._tracker
        marks = [randomness.mark(generator) for generator, _ in self._generators] if self._generators else None
        tracker.recent, tracker.active = self._read, True
        started = perf_counter()
        try:
            result = function(*arguments)
        finally:
            self.seconds += perf_counter() - started
            if tracker.tested:
                tracker.end_step()
            tracker.recent, tracker.active = None, False
        if marks:
            self._check_generators(marks)
        return result

    def _check_generators(self, marks: list[Any]) -> None:
        for (generator, where), before in zip(self._generators, marks):
            if randomness.mark(generator) != before:
                raise FingerprintError(
                    f"`preprocess` advances a random generator ({where}), so each result would depend on the items "
                    "before it. Make a generator inside it with a seed for each item, or draw after the cache "
                    "with ds.iterate(transform=...)."
                )

    def call(self, item: Item) -> Any:
        """One element, already stored, or a generator for `expand`."""
        self.seconds = 0.0
        self._owned = self._watch.before_item(item.names) if item.names else {}
        self._in_flight = [(item.names, self._owned)]
        result = self._run(self._preprocess, item.value)
        if type(result) is not GeneratorType:
            self._writer.rows.add(result)
            self.rows += 1
            self._finish(item, *_ALONE)
        return result

    def expand(self, item: Item, results: Generator[Any, None, None]) -> Iterator[Any]:
        while (element := self._run(next, results, _END)) is not _END:
            self._writer.rows.add(element)
            self.rows += 1
            yield element
        self._finish(item, *_ALONE)

    def call_batch(self, items: list[Item]) -> list[Any]:
        self.seconds = 0.0
        owned = [self._watch.before_item(item.names) if item.names else {} for item in items]
        self._in_flight = [(item.names, own) for item, own in zip(items, owned)]
        results = self._run(batch_results, self._preprocess, [item.value for item in items])
        self._watch.sort(self._read, self._in_flight)
        self.seconds /= len(items)
        for item, result, self._owned in zip(items, results, owned):
            self._writer.rows.add(result)
            self.rows += 1
            self._finish(item, *_ALONE_IN_BATCH)
        return results  # type: ignore[no-any-return]

    def share_reads(self) -> None:
        """From any thread: counts what unfinished items have read so far, since others may get it from memory."""
        in_flight, read = self._in_flight, self._read.copy()
        if read and in_flight is self._in_flight:
            self._watch.sort(read, [(names, owned.copy()) for names, owned in in_flight])

    def _finish(self, item: Item, alone_seconds: float, alone_at_first: int) -> None:
        watch, read, owned = self._watch, self._read, self._owned
        if read:
            watch.sort(read, [(item.names, owned)])
        if watch.made and item.names:
            watch.presume_read(item.names, owned)
        if owned:
            watch.distrust_unopened(owned)
        position, seconds = item.position, self.seconds
        alone = seconds >= alone_seconds or position < alone_at_first or item.is_fleeting
        with self._writer.lock:
            group = self.group
            if group is None or alone or group.position + group.items != position or group.inputs != self._owned:
                self.end_group()
                group = self.group = Draft(position, item.digest, self._owned)
            # In this order, so that an interrupt between two lines leaves a group that `end_group` can reject.
            group.digests.append(item.digest)
            group.stop = self.finished_rows = self.rows
            group.state = b""
            group.seconds += seconds
            group.items = items = group.items + 1
            if alone or group.seconds > _GROUP_SECONDS or items * _GROUP_SHARE > position or items >= _GROUP_ITEMS:
                self.end_group()
        if len(self._unsettled) >= _SETTLED_TOGETHER:
            self._settle()

    def _settle(self) -> None:
        """Digests small files here. On the I/O thread, each system call would take the interpreter's lock from us."""
        with self._writer.lock:
            drafts, self._unsettled = self._unsettled, []
        with paused():
            for draft in drafts:
                if all(item.kind == FILE and item.size <= _SMALL_FILE_BYTES for item in draft.inputs.values()):
                    draft.settled = self._watch.settle(draft.inputs.values())

    def end_group(self) -> None:
        with self._writer.lock:
            group, self.group = self.group, None
            if group is not None and group.items == len(group.digests) > 0:
                group.digest, group.digests = joint_digest(group.digests), []
                self.drafts.append(group)
                if group.inputs:
                    self._unsettled.append(group)

    def take(self) -> list[Draft]:
        with self._writer.lock:
            self.end_group()
            drafts, self.drafts, self._unsettled = self.drafts, [], []
            return drafts

    def attach_state(self, position: int, state: bytes) -> None:
        """Notes where the source stood after the item at `position`."""
        with self._writer.lock:
            last = self.group or (self.drafts[-1] if self.drafts else None)
            if state and last is not None and last.position + last.items == position + 1:
                last.state = state
                if last.seconds > _GROUP_SECONDS / 4:
                    self.end_group()


def batch_results(preprocess: Callable[..., Any], values: list[Any]) -> list[Any]:
    count, returned = len(values), preprocess(values)
    is_sequence = (
        hasattr(returned, "__iter__") and not hasattr(returned, "keys") and not isinstance(returned, str | bytes)
    )
    results = list(returned) if is_sequence else []
    if len(results) != count:
        raise UsageError(
            f"With preprocess_batch, `preprocess` must return one element for each item, but for {count} items it "
            f"returned {len(results) if is_sequence else 'a ' + type(returned).__name__}."
        )
    return results
