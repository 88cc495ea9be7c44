"""An installed package as an input, by its content. Checking one imports nothing.

The content is the installer's list of files with their hashes, and the files themselves that may have been edited
since: those of the modules that were loaded, and all of a small package. Their times mostly prove them unchanged.
"""

import os
import re
import sys
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128

from snapshot._signals import tolerating
from snapshot.formats.inputs import PACKAGE, Input
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.contents import content
from snapshot.keys.origins import locating, packages
from snapshot.keys.origins.packages import Package

_LARGEST_HASHED = 4 << 20  # Bytes. Nobody edits a larger file by hand, and the installer has hashed it.
_SETTLED_NS = 50_000_000  # An edit within a tick of the file system's clock would leave the times as they are.


class _Described(NamedTuple):
    name: str
    version: str
    folder: str  # Where it was installed. The pipeline may add that to `sys.path` only as it runs.
    files: list[str]
    digest: str


def records_of(name: str, folders: Iterable[str]) -> list[str]:
    """In the first of the folders that has the package. An upgrade may have left an old one beside the new."""
    return next(filter(None, (packages.records_in(folder).get(packages.normalized(name)) for folder in folders)), [])


def _stamp(records: list[str], files: list[str]) -> int:
    """Of their sizes and times. It is 0, which proves nothing, while one has only just been written."""
    folder, marks, latest = os.path.dirname(records[0]), [], 0
    for path in [*(os.path.join(record, "RECORD") for record in records), *(f"{folder}/{file}" for file in files)]:
        found = stamps.status(path)
        marks.append(found and (found.st_size, found.st_mtime_ns, stamps.change_mark(found)))
        latest = max(latest, found.st_ctime_ns if found else 0)
    is_settled = sys.platform != "win32" and time.time_ns() - latest > _SETTLED_NS
    return xxh3_64_intdigest(repr((records, marks)).encode("utf-8", "surrogatepass")) >> 1 if is_settled else 0


def _digest(records: list[str], files: list[str]) -> str:
    hasher, folder = xxh3_128(), os.path.dirname(records[0])
    for record in records:
        hasher.update(
            "\n".join([os.path.basename(record), *sorted(packages.listing_of(record).values())]).encode(
                "utf-8", "replace"
            )
        )
    for path in (os.path.join(folder, file) for file in files):
        found = stamps.status(path)
        hasher.update(b"%d " % (-1 if found is None else found.st_size))
        if found is not None and found.st_size <= _LARGEST_HASHED:
            with tolerating(OSError):
                hasher.update(content(path, found.st_size))
    return hasher.hexdigest()


@lru_cache(256)
def _digest_at(records: tuple[str, ...], files: tuple[str, ...], stamp: int) -> str:
    return _digest(list(records), list(files))


def _present(records: list[str], files: list[str], stamp: int) -> str:
    return _digest_at(tuple(records), tuple(files), stamp) if stamp else _digest(records, files)


def as_input(package: Package, files: list[str]) -> Input:
    folder = os.path.dirname(package.record)
    records = records_of(package.name, [folder]) or [package.record]
    stamp = _stamp(records, files)
    described = _Described(package.name, _version(records), folder, files, _present(records, files, stamp))
    return Input.described(PACKAGE, f"package {package.name}", described)._replace(mtime=stamp)


def renewed(item: Input) -> list[Input]:
    """The same package as it is installed now, if it is."""
    then = _Described(*item.description)
    records = records_of(then.name, [*sys.path, then.folder])
    return [as_input(packages.described_in(records[-1]), then.files)] if records else []


def _version(records: list[str]) -> str:
    return os.path.basename(records[-1]).rpartition(".")[0].partition("-")[2]


def installed_version(name: str) -> str:
    """Empty if there is none."""
    records = records_of(name, sys.path)
    return _version(records) if records else ""


def version_of(item: Input) -> str:
    return _Described(*item.description).version


def check(item: Input) -> tuple[list[str], Input]:
    """How it differs now, and if it does not, the same input with its present stamp."""
    then = _Described(*item.description)
    if not (records := records_of(then.name, [*sys.path, then.folder])):
        return [f"{then.name} is no longer installed"], item
    if _is_shadowed(os.path.dirname(records[0]), then.files):
        return [f"another module now has the name of {then.name}"], item
    stamp = _stamp(records, then.files)
    if (stamp and stamp == item.mtime) or _present(records, then.files, stamp) == then.digest:
        return [], item._replace(mtime=stamp)
    if (version := _version(records)) != then.version:
        return [f"{then.name} {then.version} -> {version}"], item
    return [f"the files of {then.name} {version} changed"], item


def _is_shadowed(folder: str, files: list[str]) -> bool:
    """Whether an import would find the user's own copy in place of one of its top-level modules."""
    tops = (file.removesuffix("/__init__.py").removesuffix(".py") for file in files if file.endswith(".py"))
    for top in filter(str.isidentifier, tops):
        path = packages.members_of(top).get("__file__") if top in sys.modules else None
        if top not in sys.modules and (spec := locating.spec_of(top)) is not None:
            path = spec.origin
        if (
            isinstance(path, str)
            and not path.startswith(folder)
            and os.path.isfile(path)
            and packages.is_users_file(path)
        ):
            return True
    return False


def entry_points(group: str) -> list[str]:
    """The lines of that group, of all that is installed."""
    found = []
    for record in (each for folder in sys.path for records in packages.records_in(folder).values() for each in records):
        path = os.path.join(record, "entry_points.txt")
        if (status := stamps.status(path)) is not None:
            groups = _groups(path, status.st_ctime_ns, status.st_size)
            found += [line for name, lines in groups.items() if _is_in(name, group) for line in lines]
    return sorted(set(found))


def _is_in(name: str, group: str) -> bool:
    """No group stands for all in which code looks for plugins."""
    return name == group if group else not name.endswith("_scripts")


@lru_cache(1024)
def _groups(path: str, changed: int, size: int) -> dict[str, list[str]]:
    with tolerating(OSError), open(path, encoding="utf-8", errors="replace") as file:
        _, *parts = re.split(r"^\s*\[(.*)\]\s*$", file.read(), flags=re.MULTILINE)
        return {name: "".join(lines.split(" ")).split() for name, lines in zip(parts[::2], parts[1::2])}
    return {}
