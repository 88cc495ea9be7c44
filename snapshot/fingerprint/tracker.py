"""Sees which files, folders and environment variables a pipeline reads while it runs."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from snapshot.fingerprint import activity, callers, events, native, probes, stamps
from snapshot.fingerprint.activity import local, paused
from snapshot.fingerprint.caches import Caches
from snapshot.fingerprint.events import ASSIGN, WRITE
from snapshot.formats.inputs import ABSENT, ENTRY, ENVIRONMENT, FILE, GLOB, Input, InputId

_SYSTEM = ("/proc/", "/sys/", "/dev/pts/", "/dev/fd/", "/etc/ssl/")
_UPWARD = f"{os.sep}.."
_THREAD_STARTS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_EVENTS = frozenset({*events.USES, *_THREAD_STARTS, "sys.unraisablehook"})


_running: list["Tracker"] = activity.running
_lock = threading.RLock()
_hooked = False


class Tracker:
    """Collects inputs between `start` and `stop`.

    The driver sets `active` while the pipeline has control, and after such a step calls `end_step` if it has `tested`.
    """

    def __init__(
        self, inspector: stamps.Inspector, ignored: Iterable[str], discovers: bool, caches: Iterable[Any] = ()
    ) -> None:
        self.inspector = inspector
        self.active = False
        self.seen: dict[InputId, Input] = {}
        self.read: set[InputId] = set()  # What was really looked at, and not taken over with a result.
        self.rewritten: set[InputId] = set()  # Files that were different when they were opened again.
        self.opened: dict[InputId, Input] | None = None  # Set it to get each file as it was last opened.
        self.outputs: set[str] = set()
        self.scratch: set[str] = set()  # Outputs that were written before they were ever read.
        self.recent: dict[InputId, Input] | None = None  # Set by the driver to learn what one item read.
        self.tested: list[Input] = []  # The paths whose existence this step has asked about.
        self.caches = Caches(caches, inspector.cwd)
        self._discovers = discovers
        self._left_out = _SYSTEM + tuple(os.path.join(inspector.absolute(os.path.normpath(p)), "") for p in ignored)
        self._root = inspector.root or ()
        self._driver: threading.Thread | None = None
        self._born: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
        self._adopted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._last: tuple[str | None, str, tuple[str, str] | None] = None, "", None
        self._assigned: set[str] = set()

    def start(self, owns_thread: bool = False) -> None:
        """With `owns_thread`, this thread is a worker's, and trackers of other threads keep off it."""
        global _hooked
        self._driver = local.thread
        if owns_thread:
            local.owner = self
        if self._discovers:
            with _lock:
                if not _hooked:
                    sys.addaudithook(_hook)
                    _hooked = True
                _running.append(self)
                native.listen(lambda *arguments: _hook(events.NATIVE, arguments))
                probes.listen(_probed)

    def stop(self) -> None:
        self.active = False
        if local.owner is self:
            local.owner = None
        with _lock:
            if self in _running:
                _running.remove(self)
            if not _running:
                native.stop()
                probes.stop()
        self.end_step()

    def concerns(self, frame: FrameType, kind: int = FILE) -> bool:
        """Whether this thread is working for the pipeline. In doubt its reads count, and its writes do not."""
        thread = local.thread
        if thread is self._driver:
            return self.active
        if local.owner is not None:
            return False
        if self._born.get(thread) or (self.active and (kind != WRITE or callers.is_driven(frame))):
            return True
        # A pool that was there before the pass may be working ahead for it.
        return (self.active or thread not in self._born) and callers.is_in_a_pool(frame)

    def locate(self, path: str) -> tuple[str, str] | None:
        """A path as it is stored, and its home; None if it is of no interest."""
        base = "" if stamps.is_absolute(path) else os.getcwd()
        last = self._last  # Another thread may replace it.
        if path == last[0] and base == last[1]:  # An item's file is looked at, and then opened.
            return last[2]
        place = f"{base.rstrip(os.sep)}{os.sep}{path}" if base else path
        is_upward = _UPWARD in path and _UPWARD in path.lstrip(f".{os.sep}")
        place = os.path.realpath(place) if is_upward else os.path.normpath(place)
        below, inspector = place + os.sep, self.inspector
        if below.startswith(self._left_out) or (below.startswith(self._root) and inspector.is_ours(place)):
            found = None
        elif below.startswith(inspector.prefix):
            found = place[len(inspector.prefix) :] or ".", "" if base else inspector.cwd
        else:
            found = os.path.relpath(place, inspector.cwd) if base else place, ""
        self._last = None if is_upward else path, base, found
        return found

    def locate_all(self, names: Iterable[str], folders: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
        """Where strings that may not be paths at all would lie, as they are and inside each of `folders`."""
        names = [name for name in names if name.strip("./") and "\0" not in name]
        return filter(None, (self.locate(os.path.join(folder, name)) for folder in ("", *folders) for name in names))

    def add(self, item: Input) -> None:
        item = self.seen.setdefault(identity := item.identity, item)
        self.read.add(identity)
        if self.opened is not None and item.kind == FILE:
            self.opened[identity] = item
        if (recent := self.recent) is not None:
            recent[identity] = item

    def adopt(self, token: Any, inputs: Callable[[], Iterable[Input]]) -> None:
        """Takes over the inputs of an upstream snapshot, once. `token` stands for them."""
        if token not in self._adopted:
            self._adopted.add(token)
            for item in inputs():
                self.add(item)

    def _note(self, kind: int, path: str, frame: FrameType) -> None:
        if kind == ASSIGN or (kind == ENVIRONMENT and path in self._assigned):
            self._assigned.add(path)
            return
        if "\0" in path:  # Nothing can have such a name, and a zero byte ends a stored one.
            return
        located = (path, "") if kind in (ENVIRONMENT, GLOB) else self.locate(path)
        if located is None:
            return
        if kind == WRITE:
            self._note_output(located[0])
            return
        identity = kind, located[0], located[1]
        if (item := self.seen.get(identity)) is not None:
            found = stamps.status(self.inspector.absolute(item.path)) if kind == FILE and item.size >= 0 else None
            if found is not None and (found.st_size, found.st_mtime_ns) != (item.size, item.mtime):
                self.rewritten.add(identity)
        elif (item := self.inspector.observe(*identity)) is None:
            return
        if self.caches.by_code:
            is_outdated = identity in self.rewritten or item.size == ABSENT
            self.caches.note((is_outdated and self.inspector.observe(*identity)) or item, frame)
        (self.tested.append if kind == ENTRY else self.add)(item)

    def _note_new_file(self, path: str) -> bool:
        """Like `_note`, for a file that is opened for the first time. False, with nothing done, for any other."""
        located = self.locate(path)
        if located is None or (FILE, *located) in self.seen or self.caches.by_code:
            return False
        if (item := stamps.observe_file(*located, path, stamps.status(path))) is not None:
            self.add(item)
        return True

    def _note_output(self, path: str) -> None:
        known = [self.seen.get((FILE, path, home)) for home in ("", self.inspector.cwd)]
        if not any(item is not None and item.size != ABSENT for item in known):
            self.scratch.add(path)
        self.outputs.add(path)

    def end_step(self) -> None:
        """A path that has come or gone within the step is the pipeline's product, perhaps of a subprocess or of C."""
        while self.tested:
            item = self.tested.pop()
            was_opened = (FILE, item.path, item.home) in (self.seen if self.recent is None else self.recent)
            if not was_opened and (item.identity in self.seen or self.inspector.observe(*item.identity) == item):
                self.add(item)
                continue
            self.read.add(item.identity)
            self.caches.forget(item.identity)
            if not was_opened:
                self._note_output(item.path)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _running and not local.paused:
        local.paused = True
        try:
            caller = sys._getframe(1)  # This frame, in a variable of its own, would keep the callers' values alive.
            if event != "open" or not _handle_usual_open(arguments[0], arguments[2], caller):
                _handle(event, arguments, caller)
        except (TypeError, ValueError, OSError):  # A descriptor, or a path that the call itself will refuse.
            pass
        finally:
            local.paused = False


def _handle_usual_open(path: Any, flags: int, frame: FrameType) -> bool:
    """The one pipeline reads a file on its own thread. It is most of what happens, and every call here shows."""
    tracker, *others = _running
    if others or flags & events.WRITING or tracker._driver is not local.thread or local.quoted:
        return False
    return not tracker.active or (
        type(path := os.fspath(path)) is str and callers.is_plain(frame) and tracker._note_new_file(path)
    )


def _handle(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    if event == "open" and local.quoted and arguments[1] == "r" and arguments[0] in local.quoted:
        local.quoted.discard(arguments[0])
    elif event == "sys.unraisablehook":  # The interpreter now opens source files, from C, to print a traceback.
        local.quoted = {caller.f_code.co_filename for caller in callers.frames(frame)}
    elif event in _THREAD_STARTS:
        if isinstance(child := getattr(arguments[0], "__self__", None), threading.Thread):
            for tracker in _running.copy():
                tracker._born[child] = tracker.concerns(frame)
    elif concerned := [tracker for tracker in _running.copy() if tracker.concerns(frame)]:
        for kind, given in events.USES[event](arguments):
            if (path := callers.input_path(frame, kind, os.fsdecode(given))) is not None:
                for tracker in concerned:
                    if kind != WRITE or tracker.concerns(frame, WRITE):
                        tracker._note(kind, path, frame)


def _probed(kind: int, name: str, frame: FrameType, is_anyones: bool) -> None:
    if not local.paused:
        with paused():
            for tracker in _running.copy():
                if tracker.concerns(frame) and (is_anyones or callers.is_users(frame)):
                    tracker._note(kind, name, frame)
