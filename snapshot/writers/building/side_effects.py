"""Notes what a pass has changed among the pipeline's own values. A replay would not repeat it."""

from collections.abc import Collection, Sequence
from typing import Any

from snapshot.formats.inputs import SIDE_EFFECT, Input
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys import differences
from snapshot.keys.entries import sharing
from snapshot.keys.key import Fingerprint
from snapshot.writers.building.changes import Changes
from snapshot.writers.pipeline.feeding.items import ItemHasher
from snapshot.writers.pipeline.states import StateChanges

_MOST_NAMED, _MOST_STORED = 5, 32


def note_of_source(recorder: Recorder, changes: Changes, labels: set[str]) -> bool:
    """False if an item may have changed what another one was looked up by."""
    _note(recorder, labels, changes.source_keeps_changing())
    return recorder.fingerprint.plan is None or not labels


def note_with_items(recorder: Recorder, changes: Changes, by_items: StateChanges, items: int) -> bool:
    """The same, for a pass that has given so many `items` to a `preprocess`."""
    start = recorder.fingerprint
    in_source = changes.labels & (start.source.parts.keys() | start.source.imported_parts.keys())
    _note(recorder, by_items.labels | (changes.labels - in_source), by_items.keep_coming(items))
    labels, tables = in_source - by_items.labels, start.tables.keys()
    if not labels & tables:
        return note_of_source(recorder, changes, labels)
    note_changed_items(recorder)
    is_harmless = labels <= tables and not start.has_shared_items()
    _note(recorder, labels, keeps_changing=not is_harmless)
    return is_harmless


def _note(recorder: Recorder, labels: Collection[str], keeps_changing: bool) -> None:
    """A value that settles matters only if it is the user's own, and other code reads it. That is asked later."""
    start = recorder.fingerprint
    if keeps_changing and labels:
        names = sorted(set(map(differences.without_keys, labels)))
        holders = (holder for name in names for holder in (name, differences.root_of(name)))
        sites = [
            reach.sites[holder] for holder in holders for reach in reversed(start.reaches) if holder in reach.sites
        ]
        recorder.note_blind_spot("state", f"keeps changing {', '.join(names[:_MOST_NAMED])}", sites[0] if sites else "")
        return
    own = (label for label in labels if not any(label in reach.of_libraries for reach in start.reaches))
    for name in sorted(set(map(differences.without_keys, own)))[:_MOST_STORED]:
        recorder.reads.add_for_all(Input.named(SIDE_EFFECT, name))


def note_changed_items(recorder: Recorder) -> None:
    """That is harmless while each item has objects of its own, so it is stored how far they do."""
    repeats = sharing.digest_of_repeats(list(recorder.fingerprint.tables.values()))
    recorder.reads.add_for_all(facts.as_input(facts.REPEATS, repeats))


class FirstItem:
    """Tells early that `preprocess` changes its items. The records of a build that is killed must say so too."""

    def __init__(self, hasher: ItemHasher, values: Sequence[Any]) -> None:
        """It watches the first of the `values`, if there is any."""
        self._hasher = hasher
        self._waiting = [(value, hasher.item(value)) for value in values[:1]]

    @classmethod
    def of_source(cls, start: Fingerprint, hasher: ItemHasher) -> "FirstItem":
        items = next(iter(start.tables.values()), None) if start.plan is None else start.plan.indexes
        return cls(hasher, items if isinstance(items, list | tuple | range) else [])

    def has_changed(self) -> bool:
        """It looks only once."""
        waiting, self._waiting = self._waiting, []
        return any(self._hasher.item(item) != before for item, before in waiting)
