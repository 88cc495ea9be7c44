"""The inputs that lie in the process's memory, and that the pass itself may change: modules, DuckDB's connection."""

from snapshot.formats.inputs import FACT, IMPORT, Input
from snapshot.inputs import blind_spots
from snapshot.inputs.activity import paused
from snapshot.inputs.checking import facts, streams
from snapshot.inputs.checking.stamps import Inspector
from snapshot.inputs.files.findings import Findings
from snapshot.inputs.files.reads import Reads


class InMemory:
    def __init__(self, reads: Reads, findings: Findings, inspector: Inspector) -> None:
        self._reads, self._findings, self._inspector = reads, findings, inspector
        self._database: Input | None = None
        self._changes_database: bool | None = None  # Whether the pipeline itself does.

    def note_database(self, for_items: bool) -> None:
        if self._database is not None:
            return
        digests = self._inspector.digests_now(facts.as_input(facts.DATABASE, b""))
        if digests:
            self._database = facts.as_input(facts.DATABASE, digests.pop())
        else:
            self._database = streams.unchecked(f"{facts.DATABASE} was in use, so its tables could not be checked")
        (self._reads.add_for_all if for_items else self._reads.add)(self._database)

    def _has_database_changed(self) -> bool:
        if self._database is None or self._database.kind != FACT:
            return False
        now = self._inspector.digests_now(self._database)
        return bool(now) and self._database.detail not in now

    def note_first_step(self) -> None:
        """Until then nothing but the pipeline has run."""
        if self._changes_database is None:
            with paused():
                self._changes_database = self._has_database_changed()

    def conclude(self, has_consumer: bool) -> None:
        if not self._has_database_changed():
            return
        if self._changes_database or not has_consumer:
            self._reads.add_for_all(blind_spots.note("state", f"changes {facts.DATABASE}", ""))
        else:
            self._reads.add_for_all(streams.unchecked(f"{facts.DATABASE} changed in the middle of the pass"))

    def forgive_own_changes(self) -> None:
        """Once the pass has ended well. The next one in this process would otherwise find them changed."""
        for item in list(self._findings.seen.values()):
            for now in self._inspector.digests_now(item) if item.kind in (FACT, IMPORT) else ():
                self._inspector.forgive(item, now)
