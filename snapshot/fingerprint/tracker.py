"""Sees which files, folders and environment variables a pipeline reads while it runs."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from snapshot import _threads
from snapshot.fingerprint import native, packages, stamps
from snapshot.formats.inputs import ABSENT, ENVIRONMENT, FILE, FOLDER, GLOB, Input, InputId

_WRITE = -1
_NATIVE = "snapshot.native"  # An event of our own, handled like the interpreter's.
_trackers: tuple["Tracker", ...] = ()
_local = threading.local()
_lock = threading.RLock()
_hooked = False
_Environ: Any = type(os.environ)
_SYSTEM = ("/proc/", "/sys/", "/dev/pts/", "/dev/fd/", "/etc/ssl/")
_MACHINERY = frozenset({"importlib.metadata", "importlib_metadata", "zipimport", "pkg_resources"})
_RELAYS = frozenset({"os", "posixpath", "ntpath", "collections.abc", "_collections_abc"})
_POOLS = frozenset({"concurrent.futures.thread", "multiprocessing.pool"})


@contextmanager
def paused() -> Iterator[None]:
    """What this thread reads meanwhile is the library's own business."""
    before, _local.paused = getattr(_local, "paused", False), True
    try:
        yield
    finally:
        _local.paused = before


class Tracker:
    """Collects inputs between `start` and `stop`. The driver sets `active` while the pipeline has control."""

    def __init__(self, inspector: stamps.Inspector, ignored: Iterable[str] = (), discovers: bool = True) -> None:
        self.inspector = inspector
        self.active = False
        self.seen: dict[InputId, Input] = {}
        self.read: set[InputId] = set()  # Those of them that were really read, and not taken over with a result.
        self.rewritten: set[InputId] = set()  # Files that were different when they were opened again.
        self.opened: dict[InputId, Input] | None = None  # Set it to get each file as it was last opened.
        self.outputs: set[str] = set()
        self.scratch: set[str] = set()  # Outputs that were written before they were ever read.
        self.recent: dict[InputId, Input] | None = None  # Set by the driver to learn what one item read.
        self._discovers = discovers
        self._ignored = tuple(os.path.join(inspector.absolute(os.path.normpath(path)), "") for path in ignored)
        self._prefix = os.path.join(inspector.cwd, "")
        self._driver: threading.Thread | None = None
        self._born: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
        self._adopted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._last: tuple[str | None, tuple[str, str] | None] = None, None
        self._assigned: set[str] = set()

    def start(self, owns_thread: bool = False) -> None:
        """With `owns_thread`, this thread is a worker's, and trackers of other threads keep off it."""
        global _trackers, _hooked
        self._driver = threading.current_thread()
        if owns_thread:
            _local.owner = self
        if self._discovers:
            with _lock:
                if not _hooked:
                    sys.addaudithook(_hook)
                    _hooked = True
                _trackers += (self,)
                native.listen(lambda *arguments: _hook(_NATIVE, arguments))
                if type(os.environ) is _Environ:
                    os.environ.__class__ = _WatchedEnviron

    def stop(self) -> None:
        global _trackers
        self.active = False
        if getattr(_local, "owner", None) is self:
            _local.owner = None
        with _lock:
            _trackers = tuple(tracker for tracker in _trackers if tracker is not self)
            if not _trackers:
                native.stop()
                if type(os.environ) is _WatchedEnviron:
                    os.environ.__class__ = _Environ

    def _concerns(self, thread: threading.Thread) -> bool:
        if getattr(_local, "owner", None) is not None and thread is not self._driver:
            return False
        if self.active:
            return True
        if thread is self._driver or thread in self._born:
            return self._born.get(thread, False)
        # A pool that was there before the pass may be working ahead for it.
        return any(frame.f_globals.get("__name__") in _POOLS for frame in _frames())

    def locate(self, path: str) -> tuple[str, str] | None:
        """A path as it is stored, and its home; None if it is of no interest."""
        last = self._last  # Another thread may replace it.
        if path == last[0]:  # An item's file is looked at, and then opened.
            return last[1]
        is_relative = not stamps.is_absolute(path)
        found = self._locate(path, is_relative)
        if not is_relative:
            self._last = path, found
        return found

    def _locate(self, path: str, is_relative: bool) -> tuple[str, str] | None:
        if f"{os.sep}.." in path.lstrip(f".{os.sep}"):
            place = os.path.realpath(path)
        else:
            place = os.path.abspath(path) if is_relative else os.path.normpath(path)
        if place.startswith(_SYSTEM) or self.inspector.is_ours(place) or (place + os.sep).startswith(self._ignored):
            return None
        if (place + os.sep).startswith(self._prefix):
            return place[len(self._prefix) :] or ".", "" if is_relative else self.inspector.cwd
        return os.path.relpath(place, self.inspector.cwd) if is_relative else place, ""

    def add(self, item: Input) -> None:
        item = self.seen.setdefault(identity := item.identity, item)
        self.read.add(identity)
        if self.opened is not None and item.kind == FILE:
            self.opened[identity] = item
        if (recent := self.recent) is not None:
            recent[identity] = item

    def note(self, kind: int, path: str) -> None:
        if kind == ENVIRONMENT and path in self._assigned:
            return
        located = (path, "") if kind in (ENVIRONMENT, GLOB) else self.locate(path)
        if located is None:
            return
        if kind == _WRITE:
            known = [self.seen.get((FILE, located[0], home)) for home in ("", self.inspector.cwd)]
            if not any(item is not None and item.size != ABSENT for item in known):
                self.scratch.add(located[0])
            self.outputs.add(located[0])
        elif (item := self.seen.get((kind, *located))) is not None:
            found = stamps.status(self.inspector.absolute(item.path)) if kind == FILE and item.size >= 0 else None
            if found is not None and (found.st_size, found.st_mtime_ns) != (item.size, item.mtime):
                self.rewritten.add(item.identity)
            self.add(item)
        elif (item := self.inspector.observe(kind, *located)) is not None:
            self.add(item)


def report(token: Any, inputs: Callable[[], Iterable[Input]]) -> None:
    """Makes an upstream snapshot's inputs those of every pipeline that is reading it now. `token` stands for them."""
    if _trackers:
        thread = threading.current_thread()
        for tracker in _trackers:
            if token not in tracker._adopted and tracker._concerns(thread):
                tracker._adopted.add(token)
                for item in inputs():
                    tracker.add(item)


def _frames() -> Iterator[FrameType]:
    """The callers of the event, up to the library's driver."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith("snapshot.writers"):
        yield frame
        frame = frame.f_back


def _is_input(kind: int, path: str) -> str | None:
    """Leaves out what imports and tracebacks read, except the source of the user's own modules."""
    for depth, frame in enumerate(_frames()):
        module = frame.f_globals.get("__name__")
        if module in _MACHINERY or (module == "linecache" and path.endswith((".py", ".pyx", ">"))):
            return None
        if not depth and frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "pkgutil":
            continue  # `get_data` reads through the importer.
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            if kind == FILE and path.endswith((".py", ".pyc")) and not depth:
                folder, name = os.path.split(path)
                path = os.path.join(folder.removesuffix("__pycache__"), name.partition(".")[0] + ".py")
                return path if packages.of_file(path) is None else None
            return None
        if frame.f_code.co_name == "<module>" and packages.of_globals(frame.f_globals) is None:
            break
    return path


def _opened(arguments: tuple[Any, ...]) -> list[tuple[int, Any]]:
    path, _, flags = arguments
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    return [(FILE, path)] * reads + [(_WRITE, path)] * bool(flags & (os.O_WRONLY | os.O_RDWR))


def _connected(arguments: tuple[Any, ...]) -> list[tuple[int, Any]]:
    path = os.fsdecode(arguments[0])
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return []
    log = stamps.status(path + "-wal")
    side_files = [(_WRITE, path + suffix) for suffix in ("-shm", "-journal", "-wal")]
    return [(FILE, path), *[(FILE, path + "-wal")] * bool(log and log.st_size), *side_files]


def _globbed(folder: Any, pattern: Any) -> list[tuple[int, Any]]:
    """A glob lists folders, which is seen anyway, but it tests its fixed components silently."""
    import glob

    whole = os.path.join(glob.escape(os.fsdecode(folder or "")), os.fsdecode(pattern))
    parts = whole.split(os.sep)
    is_seen = glob.has_magic(parts[-1]) and not glob.has_magic(os.sep.join(parts[:-1]))
    return [(FOLDER, os.sep.join(parts[:-1]) or ".")] if is_seen else [(GLOB, whole)]


_EVENTS: dict[str, Callable[[tuple[Any, ...]], list[tuple[int, Any]]]] = {
    "open": _opened,
    "os.listdir": lambda a: [(FOLDER, a[0] or ".")],
    "os.scandir": lambda a: [(FOLDER, a[0] or ".")],
    "glob.glob/2": lambda a: _globbed(a[2], a[0]),
    "pathlib.Path.glob": lambda a: _globbed(a[0], a[1]),
    "pathlib.Path.rglob": lambda a: [(FOLDER, a[0])],
    "sqlite3.connect": _connected,
    _NATIVE: lambda a: [(_WRITE, a[0])] if a[1] else list(native.inputs_at(os.fsdecode(a[0]))),
    "os.mkdir": lambda a: [] if stamps.status(a[0]) else [(_WRITE, a[0])],
    "os.remove": lambda a: [(_WRITE, a[0])],
    "os.rename": lambda a: [(_WRITE, a[0]), (_WRITE, a[1])],
    "sys.unraisablehook": lambda a: [],
    "_thread.start_new_thread": lambda a: [],
    "_thread.start_joinable_thread": lambda a: [],
}


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if not _trackers or event not in _EVENTS or getattr(_local, "paused", False) or _threads.on_our_thread():
        return
    _local.paused = True
    try:
        thread = threading.current_thread()
        if event == "sys.unraisablehook":  # The interpreter now opens source files, from C, to print a traceback.
            _local.quoted = {frame.f_code.co_filename for frame in _frames()}
        elif event == "open" and arguments[1] == "r" and arguments[0] in getattr(_local, "quoted", ()):
            _local.quoted.discard(arguments[0])
        elif event.startswith("_thread"):
            if isinstance(child := getattr(arguments[0], "__self__", None), threading.Thread):
                for tracker in _trackers:
                    tracker._born[child] = tracker._concerns(thread)
        elif concerned := [tracker for tracker in _trackers if tracker._concerns(thread)]:
            with suppress(TypeError, ValueError, OSError):  # A descriptor, or a path that the call itself will refuse.
                for kind, given in _EVENTS[event](arguments):
                    if (path := _is_input(kind, os.fsdecode(given))) is not None:
                        for tracker in concerned:
                            tracker.note(kind, path)
    finally:
        _local.paused = False


def _variable_used(name: Any, assigned: bool = False) -> None:
    if getattr(_local, "paused", False) or not isinstance(name, str) or _threads.on_our_thread():
        return
    with paused():
        caller = next((frame for frame in _frames() if frame.f_globals.get("__name__") not in _RELAYS), None)
        if caller is not None and (assigned or packages.of_globals(caller.f_globals) is None):
            for tracker in _trackers:
                if tracker._concerns(threading.current_thread()):
                    tracker._assigned.add(name) if assigned else tracker.note(ENVIRONMENT, name)


class _WatchedEnviron(_Environ):  # type: ignore[misc]
    """The class of `os.environ` while a pass computes: reading a variable raises no audit event."""

    def __getitem__(self, name: str) -> Any:
        _variable_used(name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _variable_used(name, assigned=True)
        super().__setitem__(name, value)

    def __iter__(self) -> Any:
        _variable_used(stamps.ALL_VARIABLES)
        return super().__iter__()
