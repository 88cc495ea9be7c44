"""Names the states that the values of `preprocess` can be in.

A result depends on the code, the item and the state before it. So it is stored under a digest of the last two.
"""

import re
from dataclasses import dataclass, field

from xxhash import xxh3_128_digest

from snapshot._process import learned
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint
from snapshot.keys.walk.digests import digest_of
from snapshot.writers.pipeline.feeding.items import UNKNOWN

START = b"\x01" * 16  # The state before the first item.

_FILE = re.compile(r" in [\w.-]+\.py\b")
_MANY_CHANGES = 8


def under(state: bytes | None, item: bytes) -> bytes:
    """The digest by which an item's result is found. A state of None is not known."""
    if state == START:
        return item
    return UNKNOWN if state is None or item == UNKNOWN else xxh3_128_digest(state + item)


def _parts(fingerprint: Fingerprint) -> dict[str, str]:
    """Without what a move of the code, or an upgrade, would change."""
    parts = fingerprint.preprocess.parts.items()
    return {_FILE.sub("", label): digest for label, digest in parts if not label.startswith("package ")}


class States:
    """Those of one `preprocess`, for the life of the process.

    A digest says how the values differ from those at the start. So it outlives an edit that `adopt` vouches for.
    """

    def __init__(self, start: Fingerprint) -> None:
        self.work_key = start.work_key
        self._at_start: dict[str, set[str | None]] = {label: {digest} for label, digest in _parts(start).items()}
        self._by_work_key = {start.work_key: START}
        self._in_use = {START}

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "States":
        """The fingerprint may be of the state in which an earlier pass has left the values."""
        known = learned.starting_states
        states: States | None = known.get(keys.original(fingerprint.work_key))
        return states or known.setdefault(fingerprint.work_key, cls(fingerprint))

    def digest(self, now: Fingerprint) -> bytes:
        if now.work_key not in self._by_work_key:
            differences = self._differences(now)
            digest = digest_of(differences)
            if not differences or digest in self._in_use:  # The labelled parts do not show all.
                digest = digest_of(now.work_key)
            self._by_work_key[now.work_key] = digest
            self._in_use.add(digest)
        return self._by_work_key[now.work_key]

    def _differences(self, now: Fingerprint) -> list[tuple[str, str | None]]:
        parts = _parts(now)
        labels = sorted(parts.keys() | self._at_start.keys())
        return [
            (label, parts.get(label)) for label in labels if parts.get(label) not in self._at_start.get(label, [None])
        ]

    def take_for_same(self, before: Fingerprint, now: Fingerprint) -> None:
        """For a change that no item has a part in, such as a model that is loaded on first use."""
        self._by_work_key.setdefault(now.work_key, self.digest(before))
        old, new = _parts(before), _parts(now)
        for label, _ in old.items() ^ new.items():
            self._at_start.setdefault(label, {None}).add(new.get(label))


@dataclass
class StateChanges:
    """How often the items of a pass have changed the state, in one process or in all."""

    labels: set[str] = field(default_factory=set)
    later: int = 0  # Changes after a process's first.
    last_position: int = 0

    def include(self, other: "StateChanges") -> None:
        self.labels |= other.labels
        self.later += other.later
        self.last_position = max(self.last_position, other.last_position)

    def keep_coming(self, items: int) -> bool:
        """Whether most of so many items have made one, or many have and not just early ones."""
        count = self.later + 1
        return count > 1 and (2 * count > items or (count >= _MANY_CHANGES and 2 * self.last_position > items))
