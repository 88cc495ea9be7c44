"""Checks the inputs that lie in the process's memory, and that a pass may itself change."""

from collections.abc import Iterable
from functools import cached_property

from snapshot._process import learned
from snapshot.formats.inputs import CODE, FACT, IMPORT, LIBRARY_VALUES, MEMO, RESULT, Input
from snapshot.inputs.checking import distributions
from snapshot.inputs.checking.memory import facts, handles, imported, library_values
from snapshot.inputs.checking.memory.library_values import Holder, Judge, ModuleValues, ValueReading
from snapshot.keys import found, memos
from snapshot.keys import key as keys
from snapshot.keys.entries import sharing
from snapshot.keys.key import Fingerprint

KINDS = frozenset({MEMO, FACT, IMPORT, CODE, LIBRARY_VALUES, RESULT})


def describe(item: Input) -> str:
    if item.path.startswith(facts.HELD_FILE):
        return facts.HELD_FILE
    return f"the module `{item.path}`" if item.kind == IMPORT else item.label


def is_of_the_program(item: Input) -> bool:
    """Whether it is code that is loaded, or a setting that the program makes once and not around some of its steps."""
    if item.kind == CODE:
        holding = found.Holding.from_label(item.path)
        return holding is not None and library_values.is_loaded(holding.module)
    setting = facts.SETTINGS.get(item.path)
    return setting is not None and not setting.is_scoped and not setting.is_costly


class InMemory:
    def __init__(self, fingerprint: Fingerprint) -> None:
        self._fingerprint = fingerprint
        self._judge = Judge()
        self._reaches = list(fingerprint.reaches)  # With those of the code that has been checked, which comes first.
        self._results: dict[str, dict[str, object]] = {}  # Of getters and properties, by label.

    def digests_now(self, item: Input) -> set[bytes]:
        """All that it is now. Empty if it is not there, or cannot be told."""
        fingerprint = self._fingerprint
        if item.kind == MEMO:
            return memos.held_under(item.label, fingerprint.reaches if _is_of_definitions(item) else self._reaches)
        if item.kind == IMPORT:
            digest = imported.members_now(item, fingerprint.ignored)
        elif item.kind == CODE:
            holding = found.Holding.from_label(item.path)
            walked = holding and found.walk(holding, fingerprint.ignored)
            digest = walked[0] if walked else None
            if walked and (walked[1].reach.caches or walked[1].reach.properties):
                self._reaches.append(walked[1].reach)
                self._results.clear()
        elif item.path == facts.REPEATS:
            digest = sharing.digest_of_repeats(list(fingerprint.tables.values()))
        else:
            digest = facts.digest_now(item.path)
        return set() if digest is None else {digest}

    def _forgiven(self, now: bytes) -> bytes:
        return learned.earlier_digests.get((keys.original(self._fingerprint.key), now), now)

    def forgive_all(self, inputs: Iterable[Input]) -> None:
        """For the rest of the process, what the pipeline itself has made of its inputs counts as the same."""
        for item in inputs:
            if item.kind in KINDS and item.kind not in (MEMO, RESULT):
                self._forgive(item)

    def _forgive(self, item: Input) -> None:
        key = keys.original(self._fingerprint.key)
        if item.kind == LIBRARY_VALUES:
            for holder, name, then, now in ModuleValues(*item.description).differences():
                learned.earlier_digests[key, _spelled(holder, name, now)] = _spelled(holder, name, then)
            return
        for digest in self.digests_now(item):
            learned.earlier_digests[key, item.path.encode() + digest] = _digest_then(item)

    def changed_values(self, item: Input) -> list[tuple[Holder, str]]:
        values = ModuleValues(*item.description)
        return [
            (holder, name)
            for holder, name, then, now in values.differences()
            if self._forgiven(_spelled(holder, name, now)) != _spelled(holder, name, then)
            and self._judge.counts(holder, name, then, now, values)
        ]

    def renewed_values(self, item: Input) -> Input:
        """With the present readings of those that have changed."""
        values = ModuleValues(*item.description)
        for holder, name in self.changed_values(item):
            then, owner = ValueReading(*values.readings[holder.qualname][name]), found.value_at(*holder)
            now = ValueReading("") if owner is found.ABSENT else library_values.read(owner, name)
            fields = "" if now.is_as_defined else self._judge.assigned_fields(holder, name)
            values.readings[holder.qualname][name] = now._replace(
                is_set=then.is_set or self._judge.is_set(holder, name, values.ran), fields=fields
            )
        return values._replace(
            origins={name: distributions.installed_version(name) for name in values.origins}
        ).as_input()

    def digest_of_result(self, item: Input) -> bytes | None:
        """That of the `item` itself while there is no such result."""
        if item.label not in self._results:
            self._results[item.label] = memos.results_under(item.label, self._reaches)
        results = self._results[item.label]
        return memos.of_result(results[item.path]) if item.path in results else item.detail

    def changes(self, item: Input) -> list[str]:
        if item.kind == LIBRARY_VALUES:
            return [f"{library_values.describe(*place)} changed" for place in self.changed_values(item)]
        if self._holds(item):
            return []
        if _is_of_definitions(item):
            names = memos.edited_definitions(item.label, _digests_in(item), self._fingerprint.reaches)
            return [f"{item.label} of `{name}` changed" for name in names] or [f"{item.label} changed"]
        return [f"{describe(item)} changed"]

    @cached_property
    def _held_files(self) -> dict[str, list[str]]:
        source, preprocess = self._fingerprint.reaches
        return handles.files_of(source.left_out, for_items=False) | handles.files_of(
            preprocess.left_out, for_items=True
        )

    def _holds(self, item: Input) -> bool:
        if item.kind == RESULT:
            return self.digest_of_result(item) == item.detail
        if item.kind == FACT and item.path.startswith(facts.HELD_FILE):
            return handles.is_still_held(item, self._held_files)
        now = self.digests_now(item)
        if item.kind == IMPORT and not now:
            return imported.would_be_the_same(item)
        if item.kind == MEMO:  # A cache may hold more than it did, but a result that is not there cannot be compared.
            now |= set(map(self._forgiven, now))
            return _digests_in(item) <= now
        now |= {self._forgiven(item.path.encode() + digest) for digest in now}
        return _digest_then(item) in now


def _is_of_definitions(item: Input) -> bool:
    return item.kind == MEMO and item.label in (memos.DOCSTRINGS, memos.ANNOTATIONS)


def _digests_in(memo: Input) -> set[bytes]:
    step = memos.DIGEST_BYTES
    return {memo.detail[at : at + step] for at in range(0, len(memo.detail), step)}


def _digest_then(item: Input) -> bytes:
    return imported.members_then(item) if item.kind == IMPORT else item.detail


def _spelled(holder: Holder, name: str, reading: ValueReading) -> bytes:
    return f"{holder.module} {holder.path(name)} {reading.data} {reading.users}".encode()
