"""Completes inputs for storage: adds each file's digest, and marks those that changed while they were in use."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from snapshot import _extension
from snapshot.formats.inputs import FILE, GUESS, UNTRUSTED, Input, InputId
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.stamps import status
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.outputs import Outputs

# Of files that only lie in a named folder, and may never be read. Past this, a new time counts as an edit.
_NEARBY_CONTENT_BYTES = 2 << 30
SMALL_FILE_BYTES = 256 << 10
_FILES_AT_ONCE = 128  # They are all in memory.


class Settler:
    def __init__(self, findings: Findings, inspector: Inspector, outputs: Outputs) -> None:
        self._findings, self._inspector, self._outputs = findings, inspector, outputs
        self._settled: Inputs = {}
        self._looked_at = 0
        self._allowance = _NEARBY_CONTENT_BYTES

    def settle(self, items: Iterable[Input], final: bool = False) -> list[Input]:
        """Inputs as they are stored, without the pipeline's products. One that has changed comes back untrusted.

        Before the `final` call, files that are merely nearby are not read, so that records stay prompt.
        """
        history, earlier, settled = self._findings.history, self._settled, []
        opened = history and history.opened
        items = self._outputs.without(list(map(self._as_settled_before, items)))
        quick = self._small_files(items)
        for item in items:
            if (done := quick.get(identity := item.identity)) is None and (done := self._one(item, final)) is None:
                continue
            earlier[identity] = done
            if opened and (last := opened.get(identity)) is not None and last.has_size_and_time_of(done):
                opened[identity] = done  # With its digest, it can be told from one that was only touched.
            settled.append(done)
        return settled

    def _as_settled_before(self, item: Input) -> Input:
        known = self._settled.get(item.identity)
        return known if known is not None and known.has_size_and_time_of(item) else item

    def _one(self, item: Input, final: bool) -> Input | None:
        findings, inspector, identity, wants_digest = self._findings, self._inspector, item.identity, True
        if item.kind == GUESS:  # If somebody has written at a guessed path, it was no input.
            return None if item.path in inspector.guessed and status(inspector.guessed[item.path]) else item
        if identity not in findings.seen:
            wants_digest = identity not in findings.nearby or (final and self._can_afford(item))
        if identity in findings.rewritten and item.path not in self._outputs.paths:
            item = item._replace(size=UNTRUSTED)
        return inspector.settle(item, self._outputs.paths, wants_digest)

    def _small_files(self, items: list[Input]) -> dict[InputId, Input | None]:
        """Those that the extension can settle together."""
        seen, rewritten, found = self._findings.seen, self._findings.rewritten, dict[InputId, Input | None]()
        if _extension.libc is not None:
            files = [i for i in items if i.kind == FILE and 0 <= i.size <= SMALL_FILE_BYTES and i.identity in seen]
            files = [item for item in files if item.identity not in rewritten] if rewritten else files
            for start in range(0, len(files), _FILES_AT_ONCE):
                some = files[start : start + _FILES_AT_ONCE]
                found.update(zip([item.identity for item in some], self._inspector.settle_quickly(some)))
        return found

    def work_ahead(self) -> None:
        """On another thread: digests the small files that have been opened since the last call."""
        seen = self._findings.seen
        if _extension.libc is not None and (count := len(seen) - self._looked_at) > 0:
            self._looked_at += count
            with suppress(RuntimeError):  # The pipeline has added one between two calls. `settle` will do them.
                news = list(islice(reversed(seen.values()), count))
                self._settled.update((identity, item) for identity, item in self._small_files(news).items() if item)

    def _can_afford(self, item: Input) -> bool:
        if item.kind != FILE or item.detail or item.size > self._allowance:
            return False
        self._allowance -= item.size
        return True
