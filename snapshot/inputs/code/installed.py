"""Makes inputs of the installed packages that a pass has used."""

import os
import re
import sys
from collections.abc import Iterator

from snapshot import libraries
from snapshot._signals import tolerating
from snapshot.formats.inputs import UNTRUSTED, Input
from snapshot.inputs.checking import distributions
from snapshot.inputs.checking.memory import assignments
from snapshot.inputs.code import sources
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.packages import Package

_SMALL_PACKAGE = 200  # Files. Of a larger one, only those of loaded modules are looked at.
_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+)(.*)", re.MULTILINE)
_LEAD_TO_ENTRY_POINTS = ("entry_points", "iter_entry_points", "metadata", "importlib", *libraries.FIND_PACKAGES)
_GROUP = re.compile(r"[A-Za-z][\w.-]+")


class Installed:
    def __init__(self) -> None:
        self._covered: dict[Package, set[str]] = {}  # The files that the inputs so far stand for.
        self._new: list[Package] = []
        self._modules = 0  # How many were loaded at the last look.

    def add(self, package: Package | None) -> None:
        if package is not None and package.record and package not in self._covered:
            self._covered[package] = set()
            self._new.append(package)

    def add_declared(self) -> None:
        """What those so far depend on. An optional dependency counts if the program has loaded it."""
        loaded, waiting = _loaded_files(), list(self._covered)
        for package in waiting:
            for name, is_optional in _requirements(package):
                for record in distributions.records_of(name, sys.path)[-1:]:
                    other = packages.described_in(record)
                    if other not in self._covered and (not is_optional or _modules_of(other, loaded)):
                        self.add(other)
                        waiting.append(other)

    def take_inputs(self) -> Iterator[tuple[Input, set[str]]]:
        """Those that are new, each with the groups of entry points in which its modules look for plugins."""
        due = list(self._covered) if len(sys.modules) != self._modules else self._new
        new, self._new, self._modules = self._new, [], len(sys.modules)
        loaded = _loaded_files() if due else {}
        for package in due:
            modules, listed = _modules_of(package, loaded), packages.listing_of(package.record)
            files = {*modules, *(listed if len(listed) <= _SMALL_PACKAGE else ())} - self._covered[package]
            if files or package in new:
                self._covered[package] |= files
                item, folder = distributions.as_input(package, sorted(files)), os.path.dirname(package.record)
                modules = {file: name for file, name in modules.items() if file in files}
                if any(sources.is_outdated(name, os.path.join(folder, file)) for file, name in modules.items()):
                    item = item._replace(size=UNTRUSTED)
                yield item, {group for name in modules.values() for group in _groups_of(name)}


def _loaded_files() -> dict[str, str]:
    """The names of the loaded modules, by their files."""
    files = ((packages.members(module).get("__file__"), name) for name, module in sys.modules.copy().items())
    return {
        file if os.path.isabs(file) else os.path.abspath(file): name for file, name in files if isinstance(file, str)
    }


def _modules_of(package: Package, loaded: dict[str, str]) -> dict[str, str]:
    """The same for one package, with the files as its installer lists them."""
    folder, listed = os.path.join(os.path.dirname(package.record), ""), packages.listing_of(package.record).keys()
    inside = {
        file[len(folder) :].replace(os.sep, "/"): name for file, name in loaded.items() if file.startswith(folder)
    }
    if listed:
        return {file: inside[file] for file in inside.keys() & listed}
    return {file: name for file, name in inside.items() if packages.of_file(folder + file) == package}


def _requirements(package: Package) -> list[tuple[str, bool]]:
    with (
        tolerating(OSError),
        open(os.path.join(package.record, "METADATA"), encoding="utf-8", errors="replace") as file,
    ):
        return [(name, "extra" in rest) for name, rest in _REQUIREMENT.findall(file.read().partition("\n\n")[0])]
    return []


def _groups_of(module: str) -> set[str]:
    """It may have loaded its plugins before the pass, where no observer saw it."""
    if packages.members_of(module).keys().isdisjoint(_LEAD_TO_ENTRY_POINTS) or not (
        code := assignments.code_of(module)
    ):
        return set()
    members, groups = packages.members_of(module), set[str]()
    for each in definitions.nested(code):
        if "entry_points" in each.co_names or "iter_entry_points" in each.co_names:
            texts = (text for text in (*each.co_consts, *map(members.get, each.co_names)) if type(text) is str)
            groups.update(filter(_GROUP.fullmatch, texts))
    return groups - {"console_scripts", "gui_scripts"}
