"""Makes inputs of the user's modules that a pipeline's functions import as they run. A key imports nothing.

If the import is observed, the inputs are all that it read, so they can be checked in a process that has not loaded
the module. If the module was loaded before, the input is a digest of what the code uses of it, as a key would have.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from snapshot._process import learned
from snapshot.formats.inputs import AS_WRITTEN, ENTRY, MEMO, Input
from snapshot.inputs.checking import facts, imported
from snapshot.inputs.checking.stamps import Inspector
from snapshot.inputs.code import sources
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.reads import Reads
from snapshot.inputs.module_values import ModuleValues
from snapshot.keys import imports, memos
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins import packages
from snapshot.keys.origins.locating import Importable
from snapshot.keys.walk.reach import Followed, Reach


class Watcher(Protocol):
    """Something that looks for changes to the pipeline's values. Those that an import makes are no state."""

    def before_import(self) -> None: ...

    def after_import(self) -> None: ...


class _Observed(NamedTuple):
    """An import, as the process remembers it for other pipelines."""

    members: bytes  # The digest of the module as it left it.
    inputs: list[Input]


@dataclass
class _Window:
    """From the start of an import to its end, with those inside it and those that other threads make meanwhile."""

    loaded_before: set[str]
    settings: dict[str, list[Any]]
    command_line: list[str]
    was_awaited: bool  # Then what the code uses is followed. Of a module with a computed name, only the file tells.
    open: list[tuple[int, str]] = field(default_factory=list)  # Each thread and module.
    tried: dict[str, bool] = field(default_factory=dict)  # Whether the user's own code asked for it.
    expected: set[str] = field(default_factory=set)  # The modules that those may use. Their values are taken first.


class Imports:
    def __init__(
        self, fingerprint: Fingerprint, reads: Reads, findings: Findings, inspector: Inspector, values: ModuleValues
    ) -> None:
        self._fingerprint, self._reads, self._findings = fingerprint, reads, findings
        self._inspector, self._module_values = inspector, values
        self._ignore = fingerprint.source.ignore
        self._search_path = list(sys.path)
        self._window: _Window | None = None
        self._read: Inputs = {}  # By all imports so far. A module may use one that an earlier import loaded.
        self._noted = [0, 0]  # How many of the uses that each walker has followed.
        self._by_import: set[str] = set()  # The labels of those whose inputs are what an import read.
        self.noted_elsewhere: set[str] = set()  # In a worker: the labels of those that the driver has noted.
        self._fresh: dict[str, _Observed] = {}  # Since the last call of `follow`.
        self.watchers: list[Watcher] = []
        self.on_urls: Callable[[Iterable[str]], None] = lambda _: None  # Gets those that an import may fetch.

    def awaits(self, module: str) -> bool:
        """Whether the pipeline's code would import it, or something in it."""
        awaited = (name for reach in self._fingerprint.reaches for name in imports.awaited(reach))
        return any(f"{name}.".startswith(f"{module}.") for name in awaited)

    def begin(self, thread: int, module: str, is_by_user: bool) -> None:
        if (window := self._window) is None:
            for watcher in self.watchers:
                watcher.before_import()
            window = self._window = _Window(set(sys.modules), facts.all_settings(), list(sys.argv), self.awaits(module))
            self._reads.of_import = {}
        window.open.append((thread, module))
        window.tried[module] = window.tried.get(module, False) or is_by_user
        if is_by_user and module not in window.expected:
            self._expect(Importable([module]), window)

    def _expect(self, importable: Importable, window: _Window) -> None:
        """Takes the values of the modules that were loaded before the pass, since the import may use or change them."""
        for module in importable.modules - window.expected:
            window.expected.add(module)
            if self._module_values.earlier_file(module) is None:
                continue
            if (observed := self._as_imported(module)) is None:
                self._module_values.note(module)
            for item in observed.inputs if observed else ():
                self._reads.add(item)
        self.on_urls(importable.urls)

    def note_command_line(self) -> None:
        """A parser is about to read it. Outside an import, the key has to tell."""
        if self._window is not None:
            self._note_global("sys", "argv", self._window.command_line, holds_unloaded=False)

    def end(self, thread: int, module: str) -> bool:
        """Returns whether that import had begun here."""
        window = self._window
        if window is None or (thread, module) not in window.open:
            return False
        window.open.remove((thread, module))
        if not window.open:
            self._window = None
            try:
                self._close(window)
            finally:
                self._reads.of_import = None
        return True

    def _close(self, window: _Window) -> None:
        """An optional package that a library looks for in vain is that library's business."""
        modules = [name for name, is_by_user in window.tried.items() if is_by_user or imports.is_loaded(name)]
        if not modules and not self._reads.sources_of_import:
            return
        for name in filter(imports.is_loaded, modules):
            learned.imports[self._inspector.cwd, name] = _Observed(b"", [])
        digests = {}
        files, self._reads.sources_of_import = self._reads.sources_of_import, {}
        for name in modules:
            if imports.is_loaded(name):
                digests[name] = imports.whole_module(name, self._ignore)
                self._note_libraries(imports.reach_of_import(name, self._ignore), window)
            self._reads.add(item := imported.as_input(name, digests.get(name), self._search_path))
            path = sources.loaded_from(name) or ""
            is_covered = window.was_awaited and path in files and imported.stands_for(item, path, self._search_path)
            if is_covered and not self._inspector.check(files[path], ())[0]:
                del files[path]
        for file in files.values():
            self._reads.add(file)
        self._module_values.leave_out(digests)
        for item, now in self._module_values.take_changes(self._reads.of_import or {}):
            self._inspector.forgive(item, now)
        self._read |= self._reads.of_import or {}
        self._read |= {item.identity: item for item in self._reads.pending if item.kind == ENTRY}
        self._read |= self._module_values.inputs()
        observed = list(self._read.values())
        for name, digest in digests.items():
            learned.imports[self._inspector.cwd, name] = self._fresh[name] = _Observed(digest, observed)
        if self._reads.of_item is not None:
            self._add(observed, for_items=True)

    def _note_libraries(self, reach: Reach, window: _Window) -> None:
        """What the module uses of them, and what the program had set there before the import."""
        for package in sorted(facts.packages_of(reach)):
            if (digest := facts.of_package(package, window.settings.get(package))) is not None:
                self._reads.add(facts.as_input(facts.PACKAGE + package, digest))
        for module, name in sorted(reach.settings):
            value = window.command_line if (module, name) == ("sys", "argv") else packages.members_of(module).get(name)
            is_untouched = module not in window.loaded_before or packages.of_module(module) == packages.PYTHON
            self._note_global(module, name, value, holds_unloaded=is_untouched)

    def _note_global(self, module: str, name: str, value: Any, holds_unloaded: bool) -> None:
        """With its `value` from before the import, which may have changed it."""
        if (digest := memos.of_value(value)) is not None:
            size = AS_WRITTEN if holds_unloaded else 0
            self._reads.add(item := Input(MEMO, memos.label_of_global(module, name), "", size, 0, 0, digest))
            for now in self._inspector.digests_now(item):
                self._inspector.forgive(item, now)

    def follow(self, on_news: Callable[[], None]) -> None:
        """Notes the uses whose modules have been loaded. `on_news` is called if the pipeline now reaches more."""
        if self._window is not None:
            return
        fingerprint, has_news = self._fingerprint, False
        fingerprint.follow_imports()
        for number, walker in enumerate((fingerprint.source, fingerprint.preprocess)):
            uses, self._noted[number] = walker.followed[self._noted[number] :], len(walker.followed)
            for use in uses:
                if use.label not in self.noted_elsewhere:
                    self._note_use(use, for_items=walker is fingerprint.preprocess)
                    has_news = True
        if has_news:
            on_news()
        for watcher in self.watchers if has_news or self._fresh else ():
            watcher.after_import()
        self._fresh = {}

    def _note_use(self, use: Followed, for_items: bool) -> None:
        if (observed := self._fresh.get(use.module) or self._as_imported(use.module)) is not None:
            self._by_import.add(use.label)
            self._add(observed.inputs, for_items)
        elif use.parent in self._by_import:  # Its label is unknown to a process that has not loaded that parent.
            self._by_import.add(use.label)
            path = sources.loaded_from(use.module)
            for _, file, stamp in sources.behind(use.module, path) if path else ():
                self._reads.add_code(file, stamp, for_items)
            self._module_values.note(use.module)
        else:
            self._add([Input(MEMO, use.label, "", 0, 0, 0, use.digest)], for_items)

    def _as_imported(self, module: str) -> _Observed | None:
        """Its import, if that was observed, and if neither the module nor what that read has changed since."""
        observed: _Observed | None = learned.imports.get((self._inspector.cwd, module))
        if observed is None or imports.whole_module(module, self._ignore) != observed.members:
            return None
        if any(self._inspector.check(item, ())[0] for item in observed.inputs):
            return None
        self._fresh[module] = observed
        return observed

    def _add(self, inputs: list[Input], for_items: bool) -> None:
        for item in inputs:
            if for_items:
                self._reads.add_for_all(item)
            else:
                self._findings.announce([self._findings.seen.setdefault(item.identity, item)])
