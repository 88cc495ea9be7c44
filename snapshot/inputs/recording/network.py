"""Tells a connection that is made for a watched URL from one that is a blind spot."""

import re
from collections.abc import Reversible
from types import FrameType
from urllib.parse import urlsplit

from snapshot.inputs import callers
from snapshot.storage.base import redact

_WEB_PORTS = {"http": 80, "https": 443}
_ACCOUNT = re.compile(r"^([^/@]*)@[^/]*")  # After a container of Azure, whose client leaves it out.
_FILE_SYSTEMS = ("fsspec", "huggingface_hub.hf_file_system", "smart_open")


def is_for_any(watched: Reversible[str], address: str, url: str, frame: FrameType | None) -> bool:
    """`address` and `url` are as `Listener.connected` has them."""
    if url not in ("", "*"):
        return any(_covers(known, url) for known in reversed(watched))
    is_a_file_systems = url == "*" or any(module.startswith(_FILE_SYSTEMS) for module in callers.libraries(frame))
    for known in map(urlsplit, reversed(watched)):
        if known.scheme not in _WEB_PORTS:  # A bucket's name does not tell its server.
            if is_a_file_systems:
                return True
        elif address == f"{known.hostname}:{known.port or _WEB_PORTS[known.scheme]}":
            return True
    return False


def _covers(known: str, url: str) -> bool:
    """Whether `url` lies below `known` or may match it, or is a folder above it. Protocols have several names."""
    known, url = (_ACCOUNT.sub(r"\1", redact(text).rpartition("://")[2]).rstrip("/") for text in (known, url))
    fixed = re.split(r"[*?\[]", known)[0]
    return url.startswith(fixed if fixed != known else known + "/") or (known + "/").startswith(url + "/")
