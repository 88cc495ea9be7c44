"""From paths, globs, folders and URLs to files. A pipeline that is reading is told what was looked at."""

import glob
import os
from typing import Any

from snapshot.errors import NotFoundError, UsageError
from snapshot.formats.inputs import ENTRY, GLOB, TREE, URL
from snapshot.inputs import activity
from snapshot.sources.files import FORMAT_CHOICES, File, ReadOptions, endings_of
from snapshot.storage.base import redact
from snapshot.storage.locations import is_url, local_path
from snapshot.storage.remote import RemoteStore

_FAMILIES = {"json": "jsonl", "tsv": "csv"}  # Formats that may share a folder.


def watch(kind: int, location: str, storage_options: dict[str, Any] | None = None) -> None:
    for recorder in activity.downstream():
        recorder.watch(kind, location, storage_options)


def files_at(locations: tuple[str, ...], options: ReadOptions, storage_options: dict[str, Any] | None) -> list[File]:
    """In sorted order, each once."""
    found: dict[str, str] = {}
    for location in locations:
        if (path := local_path(location)) is None:
            watch(URL, location, storage_options)
            with activity.paused():
                names = _remote(location, storage_options, options)
        else:
            names = _local(path, options)
        if not names:
            what = "pattern matches no file" if glob.has_magic(redact(location)) else "does not exist"
            raise NotFoundError(f"records: {redact(location)}: this {what}. Check the path.")
        found |= {name if is_url(name) else os.path.abspath(name): name for name in names}
    return [_file(name, place, options, storage_options) for place, name in sorted(found.items())]


def _file(location: str, place: str, options: ReadOptions, storage_options: dict[str, Any] | None) -> File:
    by_ending, compression = endings_of(location)
    if (kind := options.format or by_ending) is None:
        raise UsageError(f"The ending of {redact(location)} tells no format. Pass format=, one of {FORMAT_CHOICES}.")
    return File(location, place, kind, compression, options, storage_options)


def _is_hidden(name: str) -> bool:
    """As what editors, macOS and Spark leave beside the data."""
    return name.startswith(".") or (name.startswith("_") and endings_of(name)[0] is None)


def _family(kind: str | None) -> str | None:
    return _FAMILIES.get(kind or "", kind)


def _data_among(names: list[str], folder: str, options: ReadOptions) -> list[str]:
    """A folder may hold a README too."""
    by_family: dict[str | None, list[str]] = {}
    for name in names:
        by_family.setdefault(_family(endings_of(name)[0]), []).append(name)
    unknown = by_family.pop(None, [])
    if options.format is not None:
        chosen = by_family.get(_family(options.format), unknown)
    elif len(by_family) > 1:
        examples = " and ".join(redact(min(found)) for found in by_family.values())
        raise UsageError(f"{redact(folder)} holds several formats, as in {examples}. Pass format=, or a pattern.")
    else:
        chosen = next(iter(by_family.values()), [])
    if not chosen:
        raise NotFoundError(f"The folder {redact(folder)} has no file of records. Check the path, or pass format=.")
    return chosen


def _local(path: str, options: ReadOptions) -> list[str]:
    if os.path.isdir(path):
        return _data_among(_below(path, above=frozenset()), path, options)
    if os.path.exists(path):
        return [path]
    watch(ENTRY, path)
    watch(GLOB, path)
    matches = glob.glob(path, recursive=True)
    if files := [match for match in matches if not os.path.isdir(match)]:
        return files
    return [name for folder in matches for name in _local(folder, options)]


def _below(folder: str, above: frozenset[str]) -> list[str]:
    """`above` ends a ring of links."""
    if (real := os.path.realpath(folder)) in above:
        return []
    watch(TREE, folder)
    with activity.paused():
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if not _is_hidden(name)]
        folders = set(filter(os.path.isdir, paths))
    inside = [name for path in sorted(folders) for name in _below(path, above | {real})]
    return [path for path in paths if path not in folders] + inside


def _remote(url: str, storage_options: dict[str, Any] | None, options: ReadOptions) -> list[str]:
    store = RemoteStore(url, storage_options)
    try:
        is_folder = store.info("")["type"] == "directory"
    except FileNotFoundError:
        return _remote_matches(store) if glob.has_magic(redact(url)) else []
    return _data_among(_remote_below(store), url, options) if is_folder else [url]


def _remote_below(store: RemoteStore) -> list[str]:
    found = []
    for name, entry in store.list().items():
        if not _is_hidden(name):
            found += _remote_below(store.at(name)) if entry.is_dir else [store.url(name)]
    return found


def _remote_matches(store: RemoteStore) -> list[str]:
    """A match is named as its file system does, so the start of the URL is put before it again."""
    pattern = store.full("")
    matches = store.call("", lambda: store.backend.glob(pattern), is_read=True)
    start = store.root.removesuffix(pattern.lstrip("/"))
    return [start + match["name"].lstrip("/") for match in matches if match["type"] != "directory"]
