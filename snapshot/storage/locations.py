"""From what a user typed to a store."""

import os
import re
from typing import Any, TypeAlias

from snapshot.errors import UsageError
from snapshot.storage.base import Store
from snapshot.storage.local import LocalStore
from snapshot.storage.remote import RemoteStore

Location: TypeAlias = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*://")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def local_path(text: str) -> str | None:
    """The path that `text` names on this machine, or None for a remote URL."""
    text = text.removeprefix("file://").removeprefix("local://")
    return None if is_url(text) else os.path.expanduser(text) if text.startswith("~") else text


def text_of(location: Location) -> str:
    if not isinstance(location, str | os.PathLike) and not hasattr(location, "storage_options"):
        raise UsageError(f"A path must be a string or a path object, not {type(location).__name__}.")
    text = str(location) if is_url(str(location)) else os.fsdecode(location)
    if not text or "\0" in text:
        raise UsageError(f'{text!r} is not a path. Use "." for the working folder.')
    return text


def open_store(location: Location, options: dict[str, Any] | None = None) -> Store:
    """Touches no storage."""
    text = text_of(location)
    path = local_path(text)
    return RemoteStore(text, options) if path is None else LocalStore(path)


def open_parent(location: Location, options: dict[str, Any] | None = None) -> tuple[Store, str]:
    """The store of the folder that holds `location`, and its name in there."""
    store = open_store(location, options)
    return store.at(".."), store.last_names[1]


def default_root() -> str:
    if root := os.environ.get("SNAPSHOT_DIR"):
        return root
    import platformdirs

    return platformdirs.user_cache_dir("dataset-snapshot")
