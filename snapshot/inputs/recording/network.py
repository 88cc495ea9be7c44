"""Tells a connection that is a blind spot from one that is made for a watched URL, or to fill a cache of files."""

import re
from collections.abc import Reversible
from types import FrameType
from urllib.parse import unquote, urlsplit

from snapshot import libraries
from snapshot.inputs import callers
from snapshot.storage.base import redact

_WEB_PORTS = {"http": 80, "https": 443}
_ACCOUNT = re.compile(r"^([^/@]*)@[^/]*")  # After a container of Azure, whose client leaves it out.


class Connections:
    def __init__(self) -> None:
        self._downloads = 0  # Those that are under way. A library's threads in C may make their connections.
        self._of_caches: set[str] = set()  # Addresses.

    def note_download(self, is_over: bool) -> None:
        self._downloads += -1 if is_over else 1

    def is_blind(self, watched: Reversible[str], address: str, url: str, frame: FrameType | None) -> bool:
        if frame is None and (self._downloads > 0 or address in self._of_caches):
            return False
        if libraries.is_filling_cache(callers.libraries(frame)):
            self._of_caches.add(address)  # The extension will tell of the same connection, without its frame.
            return False
        return not _is_for_any(watched, address, url, frame)


def _is_for_any(watched: Reversible[str], address: str, url: str, frame: FrameType | None) -> bool:
    """`address` and `url` are as `Listener.connected` has them."""
    if "://" in url and not url.startswith("//"):
        return any(_covers(known, url) for known in reversed(watched))
    is_a_file_systems = url == "*" or any(
        module.startswith(libraries.FILE_SYSTEMS) for module in callers.libraries(frame)
    )
    for known in map(urlsplit, reversed(watched)):
        if known.scheme not in _WEB_PORTS:  # A bucket's name does not tell its server.
            if is_a_file_systems:
                return True
        elif address == f"{known.hostname}:{known.port or _WEB_PORTS[known.scheme]}" and _is_at(known.path, url):
            return True
    return False


def _is_at(path: str, url: str) -> bool:
    """For a connection to the right host. Only some clients tell what they ask for there."""
    return not url.startswith("//") or _covers(f"host{unquote(path)}", f"host{unquote(urlsplit(url).path)}")


def _covers(known: str, url: str) -> bool:
    """Whether `url` lies below `known` or may match it, or is a folder above it. Protocols have several names."""
    known, url = (_ACCOUNT.sub(r"\1", redact(text).rpartition("://")[2]).rstrip("/") for text in (known, url))
    fixed = re.split(r"[*?\[]", known)[0]
    return url.startswith(fixed if fixed != known else known + "/") or (known + "/").startswith(url + "/")
