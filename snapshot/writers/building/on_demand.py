"""A build that computes the items that are asked for, in any order. It writes shards and records, and no manifest."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from time import monotonic
from types import GeneratorType
from typing import Any, NamedTuple

from snapshot._process import held
from snapshot.formats.blocks.block import Tally
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.inputs import Input
from snapshot.formats.values.limits import Refusal
from snapshot.inputs.activity import paused
from snapshot.keys.walk.upstream import Upstream
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.lease import Lease
from snapshot.writers.building import side_effects
from snapshot.writers.building.build import BaseBuild
from snapshot.writers.building.edit_watch import EditWatch
from snapshot.writers.building.request import Request
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.computer import Computer
from snapshot.writers.pipeline.failures import refusal_of
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item, ItemHasher
from snapshot.writers.pipeline.feeding.source import iterable_of
from snapshot.writers.pipeline.overlapping.overlap import Overlap, Slot
from snapshot.writers.pipeline.states import under
from snapshot.writers.reuse.by_index import ByIndex, StoredRow, not_one_element
from snapshot.writers.sharing.claims import EVERYTHING, Claims

_IDLE_SECONDS = 2.0  # After so long without a call, the program is no longer observed.
# It looks for other processes' results at most so often, and for this share of the time.
_LOOK_SECONDS, _LOOK_SHARE = 0.1, 0.02
_PUBLISHING = "f"  # As the stream of a claim. Those of sources have twelve digits.


class _Fresh(NamedTuple):
    """A result of the last request that computed anything."""

    columns: Columns
    inputs: list[Input]


class OnDemandBuild(BaseBuild):
    """Hold `lock` for every call."""

    def __init__(self, request: Request, lock: threading.RLock) -> None:
        super().__init__(request)
        recipe, recorder = request.recipe, self._recorder
        self.fingerprint, self._lock, self._first_marks = request.fingerprint, lock, []
        self.state = CarriedState(recipe, request.fingerprint)
        self._computer = Computer(recipe, self._writer, recorder, self.state, on_skipped=lambda *_: None)
        self._computer.drafts.keep_apart()
        self._journal.computer, self._journal.doubted = self._computer, self.state.doubted
        self._watchers = list(recorder.imports.watchers)
        self._edits = EditWatch(recorder, self._changes, self.state)
        self._hasher = ItemHasher(request.fingerprint, recorder.note_item_code)
        self._is_storing = self._is_observing = self._has_computed = False
        self._used_at = self._look_due = 0.0
        self._tally = Tally(request.format.allow_pickle)
        self._fresh: dict[bytes, _Fresh] = {}
        self._unrecorded: set[bytes] = set()  # The digests of results that no record names yet.
        self._records_taken = self._blind_spots_reported = 0
        self._ledger.read_all()
        recorder.watch_pipeline(recipe)
        try:
            source = recipe.source_to_run(request.fingerprint)
            self._source: Any = self._of_source(source, iterable_of, source, True)
            self.count: int = self._of_source(self._source, len, self._source)
        except BaseException:
            self.end()
            raise
        self._changes.hand_over()
        self.by_index = ByIndex(self._ledger, self._item_at, self.count)

    def _of_source(self, source: Any, function: Any, *arguments: Any) -> Any:
        """A result is stored under its item's value, so another dataset may compute that item on demand too."""
        if type(source) in (list, tuple, range) or isinstance(source, Upstream):
            return function(*arguments)
        self._observe()
        return self._recorder.step(function, *arguments)

    def _item_at(self, position: int) -> Item:
        value = self._of_source(self._source, self._source.__getitem__, position)
        digest, names = self._hasher.item(value)
        return Item(position, self._computer.copy_of(value), digest, names)

    def _observe(self) -> None:
        self._used_at = monotonic()
        if not self._is_storing:
            self._is_storing = True
            self._start_storing(shares_items=False)
        if self._is_observing:
            self._recorder.threads.begin(owns_thread=False)
            return
        self._is_observing, self._recorder.imports.watchers[:] = True, self._watchers
        self._recorder.note_held_properties()
        self._recorder.start()

    def _chores(self) -> None:
        super()._chores()
        if self._is_observing and monotonic() - self._used_at > _IDLE_SECONDS and self._lock.acquire(blocking=False):
            try:
                self._is_observing = False
                self._recorder.stop()
            finally:
                self._lock.release()

    def is_outdated(self) -> bool:
        return self._is_closed or self._edits.is_outdated(is_thorough=True)

    @property
    def is_usable(self) -> bool:
        """Not in a forked child."""
        return not self._is_disowned and not self._is_closed

    def look_for_results(self, is_urgent: bool = False) -> None:
        """Takes in what has been recorded since the last look, here and elsewhere."""
        for record in self._journal.records_from(self._records_taken):
            self._records_taken += 1
            self._unrecorded.difference_update(unit.first for unit in record.units)
            with paused():
                self._ledger.take_in_own(record.units)
        if is_urgent or monotonic() >= self._look_due:
            started = monotonic()
            self._health.attempt(self._claims.look)
            self._look_due = started + min(max((monotonic() - started) / _LOOK_SHARE, _LOOK_SECONDS), 1.0)

    def elements_at(self, positions: list[int]) -> list[Any] | None:
        """None if the pipeline or an input has changed, which takes a new build."""
        if self._changes.has_been_edited():
            return None
        self.look_for_results()
        items = [self._item_at(position) for position in dict.fromkeys(positions)]
        self._request.reader.resolver.include(self._hasher.classes)
        found = {item.position: columns for item in items if (columns := self._stored(item)) is not None}
        missing = [item for item in items if item.position not in found]
        if missing and not self._has_computed:
            self._edits.check_before_first_call()
        if self._edits.is_outdated() or any(map(self._has_outdated_inputs, missing)):
            return None
        if missing:
            found |= self._compute(missing)
        resolver = self._request.reader.resolver
        return [next(iter(found[position].copied().elements(resolver))) for position in positions]

    def _stored(self, item: Item) -> Columns | None:
        digest = under(self.state.digest, item.digest)
        if (fresh := self._fresh.get(digest)) is not None:
            return None if self._edits.have_changed(fresh.inputs) else fresh.columns
        if digest in self._unrecorded:
            self.record()
        return self._health.attempt(lambda: self._columns(self.by_index.find(item, self.state.digest)))

    def _columns(self, row: StoredRow | None) -> Columns | None:
        return row and self._request.reader.cached(row.span).select(slice(row.offset, row.offset + 1)).copied()

    def _has_outdated_inputs(self, item: Item) -> bool:
        """Whether this build has seen one of its files as it was before an edit."""
        digest, seen = under(self.state.digest, item.digest), self._recorder.findings.seen
        inputs = [each for known in self._ledger.units.get(digest, ()) for each in known.unit.inputs]
        inputs += self._fresh[digest].inputs if digest in self._fresh else []
        return self._edits.have_changed([seen[each.identity] for each in inputs if each.identity in seen])

    def record(self) -> None:
        """Makes the results so far durable."""
        if self._unrecorded:
            self._record_now()
            self.look_for_results()
            self._unrecorded.clear()

    def record_for(self, store: Store) -> None:
        if self._unrecorded and store.root == self._store.root and self._lock.acquire(blocking=False):
            try:
                if not self._recorder.threads.is_busy:
                    self._edits.is_outdated(is_thorough=True)  # That withdraws what an edit may have spoiled.
                    self._journal.flush().result()
            finally:
                self._lock.release()

    def _compute(self, items: list[Item]) -> dict[int, Columns]:
        self._observe()
        recipe, before, marks = self._request.recipe, self.state.digest, self._draws.marks()
        if not self._has_computed:
            self._first_item = side_effects.FirstItem(self._hasher, [items[0].value])
        inputs = self._computer.inputs = {}
        self._edits.before_calls()
        try:
            elements = self._overlapping(items) if recipe.concurrency > 1 else self._one_by_one(items)
            results = {item.position: columns for item, columns in zip(items, self._copies(elements))}
        finally:
            self._unrecorded.update(under(before, item.digest) for item in items if item.position in inputs)
            self._draws.note(marks, is_exact=recipe.concurrency == 1)
            self._after_calls(list(inputs))
        self._fresh = {
            under(before, item.digest): _Fresh(results[item.position], list(inputs[item.position].values()))
            for item in items
        }
        self._fresh.pop(UNKNOWN, None)
        self._unrecorded.discard(UNKNOWN)
        return results

    def _after_calls(self, positions: list[int]) -> None:
        self._draws.note_unseeded()
        if not self._has_computed:
            self._has_computed = True
            self._after_look()
        self._edits.after_calls(positions)
        if len(self._recorder.blind_spots) > self._blind_spots_reported:
            self._blind_spots_reported = len(self._recorder.blind_spots)
            self._report_blind_spots(self._recorder.blind_spots)
        self._used_at = monotonic()

    def _batches(self, items: list[Item]) -> list[list[Item]]:
        size = self._request.recipe.batch or 1
        return [items[start : start + size] for start in range(0, len(items), size)]

    def _copies(self, elements: Iterator[Any]) -> list[Columns]:
        """One for each element, made before the next is asked for. The first reading then gives what later ones do."""
        blocks = self._tally.kept = []
        try:
            for element in elements:
                self._tally.add(element)
        finally:
            self._tally.result()
        return [block.select(slice(row, row + 1)) for block in blocks for row in range(block.rows)]

    def _one_by_one(self, items: list[Item]) -> Iterator[Any]:
        computer = self._computer
        for batch in self._batches(items):
            try:
                elements = computer.call_batch(batch) if computer.has_batches else [computer.call(batch[0])]
            except Refusal as refusal:
                raise refusal_of(refusal, batch[0], f"element {batch[0].position}") from None
            if type(elements[0]) is GeneratorType:
                raise not_one_element("`preprocess` returned a generator")
            yield from elements

    def _overlapping(self, items: list[Item]) -> Iterator[Any]:
        slots = {item.position: Slot(item) for item in items}
        with closing(Overlap(self._computer, self._recorder, self._request.recipe.concurrency)) as overlap:
            for batch in self._batches(items):
                overlap.start([slots[item.position] for item in batch])
            while not overlap.wait(lambda: overlap.is_idle or overlap.failed is not None):
                pass
            if overlap.failed is not None:
                overlap.raise_error_of(overlap.failed)
        if any(len(slot.elements) != 1 for slot in slots.values()):
            raise not_one_element("`preprocess` has yielded several, or none")
        return (slot.elements[0] for slot in slots.values())

    def has_all(self, is_urgent: bool) -> bool:
        """Whether every item has a result by now."""
        known = len(self._ledger.units) + len(self._ledger.changers) + len(self._unrecorded)
        if self._health.has_failed or (self.count and not known):
            return False
        is_of_a_dataset = isinstance(self._source, Upstream)
        if is_of_a_dataset and known < self.count and not (is_urgent and self._source.complete):
            return False  # To look at its items might compute them.
        return self.by_index.has_all(lambda item: under(self.state.digest, item.digest) in self._unrecorded)

    @contextmanager
    def turn_to_publish(self) -> Iterator[bool]:
        """False while another process has it."""
        paths = self._paths._replace(id=layout.new_version())
        with ExitStack() as resources:
            with paused():
                resources.enter_context(closing(Lease(self._store, paths.lease)))
                claims = resources.enter_context(
                    closing(Claims(self._store, paths.work_folder, paths.id, lambda _: True))
                )
                claims.stream, has_claim = _PUBLISHING, False
                claims.look()
                while not has_claim and claims.rival(0) is None:
                    has_claim = claims.take(0, EVERYTHING) is not None
            yield has_claim

    def stop_storing(self) -> None:
        self._health.give_up("its state keeps changing")

    def end(self) -> None:
        if not self._is_storing or not self.is_usable:
            self._is_closed = True
            return
        try:
            self._recorder.stop()
            if self._has_computed:
                self._edits.is_outdated(is_thorough=True)  # That withdraws what an edit may have spoiled.
                self._changes.conclude(was_dropped=True)
                is_sound = side_effects.note_with_items(self._recorder, self._changes, self.state.changes, self.count)
                self._journal.is_doubted |= not is_sound
            self._journal.flush()
            self._writer.later(self._journal.consolidate)
        finally:
            self.close()
            held.builders.discard(self)

    def end_soon(self) -> None:
        """For a finalizer, which must not wait."""
        self._timer.end_with(self.end)
