"""Finds the stored result of any one item of a source that has indexes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from snapshot.errors import UsageError
from snapshot.formats.manifest import Unit
from snapshot.formats.spans import Span
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item, joint_digest
from snapshot.writers.pipeline.states import START, under
from snapshot.writers.reuse.ledger import Known, Ledger

_STRETCH = 256  # Positions that are searched together for the starts of groups.


class StoredRow(NamedTuple):
    """Where one element is stored."""

    span: Span
    offset: int


class _Member(NamedTuple):
    known: Known
    offset: int  # Of the item in its unit.


def not_one_element(what: str) -> UsageError:
    return UsageError(
        f"lazy=True needs one element for each item, to know the length beforehand, but {what}. Leave out lazy=True, "
        "or return the elements of an item as one list."
    )


def _row(unit: Unit, offset: int) -> StoredRow:
    for span in unit.spans if sum(span.rows for span in unit.spans) == unit.items else ():
        if offset < span.rows:
            return StoredRow(span, offset)
        offset -= span.rows
    raise not_one_element("`preprocess` has yielded several, or none")


class ByIndex:
    def __init__(self, ledger: Ledger, item_at: Callable[[int], Item], count: int) -> None:
        self._ledger, self._item_at, self._count = ledger, item_at, count
        # An ordinary pass stores quick items in groups, under the digest of the first. These are the other members.
        self._members: dict[bytes, list[_Member]] = {}
        self._searched: set[tuple[bytes, int]] = set()  # A state, and the number of a stretch.
        self._found_groups: set[Known] = set()
        self._groups_seen = self._longest = 0
        self._present = 0  # So many of the first items have been seen to have a result,
        self.weight = 0  # and these are their bytes.

    def find(self, item: Item, state: bytes | None) -> StoredRow | None:
        """Its inputs are checked at each call."""
        for known, offset in self._candidates(item, state):
            if self._ledger.accept(known, [item]):
                return _row(known.unit, offset)
        return None

    def _candidates(self, item: Item, state: bytes | None) -> Iterator[_Member]:
        if state is None or (digest := under(state, item.digest)) == UNKNOWN:
            return
        yield from (_Member(known, 0) for known in reversed(self._ledger.units.get(digest, ())))
        if self._ledger.groups:
            yield from (tried := list(self._members.get(digest, ())))
            self._search_before(item.position, state)
            yield from self._members.get(digest, [])[len(tried) :]

    def _search_before(self, position: int, state: bytes) -> None:
        groups = self._ledger.groups
        if self._groups_seen < len(groups):
            self._longest = max(self._longest, *(unit.items for unit in groups[self._groups_seen :]))
            self._groups_seen = len(groups)
            self._searched.clear()
        for stretch in range(max(position - self._longest + 1, 0) // _STRETCH, position // _STRETCH + 1):
            if (state, stretch) not in self._searched:
                self._searched.add((state, stretch))
                for start in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, self._count)):
                    self._note_groups_at(start, state)

    def _note_groups_at(self, start: int, state: bytes) -> None:
        for known in self._ledger.units.get(under(state, self._item_at(start).digest), ()):
            if 1 < known.unit.items <= self._count - start and known not in self._found_groups:
                digests = [under(state, self._item_at(at).digest) for at in range(start, start + known.unit.items)]
                if joint_digest(digests) != known.unit.digest:
                    continue
                self._found_groups.add(known)
                for offset, digest in enumerate(digests[1:], 1):
                    self._members.setdefault(digest, []).append(_Member(known, offset))

    @property
    def state_depends_on_order(self) -> bool:
        """Whether items have changed it in more than one way."""
        return len({unit.transition for unit in self._ledger.changers.values()}) > 1

    def has_all(self, is_coming: Callable[[Item], bool]) -> bool:
        """It goes on from the first item that was missing the last time."""
        while self._present < self._count:
            if not self._has(item := self._item_at(self._present)) and not is_coming(item):
                return False
            self._present += 1
        return True

    def _has(self, item: Item) -> bool:
        """One that has changed the state counts, though it has to run again."""
        for state in filter(None, (START, self._ledger.first_change)):
            if under(state, item.digest) in self._ledger.changers:
                return True
            for known, _ in self._candidates(item, state):
                if self._ledger.stands(known.unit):
                    self.weight += sum(span.weight for span in known.unit.spans) // known.unit.items
                    return True
        return False
