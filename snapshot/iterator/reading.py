"""The reading that a position drives: it finds the view, gives the steps that follow, and saves and loads states."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from snapshot.iterator import checks
from snapshot.iterator.dealing.by_length import PlannedEpochs
from snapshot.iterator.dealing.by_parts import StreamedEpochs
from snapshot.iterator.dealing.by_share import SharedEpochs
from snapshot.iterator.dealing.epochs import Epochs, Step, UnreadBatch
from snapshot.iterator.first_pass import FirstPass
from snapshot.iterator.options import Options
from snapshot.iterator.position import EpochStart, Position
from snapshot.iterator.state import State
from snapshot.keys.key import ALGORITHM
from snapshot.provider.base import Fresh, Provider
from snapshot.provider.stored import stored_under
from snapshot.readers.catalog import Version
from snapshot.views.base import View
from snapshot.views.derived.streams import parts_of_mix
from snapshot.views.reader import RowReader


def _facts_of(version: Version) -> dict[str, Any]:
    key, count = version.manifest.identity.key, version.manifest.spans.count
    return {"key": key, "version": version.id, "elements": count, "path": version.store.where(version.home)}


def _is_same(a: View, b: View) -> bool:
    return (a.count, a.identity) == (b.count, b.identity)


class Reading:
    """`steps` reads on from `position` without moving it. The caller moves it as each element or batch is used."""

    def __init__(self, provider: Provider, options: Options, runs_on: bool) -> None:
        """A caller that `runs_on` goes from one epoch into the next without waiting for other ranks."""
        self._provider, self.options = provider, options
        has_equal_steps = options.world_size == 1 or options.equal_ranks or options.is_planned or options.is_by_parts
        self._may_drift = runs_on and not has_equal_steps
        self.position = Position.first(options)
        self.first_pass = FirstPass(options, is_stored=provider.mode != "passthrough")
        self._view: View | None = None  # Once found, it serves every epoch until `renew`.
        self._reader: RowReader | None = None
        self._epochs: Epochs | None = None
        self.consumed_digest: int | None = None  # In a first pass that has been read further than it is consumed.
        self._was_read = False  # Whether the view has been, since the last `renew`.

    def next_epoch(self) -> None:
        position = self.position
        if self.options.is_by_parts:
            self._mark_stream(position.epoch + 1, is_given_up=not self.is_at_end_of_epoch())
        if position.by_first_axis:
            self._epochs = None
        position.next_epoch()
        self.first_pass.rewind(0)
        if self._view is not None and self._view.is_unfinished:
            self._use_if_same(self._provider.current())

    def _use_if_same(self, view: View | None) -> None:
        """A lazy dataset is read faster once it is finished."""
        if view is not None and self._view is not None and _is_same(view, self._view):
            self._view, self._reader = view, None

    def _mark_stream(self, epoch: int, is_given_up: bool) -> None:
        """The epoch begins where the stream stands, or after one that was given up, with what has never been read."""
        position, epochs = self.position, self.epochs()
        assert isinstance(epochs, StreamedEpochs)
        place, position.stream = epochs.place(position), epochs.stream(position)
        position.furthest = max(position.furthest, place)
        position.mark = EpochStart(epoch, position.furthest if is_given_up else place)

    def begin_epoch_here(self, epoch: int) -> None:
        """Only for a stream."""
        self._mark_stream(epoch, is_given_up=False)
        self.position.next_epoch()
        self.position.epoch = epoch

    def go_to_epoch(self, epoch: int) -> None:
        """To its start."""
        if epoch == self.position.epoch + 1 and not self.position.is_epoch_untouched:
            self.next_epoch()  # A stream loses nothing of an epoch that is given up.
        left = self.position
        if left.by_first_axis:
            self._epochs = None
        first = Position.first(self.options)
        self.position = replace(first, epoch=epoch, stream=left.stream, mark=left.mark, furthest=left.furthest)
        self.first_pass.rewind(0)

    def for_rank(self, rank: int, world_size: int) -> "Reading":
        """One that stands where this does. Neither may run on from one epoch into the next."""
        other = Reading(self._provider, replace(self.options, rank=rank, world_size=world_size), runs_on=False)
        if self.position.is_epoch_untouched:
            other.position = replace(self.position, origin=other.position.origin)
        else:
            other.use(self.view())
            other.load(self.state())
        return other

    def use(self, view: View) -> None:
        """Reads this view from now on, unless the epoch was begun on other elements."""
        if view is self._view:
            return
        if not self.position.is_epoch_untouched:
            if self._view is None:
                checks.check_prefix(view, self.position.consumed, self.consumed_digest or self.first_pass.digest)
            elif not _is_same(view, self._view):
                return
        self._view, self._reader = view, None

    def renew(self) -> None:
        """Before an epoch that is a pass of its own: lets go of a view that the dataset would no longer give."""
        if self._view is not None and self.position.is_epoch_untouched:
            keeps_scratch = self._provider.mode == "passthrough" and (not self._was_read or self._provider.runs_once)
            view, self._was_read = self._view if keeps_scratch else self._provider.current(self._view), False
            if view is not self._view:
                self._view, self._reader = view, None
                self.first_pass.forget_data()
            if self.has_functions:  # What they read may have changed, and with it the lengths.
                self._epochs = None

    def release(self) -> None:
        """Frees the buffer."""
        self._reader = None

    def view(self) -> View:
        """Finishes the snapshot if need be."""
        if self._view is None:
            self.first_pass.run_to_end()
            is_written = self.first_pass.has_run and self._provider.mode == "write"
            self._view = (self._provider.current() if is_written else None) or self.readable_view()
        return self._view

    def readable_view(self) -> View:
        """The dataset's as it is now, finished as far as the options need."""
        return self._provider.finished() if self.options.needs_elements else self._provider.indexable()

    @property
    def has_functions(self) -> bool:
        """Whether reading the view runs the user's code."""
        return self._view is not None and bool(self._view.functions)

    def epochs(self) -> Epochs:
        view = self.view()
        if self._epochs is None or self._epochs.view is not view:
            self._epochs = self._epochs_of(view, self.position)
        return self._epochs

    def _epochs_of(self, view: View, position: Position) -> Epochs:
        if self.options.is_planned:
            return PlannedEpochs(self._provider, view, self.options, position.by_first_axis)
        if self.options.is_by_parts:
            return StreamedEpochs(view, self.options)
        return SharedEpochs(view, self.options)

    def numbered_view(self) -> View:
        """The one in which `numbers` are looked up."""
        return self.epochs().numbered_view(self.position)

    def steps(self, size: int | None) -> Generator[Step, None, None]:
        """The rest of this epoch. A step holds one or more batches of `size`, or without one any number of rows."""
        position, first_pass, consumed = self.position, self.first_pass, self.position.consumed
        may_stream = not (self.options.needs_count or position.earlier_stages or self._provider.is_lazy)
        if self._view is None and may_stream:
            begun = (self._provider.current() if first_pass.has_run else None) or self._provider.start()
            if isinstance(begun, Fresh):
                if (reached := (yield from first_pass.steps(begun, position.epoch, consumed, size))) is None:
                    return
                consumed, begun = reached, self.view()
            checks.check_prefix(begun, consumed, first_pass.digest)
            self._view = begun
        yield from self._replayed(consumed, size)

    def is_at_end_of_epoch(self) -> bool:
        return next(self.epochs().batches(self.position), None) is None

    def numbers(self) -> Iterator[UnreadBatch]:
        """The rest of this epoch."""
        self._was_read = True
        self.view().note_use()
        return self.epochs().batches(replace(self.position))

    def _replayed(self, consumed: int, size: int | None) -> Generator[Step, None, None]:
        view, self._was_read = self.view(), True

        def read_on() -> Generator[Step, None, None]:
            nonlocal consumed
            view.note_use()
            reader, numbered = self._reader, self.numbered_view()
            if reader is None or reader.view is not numbered:
                reader = RowReader(numbered, self.options.buffer_bytes)
            self._reader = None  # Reads that are cut off would leave its memory half filled.
            with closing(self.epochs().steps(reader, self.position, consumed, size)) as steps:
                for step in steps:
                    consumed = step.consumed
                    yield step
            self._reader = reader

        yield from view.repairing_pass(read_on)

    def snapshots(self) -> list[dict[str, Any]]:
        """Those that it reads, for a checkpoint. One that is not finished has no version."""
        view = self._view
        if view is None and not self.first_pass.has_run:
            view = self._provider.current()
        versions = [opened.version for opened in view.versions] if view else []
        found = []
        for provider in stored_under(self._provider):
            facts: dict[str, Any] = {"name": provider.name, "key": None, "version": None, "elements": None}
            facts["path"] = provider.store.where()
            own = [each for each in versions if each.store.root == provider.store.root]
            found += [facts | _facts_of(version) for version in own] or [facts]
        return list({facts["path"]: facts for facts in found}.values())

    def state(self) -> State:
        options, position = self.options, self.position
        state = State(
            shuffle=options.shuffle,
            seed=options.seed,
            buffer_bytes=options.buffer_bytes,
            epoch=position.epoch,
            stages=[*map(list, position.earlier_stages), [options.world_size, position.consumed]],
            elements=None,
            digest=0,
        )
        if options.is_by_parts and isinstance(epochs := self.epochs(), StreamedEpochs):
            state.stream, state.place = epochs.stream(position), epochs.place(position)
            state.stages = [[1, position.taken_earlier + position.consumed * options.world_size]]
        if self._view is None and not self._provider.is_lazy:
            return self._state_of_first_pass(state)
        view = self._view or self._provider.indexable()
        state.elements, state.digest = view.count, view.identity
        if self._provider.is_lazy:
            state.key = f"{ALGORITHM}:"
        state.drifts = position.drifts if position.others_have_begun_epoch else []
        state.plan = options.plan_words if position.is_epoch_untouched else self.epochs().plan_words
        if self._may_drift and (drift := position.drift(options, view.count)) is not None:
            state.epoch, state.stages = drift.epoch, [[options.world_size, 0]]
            state.drifts = [*position.drifts, drift]
        return state

    def _state_of_first_pass(self, state: State) -> State:
        first_pass = self.first_pass
        key = first_pass.key
        if key is None and self._provider.mode != "write" and (view := self._provider.current()) is not None:
            first_pass.whole, key = (view.count, view.digest), self._provider.key(view)
        elif key is None:
            key = first_pass.key = self._provider.key()
        if first_pass.whole is not None and not self.position.consumed:
            state.elements, state.digest = first_pass.whole
            return state
        digest = first_pass.digest if self.consumed_digest is None else self.consumed_digest
        return replace(state, digest=digest, key=f"{ALGORITHM}:{key}")

    def load(self, state: State) -> None:
        """Changes nothing if it raises."""
        checks.check_order(state, self.options)
        view, epochs = self._view, None
        if state.stream is not None:
            view = view or self.readable_view()
            checks.check_parts(state.stream.parts_at(state.place), parts_of_mix(view))
        elif state.elements is not None:
            view = view or self.readable_view()
            if view.is_unfinished and not state.is_by_keys:
                view = self._provider.finished()
            checks.check_data(state, self.options, view, self._provider)
            if state.has_begun:
                epochs = self._epochs_of(view, Position.of(state, self.options, self._may_drift))
                checks.check_lengths(state, epochs)
        else:
            if state.consumed and (self._provider.is_lazy or (view is None and self.options.needs_count)):
                view = self._provider.finished()
            elif view is None and self._provider.mode != "write":
                view = self._provider.current()
            checks.check_key(state, self._provider, view)
            if view is not None:
                checks.check_prefix(view, state.consumed, state.digest)
        self._view, self._epochs = view, epochs
        self.position = Position.of(state, self.options, self._may_drift)
        self.first_pass.forget_data()
        self.first_pass.rewind(state.digest if state.elements is None else 0)
