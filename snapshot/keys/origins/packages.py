"""Tells the user's own modules, which count by their code, from installed packages, which count by their files."""

import importlib.util
import os
import re
import sys
import sysconfig
import time
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from snapshot import errors


class Package(NamedTuple):
    name: str
    version: str
    record: str = ""  # The folder in which its installer has described it.


PYTHON = Package("Python", f"{sys.version_info.major}.{sys.version_info.minor}")
OURSELVES = Package("snapshot", "")  # Upgrading this library recomputes nothing.
SCRIPTS = ("__main__", "__mp_main__")  # The script's module, in its own process and in a spawned one.

OUR_FOLDER = os.path.dirname(errors.__file__) + os.sep
OUR_FILES = (OUR_FOLDER, "<snapshot>")  # How their names begin. The second is that of the code that we generate.
_STANDARD = os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("platstdlib") + os.sep
_UNKNOWN_VERSION = f"unknown at {time.time_ns()}"  # No other process takes it for the same.
_stat = os.stat  # Without the extension, that name is wrapped while a pass computes.
_SITE = re.compile(r"[\\/](?:site|dist)-packages[\\/]")


def members(module: Any) -> dict[str, Any]:
    """Its namespace. Asking in the usual way would load a module that waits for its first use."""
    try:
        found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return found


def members_of(name: str) -> dict[str, Any]:
    """Empty if no such module is loaded."""
    return members(sys.modules.get(name))


def of_module(name: str | None) -> Package | None:
    """The package that provides a module, found without importing it. None for the user's own."""
    if not name or name in SCRIPTS:
        return None
    top = name.partition(".")[0]
    # A module may be missing, or have no file, as the submodules of C extensions do: then its parent decides.
    while name:
        if file := members_of(name).get("__file__"):
            return of_file(file)
        name = name.rpartition(".")[0]
    if top in sys.builtin_module_names:
        return PYTHON
    try:
        spec = members_of(top).get("__spec__") if top in sys.modules else importlib.util.find_spec(top)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin == "frozen":
        return PYTHON if top in sys.stdlib_module_names else None
    if spec.origin:
        return of_file(spec.origin)
    return next(filter(None, map(of_file, spec.submodule_search_locations or ())), None)


def of_globals(namespace: dict[str, object]) -> Package | None:
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if not isinstance(name, str) or name in SCRIPTS:
        return None
    return of_file(file) if isinstance(file, str) else of_module(name)


def is_users_file(file: str) -> bool:
    """Quicker than `of_file`, for going through all that is loaded."""
    return not file.startswith(_STANDARD) and not _SITE.search(file) and of_file(file) is None


@lru_cache(4096)
def of_file(file: str) -> Package | None:
    if file.startswith(OUR_FOLDER):
        return OURSELVES
    if file.startswith(_STANDARD) and not _SITE.search(file):
        return PYTHON
    file = os.path.abspath(file)
    folders = [file[: match.end()] for match in _SITE.finditer(file)]
    for folder in folders[::-1] + [os.path.join(os.path.abspath(entry), "") for entry in sys.path]:
        if file.startswith(folder) and (owner := _owner(folder, file[len(folder) :].replace(os.sep, "/"))):
            return owner
    if folders and not any(map(os.path.isdir, (folders[-1], _STANDARD[0]))):  # A fake file system hides them.
        return Package(re.split(r"[\\/.]", file[len(folders[-1]) :])[0], _UNKNOWN_VERSION)
    return None


def is_in_a_library_folder(path: str) -> bool:
    """Whether it lies where this Python has its standard library or its packages."""
    return os.path.join(path, "").startswith(_library_folders())


@lru_cache(1)
def _library_folders() -> tuple[str, ...]:
    folders = [*_STANDARD, *(entry for entry in sys.path if _SITE.search(os.path.join(entry, "")))]
    return tuple(os.path.join(spelled(folder), "") for folder in folders for spelled in (str, os.path.realpath))


def digest_of_compiled(file: str) -> bytes:
    """A compiled module of the user's own has neither bytecode nor a version."""
    with open(file, "rb") as module:
        return xxh3_128_digest(module.read())


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _stamp(path: str) -> tuple[int, ...]:
    """It changes with the file, or with the entries of the folder. Empty if there is none."""
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return ()
    return found.st_ctime_ns, found.st_size, found.st_nlink


def listing_of(record: str) -> dict[str, str]:
    """The installer's line for each file of a package, by its path from the folder of packages."""
    return _listing_at(record, _stamp(os.path.join(record, "RECORD")))


@lru_cache(64)
def _listing_at(record: str, stamp: tuple[int, ...]) -> dict[str, str]:
    others = ("..", os.path.basename(record))  # Programs and the installer's own notes differ from machine to machine.
    lines = (line for line in _read(record, "RECORD").splitlines() if "__pycache__" not in line)
    return {line.rsplit(",", 2)[0]: line for line in lines if not line.startswith(others)}


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def records_in(folder: str) -> dict[str, list[str]]:
    """The folders in which installers have described the packages there, by the names of those."""
    return _records_at(os.path.abspath(folder), _stamp(folder or "."))


@lru_cache(64)
def _records_at(folder: str, stamp: tuple[int, ...]) -> dict[str, list[str]]:
    records: dict[str, list[str]] = {}
    with suppress(OSError):
        for entry in sorted(entry for entry in os.listdir(folder) if entry.endswith((".dist-info", ".egg-info"))):
            name = entry.rpartition(".")[0].partition("-")[0]
            records.setdefault(normalized(name), []).append(os.path.join(folder, entry))
    return records


def _owner(folder: str, relative: str) -> Package | None:
    """Reads the installer's records itself: `importlib.metadata` takes a second to map modules to packages."""
    records, is_site = records_in(folder), _SITE.search(folder) is not None
    top = re.split(r"[/.]", relative)[0]
    likely = normalized(top).strip("_")
    for name in chain([likely], (name for name in records if likely in name), records):
        # An egg-info folder outside site-packages marks a project under development.
        for record in (each for each in records.get(name, ()) if is_site or each.endswith(".dist-info")):
            if _lists(record, relative, top, is_site):
                return described_in(record)
    return None


def _lists(record: str, relative: str, top: str, is_site: bool) -> bool:
    if not _stamp(os.path.join(record, "RECORD")):
        return is_site and top in (
            _read(record, "top_level.txt").split() or [os.path.basename(record).partition("-")[0]]
        )
    listing = listing_of(record)
    is_a_folder = "." not in os.path.basename(relative)
    return relative in listing or (is_a_folder and any(path.startswith(f"{relative}/") for path in listing))


def described_in(record: str) -> Package:
    name, _, version = os.path.basename(record).rpartition(".")[0].partition("-")
    origin = _read(record, "direct_url.json")
    if '"dir_info"' in origin or '"vcs_info"' in origin:  # Such code changes with no new version number.
        lines = sorted(line for path, line in listing_of(record).items() if path.endswith(".py"))
        version += "+" + xxh3_64_hexdigest("".join(lines).encode())[:8]
    return Package(name, version, record)
