"""The globals, and the attributes of the classes, of a module that no key has followed.

A module that was loaded before the pass may have read a file as it was imported, or been given a value by the script.
Nothing observed that, so its values are inputs, as the results in a cache are.
"""

import ast
import sys
from collections.abc import Container, Iterable
from contextlib import suppress
from importlib.util import resolve_name
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

from snapshot.errors import FingerprintError
from snapshot.formats.inputs import AS_WRITTEN, FILE, MEMO, Input, InputId
from snapshot.inputs import blind_spots
from snapshot.inputs.code import sources
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.places import Places
from snapshot.inputs.files.reads import Reads
from snapshot.keys import imports, known, memos
from snapshot.keys.origins.packages import SCRIPTS, members_of
from snapshot.keys.walk.values import CACHE
from snapshot.keys.walk.walker import Walker


def _literals(body: list[ast.stmt]) -> dict[str, Any]:
    """What these statements give to names. A class stands for the literals in its body."""
    literals: dict[str, Any] = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            literals[node.name] = _literals(node.body)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                with suppress(ValueError, TypeError):
                    value = ast.literal_eval(node.value)
                    pairs = zip(target.elts, value, strict=True) if isinstance(target, ast.Tuple) else [(target, value)]
                    literals |= {name.id: part for name, part in pairs if isinstance(name, ast.Name)}
    return literals


def _imported(module: str, body: list[ast.stmt]) -> dict[str, Any]:
    """The members of other modules that these statements give to names."""
    imported: dict[str, Any] = {}
    for node in body:
        if isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), sys.modules[module].__package__)
                members = members_of(origin)
                imported |= {a.asname or a.name: members[a.name] for a in node.names if a.name in members}
    return imported


def _is_data(value: Any) -> bool:
    if issubclass(type(value), FunctionType | type) or type(value) is CACHE:
        return value.__module__ in SCRIPTS  # The script has put it there.
    return not isinstance(value, ModuleType) and not known.is_inert(value, known.lineage(type(value)))


def _is_placeholder(literal: Any) -> bool:
    return literal is None or (isinstance(literal, list | dict) and not literal)


def _reached_from(module: str, member: str, ignore: list[Any]) -> set[str] | None:
    """The names of the globals that an unpickled class or function uses. None if it may be any."""
    walker = Walker(ignore)
    try:
        walker.root(member, attrgetter(member)(sys.modules[module]))
        walker.finish()
    except (AttributeError, FingerprintError):
        return None
    return {member, *walker.globals}


class ModuleValues:
    def __init__(self, reads: Reads, findings: Findings, places: Places, ignore: list[Any]) -> None:
        self._reads, self._findings, self._places, self._ignore = reads, findings, places, ignore
        self._ignored = {entry if isinstance(entry, str) else id(entry) for entry in ignore}
        self._earlier: set[str] = set()  # The modules that were loaded before the pass.
        self._by_file: dict[str, str] | None = None
        self._met: set[tuple[str, str]] = set()
        self._looked_at = set(SCRIPTS)  # Their globals are mostly the training's own.
        self._noted: dict[str, Input] = {}  # By label.
        self._after_import: dict[str, bytes] = {}  # The digests of those that an import has changed.
        self._replaced: dict[str, list[str]] = {}  # By module: the labels of those that have lost the file's value.

    def begin_in_driver(self) -> None:
        """What a worker's process has loaded is nothing that a later run could compare."""
        self._earlier = set(sys.modules).difference(SCRIPTS)
        self._looked_at |= self._earlier

    def note(self, module: str, member: str = "") -> None:
        """When the pipeline gets the module, or only one member of it."""
        is_new = module in self._earlier and (module, member) not in self._met
        self._met.add((module, member))
        if is_new and (path := sources.loaded_from(module)):
            wanted = _reached_from(module, member, self._ignore) if member else None
            for each, file, _ in sources.behind(module, path):
                if each in self._earlier:
                    self._add(each, file, wanted)

    def earlier_file(self, module: str) -> str | None:
        """That of a module that was loaded before the pass."""
        return sources.loaded_from(module) if module in self._earlier else None

    def note_file(self, path: str) -> list[str]:
        """For a source file that a worker used. Returns the labels of the values that have lost the file's."""
        if self._by_file is None:
            self._by_file = {file: name for name in self._earlier if (file := sources.loaded_from(name))}
        self.note(module := self._by_file.get(path, ""))
        return self._replaced.get(module, [])

    def inputs(self) -> Inputs:
        return {item.identity: item for item in self._noted.values()}

    def leave_out(self, modules: Iterable[str]) -> None:
        """Those whose import was observed count whole already."""
        self._looked_at.update(modules)

    def assigned(self, modules: Iterable[str]) -> dict[tuple[str, str], Any]:
        """For workers: the globals of those modules that no longer have their file's value, by module and name."""
        found: dict[tuple[str, str], Any] = {}
        for module in self._earlier.intersection(modules):
            self.note(module)
            labels = self._replaced.get(module, ())
            members = members_of(module).items()
            found |= {(module, name): value for name, value in members if memos.label_of_global(module, name) in labels}
        return found

    def note_sent(self, module: str, name: str) -> None:
        """Workers have that value."""
        self._replaced[module].remove(memos.label_of_global(module, name))

    def note_imports(self) -> None:
        """For modules that the pass has run without an import. Another run may load one first, and assign to it."""
        for module in set(sys.modules) - self._looked_at:
            located = (path := sources.loaded_from(module)) and self._places.locate(path)
            if not path or not located:
                self._looked_at.add(module)
            elif (FILE, *located) in self._findings.seen and not imports.is_being_imported(module):
                self._looked_at.add(module)
                self._add(module, path, None)

    def _add(self, module: str, path: str, wanted: Container[str] | None) -> None:
        body = ast.parse(sources.text_of(module, path)).body
        literals, imported = _literals(body), _imported(module, body)
        classes = {node.name for node in body if isinstance(node, ast.ClassDef)}
        for name, value in list(vars(sys.modules[module]).items()):
            label = memos.label_of_global(module, name)
            is_left_out = label in self._noted or name.startswith("__") or self._ignored & {name, id(value)}
            if is_left_out or (wanted is not None and name not in wanted):
                continue
            if memos.is_defined_in(module, value):
                self._add_class(module, label, memos.settings_of(value), literals[name] if name in classes else {})
            elif not _is_data(value):
                continue
            elif module not in self._earlier:
                if name in literals and name not in classes:
                    self._note(label, memos.of_value(literals[name]), is_as_written=True)
            elif name not in imported or imported[name] is not value:
                digest = memos.of_value(value)
                is_as_written = name in literals and digest == memos.of_value(literals[name])
                self._note(label, digest, is_as_written)
                if name in imported or not (is_as_written or _is_placeholder(literals.get(name))):
                    self._replaced.setdefault(module, []).append(label)

    def _add_class(self, module: str, label: str, settings: dict[str, Any], literals: dict[str, Any]) -> None:
        """As one value, so that an attribute that is new counts too."""
        digest = memos.of_value(settings)
        if module not in self._earlier:
            if digest is not None:
                self._note(label, digest, is_as_written=True)
            return
        others = [
            n for n, v in settings.items() if n not in literals or memos.of_value(v) != memos.of_value(literals[n])
        ]
        self._note(label, digest, is_as_written=not others)
        if not all(_is_placeholder(literals.get(name)) for name in others):
            self._replaced.setdefault(module, []).append(label)

    def _note(self, label: str, digest: bytes | None, is_as_written: bool) -> None:
        if digest is None:
            self._reads.add_for_all(blind_spots.note("state", f"may use {label}, which cannot be hashed", ""))
        else:
            self._noted[label] = Input(MEMO, label, "", AS_WRITTEN * is_as_written, 0, 0, digest)
            self._reads.add_for_all(self._noted[label])

    def take_changes(self, noted: Container[InputId]) -> list[tuple[Input, bytes]]:
        """What an import has just made of these, as a plugin does that registers itself. That is no state."""
        changes = []
        for item in (item for item in list(self._noted.values()) if item.identity in noted):
            for now in memos.held_under(item.path, ()) - {item.detail}:
                self._after_import[item.path] = now
                changes.append((item, now))
        return changes

    def changed(self) -> list[Input]:
        """Those that the pass has changed."""
        noted = list(self._noted.values())
        return [i for i in noted if self._after_import.get(i.path, i.detail) not in memos.held_under(i.path, ())]
