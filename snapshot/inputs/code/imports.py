"""Makes inputs of the user's modules that a pipeline's functions import as they run. A key imports nothing.

If the import is observed, the inputs are all that it read, so they can be checked in a process that has not loaded
the module. If the module was loaded before, the input is a digest of what the code uses of it, as a key would have.
"""

import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from snapshot._process import learned
from snapshot._running import here
from snapshot.formats.inputs import ENTRY, MEMO, Input
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.memory import imported
from snapshot.inputs.code import sources
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.reads import Reads
from snapshot.keys import imports
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins.locating import Importable
from snapshot.keys.walk.reach import Followed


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

    open: list[tuple[int, str]] = field(default_factory=list)  # Each thread and module.
    tried: dict[str, bool] = field(default_factory=dict)  # Whether it counts even if there is no such module.


class Imports:
    def __init__(self, fingerprint: Fingerprint, reads: Reads, findings: Findings, inspector: Inspector) -> None:
        self._fingerprint, self._reads, self._findings, self._inspector = fingerprint, reads, findings, inspector
        self._search_path = list(sys.path)
        self.lock = threading.RLock()  # Calls may import at once. It guards `RanCode` too, as each calls the other.
        self._window: _Window | None = None
        self._read: Inputs = {}  # By all imports so far. A module may use one that an earlier import loaded.
        self._noted = [0, 0]  # How many of the uses that each walker has followed.
        self._by_import: set[str] = set()  # The labels of those whose inputs are what an import read.
        self.noted_elsewhere: set[str] = set()  # In a worker: the labels of those that the driver has noted.
        self._observed: dict[str, _Observed | None] = {}  # In this pass, or found unchanged by it.
        self._taken: set[tuple[str, bool]] = set()  # Those whose inputs the source, or all items, have.
        self._has_imported = False  # Since the last call of `follow`.
        self.watchers: list[Watcher] = []
        self.on_urls: Callable[[Iterable[str]], None] = lambda _: None  # Gets those that an import may fetch.
        self.before_closing: Callable[[], None] = lambda: None

    def awaits(self, module: str) -> bool:
        """Whether the pipeline's code would import it, or something in it."""
        awaited = (name for reach in self._fingerprint.reaches for name in imports.awaited(reach))
        return any(f"{name}.".startswith(f"{module}.") for name in awaited)

    def begin(self, thread: int, module: str, is_by_user: bool, counts_if_missing: bool) -> None:
        with self.lock:
            if (window := self._window) is None:
                for watcher in self.watchers:
                    watcher.before_import()
                window = self._window = _Window()
                self._reads.of_import = {}
            window.open.append((thread, module))
            window.tried[module] = window.tried.get(module, False) or counts_if_missing
        if is_by_user and (importable := Importable([module])).modules:
            self.on_urls(importable.urls)

    def package_of(self, path: str) -> str:
        """That of the module which this thread is importing from this file."""
        with self.lock:
            begun = [] if self._window is None else self._window.open
            module = next((module for thread, module in reversed(begun) if thread == here().ident), "")
        return module if path.endswith("__init__.py") else module.rpartition(".")[0]

    def end(self, thread: int, module: str) -> bool:
        """Returns whether that import had begun here."""
        with self.lock:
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
        modules = [name for name, counts in window.tried.items() if counts or imports.is_loaded(name)]
        files, self._reads.sources_of_import = self._reads.sources_of_import, {}
        loaded = list(filter(imports.is_loaded, modules))
        for name in loaded:
            learned.imports[self._inspector.cwd, name] = _Observed(b"", [])
        digests = {name: imports.whole_module(name, self._fingerprint.ignored) for name in loaded}
        for name in modules:
            self._reads.add(item := imported.as_input(name, digests.get(name), self._search_path))
            path = sources.loaded_from(name) or ""
            is_covered = path in files and imported.stands_for(item, path, self._search_path)
            if is_covered and not self._inspector.check(files[path], ())[0]:
                del files[path]
        for file in files.values():
            self._reads.add(file)
        if loaded:
            self._remember(digests)

    def _remember(self, digests: dict[str, bytes]) -> None:
        """For other pipelines, and for items, that find these modules loaded."""
        self.before_closing()
        self._read |= self._reads.of_import or {}
        self._read |= {item.identity: item for item in self._reads.pending if item.kind == ENTRY}
        inputs, self._has_imported = list(self._read.values()), True
        for name, digest in digests.items():
            learned.imports[self._inspector.cwd, name] = self._observed[name] = _Observed(digest, inputs)
        if self._reads.of_item is not None:
            self.add(inputs, for_items=True)

    def follow(self, on_news: Callable[[], None], has_news: bool = False) -> None:
        """Notes the uses whose modules have been loaded. `on_news` is called if the pipeline now reaches more."""
        with self.lock:
            if self._window is None:
                self._follow(on_news, has_news)

    def _follow(self, on_news: Callable[[], None], has_news: bool) -> None:
        fingerprint = self._fingerprint
        fingerprint.follow_imports()
        for number, walker in enumerate((fingerprint.source, fingerprint.preprocess)):
            uses, self._noted[number] = walker.followed[self._noted[number] :], len(walker.followed)
            for use in uses:
                if use.label not in self.noted_elsewhere:
                    self._note_use(use, for_items=walker is fingerprint.preprocess)
                    has_news = True
        if has_news:
            on_news()
        for watcher in self.watchers if has_news or self._has_imported else ():
            watcher.after_import()
        self._has_imported = False

    def _note_use(self, use: Followed, for_items: bool) -> None:
        """The label of one that an imported module led to is unknown to a process that has not loaded that module."""
        if self.take_over_earlier(use.module, for_items) or use.parent in self._by_import:
            self._by_import.add(use.label)
        else:
            self.add([Input.named(MEMO, use.label, use.digest)], for_items)

    def take_over_earlier(self, module: str, for_items: bool) -> bool:
        """Adds what its import read, if that was observed, and if neither the module nor any of that has changed."""
        if self._window is not None and module in self._window.tried:
            return True
        if module not in self._observed:
            self._observed[module] = self._as_imported(module)
        if (observed := self._observed[module]) is not None and (module, for_items) not in self._taken:
            self._taken.add((module, for_items))
            self.add(observed.inputs, for_items)
        return observed is not None

    def _as_imported(self, module: str) -> _Observed | None:
        observed: _Observed | None = learned.imports.get((self._inspector.cwd, module))
        if observed is None or imports.whole_module(module, self._fingerprint.ignored) != observed.members:
            return None
        return None if any(self._inspector.check(item, ())[0] for item in observed.inputs) else observed

    def note_file_of(self, module: str) -> None:
        """For a module that is loaded, and whose file all results depend on."""
        if (path := sources.loaded_from(module)) is not None and (found := stamps.status(path)) is not None:
            self._reads.add_code(path, stamps.outdated(found) if sources.is_outdated(module, path) else None)

    def add(self, inputs: list[Input], for_items: bool) -> None:
        for item in inputs:
            if for_items:
                self._reads.add_for_all(item)
            else:
                self._reads.add_for_source(item)
