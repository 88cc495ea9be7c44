"""Matches globs. Each of a folder's many files may have one of its own, so that folder is listed only once."""

import fnmatch
import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile

from snapshot._signals import tolerating
from snapshot.formats.inputs import RECHECK
from snapshot.inputs.checking import stamps

_LITERAL_START = re.compile(r"(?:[^*?\[]|\[\w\w\])*")


def lists_one_folder(pattern: str) -> bool:
    """Then that folder's times prove that the pattern's matches are the same."""
    folder, name = os.path.split(pattern)
    return not glob.has_magic(folder) and "**" not in name


def fixed_folder(pattern: str) -> str:
    """The deepest one that has all its matches."""
    folder = os.path.dirname(pattern)
    return fixed_folder(folder) if glob.has_magic(folder) else folder


def named_like(name: str) -> str:
    """For `a.tif`: a pattern for `a.tif.ovr`, `A.TFW` and `a_rpc.txt`."""
    letters = (glob.escape(letter) for letter in os.path.splitext(name)[0])
    return "".join(f"[{c.lower()}{c.upper()}]" if c.isascii() and c.isalpha() else c for c in letters) + "[._]*"


def _start_of(pattern: str) -> str:
    """How all the names that fit it start, in lower case."""
    literal = _LITERAL_START.match(pattern)
    start = re.sub(
        r"\[(\w)(\w)\]", lambda m: m[1] if m[1].lower() == m[2].lower() else "\0", literal[0] if literal else ""
    )
    return "".join(takewhile(str.isascii, start.partition("\0")[0])).lower()


class Listings:
    def __init__(self) -> None:
        # By folder: its times, and its names in order, each after its lower case.
        self._known: dict[str, tuple[tuple[int, int], list[tuple[str, str]]]] = {}

    def matches(self, pattern: str, cwd: str) -> Iterator[str]:
        folder, name = os.path.split(pattern)
        if not lists_one_folder(pattern) or not glob.has_magic(name):
            return glob.iglob(pattern, root_dir=cwd, recursive=True, include_hidden=True)
        names, start = self._names_in(os.path.join(cwd, folder)), _start_of(name)
        later = (names[index] for index in range(bisect_left(names, (start, "")), len(names)))
        candidates = [each for _, each in takewhile(lambda pair: pair[0].startswith(start), later)]
        return (os.path.join(folder, each) for each in fnmatch.filter(candidates, name))

    def _names_in(self, folder: str) -> list[tuple[str, str]]:
        if (found := stamps.status(folder)) is None:
            return []
        times = found.st_mtime_ns, stamps.change_time(found)
        if times[1] == RECHECK or folder not in self._known or self._known[folder][0] != times:
            names = []
            with tolerating(OSError):
                names = sorted((name.lower(), name) for name in os.listdir(folder))
            self._known[folder] = times, names
        return self._known[folder][1]
