"""Observes one input, and later says whether it has changed: by size and times first, and by content if in doubt."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from xxhash import xxh3_128_digest

from snapshot import _extension
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.errors import SnapshotError
from snapshot.formats.inputs import (
    ABSENT,
    BLIND_SPOT,
    ENTRY,
    ENVIRONMENT,
    FILE,
    FOLDER,
    GLOB,
    GUESS,
    PACKAGE,
    PATHLESS,
    SIDE_EFFECT,
    STATUS,
    SURROUNDING,
    TREE,
    UNCHECKED,
    UNTRUSTED,
    URL,
    WAS_CUT,
    Input,
)
from snapshot.inputs.activity import paused
from snapshot.inputs.checking import distributions, masks, patterns, stamps, urls
from snapshot.inputs.checking.contents import content, keep
from snapshot.inputs.checking.memory import facts, in_memory
from snapshot.inputs.checking.memory.in_memory import InMemory
from snapshot.inputs.checking.stamps import BYTECODE, LOGS, change_time, observe_entry, observe_file, stands, status
from snapshot.inputs.checking.vouching import Vouching
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins.environment import variable
from snapshot.storage import layout
from snapshot.storage.base import redact

VERSIONS = os.path.join("*", "*", layout.INDEX)  # In a dataset's folder. The one pattern that sees our own files.
_OF_TOOLS = (".git", ".ipynb_checkpoints")  # Folders that tools keep beside the data. Nobody means them by naming it.


def _joined(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(sorted(names)))


class Inspector:
    """Looks at inputs on behalf of one dataset, from the working folder at the time of its making."""

    def __init__(
        self, root: str | None, named_urls: Iterable[str], options: Mapping[str, Any] | None, fingerprint: Fingerprint
    ) -> None:
        self._fingerprint = fingerprint
        self.in_memory, self.vouching = InMemory(fingerprint), Vouching()
        self._matcher, self._patterns = masks.Matcher(), patterns.Listings()
        self._held_homes: dict[str, set[str]] = {}
        self.guessed: dict[str, str] = {}  # The paths behind the masks that this pass has made.
        self.cwd = os.getcwd()
        self.prefix = os.path.join(self.cwd, "")
        self.root = root if root is None or "://" in root else os.path.abspath(root)
        self._urls = urls.KnownUrls(named_urls)
        self.options = dict(options or {})
        self.options_by_url: dict[str, dict[str, Any] | None] = {}  # Those that a source of records has of its own.

    def absolute(self, path: str) -> str:
        return path if stamps.is_absolute(path) else os.path.normpath(self.prefix + path)

    def is_ours(self, absolute: str) -> bool:
        """Whether it is a snapshot's own file."""
        if self.root is None or not absolute.startswith(self.root + os.sep):
            return False
        return layout.is_own(absolute[len(self.root) + 1 :].split(os.sep))

    def _hides(self, folder: str, name: str) -> bool:
        path = os.path.join(folder, name)
        if folder == self.root and os.path.isdir(path):
            return all(self.is_ours(os.path.join(path, entry)) for entry in os.listdir(path))
        return path == self.root or self.is_ours(path)

    def listing(self, kind: int, absolute: str) -> list[str]:
        names = [name for name in os.listdir(absolute) if name != BYTECODE]
        if kind == TREE:
            names = [name for name in names if name not in _OF_TOOLS]
        if self.root is not None and (absolute.startswith(self.root) or os.path.dirname(self.root) == absolute):
            names = [name for name in names if not self._hides(absolute, name)]
        return names

    def matches(self, pattern: str, cwd: str | None = None) -> Iterator[str]:
        for path in self._patterns.matches(pattern, cwd or self.cwd):
            if pattern.endswith(VERSIONS) or not self._hides(*os.path.split(self.absolute(path))):
                yield path

    def observe(self, kind: int, path: str, home: str = "", place: str | None = None) -> Input | None:
        """The input as it is now, with a file's content still unread if its times can vouch for it."""
        if kind in (ENVIRONMENT, SURROUNDING):
            return Input.named(kind, path, variable(path) if kind == ENVIRONMENT else facts.answer(path))
        if kind == URL:
            return self.observe_url(path)
        place = place or self.absolute(path)
        if kind == GLOB:
            folder = status(os.path.dirname(place)) if patterns.lists_one_folder(path) else None
            times = (0, 0, 0) if folder is None else (folder.st_size, folder.st_mtime_ns, change_time(folder))
            return Input(
                kind, path, home, *times, _joined(self.matches(path, None if place == self.absolute(path) else home))
            )
        if kind == GUESS:
            with paused():  # The listings are nobody's inputs.
                return Input.absent(kind, path, home, _joined(self._matcher.matches(*os.path.split(place))))
        if kind == ENTRY:
            return observe_entry(path, home, place)
        found = status(place)
        if kind == FILE:
            return observe_file(path, home, place, found)
        if found is None:
            return Input.absent(kind, path, home)
        if kind == STATUS:
            return Input(kind, path, home, found.st_size, found.st_mtime_ns, 0, b"")
        if not stat.S_ISDIR(found.st_mode):
            return None
        ctime, detail = change_time(found), b""
        with tolerating(OSError):
            detail = _joined(self.listing(kind, place))
        return Input(kind, path, home, found.st_size, found.st_mtime_ns, ctime, detail)

    def observe_url(self, url: str, limit: int | None = None) -> Input:
        """Raises `OverflowError` past `limit` objects."""
        stored, meant = self._urls.learn(url)
        if (own := self.options_by_url.get(meant[0])) is not None:
            objects = _joined(urls.lines(meant, None, own, limit))
        else:
            objects = _joined(urls.lines(meant, self.root, self.options, limit))
        return Input.named(URL, stored, objects, state=0 if meant == [stored] else WAS_CUT)

    def learn_url(self, url: str) -> None:
        """With the login and query that its stored name lacks."""
        self._urls.learn(url)

    def _lacks_login(self, item: Input) -> bool:
        """Without it we would ask the server for something that the program never does."""
        return item.kind == URL and item.state == WAS_CUT and not self._urls.has_in_full(item.path)

    def settle(self, item: Input, outputs: Collection[str], read_content: bool = True) -> Input:
        """Completes an observation, or marks it untrusted if the input has changed since."""
        if item.kind == BLIND_SPOT:
            return self.vouching.stamped(item)
        if item.kind in PATHLESS or item.size == UNTRUSTED or self._lacks_login(item):
            return item
        if item.kind == FILE and item.size >= 0:
            place, digest = self.absolute(item.path), b""
            with tolerating(OSError):
                digest = content(place, item.size) if read_content and not item.detail else b""
            if stands(item, status(place)):
                return item._replace(detail=digest) if digest else item
        why, fresh = self.check(item, outputs)
        # Equal content proves nothing about the time between: the file may have been edited, read, and put back.
        was_written = item.kind == FILE and fresh.mtime != item.mtime and item.path not in outputs
        return item._replace(size=UNTRUSTED) if why or was_written else fresh

    def settle_quickly(self, files: list[Input]) -> list[Input | None]:
        """Through the extension, many files at once. None for those that `settle` has to look into."""
        prefix = self.prefix
        wanted = [
            (os.fsencode(i.path if i.path[0] == "/" else prefix + i.path), -1 if i.detail else i.size) for i in files
        ]
        settled: list[Input | None] = []
        for item, (size, mtime, ctime, inode, data, kept) in zip(files, _extension.libc.look(tuple(wanted))):
            if kept >= 0:
                keep(kept)
            if (size, mtime, stamps.mixed(ctime, inode)) != (item.size, item.mtime, item.ctime):
                settled.append(None)
            else:
                settled.append(item if data is None else item._replace(detail=xxh3_128_digest(data)))
        return settled

    def check(self, item: Input, outputs: Collection[str]) -> tuple[list[str], Input]:
        """How the input differs now, and if it does not, the same input with its present times."""
        if item.kind == UNCHECKED:
            return [item.path], item
        if item.size == UNTRUSTED:
            return [f"{item.label} changed while the snapshot was being written"], item
        if self._lacks_login(item):
            return [f"{item.path} cannot be checked until the source gives its login or query"], item
        if item.kind in PATHLESS:
            return self._check_pathless(item)
        places = [self.absolute(item.path)]
        if item.home and item.home != self.cwd:
            # Whether the path follows the working folder is not known, so both readings must hold.
            places.append(os.path.normpath(os.path.join(item.home, item.path)))
            there = [place for place in places if status(_anchor(item, place))]
            if not self._holds_a_path_in(item.home):
                places = there or places[:1]
            elif places[0] not in there and self._holds_a_path_to(places[1], item.home):
                places = places[1:]
        for place in reversed(places):
            why, fresh = self._check_at(item, place, outputs)
            if why:
                break
        return why, fresh

    def _paths_held_in(self, home: str) -> set[str]:
        """Each ends in a separator."""
        if home not in self._held_homes:
            texts = (os.path.join(text, "") for text in self._fingerprint.texts() if text.startswith(home))
            self._held_homes[home] = {text for text in texts if text.startswith(os.path.join(home, ""))}
        return self._held_homes[home]

    def _holds_a_path_in(self, home: str) -> bool:
        """Then the pipeline still goes there, even if the folder is gone."""
        return bool(self._paths_held_in(home))

    def _holds_a_path_to(self, place: str, home: str) -> bool:
        """Or to a folder above it."""
        folders = (str(folder) for folder in (place, *PurePath(place).parents))
        return not self._paths_held_in(home).isdisjoint(os.path.join(folder, "") for folder in folders)

    def _check_pathless(self, item: Input) -> tuple[list[str], Input]:
        """A blind spot never changes. Whether it stops a replay is for `vouching` to say."""
        if item.kind == PACKAGE:
            return distributions.check(item)
        if item.kind in in_memory.KINDS:
            return self.in_memory.changes(item), item
        if item.kind in (BLIND_SPOT, SIDE_EFFECT) or self.observe(item.kind, item.path) == item:
            return [], item
        return [f"{'environment variable ' if item.kind == ENVIRONMENT else ''}{item.path} changed"], item

    def _check_at(self, item: Input, place: str, outputs: Collection[str]) -> tuple[list[str], Input]:
        kind, path = item.kind, item.path
        found = status(place) if kind in (FILE, FOLDER, TREE) else None
        if stands(item, status(os.path.dirname(place)) if kind == GLOB and item.mtime else found):
            return [], item
        try:
            now = self.observe(kind, path, item.home, place)
            if kind == FILE and now is not None and now.size == item.size >= 0 and item.detail and not now.detail:
                now = now._replace(detail=content(place))
        except (OSError, SnapshotError) as error:
            if is_from_a_handler(error):
                raise
            return [f"{path} cannot be checked ({redact(str(error))})"], item
        if now is None or (now.size == ABSENT) != (item.size == ABSENT):
            if item.size == ABSENT and path in outputs and not path.endswith(LOGS):
                return [], item
            return [f"{path} is {'new' if item.size == ABSENT else 'gone' if now else 'no longer of its kind'}"], item
        if kind == ENTRY:
            how = "is no longer of its kind" if now.detail[:1] != item.detail[:1] else "leads somewhere else"
            return [] if now == item else [f"{path} {how}"], item
        if kind == STATUS:  # Its time is 0 unless the pipeline looks at times.
            return [] if now.size == item.size and item.mtime in (0, now.mtime) else [f"{path} changed"], item
        if kind == FILE:
            same = now.size == item.size and (now.size == ABSENT or (item.detail and now.detail == item.detail))
            return ([], now) if same else ([f"{path} changed"], item)
        why = [] if now.detail == item.detail else _listing_changes(item, now, outputs)
        return why, now if now.detail == item.detail else item

    def added_to(self, listing: Input) -> set[str]:
        """The paths that a folder or a glob has gained."""
        if listing.kind != GLOB and stands(listing, status(self.absolute(listing.path))):
            return set()
        now = self.observe(*listing.identity)
        return set() if now is None else _entries(now).keys() - _entries(listing)


def _anchor(item: Input, place: str) -> str:
    """What must exist for that reading of an input to be meant."""
    if item.kind == GLOB:
        return patterns.fixed_folder(place)
    return os.path.dirname(place) if item.kind == GUESS else place


def _entries(listing: Input) -> dict[str, str]:
    """Each path, with what tells its versions apart if it is a URL."""
    names = os.fsdecode(listing.detail).split("\0") if listing.detail else []
    if listing.kind == URL:
        lines = (line.rpartition("\t") for line in names)
        return {urls.spelled(listing.path, name): tag for name, _, tag in lines}
    folder = {GLOB: "", GUESS: os.path.dirname(listing.path)}.get(listing.kind, listing.path)
    return {os.path.normpath(os.path.join(folder, name)): "" for name in names}


def _listing_changes(item: Input, now: Input, outputs: Collection[str]) -> list[str]:
    before, after = _entries(item), _entries(now)
    changed = sorted({path for path, _ in before.items() ^ after.items() if path not in outputs})
    return [f"{p} {'is new' if p not in before else 'is gone' if p not in after else 'changed'}" for p in changed]
