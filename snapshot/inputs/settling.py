"""Completes inputs for storage: adds each file's digest, and marks those that changed while they were in use."""

from collections.abc import Iterable

from snapshot.formats.inputs import ABSENT, FILE, UNTRUSTED, Input
from snapshot.inputs.findings import Findings, Inputs
from snapshot.inputs.outputs import Outputs
from snapshot.inputs.stamps import LOGS, Inspector, status

# Of files that only lie in a named folder, and may never be read. Past this, a new time counts as an edit.
_NEARBY_CONTENT_BYTES = 2 << 30


class Settler:
    def __init__(self, findings: Findings, inspector: Inspector, outputs: Outputs) -> None:
        self._findings, self._inspector, self._outputs = findings, inspector, outputs
        self._settled: Inputs = {}
        self._allowance = _NEARBY_CONTENT_BYTES

    def settle(self, items: Iterable[Input], final: bool = False) -> list[Input]:
        """Inputs as they are stored, without the pipeline's products. One that has changed comes back untrusted.

        Before the `final` call, files that are merely nearby are not read, so that records stay prompt.
        """
        findings, inspector, outputs, earlier = self._findings, self._inspector, self._outputs, self._settled
        settled, opened, written = [], findings.history and findings.history.opened, outputs.paths
        for item in items:
            known = earlier.get(identity := item.identity)
            item = known if known is not None and known[3:5] == item[3:5] else item
            if written and outputs.covers(item):
                continue
            wants_digest = True
            if identity not in findings.seen:
                if item.size == ABSENT and status(inspector.absolute(item.path)) and not item.path.endswith(LOGS):
                    continue  # Only a guess at a path, and now somebody has written there.
                wants_digest = identity not in findings.nearby or (final and self._can_afford(item))
            if identity in findings.rewritten and item.path not in written:
                item = item._replace(size=UNTRUSTED)
            item = earlier[identity] = inspector.settle(item, written, wants_digest)
            if opened and (last := opened.get(identity)) is not None and last[3:5] == item[3:5]:
                opened[identity] = item  # With its digest, it can be told from one that was only touched.
            settled.append(item)
        return settled

    def _can_afford(self, item: Input) -> bool:
        if item.kind != FILE or item.detail or item.size > self._allowance:
            return False
        self._allowance -= item.size
        return True
