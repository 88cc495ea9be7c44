"""Turns what observers report into inputs, each stamped as it was when the pipeline first touched it."""

import os
import stat
from collections.abc import Iterable
from types import FrameType
from typing import Any

from snapshot.formats.inputs import (
    ABSENT,
    ENTRY,
    ENVIRONMENT,
    FILE,
    FOLDER,
    GLOB,
    MEMO,
    STATUS,
    SURROUNDING,
    UNTRUSTED,
    Input,
    InputId,
)
from snapshot.inputs import blind_spots, callers
from snapshot.inputs.checking import links, stamps, streams
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.checking.stamps import Stamp
from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.calls import Calls
from snapshot.inputs.files.findings import Findings, Inputs
from snapshot.inputs.files.outputs import Outputs
from snapshot.inputs.files.places import Locator
from snapshot.inputs.files.working_folder import WorkingFolder
from snapshot.inputs.observers import APPEND, ASSIGN, RESOLVE, WALK, WRITE
from snapshot.keys import memos
from snapshot.keys.key import STDIN
from snapshot.keys.origins.environment import ALL_VARIABLES

_OF_NAMES = (SURROUNDING, ENVIRONMENT, ASSIGN)
_READ_SIZES = frozenset({"st_size", "getsize", "ST_SIZE", "get_file_info", "ls", "du", "sizes"})
_READ_TIMES = frozenset({"st_mtime", "st_mtime_ns", "getmtime", "ST_MTIME", "st_ctime", "st_ctime_ns", "getctime"})

_ASK_IF_ABSENT = frozenset({"exists", "isfile", "is_file", "lexists", "FileNotFoundError", "IOError", "OSError"})


class Reads:
    def __init__(
        self, findings: Findings, places: Locator, outputs: Outputs, caches: Caches, calls: Calls, discovers: bool
    ) -> None:
        """Unless it `discovers`, it notes nothing but the pipeline's surroundings."""
        self._calls = calls
        self._findings, self._places, self._outputs, self._caches = findings, places, outputs, caches
        self._inspector, self._discovers = places.inspector, discovers
        self._wants_times = self._wants_sizes = self._makes_if_absent = False
        self.working_folder = WorkingFolder(self._inspector.cwd, self._note_working_folder)
        self._names_at_start = self._inspector.observe(ENVIRONMENT, ALL_VARIABLES)  # A replay would set none.
        self._assigned: set[str] = set()  # Variables that the pipeline has set itself.
        self._for_every_item: set[InputId] = set()  # Read outside any item, for a result that items may get.
        self._logs: set[str] = set()  # Files that it has appended to. Whether they exist decides only a header.
        self.of_import: Inputs | None = None  # While a module of the user's is imported: where its reads are collected.
        self.sources_of_import: dict[str, Input] = {}  # By path. They wait, since their modules may stand for them.

    @property
    def of_item(self) -> Inputs | None:
        """Where the reads of `preprocess` are collected, if that is who is reading."""
        call = self._calls.current()
        return call.reads if call.is_running else None

    @property
    def pending(self) -> list[Input]:
        return self._calls.current().pending

    def expect(self, used: set[str]) -> None:
        """`used` are the names in the pipeline's code. A call of `stat` does not show which answer is wanted."""
        self._wants_times = not _READ_TIMES.isdisjoint(used)
        self._wants_sizes = self._wants_times or not _READ_SIZES.isdisjoint(used)
        self._makes_if_absent = not _ASK_IF_ABSENT.isdisjoint(used)

    def add(self, item: Input) -> None:
        findings = self._findings
        item = findings.seen.setdefault(identity := item.identity, item)
        if identity in self._for_every_item:
            self.add_for_all(item)
        if (of_import := self.of_import) is not None:
            self._add_for_import(item, of_import)
            return
        findings.read.add(identity)
        findings.imported.discard(identity)
        if findings.history is not None and item.kind == FILE:
            findings.history.opened[identity] = item
        if (of_item := self.of_item) is not None:
            of_item[identity] = item

    def _add_for_import(self, item: Input, of_import: Inputs) -> None:
        """A module serves all later items too."""
        findings = self._findings
        of_import[item.identity] = item
        if item.identity not in findings.read:
            findings.imported.add(item.identity)
            findings.read.add(item.identity)
        if self.of_item is not None:
            findings.shared.setdefault(item.identity, item)

    def add_from(self, item: Input, frame: FrameType | None) -> None:
        """A cache that is making a result in that frame may later serve it to another pipeline."""
        self._note_in_caches(item, frame)
        self.add(item)

    def _note_in_caches(self, item: Input, frame: FrameType | None) -> None:
        caches = self._caches
        makers = caches.makers_at(frame, self._calls.makers_behind()) if caches.makers else []
        caches.note_for(item, makers, is_of_c=frame is None)
        if makers and self.of_item is None and caches.is_for_every_item(item, makers):
            self._for_every_item.add(item.identity)

    def add_for_all(self, item: Input) -> None:
        """An input that no item can have for itself."""
        self._findings.shared[item.identity] = self._findings.seen.setdefault(item.identity, item)
        self._findings.announce([item])
        if (of_import := self.of_import) is not None:
            of_import[item.identity] = item

    def note_failure(self, reason: str) -> None:
        self.add_for_all(streams.unchecked(f"not all that the pipeline read could be recorded ({reason})"))

    def note_stdin(self, frame: FrameType | None) -> None:
        self._note_stream(STDIN, frame)

    def _note_stream(self, name: str, frame: FrameType | None) -> None:
        if self._discovers and not self._places.is_ignored(name) and not self._outputs.has_made(name):
            self.add_from(streams.as_input(name), frame)

    def _note_working_folder(self) -> None:
        if self._discovers:
            self.add_for_all(facts.as_input(facts.WORKING_FOLDER, facts.of_folder(self._inspector.cwd)))

    def add_for_source(self, item: Input) -> None:
        self._findings.announce([self._findings.seen.setdefault(item.identity, item)])
        if (of_import := self.of_import) is not None:
            of_import[item.identity] = item

    def add_code(self, path: str, stamp: Stamp | None) -> None:
        """A source file that the pipeline may use at any step."""
        if (located := self._places.locate(path)) and (item := self._file(path, located, stamp, None)):
            self.add(item)
            self.add_for_all(item)

    def add_memo(self, label: str, results: Iterable[Any]) -> None:
        """For results that a cache in memory held before the pass."""
        if (digests := memos.digests(results)) is None:
            self.add_for_all(blind_spots.note("native", f"uses what {label} held before, which cannot be hashed", ""))
        else:
            self.add_for_all(Input.tagged(MEMO, label, b"".join(sorted(digests))))

    def note(self, kind: int, path: str, frame: FrameType | None, stamp: Stamp | None = None) -> None:
        if kind in _OF_NAMES:
            self._note_name(kind, path, frame)
            return
        # Nothing can have a zero byte in its name, and one ends a stored path.
        if not self._discovers or "\0" in path:
            return
        if kind == FILE and path.startswith(("/dev/", "/proc/")) and (stream := streams.by_descriptor(path)):
            self._note_stream(stream, frame)
            return
        if kind in (WRITE, APPEND):
            if (located := self._places.locate(path)) is not None:
                self._note_output(located[0], is_log=kind == APPEND)
            return
        if kind == RESOLVE or os.pardir in path:
            self._note_links(path, stamp if kind == RESOLVE else None, frame)
        if (located := self._places.locate(path)) is None:
            return
        if located[0].startswith(os.pardir):
            self.working_folder.note_relative([located[0]])
        elif self.working_folder.has_been_left and kind in (FILE, FOLDER, GLOB):
            self.working_folder.note_absolute(located[0])
        if kind == WALK:
            self._note_walk(path, frame)
        elif kind == RESOLVE:  # That also shows whether it exists.
            self._note_read(ENTRY, path, located, None, frame)
        else:
            self._note_read(kind, path, located, stamp, frame)

    def _note_read(
        self, kind: int, path: str, located: tuple[str, str], stamp: Stamp | None, frame: FrameType | None
    ) -> None:
        item = self._file(path, located, stamp, frame) if kind == FILE else self._other(kind, path, located, stamp)
        if item is None:
            return
        if self.of_import is not None and frame is not None and callers.module_being_loaded(frame):
            self.sources_of_import.setdefault(path, item)
            return
        if self._caches.makers:
            is_outdated = item.identity in self._findings.rewritten or item.size == ABSENT
            self._note_in_caches((is_outdated and self._inspector.observe(*item.identity)) or item, frame)
        if kind == ENTRY:
            self.pending.append(item)
        else:
            self.add(item)

    def _note_links(self, path: str, stamp: Stamp | None, frame: FrameType | None) -> None:
        """A `stamp` is of what the path led to as it was resolved."""
        found = stamps.status(path) if stamp is not None and stamp.st_mode else None
        has_moved = found is not None and stamp is not None and found.st_ino != stamp.st_ino
        for link in links.on_the_way(path):
            if (located := self._places.locate(link)) is not None:
                item = stamps.observe_entry(*located, link)
                self.add_from(item._replace(size=UNTRUSTED) if has_moved else item, frame)

    def _note_walk(self, top: str, frame: FrameType | None) -> None:
        """The walker is given each file's size too."""
        self.note(FOLDER, top, frame)
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if self._places.locate(os.path.join(folder, name))]
            for name in folders:
                self.note(FOLDER, os.path.join(folder, name), frame)
            for path in (os.path.join(folder, name) for name in files):
                located, found = self._places.locate(path), stamps.status(path)
                if located is not None and found is not None and located[0] not in self._outputs.paths:
                    self.add_from(Input(STATUS, *located, found.st_size, 0, 0, b""), frame)

    def _note_name(self, kind: int, name: str, frame: FrameType | None) -> None:
        if kind == ASSIGN:
            self._assigned.add(name)
        elif kind == SURROUNDING or (self._discovers and name not in self._assigned and "\0" not in name):
            known = self._names_at_start if name == ALL_VARIABLES else self._findings.seen.get((kind, name, ""))
            item = known or self._inspector.observe(kind, name)
            assert item is not None
            self.add_from(item, frame)

    def _file(self, path: str, located: tuple[str, str], stamp: Stamp | None, frame: FrameType | None) -> Input | None:
        found = stamps.status(path) if stamp is None else stamp if stamp.st_mode else None
        if found is not None and not stat.S_ISREG(found.st_mode):
            if streams.is_stream(path, found.st_mode, is_users=frame is not None and callers.is_users(frame)):
                self._note_stream(located[0], frame)
            elif stat.S_ISDIR(found.st_mode):  # What is opened inside it is known by its real path.
                self._note_links(path, None, frame)
            return None
        if (item := self._findings.seen.get((FILE, *located))) is None:
            return stamps.observe_file(located[0], located[1], path, found)
        if found is not None and item.size >= 0 and (found.st_size, found.st_mtime_ns) != (item.size, item.mtime):
            self._findings.rewritten.add(item.identity)
        return item

    def _other(self, kind: int, path: str, located: tuple[str, str], stamp: Stamp | None) -> Input | None:
        if os.path.basename(located[0]) == stamps.BYTECODE:
            return None
        if kind == ENTRY:
            return self._tested(path, located, stamp)
        if (item := self._findings.seen.get((kind, *located))) is not None:
            return item
        item = self._inspector.observe(kind, *located)
        # The listing is made now, after C made its own.
        is_late = kind == FOLDER and item is not None and stamp is not None and stamp.st_mtime_ns != item.mtime
        if is_late and item is not None and not self._outputs.has_written_in(item.path):
            return item._replace(size=UNTRUSTED)
        return item

    def _tested(self, path: str, located: tuple[str, str], stamp: Stamp | None) -> Input | None:
        if self._wants_sizes and (found := stamp or stamps.status(path)) and stat.S_ISREG(found.st_mode):
            return Input(STATUS, *located, found.st_size, found.st_mtime_ns if self._wants_times else 0, 0, b"")
        if (item := self._findings.seen.get((ENTRY, *located))) is not None:
            return item
        if self._inspector.prefix.startswith(os.path.join(self._inspector.absolute(located[0]), "")):
            return None  # Resolving any path asks about the folders above the working one.
        item = stamps.observe_entry(*located, path)
        if stamp is not None and bool(stamp.st_mode) != (item.size != ABSENT) and not item.detail.startswith(b"-"):
            return item._replace(size=0 if stamp.st_mode else ABSENT, detail=b"")  # It has come or gone since.
        return item

    def hand_over(self, named: list[Input], frame: FrameType | None) -> None:
        """For what a command names, which it may read or write. What the pipeline has read already is an input."""
        for item in named:
            is_input = item.identity in self._findings.read and item.path not in self._outputs.paths
            if item.size != ABSENT:
                self._note_in_caches(item, frame)
            if is_input:
                self.add(item)
            else:
                self.pending.append(item)

    def _note_output(self, path: str, is_log: bool) -> None:
        self._outputs.note(path, by_source=self.of_item is None)
        if is_log:
            self._logs.add(path)
        if self._makes_if_absent:  # Failing to open it was a test of whether it exists.
            missed = (item for item in self._outputs.opened_at(path) if item.size == ABSENT)
            self.pending.extend(item._replace(kind=ENTRY) for item in missed)

    def _made(self, missed: Input) -> Input | None:
        """Adds a file that it makes only because there is none. Another pass would read it, edits and all."""
        findings, identity = self._findings, (FILE, missed.path, missed.home)
        known = findings.seen.get(identity)
        made = self._inspector.observe(*identity) if known is None or known.size == ABSENT else None
        if made is None or made.size <= 0:
            return None
        findings.seen[identity] = made
        findings.shared.update({identity: made} if identity in findings.shared else {})
        self._outputs.made.add(made.path)
        self.add(made)
        return made

    def end_step(self) -> None:
        """A path that has changed within the step is the pipeline's product, perhaps of a subprocess or of C."""
        seen = self._findings.seen
        while self.pending:
            item = self.pending.pop()
            opened = seen if self.of_item is None else self.of_item
            was_opened = item.kind == ENTRY and (FILE, item.path, item.home) in opened
            is_known = item.kind != FILE and item.identity in seen
            is_log = item.kind == ENTRY and item.path in self._logs
            if not was_opened and not is_log and (is_known or not self._inspector.check(item, ())[0]):
                if item.kind != FILE or item.size != ABSENT:  # Most words of a command are no paths at all.
                    self.add(item)
                continue
            self._findings.read.add(item.identity)
            if not was_opened:
                self._outputs.note_overwritten(item, by_source=self.of_item is None)
            was_missed = (item.kind, item.size) == (ENTRY, ABSENT) and item.path in self._outputs.paths and not is_log
            self._caches.forget(item, self._made(item) if was_missed and self._makes_if_absent else None)
        if self._discovers:
            for label, results in self._caches.end_step():
                self.add_memo(label, results)
            for item in self._caches.results.take_inputs():
                self.add_for_all(item)
