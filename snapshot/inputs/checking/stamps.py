"""Observes one input, and later says whether it has changed: by size and times first, and by content if in doubt."""

import glob
import os
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from xxhash import xxh3_128_digest

from snapshot import _extension
from snapshot._process import learned
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.errors import SnapshotError
from snapshot.formats.inputs import (
    ABSENT,
    AS_WRITTEN,
    BLIND_SPOT,
    ENTRY,
    ENVIRONMENT,
    FACT,
    FILE,
    FOLDER,
    GLOB,
    GUESS,
    IMPORT,
    MEMO,
    PATHLESS,
    RECHECK,
    STATUS,
    SURROUNDING,
    TREE,
    UNCHECKED,
    UNTRUSTED,
    URL,
    WAS_CUT,
    Input,
)
from snapshot.inputs import surroundings
from snapshot.inputs.activity import paused
from snapshot.inputs.checking import facts, imported, links, masks, urls
from snapshot.inputs.checking.contents import content, keep
from snapshot.keys import key as keys
from snapshot.keys import memos
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins.environment import variable
from snapshot.storage import layout
from snapshot.storage.base import redact

LOGS = ("-wal", ".wal")  # Of SQLite and of DuckDB. An empty one comes and goes with each reader.
VERSIONS = os.path.join("*", "*", layout.INDEX)  # In a dataset's folder. The one pattern that sees our own files.
BYTECODE = "__pycache__"  # Imports make and fill such folders at any time.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_100_000_000  # Of a file system's clock; the second is FAT's.
_INODE_MASK = (1 << 62) - 1
_OF_TOOLS = (".git", ".ipynb_checkpoints")  # Folders that tools keep beside the data. Nobody means them by naming it.
plain_stat = os.stat  # Without the extension, that name is wrapped while a pass computes.


class Stamp(NamedTuple):
    """What the extension found of a file at the moment of a call."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: int


Status: TypeAlias = os.stat_result | Stamp


def is_absolute(path: str) -> bool:
    return path[:1] == "/" if os.sep == "/" else os.path.isabs(path)  # It is asked several times for each file.


def status(path: str) -> os.stat_result | None:
    try:
        return plain_stat(path)
    except (OSError, ValueError) as error:
        if is_from_a_handler(error):
            raise
        return None


def outdated(found: Status) -> Stamp:
    """For a file of which memory holds an earlier content. It matches no file."""
    return Stamp(found.st_mode, found.st_size, 0, 0, 0)


def behind_link(path: str) -> str:
    """A database keeps its log beside the real file."""
    return os.path.realpath(path) if os.path.islink(path) else path


def change_mark(found: Status) -> int:
    """The change time, mixed with the inode: files written in one tick have the same times, and may swap places.

    Mounts of object stores number their inodes anew each time. They are told by their coarser times.
    """
    return _mark(found.st_ctime_ns, found.st_ino)


def _mark(ctime: int, inode: int) -> int:
    return ctime ^ (inode & _INODE_MASK) if ctime % 1000 else ctime


def stands(item: Input, found: Status | None) -> bool:
    """Whether size and times alone prove it unchanged."""
    return found is not None and (found.st_size, found.st_mtime_ns, change_mark(found)) == item[3:6]


def _change_time(found: Status) -> int:
    """An edit within the same tick of the file system's clock would leave the times as they are."""
    if sys.platform == "win32":  # There it is the time of creation, and any program can set the other back.
        return RECHECK
    tick = _TICK_NS if found.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    return RECHECK if time.time_ns() - found.st_ctime_ns < tick else change_mark(found)


def observe_file(path: str, home: str, place: str, found: Status | None) -> Input | None:
    is_log = path.endswith(LOGS)
    if found is None or (is_log and not found.st_size):
        return Input(FILE, path, home, ABSENT, 0, 0, b"")
    if not stat.S_ISREG(found.st_mode):
        return None
    ctime, detail = _change_time(found), b""
    if ctime == RECHECK or is_log:  # Under root, SQLite resets the owner of its log.
        with tolerating(OSError):
            detail = content(place)
    return Input(FILE, path, home, found.st_size, found.st_mtime_ns, ctime, detail)


def observe_entry(path: str, home: str, place: str) -> Input:
    """Its detail says whether it is a folder, and then where it leads if it is a link."""
    target = os.fsencode(links.target_of(place))
    if (found := status(place)) is None and not target:
        return Input(ENTRY, path, home, ABSENT, 0, 0, b"")
    kind = b"-" if found is None else b"d" if stat.S_ISDIR(found.st_mode) else b"f"
    return Input(ENTRY, path, home, 0, 0, 0, kind + target)


def describe(item: Input) -> str:
    if item.kind == IMPORT:
        return f"the module `{item.path}`"
    return f"environment variable {item.path}" if item.kind == ENVIRONMENT else item.path


def _lists_one_folder(pattern: str) -> bool:
    """Then that folder's times prove that the pattern's matches are the same."""
    folder, name = os.path.split(pattern)
    return not glob.has_magic(folder) and "**" not in name


def _joined(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(sorted(names)))


class Inspector:
    """Looks at inputs on behalf of one dataset, from the working folder at the time of its making."""

    def __init__(
        self, root: str | None, named_urls: Iterable[str], options: Mapping[str, Any] | None, fingerprint: Fingerprint
    ) -> None:
        self._fingerprint = fingerprint
        self._matcher = masks.Matcher()
        self._held_homes: dict[str, bool] = {}
        self.guessed: dict[str, str] = {}  # The paths behind the masks that this pass has made.
        self.cwd = os.getcwd()
        self.prefix = os.path.join(self.cwd, "")
        self.root = root if root is None or "://" in root else os.path.abspath(root)
        self._urls = urls.Known(named_urls)
        self.options = dict(options or {})

    def absolute(self, path: str) -> str:
        return path if is_absolute(path) else os.path.normpath(self.prefix + path)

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
        for path in glob.iglob(pattern, root_dir=cwd or self.cwd, recursive=True, include_hidden=True):
            if pattern.endswith(VERSIONS) or not self._hides(*os.path.split(self.absolute(path))):
                yield path

    def observe(self, kind: int, path: str, home: str = "", place: str | None = None) -> Input | None:
        """The input as it is now, with a file's content still unread if its times can vouch for it."""
        if kind in (ENVIRONMENT, SURROUNDING):
            return Input(kind, path, "", 0, 0, 0, variable(path) if kind == ENVIRONMENT else surroundings.answer(path))
        if kind == URL:
            return self.observe_url(path)
        place = place or self.absolute(path)
        if kind == GLOB:
            folder = status(os.path.dirname(place)) if _lists_one_folder(path) else None
            times = (0, 0, 0) if folder is None else (folder.st_size, folder.st_mtime_ns, _change_time(folder))
            return Input(
                kind, path, home, *times, _joined(self.matches(path, None if place == self.absolute(path) else home))
            )
        if kind == GUESS:
            with paused():  # The listings are nobody's inputs.
                return Input(kind, path, home, ABSENT, 0, 0, _joined(self._matcher.matches(*os.path.split(place))))
        if kind == ENTRY:
            return observe_entry(path, home, place)
        found = status(place)
        if kind == FILE:
            return observe_file(path, home, place, found)
        if found is None:
            return Input(kind, path, home, ABSENT, 0, 0, b"")
        if kind == STATUS:
            return Input(kind, path, home, found.st_size, found.st_mtime_ns, 0, b"")
        if not stat.S_ISDIR(found.st_mode):
            return None
        ctime, detail = _change_time(found), b""
        with tolerating(OSError):
            detail = _joined(self.listing(kind, place))
        return Input(kind, path, home, found.st_size, found.st_mtime_ns, ctime, detail)

    def observe_url(self, url: str, limit: int | None = None) -> Input:
        """Raises `OverflowError` past `limit` objects."""
        stored, meant = self._urls.learn(url)
        size = 0 if meant == [stored] else WAS_CUT
        return Input(URL, stored, "", size, 0, 0, _joined(urls.lines(meant, self.root, self.options, limit)))

    def learn_url(self, url: str) -> None:
        """With the login and query that its stored name lacks."""
        self._urls.learn(url)

    def _lacks_login(self, item: Input) -> bool:
        """Without it we would ask the server for something that the program never does."""
        return item.kind == URL and item.size == WAS_CUT and not self._urls.has_in_full(item.path)

    def settle(self, item: Input, outputs: Collection[str], read_content: bool = True) -> Input:
        """Completes an observation, or marks it untrusted if the input has changed since."""
        if item.kind in PATHLESS or item.size == UNTRUSTED or self._lacks_login(item):
            return item
        if item.kind == FILE and item.size >= 0:
            place, digest = self.absolute(item.path), b""
            with tolerating(OSError):
                digest = content(place, item.size) if read_content and not item.detail else b""
            if stands(item, status(place)):
                return Input(*item[:6], digest) if digest else item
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
            if (size, mtime, _mark(ctime, inode)) != item[3:6]:
                settled.append(None)
            else:
                settled.append(item if data is None else Input._make((*item[:6], xxh3_128_digest(data))))
        return settled

    def check(self, item: Input, outputs: Collection[str]) -> tuple[list[str], Input]:
        """How the input differs now, and if it does not, the same input with its present times."""
        if item.kind == UNCHECKED:
            return [item.path], item
        if item.size == UNTRUSTED:
            return [f"{item.path} changed while the snapshot was being written"], item
        if self._lacks_login(item):
            return [f"{item.path} cannot be checked until the source gives its login or query"], item
        if item.kind in PATHLESS:
            return [] if self._holds(item) else [f"{describe(item)} changed"], item
        places = [self.absolute(item.path)]
        if item.home and item.home != self.cwd:
            # Whether the path follows the working folder is not known, so both readings must hold.
            places.append(os.path.normpath(os.path.join(item.home, item.path)))
            if not self._holds_a_path_in(item.home):
                places = [place for place in places if status(_anchor(item, place))] or places[:1]
        for place in reversed(places):
            why, fresh = self._check_at(item, place, outputs)
            if why:
                break
        return why, fresh

    def _holds_a_path_in(self, home: str) -> bool:
        """Then the pipeline still goes there, even if the folder is gone."""
        if home not in self._held_homes:
            texts = self._fingerprint.texts()
            self._held_homes[home] = any(f"{text}{os.sep}".startswith(os.path.join(home, "")) for text in texts)
        return self._held_homes[home]

    def digests_now(self, item: Input) -> set[bytes]:
        """For an input in memory: all that it is now. Empty if it is not there, or cannot be told."""
        if item.kind == MEMO:
            return memos.held_under(item.path, self._fingerprint.reaches)
        if item.kind == IMPORT:
            digest = imported.members_now(item, self._fingerprint.source.ignore)
        else:
            digest = facts.digest_now(item.path, self._fingerprint.reaches)
        return set() if digest is None else {digest}

    def forgive(self, item: Input, now: bytes) -> None:
        """For the rest of the process, what the pipeline itself has made of that input counts as the same."""
        then = imported.members_then(item) if item.kind == IMPORT else item.detail
        learned.earlier_digests[keys.original(self._fingerprint.key), now] = then

    def _holds(self, item: Input) -> bool:
        if item.kind not in (MEMO, FACT, IMPORT):
            return item.kind == BLIND_SPOT or self.observe(item.kind, item.path) == item
        if item.kind == MEMO and item.size == AS_WRITTEN and not memos.is_loaded(item.path):
            return True
        key, now = keys.original(self._fingerprint.key), self.digests_now(item)
        now |= {learned.earlier_digests.get((key, digest), digest) for digest in now}
        if item.kind == IMPORT:
            return imported.members_then(item) in now if now else imported.would_be_the_same(item)
        if item.kind == FACT:
            return item.detail in now
        # A cache may hold more than it did, but a result that is not there cannot be compared.
        step = memos.DIGEST_BYTES
        return all(item.detail[at : at + step] in now for at in range(0, len(item.detail), step))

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
        return item.home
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
