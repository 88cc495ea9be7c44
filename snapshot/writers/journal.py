"""Records finished work as it goes, and assembles the spans of the version in source order.

Invariant: a record names only rows in shards that are already durable. Everything here that writes runs on the
shard writer's I/O thread, behind the shards.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice

from snapshot.formats import spans as span_lists
from snapshot.formats.inputs import UNTRUSTED, Input, InputId
from snapshot.formats.manifest import Unit, Work
from snapshot.formats.spans import Span
from snapshot.storage.base import Store
from snapshot.writers.claims import Claims
from snapshot.writers.compute import Computer
from snapshot.writers.drafts import Draft
from snapshot.writers.items import UNKNOWN
from snapshot.writers.ledger import WHOLE
from snapshot.writers.shards import ShardWriter
from snapshot.writers.watch import RECHECKED, Watch


class Journal:
    def __init__(self, store: Store, stems: tuple[str, str], writer: ShardWriter, watch: Watch, claims: Claims) -> None:
        """`stems` start the names of this run's records of units, and of the source's state."""
        self._store, self._writer, self._watch, self._claims = store, writer, watch, claims
        self._work_stem, self._state_stem = stems
        self.computer: Computer | None = None
        self.mark: tuple[int, bytes] | None = None  # Without `preprocess`: rows added, and the state after them.
        self.inherited: Callable[[], list[Input]] = list
        self.spans: list[Span] = []
        self.position = 0  # The source items that `spans` covers.
        self.base = 0  # Those of them that an earlier run did, where a stateful source was continued.
        self.has_records = False
        self.state_paths: list[str] = []
        self._placed: dict[int, tuple[int, list[Span], bytes]] = {}
        self._state: tuple[int, int, Span | None, bytes] | None = None
        self._arrived: list[Draft] = []
        self.units: list[Unit] = []
        self._sequence = 0
        self._listed: set[InputId | str] = set()
        self._doubted: set[InputId] = set()  # Changed since an earlier pass, and not yet read again when recorded.
        self._marked_rows = 0

    def place(self, position: int, items: int, spans: list[Span], state: bytes = b"") -> None:
        """Puts the durable result of some items into the version. Results may come in any order."""
        with self._writer.lock:
            self._placed[position] = items, spans, state
            while self.position in self._placed:
                items, spans, state = self._placed.pop(self.position)
                span_lists.extend(self.spans, spans)
                self.position += items
                if state:
                    self._state = self.position, len(self.spans), self.spans[-1] if self.spans else None, state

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
                own += self.rows_until(*mark)
            drafts, self._arrived = own + self._arrived, []
            if own:
                writer.flush()
            if computer:
                writer.later(writer.uncut, computer.drafts.rows, added)
            return writer.later(self._commit, drafts)

    def rows_until(self, rows: int, state: bytes = b"") -> list[Draft]:
        """Without `preprocess` every row is an item, and no result can be reused on its own."""
        start, self._marked_rows = self._marked_rows, max(rows, self._marked_rows)
        draft = Draft(self.base + start, UNKNOWN, {}, start, items=rows - start, stop=rows, state=state)
        return [draft] if draft.items > 0 else []

    def _commit(self, drafts: list[Draft]) -> None:
        units = []
        for draft in drafts:
            spans = self._writer.take(draft.start, draft.stop) if draft.spans is None else draft.spans
            if spans is None:
                break
            self.place(draft.position, draft.items, spans, draft.state)
            if draft.first != UNKNOWN:
                inputs = draft.stored_inputs(self._watch)
                units.append(Unit(draft.first, draft.digest, draft.items, draft.seconds, spans, inputs))
        if units:
            self.units += units
            self._write(f"{self._work_stem}.{self._sequence}.work", self._work(units))
            self._sequence += 1
        self._claims.recorded([(draft.position, draft.position + draft.items) for draft in drafts])
        self._claims.release_finished()
        self._save_state()

    def _work(self, units: list[Unit], final: bool = False) -> Work:
        watch, listed = self._watch, self._listed
        inherited = {item.identity: item for item in self.inherited()}
        self._doubted.update(key for key, item in inherited.items() if item.size == UNTRUSTED)
        shared = watch.shared.copy() | inherited
        # One that was listed, and has changed since, ends the trust in this run's records from here on.
        first = islice((item for key, item in shared.items() if key in listed), RECHECKED)
        again = watch.settle([*first, *(shared[key] for key in watch.tracker.rewritten.copy() & shared.keys())])
        shared, loose = ({k: v for k, v in inputs.items() if k not in listed} for inputs in (shared, watch.loose))
        shared |= {item.identity: item for item in again if item.size == UNTRUSTED}
        outputs = sorted(watch.tracker.outputs.copy() - listed)
        listed.update(shared, outputs)
        loose = {} if self._sequence and not final else loose
        return Work(units, watch.settle(shared.values()), watch.settle(loose.values(), final), outputs)

    def _write(self, path: str, work: Work) -> None:
        self._store.write(path, [work.to_bytes()])
        self.has_records = True

    def _save_state(self) -> None:
        with self._writer.lock:
            found, self._state = self._state, None
            if found is None:
                return
            position, count, last, state = found
            spans = self.spans[: count - 1] + [last] if last else []  # The last span may have grown since.
        inputs = self._watch.everything(final=False)
        work = Work(
            [Unit(UNKNOWN, UNKNOWN, position, 0.0, spans, [])],
            inputs,
            [],
            sorted(self._watch.tracker.outputs.copy()),
            state,
        )
        path = f"{self._state_stem}.{position}.state"
        self._write(path, work)
        self.drop_states(keep=path)
        self.state_paths = [path]

    def drop_states(self, keep: str = "") -> None:
        for path in self.state_paths:
            if path != keep:
                with suppress(OSError):
                    self._store.remove(path)

    def finish(self, rows: int) -> None:
        """Makes everything durable. `rows` were added without `preprocess`."""
        with self._writer.lock:
            self.mark = None if self.computer else (rows, b"")
            self.flush()

    def lift_doubts(self) -> None:
        """At the end of an unfinished pass: its records hold after all, if it did read those files again."""
        if self._doubted and self._doubted <= self._watch.tracker.read:
            self.consolidate()

    def consolidate(self) -> None:
        """Replaces this run's records by one."""
        if self._sequence:
            self._listed.clear()
            self._doubted.clear()
            self._write(f"{self._work_stem}.{WHOLE}.work", self._work(self.units, final=True))
            for number in range(self._sequence):
                with suppress(OSError):
                    self._store.remove(f"{self._work_stem}.{number}.work")
