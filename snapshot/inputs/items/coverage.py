"""Which named inputs the source's items answer for, so that an edit or an addition there costs only its own item."""

import os
import re
from collections.abc import Iterable

from snapshot.formats.inputs import FILE, GLOB, TREE, Input

_WORD = re.compile(r"[^\W_]+")
_PACKED = (".gz", ".bz2", ".xz", ".zst")


def stem(path: str) -> str:
    """The path without its ending: a/b for a/b.png and for a/b.nii.gz."""
    root, ending = os.path.splitext(path)
    return os.path.splitext(root)[0] if ending in _PACKED else root


def _starts(path: str) -> set[str]:
    """For a/b_mask.png: a/b, a/b_mask and itself."""
    return {path[: word.end()] for word in _WORD.finditer(path, len(os.path.dirname(path)))} | {stem(path)}


class Coverage:
    """Learns the files of single items from records."""

    def __init__(self) -> None:
        self._owned: set[str] = set()  # With the folders above them.

    def add(self, inputs: Iterable[Input]) -> None:
        for item in inputs:
            path = item.path
            while path not in self._owned:
                self._owned.add(path)
                path = os.path.dirname(path) or "."

    def covers(self, item: Input) -> bool:
        """Whether it is an item's file, or the listing of a folder with such files."""
        if item.kind == GLOB:
            return (os.path.dirname(item.path.partition("*")[0]) or ".") in self._owned
        return item.kind in (FILE, TREE) and item.path in self._owned

    def judge(self, added: set[str]) -> tuple[set[str], set[str]]:
        """The stems of the items that new paths may belong to, and the paths that seem to belong to no item.

        A reader written in C may have looked in vain for an item's label or mask, which leaves no trace.
        """
        if not added:
            return set(), set()
        older = self._owned - added
        endings = {os.path.splitext(path)[1] for path in self._owned}  # A folder's is empty.
        affected = set(map(stem, older)).intersection(start for path in added for start in _starts(path))
        new_items = {path for path in added if os.path.splitext(path)[1] in endings}
        explained = affected | set(map(stem, new_items))
        return affected, {path for path in added if explained.isdisjoint(_starts(path))}
