"""Finds the symbolic links that decide where a path leads."""

import os
from collections.abc import Iterator
from pathlib import PurePath

from snapshot._signals import tolerating

_MOST_LINKS = 40  # As the system allows. Past that there is a loop.
_readlink = os.readlink  # Without the extension, that name is wrapped while a pass computes.


def target_of(path: str) -> str:
    """Empty if it is no link."""
    with tolerating(OSError, ValueError):
        return _readlink(path)
    return ""


def on_the_way(path: str) -> Iterator[str]:
    """Each link that resolving it meets, spelled with no link before it. A relative path stays relative."""
    done, rest, count = "", list(reversed(PurePath(path).parts)), 0
    while rest and count < _MOST_LINKS:
        place = os.path.normpath(os.path.join(done, rest.pop()))
        if target := target_of(place):
            yield place
            rest += reversed(PurePath(target).parts)
            count += 1
        else:
            done = place
