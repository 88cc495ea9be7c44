"""Tells whether memory carries files from item to item, though no cache is to be seen.

An item that gets a file from memory opens fewer files of that kind than the item that loaded it. So while every item
opens its own mask, each mask is one item's. Once an item opens none, it may be using an earlier one's, and all files
of that kind count for all items.
"""

import os
from collections import Counter
from collections.abc import Iterator

from snapshot.formats.inputs import FILE, FOLDER, GLOB, TREE, Input
from snapshot.inputs.files.findings import FileGroup


def kind_of(item: Input) -> str:
    """A file's ending. Listings are one kind."""
    return "/" if item.kind in (FOLDER, TREE, GLOB) else os.path.splitext(item.path)[1].lower()


def count_kinds(inputs: list[Input], items: int) -> dict[str, float]:
    """The paths of each kind, for each of the `items` that touched them together."""
    counts = Counter(kind for kind, _ in {(kind_of(item), item.path) for item in inputs})
    return {kind: count / items for kind, count in counts.items()}


class SharedFiles:
    def __init__(self, file_groups: dict[str, FileGroup]) -> None:
        self._file_groups = file_groups

    def enrol(self, inputs: list[Input], items: int) -> None:
        for kind, count in count_kinds(inputs, items).items():
            group = self._file_groups.setdefault(kind, FileGroup())
            group.most = max(group.most, count)
        for item in inputs:
            if not (group := self._file_groups[kind_of(item)]).are_carried:
                group.members[item.identity] = item

    def lacking(self, counts: dict[str, float]) -> Iterator[Input]:
        """The files that an item which opened only so many may have had from memory."""
        for kind, group in self._file_groups.copy().items():
            if counts.get(kind, 0) < group.most:
                yield from self.carry(kind)

    def carry(self, kind: str) -> Iterator[Input]:
        """Gives up on telling whose the files of a kind are, and yields those so far."""
        group = self._file_groups.setdefault(kind, FileGroup())
        group.are_carried = True
        while group.members:
            yield group.members.popitem()[1]

    def is_carried(self, item: Input) -> bool:
        return self._file_groups[kind_of(item)].are_carried

    def opened_at(self, tested: Input) -> Input | None:
        return self._file_groups[kind_of(tested)].members.get((FILE, tested.path, tested.home))
