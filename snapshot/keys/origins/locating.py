"""Finds the files of the user's modules, and what those import, without running any of them."""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder

from snapshot._signals import tolerating
from snapshot.keys.origins import packages


def spec_of(name: str) -> ModuleSpec | None:
    """What an import of it would load now, if it were not loaded already."""
    parent = name.rpartition(".")[0]
    if not parent:
        return spec_from_scratch(name, sys.path)
    folders = packages.members_of(parent).get("__path__")
    if folders is None and (outer := spec_of(parent)) is not None:
        folders = outer.submodule_search_locations
    return _spec_in(folders, name)


def spec_from_scratch(name: str, search_path: list[str]) -> ModuleSpec | None:
    """The same with that `sys.path`, and whatever is loaded, so that another process gets the same answer."""
    if parent := name.rpartition(".")[0]:
        outer = spec_from_scratch(parent, search_path)
        return None if outer is None else _spec_in(outer.submodule_search_locations, name)
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    specs = (finder.find_spec(name, search_path if finder is PathFinder else None) for finder in finders)
    return next(filter(None, specs), None)


def _spec_in(folders: Iterable[str] | None, name: str) -> ModuleSpec | None:
    finders = filter(None, map(pkgutil.get_importer, folders or ()))
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


def imported_in(tree: ast.Module, name: str, path: str) -> Iterator[str]:
    """Every name that may be that of a module, from imports inside functions too. `tree` is of the module `name`."""
    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in (alias.name, alias.name.partition(".")[0]))
        elif isinstance(node, ast.ImportFrom):
            with tolerating(ImportError):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


class Importable:
    """The user's modules that an import of some may lead to. Their files are read when that is first asked."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(name for name in names if all(map(str.isidentifier, name.split("."))))
        self.urls: set[str] = set()  # Those that the files of `modules` spell out.

    def __contains__(self, name: object) -> bool:
        return name in self.modules

    @cached_property
    def modules(self) -> set[str]:
        found, met = set(), set(self._names)
        waiting = list(self._names)
        for name in waiting:
            if packages.of_module(name) is not None or (spec := spec_of(name)) is None:
                continue
            found.add(name)
            tree = tree_of(spec.origin)
            texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
            self.urls.update(text for text in texts if isinstance(text, str) and "://" in text)
            others = {name.rpartition(".")[0], *imported_in(tree, name, spec.origin or "")} - met - {""}
            met |= others
            waiting += others
        return found


def tree_of(path: str | None) -> ast.Module:
    """Empty unless it is a source file that can be parsed."""
    if path is not None and path.endswith(".py"):
        with tolerating(OSError, SyntaxError, ValueError), open(path, "rb") as file:
            return ast.parse(file.read())
    return ast.Module([], [])
