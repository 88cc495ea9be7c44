"""Goes through a source as a build would, and finds each item's stored result. It computes and stores nothing."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from snapshot.errors import UsageError
from snapshot.formats.manifest import Unit, Work
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.files.findings import Findings, History
from snapshot.inputs.recording.recorder import Recorder, Remit
from snapshot.inputs.recording.reused_inputs import ReusedInputs
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.pipeline.feeding.record_feed import RecordFeed
from snapshot.writers.pipeline.feeding.source import Source
from snapshot.writers.pipeline.states import START, States, under
from snapshot.writers.reuse.ledger import Ledger

_MOST_SPREAD = 256  # More samples cover a source well enough by their number.


class Finding(NamedTuple):
    """For one item, or for those of one unit."""

    items: list[Item]
    unit: Unit | None = None
    build: str = ""
    changes_state: bool = False  # Then it is computed, whether there is a unit or not.

    @property
    def is_reused(self) -> bool:
        return self.unit is not None and not self.changes_state


def check_can_run_again(recipe: Recipe) -> None:
    if recipe.runs_once:
        raise UsageError(
            "This would use up the source, since a generator object or an iterator runs only once. Pass the "
            "function that makes it instead: SnapshotDataset(make), or lambda: make(arguments)."
        )


class Survey:
    def __init__(self, recipe: Recipe, fingerprint: Fingerprint, inspector: Inspector, reader: ElementReader) -> None:
        check_can_run_again(recipe)
        self._recipe, self._fingerprint, self._store = recipe, fingerprint, reader.blocks.store
        self._states = States.of(fingerprint)
        self._paths = layout.BuildPaths("", fingerprint.key, self._states.work_key)
        scope = Remit(recipe.fingerprint is None, recipe.ignored_paths, has_declared=bool(recipe.inputs))
        self._recorder = Recorder(inspector, scope, fingerprint, Findings(History()))
        self._recorder.watch_pipeline(recipe)
        self._ledger = Ledger(reader, ReusedInputs(self._recorder), self._paths, reads_blocks=False)
        self._ledger.takes_failures = recipe.skips

    def with_stored_records(self) -> "Survey":
        with paused():
            self._ledger.read(self._paths.work_folder, self._store.list(self._paths.work_folder))
        return self

    def with_records(self, records: dict[str, Work]) -> "Survey":
        with paused():
            self._ledger.take_in(records)
        return self

    def findings(self, passes_over_files: bool = False) -> Generator[Finding, None, None]:
        """With `passes_over_files` there are none for a file of records whose results are all stored."""
        self._recorder.start()
        try:
            source = Source(self._recipe, self._fingerprint, self._recorder)
            with source.put_back_afterwards():
                feed = source.feed(source.start(), 0)
                yield from self._look_up(feed, passes_over_files)
                feed.check()
        finally:
            self._recorder.stop()

    def _begin_file(self, feed: Feed, state: bytes | None) -> bool:
        """False if there is no further one. With a `state`, one is passed over if it can be."""
        if not isinstance(feed, RecordFeed) or (file := feed.turn_to_next_file()) is None:
            return False
        with paused():
            unit = None if state is None else self._ledger.match_file(file, state)
        if unit is None or unit.batch is None:
            feed.read_file()
        else:
            feed.pass_over_file(unit.items, unit.batch.size)
        return True

    def _look_up(self, feed: Feed, passes_over_files: bool) -> Generator[Finding, None, None]:
        """An item that no build has seen is taken to leave the state alone, unless it is the first."""
        ledger, state = self._ledger, self._states.digest(self._fingerprint)
        after_batch, waiting = state, 0
        while True:
            if (item := feed.next()) is None:
                if self._begin_file(feed, state if passes_over_files else None):
                    continue
                return
            item, digest = feed.kept(item), under(state, item.digest)
            ledger.read_about(digest)
            if (match := ledger.match(item, feed, state)) is not None:
                yield Finding(match.items, match.unit, match.build)
                continue
            changer = ledger.changers.get(digest)
            if changer is not None and changer.transition is not None:
                after_batch = changer.transition.after
            elif state == START and ledger.first_change is not None and item.position == 0:
                after_batch = ledger.first_change
            yield Finding([item], changer, changes_state=after_batch != state)
            waiting = (waiting + 1) % (self._recipe.batch or 1)
            state = state if waiting else after_batch


@dataclass
class Sample:
    """Items that were computed in one call, or one item. Each finding has the stored result of some of them."""

    size: int
    findings: list[Finding] = field(default_factory=list)

    @property
    def items(self) -> list[Item]:
        return [item for finding in self.findings for item in finding.items][: self.size]

    @property
    def is_whole(self) -> bool:
        return len(self.items) == self.size


class SampleKeeper:
    """Keeps evenly spread samples of a survey, enough for so many items."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._kept: list[Sample] = []
        self._open: dict[tuple[str, int], Sample] = {}  # By build and the start of the batch.
        self._seen, self._spacing = 0, 1

    def add(self, finding: Finding) -> None:
        unit = finding.unit
        if unit is None or unit.failure is not None or finding.items[0].is_fleeting:
            return
        batch = finding.build, unit.batch.start if unit.batch else -1
        if unit.batch is not None and unit.batch.offset and self._seen:
            if batch in self._open and not self._open[batch].is_whole:
                self._open[batch].findings.append(finding)
            return
        if not self._seen % self._spacing:
            self._kept.append(Sample(unit.batch.size if unit.batch else 1, [finding]))
            self._open[batch] = self._kept[-1]
            if len(self._kept) > 8 * self._count:
                del self._kept[1::2]
                self._spacing *= 2
                kept = set(map(id, self._kept))
                self._open = {key: sample for key, sample in self._open.items() if id(sample) in kept}
        self._seen += 1

    def samples(self) -> list[Sample]:
        """In source order. Parts of batches come in only if no batch is whole."""
        kept = [sample for sample in self._kept if sample.is_whole] or self._kept
        if not kept or not self._count:
            return []
        wanted = min(-(-self._count // len(kept[0].items)), len(kept))
        positions = [sample.items[0].position for sample in kept]
        return [kept[index] for index in _spread(positions, wanted)]


def _spread(positions: list[int], count: int) -> Iterable[int]:
    """The indexes of so many that lie at even distances, from the first to the last."""
    if count > _MOST_SPREAD:
        return [number * len(positions) // count for number in range(count)]
    left = list(range(len(positions)))
    chosen = []
    for number in range(count):
        target = positions[0] + (positions[-1] - positions[0]) * number / max(count - 1, 1)
        chosen.append(min((abs(positions[index] - target), index) for index in left)[1])
        left.remove(chosen[-1])
    return sorted(chosen)
