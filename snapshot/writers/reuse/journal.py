"""Records finished work as it goes, and assembles the spans of the version in source order.

Invariant: a record names only rows in shards that are already durable. Everything here that writes runs on the
shard writer's I/O thread, behind the shards.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from snapshot.formats import spans as span_lists
from snapshot.formats.manifest import Failure, Landmark, Unit, Work
from snapshot.formats.spans import Span
from snapshot.inputs.recording.reports import RecordWriter
from snapshot.storage.base import Store
from snapshot.storage.layout import WHOLE, BuildPaths
from snapshot.writers.pipeline.computer import Computer
from snapshot.writers.pipeline.drafts import Draft, settle_inputs
from snapshot.writers.pipeline.feeding.items import UNKNOWN
from snapshot.writers.reuse.whole_files import WholeFiles
from snapshot.writers.shards.writer import ShardWriter

_MOST_LANDMARKS = 512  # They are read whenever a snapshot is opened.


class Landmarks(list[Landmark]):
    """Evenly spaced units of a version."""

    def __init__(self) -> None:
        self._units = self._elements = 0
        self._spacing = 1

    def add(self, position: int, items: int, spans: list[Span]) -> None:
        elements = sum(span.rows for span in spans)
        if not self._units % self._spacing:
            self.append(Landmark(position, items, self._elements, elements))
            if len(self) > _MOST_LANDMARKS:
                del self[1::2]
                self._spacing *= 2
        self._units, self._elements = self._units + 1, self._elements + elements


def _unit_of(draft: Draft, spans: list[Span]) -> Unit:
    return Unit(
        first=draft.first,
        digest=draft.digest,
        items=draft.items,
        seconds=draft.seconds,
        spans=spans,
        inputs=draft.settled or [],
        failure=draft.failure,
        transition=draft.transition,
        batch=draft.batch,
        skipped=draft.skipped,
    )


class Placed(NamedTuple):
    """The durable result of some items."""

    items: int
    spans: list[Span]
    failures: list[Failure]  # With their positions in the source.
    source_state: bytes = b""  # After them.
    steady_state: bytes | None = None  # That of `preprocess`, if they left it alone and have no inputs of their own.


class Journal:
    def __init__(
        self,
        store: Store,
        paths: BuildPaths,
        writer: ShardWriter,
        records: RecordWriter,
        on_recorded: Callable[[list[tuple[int, int]]], None],
    ) -> None:
        """`on_recorded` gets the ranges of source positions whose results others can now find."""
        self._store, self._paths, self._writer, self._records = store, paths, writer, records
        self._on_recorded = on_recorded
        self.computer: Computer | None = None  # With `preprocess`: the source of drafts.
        self.mark: tuple[int, bytes] | None = None  # Without it: rows added, and the source's state after them.
        self.first_rows: dict[int, int] = {}  # The feed's.
        self.whole_files: WholeFiles | None = None
        self.spans: list[Span] = []
        self.landmarks = Landmarks()
        self.failures: list[Failure] = []
        self.doubted: list[range] = []  # Positions whose results must not be reused. Others add to it.
        self._doubts_applied = 0
        self._written: list[tuple[Work, list[int]]] = []  # Each record, with the positions of its units.
        self._has_carried_state = False  # Then a later build cannot leave out the first items.
        self.position = 0  # The source items that `spans` covers.
        self.has_records = self.has_computed = False
        self.is_doubted = False  # Set it when results may have been recorded that the key does not describe.
        self.continued_at = 0  # The items that an earlier build did, where a stateful source was continued.
        self._state_paths: list[str] = []
        self._placed: dict[int, Placed] = {}
        self._state: tuple[int, int, Span | None, bytes] | None = None
        self._arrived: list[Draft] = []
        self._marked_rows = 0

    def continue_from(self, path: str, done: Unit) -> None:
        """Takes over what an earlier build of a stateful source has done, and its record at `path`."""
        self.place(0, Placed(done.items, done.spans, []))
        self.continued_at, self._state_paths = done.items, [path]

    def failures_of(self, position: int, result: Unit | Draft) -> list[Failure]:
        """With their positions among the rows of the source."""
        first = self.first_rows.pop(position, position)
        if result.failure is not None:
            return [result.failure._replace(position=first)]
        return [failure._replace(position=first + failure.position) for failure in result.skipped]

    def place(self, position: int, result: Placed) -> None:
        """Puts it into the version. Results may come in any order."""
        with self._writer.lock:
            self.failures += result.failures
            self._placed[position] = result
            while self.position in self._placed:
                items, spans, failures, source_state, steady_state = self._placed.pop(self.position)
                span_lists.extend(self.spans, spans)
                self.landmarks.add(self.position, items, spans)
                if self.whole_files is not None:
                    self.whole_files.add(self.position, items, spans, failures, steady_state)
                self.position += items
                if source_state:
                    self._state = self.position, len(self.spans), self.spans[-1] if self.spans else None, source_state

    def receive(self, drafts: list[Draft]) -> None:
        """From any thread: drafts whose rows a worker has made durable."""
        with self._writer.lock:
            self._arrived += drafts

    @property
    def has_news(self) -> bool:
        computer = self.computer
        return bool(self._arrived or self.mark or (computer and computer.drafts))

    def flush(self) -> Future[None]:
        writer, computer = self._writer, self.computer
        with writer.lock:
            added = computer.rows if computer else 0  # Read first: no item that is still to come ends before this.
            own = computer.drafts.take() if computer else []
            if (mark := self.mark) is not None:
                self.mark = None
                own += self._rows_until(*mark)
            drafts, self._arrived = own + self._arrived, []
            if own:
                writer.flush()
            if computer:
                writer.later(writer.uncut, computer.drafts.rows, added)
            return writer.later(self._commit, drafts)

    def _rows_until(self, rows: int, state: bytes = b"") -> list[Draft]:
        """Without `preprocess` every row is an item, and no result can be reused on its own."""
        start, self._marked_rows = self._marked_rows, max(rows, self._marked_rows)
        draft = Draft(self.continued_at + start, UNKNOWN, {}, start, items=rows - start, stop=rows, state=state)
        return [draft] if draft.items > 0 else []

    def _commit(self, drafts: list[Draft]) -> None:
        self._withdraw_doubted()
        units, positions = [], []
        settle_inputs(drafts, self._records.recorder)
        for draft in drafts:
            spans = self._writer.take(draft.start, draft.stop) if draft.spans is None else draft.spans
            if spans is None:
                break
            failures, steady_state = (
                self.failures_of(draft.position, draft),
                None if draft.inputs else draft.steady_state,
            )
            self.place(draft.position, Placed(draft.items, spans, failures, draft.state, steady_state))
            self.has_computed = True
            self._has_carried_state |= draft.transition is not None
            if draft.first != UNKNOWN and not self.is_doubted and not self._is_in_doubt(draft.position, draft.items):
                units.append(_unit_of(draft, spans))
                positions.append(draft.position)
        if units:
            record = self._records.next_record(units)
            self._write(self._paths.record(len(self._written)), record)
            self._written.append((record, positions))
        self._on_recorded([(draft.position, draft.position + draft.items) for draft in drafts])
        self._save_state()

    @property
    def units(self) -> list[Unit]:
        """Those that this build has computed and recorded."""
        return [unit for record, _ in self._written for unit in record.units]

    def records_from(self, number: int) -> list[Work]:
        """Those that this build has written, without the first so many."""
        return [record for record, _ in self._written[number:]]

    def _is_in_doubt(self, position: int, items: int) -> bool:
        return any(position < doubted.stop and doubted.start < position + items for doubted in self.doubted)

    def _withdraw_doubted(self) -> None:
        """Takes the units out of their records that have come into doubt since."""
        if self._doubts_applied == len(self.doubted):
            return
        self._doubts_applied, self._has_carried_state = len(self.doubted), True
        self.drop_states()
        for number, (record, positions) in enumerate(self._written):
            kept = [(unit, at) for unit, at in zip(record.units, positions) if not self._is_in_doubt(at, unit.items)]
            if len(kept) < len(positions):
                record.units, positions[:] = [unit for unit, _ in kept], [at for _, at in kept]
                self._write(self._paths.record(number), record)

    def _write(self, path: str, work: Work) -> None:
        self._store.write(path, [work.to_bytes()])
        self.has_records = True

    def _save_state(self) -> None:
        with self._writer.lock:
            found, self._state = self._state, None
            if (
                found is None or self.is_doubted or self._has_carried_state or self.failures
            ):  # It could not tell of gaps.
                return
            position, count, last, state = found
            spans = self.spans[: count - 1] + [last] if last else []  # The last span may have grown since.
        path = self._paths.state_record(position)
        self._write(path, self._records.state_record(Unit(UNKNOWN, UNKNOWN, position, 0.0, spans, []), state))
        self.drop_states(keep=path)
        self._state_paths = [path]

    def drop_states(self, keep: str = "") -> None:
        for path in self._state_paths:
            if path != keep:
                with suppress(OSError):
                    self._store.remove(path)

    def finish(self, rows: int) -> None:
        """Makes everything durable. `rows` were added without `preprocess`."""
        with self._writer.lock:
            self.mark = None if self.computer else (rows, b"")
            self.flush()

    def withdraw_if_doubted(self) -> None:
        if self.is_doubted:
            self._writer.last(self._remove_records)

    def _remove_records(self) -> None:
        self.drop_states()
        for number in (*range(len(self._written)), WHOLE):
            with suppress(OSError):
                self._store.remove(self._paths.record(number))
        self._written, self.has_records = [], False

    def lift_doubts(self) -> None:
        """At the end of an unfinished pass: its records hold after all, if it did read those files again."""
        if self._records.doubts_are_lifted:
            self.whole_files = None
            self.consolidate()

    def consolidate(self) -> None:
        """Replaces this build's records by one."""
        is_sound = not self.is_doubted and not self.doubted
        files = self.whole_files.units(self._records.recorder) if self.whole_files and is_sound else []
        if self._written or files:
            self._write(self._paths.record(WHOLE), self._records.whole_record(self.units + files))
            for number in range(len(self._written)):
                with suppress(OSError):
                    self._store.remove(self._paths.record(number))
