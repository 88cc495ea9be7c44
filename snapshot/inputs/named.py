"""Finds the files, folders and URLs that strings name, since readers written in C open them unseen."""

import glob
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from snapshot._process import warn_once
from snapshot.errors import NotFoundError, SnapshotError
from snapshot.formats.inputs import FILE, GLOB, TREE, URL, Input
from snapshot.inputs import stamps
from snapshot.inputs.places import Places
from snapshot.keys.mentions import Mentions, Role
from snapshot.storage.base import redact
from snapshot.storage.locations import local_path

MAX_ENTRIES = 10_000  # In a folder that is merely named. `inputs=` has no limit.
_LOOKS_LIKE_A_FILE = re.compile(r"[^\s]*\w\.[A-Za-z]\w{0,9}|[\w.~/-]*\w/[\w./-]*")
_PATTERN = re.compile(r"([\w.~/-]*/[\w.-]*)(?:[{%].*)?|[\w.~/-]*\*[\w.*?/-]*\.\w+|[\w.~/-]*\w/\*[\w.*?/-]*")
_ENDING = re.compile(r"(?:[_-]\w+)?(?:\.[A-Za-z]\w{0,9})+")
_QUOTED = re.compile(r"""['"]([^'"\s]+\.\w+)['"]""")
_NUMBER = re.compile(r"^\d+")
_DATABASES = (".db", ".db3", ".sqlite", ".sqlite3", ".duckdb", ".ddb")
_WEB = ("http://", "https://")


def _open_logs() -> set[tuple[int, int]]:
    """The files that logging and redirected output write to. They were opened earlier, so no event tells."""
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    places: list[Any] = [1, 2, *(h.baseFilename for h in handlers if isinstance(h, logging.FileHandler))]
    return {(s.st_dev, s.st_ino) for s in map(stamps.status, places) if s and stat.S_ISREG(s.st_mode)}


class Finder:
    def __init__(self, places: Places) -> None:
        self._places, self._inspector = places, places.inspector
        self.folders: list[str] = []  # Named by the pipeline: a relative name may be meant inside them.
        self._listings: dict[str, set[str]] = {}
        self._too_large: set[str] = set()
        self._logs = _open_logs()
        self._endings: tuple[str, ...] = ()
        self._scripts = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}

    def _observe(self, kind: int, path: str) -> list[Input]:
        if kind == FILE:
            return self._file(path, stamps.status(path))
        located = self._places.locate(path)
        item = None if located is None else self._inspector.observe(kind, *located)
        return [] if item is None else [item]

    def _file(self, path: str, found: os.stat_result | None) -> list[Input]:
        if self._logs and found and (found.st_dev, found.st_ino) in self._logs:
            return []
        if (located := self._places.locate(path)) is None or not (item := stamps.observe_file(*located, path, found)):
            return []
        if found and path.endswith(_DATABASES):  # Its latest commits may be in its log alone.
            real = stamps.behind_link(path)
            return [item, *(log for ending in stamps.LOGS for log in self._observe(FILE, real + ending))]
        return [item]

    def _crawl(self, folder: str, limit: int | None) -> list[Input]:
        """Raises `OverflowError` past `limit` entries."""
        folders, visited = [folder], set()
        files: list[str] = []
        for current in folders:
            found = stamps.status(current)
            if found is None or (found.st_dev, found.st_ino) in visited or self._places.locate(current) is None:
                continue
            visited.add((found.st_dev, found.st_ino))
            try:
                with os.scandir(current) as scan:
                    entries = {entry.name: entry for entry in islice(scan, None if limit is None else limit + 1)}
                if limit is not None and len(files) + len(folders) + len(entries) > limit + 1:
                    raise OverflowError(folder)
                for name in entries.keys() & self._inspector.listing(TREE, os.path.abspath(current)):
                    (folders if entries[name].is_dir() else files).append(entries[name].path)
            except OSError:
                continue
        return [
            i for kind, paths in ((TREE, folders), (FILE, files)) for p in sorted(paths) for i in self._observe(kind, p)
        ]

    def _path(self, path: str, limit: int | None) -> list[Input] | None:
        """None if there is no such thing."""
        found = stamps.status(path)
        if found is None:
            return None
        if not stat.S_ISDIR(found.st_mode):
            return self._file(path, found)
        if limit is not None and (path in self._too_large or os.path.abspath(path) == os.sep):
            raise OverflowError(path)
        try:
            return self._crawl(path, limit)
        except OverflowError:
            self._too_large.add(path)
            raise

    def _pattern(self, pattern: str, limit: int | None) -> list[Input]:
        matches = list(islice(self._inspector.matches(pattern), None if limit is None else limit + 1))
        if limit is not None and len(matches) > limit:
            raise OverflowError(pattern)
        found = [item for path in matches for item in self._path(path, limit) or ()]
        return [*filter(None, [self._inspector.observe(GLOB, pattern)]), *found]

    def declared(self, inputs: Iterable[str]) -> Iterator[Input]:
        for text in inputs:
            if (path := local_path(text)) is None:
                item = self._inspector.observe(URL, text)
                found = [item] if item is not None and (item.detail or glob.has_magic(text)) else None
            elif (found := self._path(path, None)) is None and glob.has_magic(path):
                found = self._pattern(path, None)
            if found is None:
                raise NotFoundError(f"inputs= names {redact(text)}, which does not exist. Correct it or remove it.")
            if path is not None and os.path.isdir(path):
                self.folders.append(path)
            yield from found

    def mentioned(self, mentions: Mentions) -> Iterator[tuple[Input, bool]]:
        """Each input, and whether a single value names that very file."""
        deliberate = [text for text, role in mentions.roles.items() if role > Role.DATA]
        quoted = [(found, Role.DATA) for text in deliberate if " " in text for found in _QUOTED.findall(text)]
        for text, role in (*mentions, *quoted) if quoted else mentions:
            is_data = role <= Role.DATA
            if text in self._scripts or (is_data and not self._may_exist("", text)) or mentions.is_output(text):
                continue
            is_path = text in mentions.paths
            for item in self.at(text, is_path) if is_data else self._named(text, role, is_path, self.folders):
                yield item, not is_data and item.kind == FILE and not os.path.isdir(text)
        for folder in self._too_large.intersection(self.folders):
            for text in deliberate:
                if os.path.isfile(path := os.path.join(folder, text)):
                    yield from ((item, True) for item in self._observe(FILE, path))
        for path in (*self._beside_scripts(deliberate), *self._with_endings(deliberate)):
            yield from ((item, False) for item in self._named(path, Role.DATA, False, []))

    def _beside_scripts(self, texts: list[str]) -> Iterator[str]:
        """What `Path(__file__).parent / "data"` and `.parents[1] / "data"` may mean."""
        for script in self._scripts.intersection(texts):
            for folder in map(str, Path(str(script)).absolute().parents[:3]):
                names = (text for text in texts if text.strip("./") and self._may_exist(folder, text.lstrip("/")))
                yield from (os.path.join(folder, name.lstrip("/")) for name in names)

    def _with_endings(self, texts: list[str]) -> Iterator[str]:
        """What `f"{split}.h5"` and `f"part{i}.h5"` may mean: files that one string starts and another ends."""
        self._endings += tuple(text for text in texts if _ENDING.fullmatch(text))
        for text in texts if self._endings else ():
            folder, start = os.path.split(text)
            if start.strip(".") and "\0" not in text:
                for name in self._listing(folder):
                    if name.startswith(start) and _NUMBER.sub("", name[len(start) :]) in self._endings:
                        yield os.path.join(folder, name)

    def _named(self, text: str, role: Role, is_path: bool, folders: list[str]) -> list[Input]:
        # "." and "/" in code or in data are separators, not folders.
        if not text or "\n" in text or "\0" in text or (not text.strip("./\\~") and not is_path and role < Role.VALUE):
            return []
        try:
            if (path := local_path(text)) is None:
                return self._url(text)
            if role > Role.DATA and os.path.isdir(path):
                folders.append(path)
            if (found := self._path(path, MAX_ENTRIES)) is not None:
                return found
            if role == Role.DATA:
                folder, name = os.path.split(path)  # It may be just text, so it must not start a crawl.
                is_glob = "*" in name and "**" not in name and folder.strip("/") and os.path.isdir(folder)
                return self._pattern(path, MAX_ENTRIES) if is_glob else []
            found = self._observe(FILE, path) if is_path or _LOOKS_LIKE_A_FILE.fullmatch(path) else []
            if (match := _PATTERN.fullmatch(path)) and os.path.dirname(path).strip("/"):
                if match[1] is None:
                    found += self._pattern(path, MAX_ENTRIES)
                elif match[1] != path or (role == Role.LITERAL and not os.path.splitext(path)[1]):
                    found += self._pattern(glob.escape(match[1]) + "*", MAX_ENTRIES)  # The start of an f-string.
            elif match and match[1] is None and role > Role.LITERAL:
                found += self._pattern(path, MAX_ENTRIES)
            return found
        except OverflowError:
            if role == Role.ARGUMENT:
                warn_once(
                    f"large {text}",
                    f"{redact(text)} holds more than {MAX_ENTRIES:,} entries, so only the files that Python opens in "
                    "it are watched. If a reader written in C uses it, list what it reads in inputs=[...].",
                )
            return []

    def _url(self, url: str) -> list[Input]:
        if url.startswith(_WEB) or " " in url or not url.partition("://")[2].strip("/") or url == self._inspector.root:
            return []
        import fsspec

        if url.partition(":")[0] not in {*fsspec.registry, *fsspec.available_protocols()}:
            return []
        try:
            return [self._inspector.observe_url(url, MAX_ENTRIES)]
        except (OSError, SnapshotError) as error:
            warn_once(f"url {url}", f"{redact(url)} cannot be watched for changes: {redact(str(error))}")
            return []

    def _may_exist(self, folder: str, text: str) -> bool:
        """Spares a system call for each of a million strings that are just text."""
        first, slash, _ = text.partition(os.sep)
        if not first or (slash and first.endswith((".", "~", ":"))):
            return bool(slash)
        return first in self._listing(folder)

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(folder or "."))
            except (OSError, ValueError):
                self._listings[folder] = set()
        return self._listings[folder]

    def candidates(self, text: str) -> list[str]:
        """The paths that a source item's string may mean."""
        found = [text] if self._may_exist("", text) else []
        if self._endings and text:
            found += [path for ending in self._endings if self._may_exist("", path := text + ending)]
        if self.folders and not stamps.is_absolute(text):
            found += [os.path.join(folder, text) for folder in self.folders if self._may_exist(folder, text)]
        return found

    def at(self, path: str, is_path: bool = False) -> list[Input]:
        """What one of many strings names."""
        found = stamps.status(path)
        is_file = found is not None and stat.S_ISREG(found.st_mode)
        return self._file(path, found) if is_file else self._named(path, Role.DATA, is_path, [])
