"""Tells the user's own modules, which count by their code, from installed packages, which count by version."""

import importlib.util
import os
import re
import sys
import sysconfig
from functools import lru_cache
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128_digest


class Package(NamedTuple):
    name: str
    version: str


PYTHON = Package("Python", f"{sys.version_info.major}.{sys.version_info.minor}")
OURSELVES = Package("snapshot", "")  # Upgrading this library recomputes nothing.
SCRIPTS = ("__main__", "__mp_main__")  # The script's module, in its own process and in a spawned one.

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("platstdlib") + os.sep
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


@lru_cache(4096)
def of_file(file: str) -> Package | None:
    if file.startswith(_OUR_FOLDER):
        return OURSELVES
    if file.startswith(_STANDARD) and not _SITE.search(file):
        return PYTHON
    file = os.path.abspath(file)
    folders = [file[: match.end()] for match in _SITE.finditer(file)]
    for folder in folders[::-1] + [os.path.join(os.path.abspath(entry), "") for entry in sys.path]:
        if file.startswith(folder) and (owner := _owner(folder, file[len(folder) :].replace(os.sep, "/"))):
            return owner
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


def _owner(folder: str, relative: str) -> Package | None:
    """Reads the installer's records itself: `importlib.metadata` takes a second to map modules to packages."""
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    is_site = _SITE.search(folder) is not None
    # An egg-info folder outside site-packages marks a project under development.
    infos = [name for name in names if name.endswith(".dist-info") or (is_site and name.endswith(".egg-info"))]
    top = re.split(r"[/.]", relative)[0]
    for info in sorted(infos, key=lambda name: (top.lower().strip("_") not in name.lower(), name)):
        record = "\n" + _read(folder, info, "RECORD")
        if record == "\n":
            found = is_site and top in (_read(folder, info, "top_level.txt").split() or [info.partition("-")[0]])
        else:
            found = f"\n{relative}," in record or f"\n{relative}/" in record
        if found:
            name, _, version = info.rpartition(".")[0].partition("-")
            origin = _read(folder, info, "direct_url.json")
            if '"dir_info"' in origin or '"vcs_info"' in origin:  # Such code changes with no new version number.
                lines = sorted(line for line in record.split("\n") if line.startswith(top) and ".py," in line)
                version += "+" + xxh3_64_hexdigest("".join(lines).encode())[:8]
            return Package(name, version)
    return None
