"""What a recorder tells others: the inputs in each record of work, and those that a worker sends to its driver."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from snapshot.formats.inputs import BLIND_SPOT, FILE, MEMO, PACKAGE, PATHLESS, RESULT, UNTRUSTED, Input, InputId
from snapshot.formats.manifest import Unit, Work
from snapshot.inputs.activity import paused
from snapshot.inputs.code import of_workers
from snapshot.inputs.code.unwalked import UseOfCode
from snapshot.inputs.files.findings import Inputs
from snapshot.inputs.recording.earlier_reads import EarlierReads, unread_but_remembered
from snapshot.inputs.recording.recorder import Recorder

_RECHECKED = 256  # Shared inputs that are looked at again for each report. All of them would take quadratic time.


class RecordWriter:
    """A record lists only the shared inputs that no earlier record of its build has listed."""

    def __init__(self, recorder: Recorder, earlier_reads: EarlierReads) -> None:
        self.recorder, self._findings, self._earlier_reads = recorder, recorder.findings, earlier_reads
        self._listed: set[InputId | str] = set()
        self._doubted: set[InputId] = set()  # Changed since an earlier pass, and not yet read again when recorded.
        self._listed_named: set[InputId] = set()

    def next_record(self, units: list[Unit], final: bool = False) -> Work:
        self.recorder.flush()
        findings, listed, settle = self._findings, self._listed, self.recorder.settle
        inherited = {item.identity: item for item in self._earlier_reads.of_work()}
        self._doubted.update(identity for identity, item in inherited.items() if item.size == UNTRUSTED)
        shared = findings.shared.copy() | inherited
        # One that was listed, and has changed since, ends the trust in this build's records from here on.
        earliest = islice(
            (item for item in shared.values() if item.identity in listed and item.kind not in PATHLESS), _RECHECKED
        )
        again = settle([*earliest, *(shared[identity] for identity in findings.rewritten.copy() & shared.keys())])
        new = {identity: item for identity, item in shared.items() if identity not in listed}
        new |= {item.identity: item for item in again if item.size == UNTRUSTED}
        named = [item for identity, item in findings.unassigned.copy().items() if identity not in self._listed_named]
        outputs = sorted(self.recorder.outputs.paths.copy() - listed)
        listed.update(new, outputs)
        self._listed_named.update(item.identity for item in named)
        return Work(units, settle(new.values()), settle(named, final), outputs)

    def whole_record(self, units: list[Unit]) -> Work:
        """One that replaces all so far."""
        self._listed.clear()
        self._doubted.clear()
        self._listed_named.clear()
        return self.next_record(units, final=True)

    def state_record(self, unit: Unit, state: bytes) -> Work:
        """Of a stateful source, whose progress depends on every input so far."""
        inputs = self.recorder.settle_all(final=False)
        return Work([unit], inputs, [], sorted(self.recorder.outputs.paths.copy()), state)

    @property
    def doubts_are_lifted(self) -> bool:
        """Whether records were marked untrusted for files that the pass has since read again."""
        return bool(self._doubted) and self._doubted <= self._findings.read


class WorkerReport(NamedTuple):
    """What a worker's recorder found beside the items' own inputs."""

    shared: list[Input]
    named: list[Input]  # Guessed since a subprocess was run.
    outputs: set[str]
    scratch: set[str]
    code: list[UseOfCode]
    facts: set[str]  # Their labels.


class WorkerReporter:
    def __init__(self, recorder: Recorder, is_in_driver: bool) -> None:
        self.recorder, self._is_in_driver = recorder, is_in_driver
        self._reported = self._reported_named = 0

    def report(self) -> WorkerReport:
        recorder = self.recorder
        if not self._is_in_driver:
            recorder.flush()
        shared = list(recorder.findings.shared.values())
        # Those of no path, and the first files, go with every result, also in case an earlier one was lost.
        pathless = [item for item in shared if item.kind in PATHLESS]
        shared = [item for item in shared if item.kind not in PATHLESS]
        settled = recorder.settle(pathless + shared[:_RECHECKED] + shared[max(self._reported, _RECHECKED) :])
        self._reported = len(shared)
        if not self._is_in_driver and (history := recorder.findings.history) is not None:
            settled += unread_but_remembered(recorder, history.read)
        named = list(recorder.findings.unassigned.values())[self._reported_named :]
        self._reported_named += len(named)
        paths, scratch = set(recorder.outputs.paths), set(recorder.outputs.scratch)
        code = None if self._is_in_driver else recorder.code
        uses, facts = ([], set()) if code is None else (list(code.for_driver), set(code.items.asked))
        return WorkerReport(settled, recorder.settle(named), paths, scratch, uses, facts)


def take_in(recorder: Recorder, report: WorkerReport, owned: Iterable[Input]) -> None:
    """In the driver: adds what a worker saw."""
    findings, owned = recorder.findings, list(owned)
    shared = _take_code(recorder, report)
    for item in shared:
        known = _merge(findings.shared, item)
        _merge(findings.seen, known if known.size == UNTRUSTED else item)
        findings.read.add(item.identity)
    for item in report.named:
        findings.unassigned.setdefault(item.identity, findings.named.setdefault(item.identity, item))
    findings.announce(shared + report.named)
    for item in owned:
        recorder.outputs.note_read(item)
        findings.owned.add(item.identity)
        findings.read.add(item.identity)
        findings.announce([item])
        _merge(findings.seen, item)
    recorder.outputs.paths.update(report.outputs)
    recorder.outputs.scratch.update(report.scratch)


def _take_code(recorder: Recorder, report: WorkerReport) -> list[Input]:
    """Returns the shared inputs that stand as the worker has them."""
    if (code := recorder.code) is None:
        return report.shared
    with paused(), code.noting():
        new = [item for item in report.shared if item not in code.of_workers]
        code.of_workers.update(item for item in new if item.kind in PATHLESS)
        shared = list(of_workers.taken_over(code, new))
        for use in (use for use in report.code if use not in code.of_workers):
            code.of_workers.add(use)
            code.note_use(use, for_items=True)
        for name in sorted(report.facts):
            code.note_fact(name, for_items=True)
    return shared


def _merge(inputs: Inputs, item: Input) -> Input:
    """Where two workers saw different things, the input changed in between."""
    known = inputs.setdefault(item.identity, item)
    if item.kind in (MEMO, PACKAGE, BLIND_SPOT, RESULT):
        return known
    if known.detail:
        is_other = (known.size, known.detail) != (item.size, item.detail)
    else:
        is_other = item.kind == FILE and known.size >= 0 and (known.size, known.mtime) != (item.size, item.mtime)
    if is_other or item.size == UNTRUSTED:
        known = inputs[item.identity] = known._replace(size=UNTRUSTED)
    return known
