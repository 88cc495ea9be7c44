"""Stands a mask for a path that is only guessed from a string, and at which there is nothing.

The string may be a secret, so it is not stored. A mask lets us go through the folder later and recognize a match. It
has a digest of the whole, and for each level: a byte of that level's digest, so that few folders need to be entered;
or the lengths of what lies before and after a pattern's wildcards; or that any depth will do.
"""

import os
import re
import sys
import unicodedata
from collections import defaultdict
from hashlib import blake2b

from snapshot._signals import tolerating

_MASK = re.compile(r"<guess (?P<levels>\S+) (?P<digest>[0-9a-f]+)(?P<folded> any case)?>")
_WILD = re.compile(r"(?P<head>[^*?\[]*).*?(?P<tail>[^*?\]]*)", re.DOTALL)
_IGNORES_CASE = sys.platform in ("darwin", "win32")
_ANY_DEPTH = "deep"


def _digest(text: str, size: int, is_folded: bool) -> str:
    """Of a kind that cannot be worked backwards, as xxh3 of a short text can."""
    text = unicodedata.normalize("NFC", text).casefold() if is_folded else text
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size).hexdigest()


def _has_wildcard(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def masked(path: str, is_pattern: bool) -> tuple[str, str]:
    """The deepest folder on the way that exists, and a mask for the rest."""
    folder, names = os.path.normpath(path), list[str]()
    while not names or (folder and ((is_pattern and _has_wildcard(folder)) or not os.path.isdir(folder))):
        folder, name = os.path.split(folder)
        if not name:
            break
        names.insert(0, name)
    levels, outline = [], ""
    for name in names:
        if is_pattern and name == "**":
            levels.append(_ANY_DEPTH)
        elif is_pattern and _has_wildcard(name) and (wild := _WILD.fullmatch(name)):
            levels.append(f"{len(wild['head'])}-{len(wild['tail'])}")
            outline += f"/{wild['head']}*{wild['tail']}"
        else:
            levels.append(_digest(name, 1, _IGNORES_CASE))
            outline += f"/{name}"
    folded = " any case" if _IGNORES_CASE else ""
    return folder or ".", f"<guess {'.'.join(levels)} {_digest(outline, 16, _IGNORES_CASE)}{folded}>"


class Matcher:
    """It lists each folder once."""

    def __init__(self) -> None:
        self._by_digest: dict[tuple[str, str, str, bool], dict[str, list[str]]] = {}
        self._by_hint: dict[tuple[str, bool], dict[str, list[str]]] = {}
        self._listings: dict[str, list[str]] = {}

    def matches(self, folder: str, mask: str) -> list[str]:
        """The paths that fit, relative to `folder`. For a pattern they may be more than it would match."""
        if (parts := _MASK.fullmatch(mask)) is None:
            raise OSError(f"{mask} is no mask")
        *levels, last = parts["levels"].split(".")
        is_folded, found = bool(parts["folded"]), list[str]()
        ways = [("", "")]  # Each is a path below the folder, and its outline.
        for level in levels:
            ways = [way for path, outline in ways for way in self._step(folder, path, outline, level, is_folded)]
        for path, outline in ways:
            found += self._ends(folder, path, outline, last, is_folded).get(parts["digest"], ())
        return found

    def _listing(self, folder: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = []
            with tolerating(OSError):
                self._listings[folder] = os.listdir(folder)
        return self._listings[folder]

    def _step(self, folder: str, path: str, outline: str, level: str, is_folded: bool) -> list[tuple[str, str]]:
        place = os.path.join(folder, path)
        if level == _ANY_DEPTH:
            return [(os.path.normpath(os.path.relpath(below, folder)), outline) for below, _, _ in os.walk(place)]
        if "-" in level:
            return [(os.path.join(path, name), f"{outline}/{_outline(name, level)}") for name in self._listing(place)]
        if (place, is_folded) not in self._by_hint:
            by_hint = defaultdict(list)
            for name in self._listing(place):
                by_hint[_digest(name, 1, is_folded)].append(name)
            self._by_hint[place, is_folded] = by_hint
        names = self._by_hint[place, is_folded].get(level, ())
        return [(os.path.join(path, name), f"{outline}/{name}") for name in names]

    def _ends(self, folder: str, path: str, outline: str, level: str, is_folded: bool) -> dict[str, list[str]]:
        """The paths at the last level, by the digests of their outlines."""
        place = os.path.join(folder, path)
        key = place, outline, level, is_folded
        if key not in self._by_digest:
            by_digest = defaultdict(list)
            for end, whole in self._step(folder, path, outline, level, is_folded):
                by_digest[_digest(whole, 16, is_folded)].append(os.path.normpath(end))
            self._by_digest[key] = by_digest
        return self._by_digest[key]


def _outline(name: str, level: str) -> str:
    head, tail = map(int, level.split("-"))
    return f"{name[:head]}*{name[len(name) - tail :]}"
