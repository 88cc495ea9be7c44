"""What cached getters and properties give a pass. In another run the script may change or assign such a result."""

from collections.abc import Iterator
from typing import Any

from snapshot._process import learned
from snapshot.formats.inputs import RESULT, Input
from snapshot.inputs.observers.makers import maker_id
from snapshot.keys import memos
from snapshot.keys.walk.reach import CachedProperty, Reach


class Results:
    def __init__(self) -> None:
        self._digests: dict[str, tuple[Any, bytes | None]] = {}  # By label: each result, and what it first was.
        self._new: list[Input] = []
        self._reaches: list[Reach] = []
        self.getters: dict[int, bool] = {}  # The makers of the properties. With whether `preprocess` reaches each.
        self.awaited: list[tuple[str, Reach]] = []  # The cached properties that few objects have, until all are set.

    def watch_properties(self, reaches: list[Reach]) -> None:
        self._reaches = reaches
        self.getters = {maker_id(reach.properties[label].getter): reach is reaches[1] for label, reach in self._used()}
        few = memos.GETTER_ENTRIES
        self.awaited[:] = [
            (label, reach) for label, reach in self._used() if len(reach.properties[label].owners) <= few
        ]

    def _used(self) -> Iterator[tuple[str, Reach]]:
        for reach in self._reaches:
            for label, known in reach.properties.copy().items():
                if any(known.name in each.used for each in self._reaches):
                    yield label, reach

    def functions(self) -> list[Any]:
        return [each.getter for each in self._properties()]

    def may_run(self) -> list[int]:
        """The makers that an object may still have had to call, as the last step ended."""
        known = [reach.properties[label] for label, reach in self.awaited]
        known += [each for each in self._properties() if len(each.owners) > memos.GETTER_ENTRIES]
        return [maker_id(each.getter) for each in known]

    def _properties(self) -> list[CachedProperty]:
        return [reach.properties[label] for label, reach in self._used()]

    def held_before(self) -> Iterator[tuple[str, list[Any]]]:
        """Before the pass, or as it goes on after a pause: the values that those properties have got, by label."""
        for label, reach in self._used():
            results = memos.results_of_property(label, reach)
            if new := [result for numbered, result in results.items() if numbered not in self._digests]:
                yield label, new

    def made_by(self, maker: int) -> Iterator[tuple[str, list[Any]]]:
        for label, reach in self._used():
            is_its_own = maker_id(reach.properties[label].getter) == maker
            if is_its_own and (results := memos.results_of_property(label, reach)):
                yield label, list(results.values())

    def note(self, results: dict[str, Any]) -> None:
        for label, result in results.items():
            if label not in self._digests:
                digest = memos.of_result(result)
                self._digests[label] = result, digest
                if digest is not None:
                    self._new.append(Input.named(RESULT, label, digest))

    def take_inputs(self, is_last: bool = False) -> list[Input]:
        for label, reach in list(self._used() if is_last else self.awaited):
            name, _, owners = reach.properties[label]
            filled = sum(name in owner for owner in owners)
            if filled:
                self.note(memos.results_of_property(label, reach))
            if filled == len(owners) and (label, reach) in self.awaited:
                self.awaited.remove((label, reach))
        new, self._new = self._new, []
        return new

    def forgive_own_changes(self) -> None:
        for result, first in self._digests.values():
            if first is not None and (now := memos.of_result(result)) not in (None, first):
                learned.earlier_results[now or b""] = first
