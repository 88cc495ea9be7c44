"""What runs in a worker: `preprocess` over some items, written straight to shards. Only metadata goes back."""

import pickle
import time
import traceback
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from types import GeneratorType
from typing import NamedTuple

from snapshot.errors import SnapshotError
from snapshot.formats.values.limits import Refusal
from snapshot.inputs.activity import paused
from snapshot.inputs.recording.reports import WorkerReport, WorkerReporter
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.pipeline.computer import Computer
from snapshot.writers.pipeline.drafts import Draft, settle_inputs
from snapshot.writers.pipeline.draws import Draws
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.feeding.record_feed import with_values
from snapshot.writers.pipeline.overlapping.overlap import Overlap, Slot
from snapshot.writers.pipeline.states import StateChanges
from snapshot.writers.shards.health import Health
from snapshot.writers.shards.writer import ShardWriter
from snapshot.writers.workers import shipping
from snapshot.writers.workers.setup import Setup, take_up

_LOOK_SECONDS = 0.2


class Assignment(NamedTuple):
    token: str
    attempt: int  # Also keeps a scheduler from taking two jobs for one.
    items: bytes  # Pickled.
    seconds: float  # After which it returns what it has.


@dataclass
class Stop:
    """An error that ends the build."""

    error: bytes
    text: str
    position: int
    row: int
    route: list[str] | None  # Of a value that cannot be stored.


@dataclass
class Outcome:
    drafts: list[Draft] = field(default_factory=list)
    inputs: WorkerReport | None = None
    state: bytes | None = None  # That `preprocess` carries, as this task has left it.
    changes: StateChanges = field(default_factory=StateChanges)
    doubted: list[range] = field(default_factory=list)
    seconds: float = 0.0
    stop: Stop | None = None
    storage_error: str = ""
    skipped_error: bytes = b""  # The first one.

    def note_skipped(self, position: int, error: Exception) -> None:
        self.skipped_error = self.skipped_error or _portable(error)


def run(job: Assignment, payload: bytes | None) -> Outcome | None:
    """None asks for the payload."""
    if (setup := take_up(job.token, payload)) is None:
        return None
    with ExitStack() as contexts:
        with paused():  # Until its recorder starts, other threads' recorders would take this one for their helper.
            contexts.enter_context(setup.settings())
            reporter, state = setup.reporter(), setup.state()
        try:
            return _run(job, setup, reporter, state)
        finally:
            with paused():
                contexts.close()


def _run(job: Assignment, setup: Setup, reporter: WorkerReporter, state: CarriedState) -> Outcome:
    recorder, health, recipe = reporter.recorder, Health(setup.store, carries_on=False), setup.recipe
    items = [Item(*fields) for fields in pickle.loads(job.items)]
    with paused():
        items = with_values(items)
    writer = ShardWriter(
        setup.store, setup.paths.home, setup.format, health, on_texts=recorder.reads.working_folder.note_texts
    )
    outcome, draws = Outcome(), Draws(recorder, [state.reach, state.reach])
    computer = Computer(
        recipe, writer, recorder, state, outcome.note_skipped, is_in_worker=True, has_records=setup.has_records
    )
    marks = [] if setup.is_in_driver else draws.marks()  # The driver's other threads may draw too.
    recorder.start(owns_thread=True)
    try:
        started = time.perf_counter()
        if recipe.concurrency > 1:
            with closing(Overlap(computer, recorder, recipe.concurrency)) as overlap:
                outcome.stop = _compute_at_once(overlap, setup, items)
        else:
            outcome.stop = _compute(computer, recipe.batch, items, job.seconds)
        outcome.seconds = time.perf_counter() - started
        recorder.stop()
        draws.note(marks, is_exact=setup.is_in_own_pool and recipe.concurrency == 1)
        draws.note_unseeded()
        state.check_if_cheap()
        outcome.drafts, outcome.state = computer.drafts.take(), state.digest
        outcome.changes, outcome.doubted = state.take_changes()
        writer.flush()
        writer.later(_locate, writer, outcome.drafts).result()
        outcome.drafts.sort(key=lambda draft: draft.position)
    finally:
        recorder.stop()
        writer.close()
    if health.error is not None:
        if not isinstance(health.error, OSError):
            raise health.error
        return Outcome(storage_error=str(health.error))
    with paused():  # And so they would again, now that it has stopped.
        outcome.inputs = _settle(outcome.drafts, reporter, setup)
    return outcome


def _settle(drafts: list[Draft], reporter: WorkerReporter, setup: Setup) -> WorkerReport:
    """Completes the drafts' own inputs, and reports the rest."""
    settle_inputs(drafts, reporter.recorder)
    for draft in drafts:
        draft.inputs = {item.identity: item for item in draft.settled or ()}
    for other in list(setup.reporters.values()):
        other.recorder.ownership.share_unfinished(reporter.recorder.ownership.last_counts)
    return reporter.report()


def _locate(writer: ShardWriter, drafts: list[Draft]) -> None:
    for draft in drafts:
        draft.spans = writer.take(draft.start, draft.stop)


def _compute(computer: Computer, batch: int | None, items: list[Item], seconds: float) -> Stop | None:
    started, index = time.perf_counter(), 0
    try:
        for index in range(0, len(items), batch or 1):
            if batch:
                computer.call_batch(items[index : index + batch])
            elif type(result := computer.call(items[index])) is GeneratorType:
                for _ in computer.expand(items[index], result):
                    pass
            if time.perf_counter() - started > seconds:
                break
    except Exception as error:
        return _stop(error, items[index], computer.rows)
    return None


def _compute_at_once(overlap: Overlap, setup: Setup, items: list[Item]) -> Stop | None:
    """It returns early, with the answers so far, if the driver no longer wants them."""
    size, slots, looked_at = setup.recipe.batch or 1, [Slot(item) for item in items], time.monotonic()
    for index in range(0, len(slots), size):
        overlap.start(slots[index : index + size])
    while not overlap.wait(lambda: overlap.is_idle):
        if time.monotonic() - looked_at > _LOOK_SECONDS:
            looked_at = time.monotonic()
            with paused():
                if not setup.is_wanted():
                    break
    if (failed := overlap.failed) is None or failed.error is None:
        return None
    earlier = (slot for slot in slots if slot.item.position < failed.item.position)
    return _stop(failed.error, failed.item, sum(len(slot.elements) for slot in earlier))


def _stop(error: BaseException, item: Item, row: int) -> Stop:
    route = error.route if isinstance(error, Refusal) else None
    return Stop(_portable(error), "".join(traceback.format_exception(error)), item.position, row, route)


def _portable(error: BaseException) -> bytes:
    try:
        data = shipping.dumps(error, ())
        pickle.loads(data)
    except Exception:
        data = pickle.dumps(SnapshotError(f"{type(error).__qualname__}: {error}"))
    return data
