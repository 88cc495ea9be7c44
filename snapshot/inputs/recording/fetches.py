"""Watches a URL that the pipeline holds once it is seen to fetch it. A mere field of a row is left alone."""

import fnmatch
import glob
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.findings import Findings
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.reads import Reads
from snapshot.inputs.items.ownership import Ownership
from snapshot.storage.locations import local_path


def _urls_among(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if "://" in text and local_path(text) is None]


def _links_for(cls: Any, url: str) -> Iterator[str]:
    """Those parts of a chain such as zip://a::s3://b that this class of file system serves."""
    protocols = (cls.protocol,) if isinstance(cls.protocol, str) else cls.protocol
    return (link for link in url.split("::") if link.partition("://")[0] in protocols and "://" in link)


class _Index:
    """Some URLs, by their paths on one class of file system."""

    def __init__(self, cls: Any, urls: Iterable[str]) -> None:
        self._by_path: dict[str, list[tuple[str, str]]] = defaultdict(list)  # Each with its link.
        self._patterns: list[str] = []
        for url in urls:
            for link in _links_for(cls, url):
                path = cls._strip_protocol(link).rstrip("/")
                self._by_path[path].append((url, link))
                if glob.has_magic(path):
                    self._patterns.append(path)

    def covering(self, system: Any, path: str) -> Iterator[str]:
        """Those that name that path of `system`, a folder above it, or a pattern that it fits."""
        if not self._by_path:
            return
        path = system._strip_protocol(path).rstrip("/")
        paths = [pattern for pattern in self._patterns if fnmatch.fnmatchcase(path, pattern)]
        while path.strip("/"):
            paths.append(path)
            path = posixpath.dirname(path)
        for url, link in (found for each in paths for found in self._by_path.get(each, ())):
            server = system._get_kwargs_from_urls(link)
            if all(getattr(system, name, server[name]) == server[name] for name in ("host", "port") if name in server):
                yield url


class Fetches:
    def __init__(self, finder: Finder, findings: Findings, reads: Reads, ownership: Ownership, caches: Caches) -> None:
        self._finder, self._findings, self._reads = finder, findings, reads
        self._ownership, self._caches = ownership, caches
        self._held: dict[str, bool] = {}  # Among the pipeline's values. Whether `preprocess` holds it.
        self._indexes: dict[Any, _Index] = {}
        self._in_memory: set[str] = set()  # The paths there that the pipeline has looked at.

    def hold(self, texts: Iterable[str], for_items: bool) -> None:
        for url in _urls_among(texts):
            self._held[url] = for_items or self._held.get(url, False)
        self._indexes = {}

    @property
    def has_urls(self) -> bool:
        return bool(self._held or self._of_items())

    def _of_items(self) -> list[str]:
        return _urls_among(self._ownership.names_in_flight())

    def note_url(self, url: str, frame: FrameType | None) -> None:
        """It may have been put together from one that is held."""
        of_items = self._of_items()
        while "://" in url:
            if url in self._held or url in of_items:
                self._watch(url, frame)
            url = url[:-1] if url.endswith("/") else url[: url.rindex("/") + 1]

    def note_path(self, system: Any, path: str, frame: FrameType | None) -> None:
        cls = type(system)
        if cls not in self._indexes:
            self._indexes[cls] = _Index(cls, list(self._held))
        for index in (self._indexes[cls], _Index(cls, self._of_items())):
            for url in index.covering(system, path):
                self._watch(url, frame)

    def note_memory_file(self, system: Any, path: str, frame: FrameType | None) -> None:
        """No connection would tell of it. One that is not there at the first look is the pipeline's own."""
        if (path := system._strip_protocol(path)) not in self._in_memory:
            self._in_memory.add(path)
            if path in system.store:
                self._held[url := f"memory:/{path}"] = self._reads.of_item is not None
                self._watch(url, frame)

    def note_login(self, cls: Any, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """A client such as FTP's connects as it is made, before it is asked for any path."""
        given = [value for value in arguments if isinstance(value, str | int)]
        for url in self._of_items() or list(self._held) if given else ():
            for server in map(cls._get_kwargs_from_urls, _links_for(cls, url)):
                if server.get("host") in given and ("port" not in server or server["port"] in given):
                    self._watch(url, frame)

    def _watch(self, url: str, frame: FrameType | None) -> None:
        findings = self._findings
        for item in self._finder.url(url):
            self._caches.note(item, frame)
            if self._reads.of_import is not None:
                self._reads.add(item)
            is_an_items = self._ownership.give(url, item)
            if item.identity not in findings.named:
                findings.named[item.identity] = item
                findings.announce([item])
            if self._held.get(url) or (not is_an_items and self._reads.of_item is not None):
                findings.unassigned.setdefault(item.identity, item)
