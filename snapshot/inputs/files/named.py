"""Stamps what a string names outright: `inputs=`, a word of a command, a file among the pipeline's values."""

import glob
import logging
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from snapshot import libraries
from snapshot._process import warn_once
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.errors import NotFoundError, SnapshotError
from snapshot.formats.inputs import FILE, GLOB, GUESS, TREE, Input
from snapshot.inputs.activity import paused
from snapshot.inputs.checking import masks, stamps, streams, urls
from snapshot.inputs.files.places import Locator
from snapshot.keys.origins import packages
from snapshot.keys.walk.mentions import MAX_LENGTH, Mentions, Role
from snapshot.storage.base import redact
from snapshot.storage.locations import local_path

MAX_ENTRIES = 10_000  # In a folder that is merely named. `inputs=` has no limit.


def _open_logs() -> set[tuple[int, int]]:
    """The files that logging and redirected output write to. They were opened earlier, so no event tells."""
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    found = [stamps.status(handler.baseFilename) for handler in handlers if isinstance(handler, logging.FileHandler)]
    for descriptor in (1, 2):
        with tolerating(
            OSError, AssertionError
        ):  # A fake file system may assert that a descriptor is a file of its own.
            found.append(os.fstat(descriptor))
    return {(each.st_dev, each.st_ino) for each in found if each and stat.S_ISREG(each.st_mode)}


class Finder:
    def __init__(self, places: Locator) -> None:
        self._places, self._inspector = places, places.inspector
        self.folders: list[str] = []  # Named by the pipeline: a relative name may be meant inside them.
        self._listings: dict[str, set[str]] = {}
        self.too_large: set[str] = set()
        self.urls: list[str] = []  # Those that are watched. An item's own is the latest.
        self._watched: dict[str, list[Input]] = {}  # By each URL that the pipeline has fetched.
        self._logs = _open_logs()
        self.scripts = {packages.members(module).get("__file__") for module in list(sys.modules.values())}

    def observe(self, kind: int, path: str) -> list[Input]:
        if kind == FILE:
            return self.file(path, stamps.status(path))
        located = self._places.locate(path)
        item = None if located is None else self._inspector.observe(kind, *located)
        return [] if item is None else [item]

    def guess(self, path: str, is_pattern: bool = False) -> list[Input]:
        """For a string that may be a path, and at which there is nothing."""
        folder, mask = masks.masked(path, is_pattern)
        if self._places.locate(path) is None or (located := self._places.locate(folder)) is None:
            return []
        stored = os.path.join(located[0], mask)
        if is_pattern:
            return list(filter(None, [self._inspector.observe(GUESS, stored, located[1])]))
        self._inspector.guessed[stored] = os.path.abspath(path)
        return [Input.absent(GUESS, stored, located[1])]

    def file(self, path: str, found: os.stat_result | None) -> list[Input]:
        if self._logs and found and (found.st_dev, found.st_ino) in self._logs:
            return []
        if (located := self._places.locate(path)) is None or not (item := stamps.observe_file(*located, path, found)):
            return []
        if found and path.endswith(libraries.DATABASE_ENDINGS):  # Its latest commits may be in its log alone.
            real = stamps.behind_link(path)
            return [item, *(log for ending in stamps.LOGS for log in self.observe(FILE, real + ending))]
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
            with tolerating(OSError):
                with os.scandir(current) as scan:
                    entries = {entry.name: entry for entry in islice(scan, None if limit is None else limit + 1)}
                if limit is not None and len(files) + len(folders) + len(entries) > limit + 1:
                    raise OverflowError(folder)
                for name in entries.keys() & self._inspector.listing(TREE, os.path.abspath(current)):
                    (folders if entries[name].is_dir() else files).append(entries[name].path)
        if limit is not None:  # The folder is a guess, and the program's own code is in the key.
            files = [path for path in files if not self._is_the_programs(path)]
        return [
            i for kind, paths in ((TREE, folders), (FILE, files)) for p in sorted(paths) for i in self.observe(kind, p)
        ]

    def _is_the_programs(self, path: str) -> bool:
        return libraries.notebooks.may_be_running(path) or os.path.abspath(path) in self.scripts

    def path(self, path: str, limit: int | None) -> list[Input] | None:
        """None if there is no such thing."""
        found = stamps.status(path)
        if found is None:
            return None
        if not stat.S_ISDIR(found.st_mode):
            return self.file(path, found)
        if limit is not None and (path in self.too_large or os.path.abspath(path) == os.sep):
            raise OverflowError(path)
        try:
            return self._crawl(path, limit)
        except OverflowError:
            self.too_large.add(path)
            raise

    def pattern(self, pattern: str, limit: int | None) -> list[Input]:
        matches = list(islice(self._inspector.matches(pattern), None if limit is None else limit + 1))
        if limit is not None and len(matches) > limit:
            raise OverflowError(pattern)
        if limit is not None and not matches:
            return self.guess(pattern, is_pattern=True)
        found = [item for path in matches for item in self.path(path, limit) or ()]
        return [*filter(None, [self._inspector.observe(GLOB, pattern)]), *found]

    def declared(self, inputs: Iterable[str]) -> Iterator[Input]:
        for text in inputs:
            if (path := local_path(text)) is None:
                item = self.watch(text, None)
                found = [item] if item.detail or glob.has_magic(text) else None
            elif stream := self._stream(path):
                found = [streams.as_input(stream)]
            elif (found := self.path(path, None)) is None and glob.has_magic(path):
                found = self.pattern(path, None)
            if found is None:
                raise NotFoundError(f"inputs= names {redact(text)}, which does not exist. Correct it or remove it.")
            if path is not None and os.path.isdir(path):
                self.folders.append(path)
            yield from found

    @staticmethod
    def _stream(path: str) -> str | None:
        found = stamps.status(path)
        is_stream = found is not None and streams.is_stream(path, found.st_mode, is_users=True)
        return streams.by_descriptor(path) or (path if is_stream else None)

    def files(self, mentions: Mentions) -> Iterator[Input]:
        """What single values name. A reader may have opened such a file before the pass."""
        for text, role in mentions.roles.copy().items():
            if role > Role.DATA and text not in self.scripts and not mentions.is_unread(text):
                yield from self.file_at(text)

    def file_at(self, text: str) -> list[Input]:
        if (path := local_path(text)) is None or streams.by_descriptor(path):
            return []
        found = stamps.status(path)
        return self.file(path, found) if found is not None and stat.S_ISREG(found.st_mode) else []

    def on_command_line(self, word: str, folder: str) -> list[Input]:
        """The files that a word may name, there or not, and all below a folder or matching a pattern."""
        found: list[Input] = []
        for text in {word, word.partition("=")[2], word.partition(":")[2], word.lstrip("@")} - {sys.executable}:
            if text.strip("./") and len(text) <= MAX_LENGTH and "\0" not in text and "://" not in word:
                path = os.path.join(folder, text)
                with suppress(OverflowError):
                    if (there := self.path(path, MAX_ENTRIES)) is None and "*" in text and "**" not in text:
                        there = self.pattern(path, MAX_ENTRIES)
                    found += self.observe(FILE, path) if there is None else there
        return found

    def watched(self, url: str) -> list[Input]:
        """Nothing unless the pipeline has fetched it."""
        self._inspector.learn_url(url)
        return self._watched.get(url, [])

    def url(self, url: str) -> list[Input]:
        """For one that the pipeline is about to fetch."""
        if url not in self._watched:
            self._watched[url] = self._stamp(url)
        return self._watched[url]

    def _stamp(self, url: str) -> list[Input]:
        if (
            url.startswith(urls.WEB)
            or any(map(str.isspace, url))
            or not url.partition("://")[2].strip("/")
            or url == self._inspector.root
        ):
            return []
        import fsspec

        if url.partition(":")[0] not in {*fsspec.registry, *fsspec.available_protocols()}:
            return []
        try:
            return [self.watch(url, MAX_ENTRIES)]
        except OverflowError:  # A read there is then a blind spot.
            return []
        except (OSError, SnapshotError) as error:
            if is_from_a_handler(error):
                raise
            warn_once(f"url {url}", f"{redact(url)} cannot be watched for changes: {redact(str(error))}")
            return []

    def watch(self, url: str, limit: int | None) -> Input:
        found = self._inspector.observe_url(url, limit)
        self.urls.append(url)
        for cache in self._listing_caches:  # The pipeline must see nothing older than the stamp.
            cache.clear()
        return found

    @cached_property
    def _listing_caches(self) -> list[Any]:
        return urls.listing_caches()

    def may_exist(self, folder: str, text: str) -> bool:
        """Spares a system call for each of a million strings that are just text."""
        first, slash, _ = text.partition(os.sep)
        if not first or (slash and first.endswith((".", "~", ":"))):
            return bool(slash)
        return first in self.listing(folder)

    def listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            names: list[str] = []
            with paused(), tolerating(OSError, ValueError):
                names = os.listdir(folder or ".")
            self._listings[folder] = set(names)
        return self._listings[folder]

    def candidates(self, text: str) -> list[str]:
        """The paths that a source item's string may mean."""
        found = [text] if self.may_exist("", text) else []
        if self.folders and not stamps.is_absolute(text):
            found += [os.path.join(folder, text) for folder in self.folders if self.may_exist(folder, text)]
        return found
