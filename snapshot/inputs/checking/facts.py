"""Inputs that are neither files nor variables, each with a name and a digest: what they are now."""

import os
from collections.abc import Iterable
from typing import Any

from snapshot._process import learned
from snapshot.formats.inputs import FACT, Input
from snapshot.inputs import databases
from snapshot.keys import known, memos, patches
from snapshot.keys.origins import packages
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.values import digest_of

WORKING_FOLDER = "the working folder, which its paths lie in,"
DATABASE = "DuckDB's default connection"
PACKAGE = "the version or the settings of "  # And a top-level module.

# The names by which code would use a setting of the standard library.
_USED_WITH = {"time": set(known.LOCAL_TIME), "decimal": {"Decimal"}}


def as_input(name: str, digest: bytes) -> Input:
    return Input(FACT, name, "", 0, 0, 0, digest)


def digest_now(name: str, reaches: Iterable[Reach]) -> bytes | None:
    """None if it cannot be told."""
    if name == WORKING_FOLDER:
        return of_folder(os.getcwd())
    if name == DATABASE:
        return databases.digest({id(names): names for reach in reaches for names in reach.querying}.values())
    if name.startswith(PACKAGE):
        return of_package(name.removeprefix(PACKAGE), settings=None)
    return None


def of_folder(path: str) -> bytes:
    return digest_of(path)


def packages_of(reach: Reach) -> set[str]:
    return reach.packages | {package for package, names in _USED_WITH.items() if not names.isdisjoint(reach.used)}


def settings_of(package: str) -> list[Any]:
    """Those that a key would have, if it reached that package."""
    return [known.settings({package}, _USED_WITH.get(package, set())), known.registered({package})]


def all_settings() -> dict[str, list[Any]]:
    return {package: settings_of(package) for package in (*known.WITH_SETTINGS, *_USED_WITH)}


def of_package(package: str, settings: list[Any] | None) -> bytes | None:
    """A patch from a module whose import was observed counts with that module."""
    cwd = os.getcwd()
    own = [patch for patch in patches.on(package) if (cwd, patch[1][0].__module__) not in learned.imports]
    return memos.of_value([tuple(packages.of_module(package) or ()), settings or settings_of(package), own])
