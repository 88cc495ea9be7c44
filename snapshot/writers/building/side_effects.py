"""Notes what a pass has changed among the pipeline's own values. A replay would not repeat it."""

from collections.abc import Collection

from snapshot.formats.inputs import SIDE_EFFECT, Input
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys import differences
from snapshot.keys.entries import sharing
from snapshot.keys.key import Fingerprint
from snapshot.writers.pipeline.items import ItemHasher

_MOST_NAMED, _MOST_STORED = 5, 32


def note(recorder: Recorder, start: Fingerprint, labels: Collection[str], keeps_changing: bool) -> None:
    """A value that settles matters only if it is the user's own, and other code reads it. That is asked later."""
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


def note_changed_items(recorder: Recorder, start: Fingerprint) -> None:
    """That is harmless while each item has objects of its own, so it is stored how far they do."""
    repeats = sharing.digest_of_repeats(list(start.tables.values()))
    recorder.reads.add_for_all(facts.as_input(facts.REPEATS, repeats))


class FirstItem:
    """Tells early that `preprocess` changes its items. The records of a build that is killed must say so too."""

    def __init__(self, start: Fingerprint, hasher: ItemHasher) -> None:
        items = next(iter(start.tables.values()), None) if start.plan is None else start.plan.indexes
        self._hasher = hasher
        self._waiting = (
            [(item, hasher.item(item)) for item in items[:1]] if isinstance(items, list | tuple | range) else []
        )

    def has_changed(self) -> bool:
        """It looks only once."""
        waiting, self._waiting = self._waiting, []
        return any(self._hasher.item(item) != before for item, before in waiting)
