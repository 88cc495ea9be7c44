"""Sees what Python opens, lists, globs, runs and connects to, through the interpreter's audit events."""

import functools
import glob
import operator
import os
import shlex
import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any, TypeAlias

from snapshot import _extension
from snapshot._process import learned
from snapshot.formats.inputs import FILE, FOLDER, GLOB
from snapshot.inputs import callers, sources, stamps
from snapshot.inputs.activity import local
from snapshot.inputs.observers import APPEND, WRITE, Actor, Listener
from snapshot.keys import packages, randomness

Uses: TypeAlias = list[tuple[int, Any]]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_EXCL
_GLOBBERS = frozenset({"glob", "pathlib", "pathlib._local", "pathlib._abc"})
_MATCHERS = ("_iglob", "_select_from", "select_")
_SHELLS = ("sh", "bash", "dash", "zsh")


def _opened(arguments: tuple[Any, ...]) -> Uses:
    path, _, flags = arguments
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    use = APPEND if flags & os.O_APPEND and not reads else WRITE
    return [(FILE, path)] * reads + [(use, path)] * bool(flags & (os.O_WRONLY | os.O_RDWR))


def _connected(arguments: tuple[Any, ...]) -> Uses:
    """Commits stay in a database's log, with the file itself unchanged, for as long as their writer is connected."""
    path = os.fsdecode(arguments[0])
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return []
    real = stamps.behind_link(path)
    log = [(FILE, real + "-wal")] if stamps.status(path) else []
    return [(FILE, path), *log, *((WRITE, real + suffix) for suffix in ("-shm", "-journal", "-wal"))]


def _globbed(folder: Any, pattern: Any) -> Uses:
    return [(GLOB, os.path.join(glob.escape(os.fsdecode(folder or "")), os.fsdecode(pattern)))]


def _is_matching(start: FrameType) -> bool:
    """Whether a listing is made for a glob. Then only what matches counts, and a README beside the data does not."""
    for frame in callers.frames(start):
        if frame.f_globals.get("__name__") not in _GLOBBERS:
            break
        if frame.f_code.co_name.startswith(_MATCHERS):
            return True
    return False


def _removed(arguments: tuple[Any, ...]) -> Uses:
    """`shutil.rmtree` gives names inside an open folder, which are not those in the working folder."""
    path, folder = arguments
    return [(WRITE, path)] if folder < 0 else []


_USES: dict[str, Callable[[tuple[Any, ...]], Uses]] = {
    "open": _opened,
    "os.listdir": lambda a: [(FOLDER, a[0] or ".")],
    "os.scandir": lambda a: [(FOLDER, a[0] or ".")],
    "glob.glob/2": lambda a: _globbed(a[2], a[0]),
    "pathlib.Path.glob": lambda a: _globbed(a[0], a[1]),
    "pathlib.Path.rglob": lambda a: _globbed(a[0], os.path.join("**", a[1])),
    "sqlite3.connect": _connected,
    "os.mkdir": lambda a: [] if stamps.status(a[0]) else [(WRITE, a[0])],
    "os.remove": _removed,
    "os.rmdir": _removed,
    "os.rename": lambda a: [(WRITE, a[0]), (WRITE, a[1])],
}
# Each gives a command, as words or as a shell's string, and its folder.
_COMMANDS: dict[str, Callable[[tuple[Any, ...]], tuple[Any, Any]]] = {
    "subprocess.Popen": lambda a: (a[1], a[2]),
    "os.system": lambda a: (a[0], None),
    "os.posix_spawn": lambda a: (a[1], None),
    "os.spawn": lambda a: (a[2], None),
    "os.fork": lambda a: ([], None),
    "os.forkpty": lambda a: ([], None),
}
_THREAD_STARTS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_NETWORK = ("socket.getaddrinfo", "socket.connect", "http.client.send")
_EVENTS = (
    *_USES,
    *_COMMANDS,
    *_THREAD_STARTS,
    *_NETWORK,
    "import",
    "pickle.find_class",
    "ctypes.dlopen",
    "os.chdir",
    "sys.unraisablehook",
)


def words_of(command: Any) -> list[str]:
    """With the words of a shell's string in place of it."""
    if isinstance(command, str | bytes):
        lexer = shlex.shlex(os.fsdecode(command), posix=os.name == "posix", punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            return [os.path.expandvars(os.path.expanduser(word)) for word in lexer]
        except ValueError:  # An open quote.
            return os.fsdecode(command).split()
    words = [os.fsdecode(word) for word in command]
    if len(words) > 2 and os.path.basename(words[0]) in _SHELLS and words[1].endswith("c"):
        return words_of(words[2]) + words[3:]
    return words


class AuditObserver:
    """A hook cannot be removed. The extension's costs next to nothing meanwhile, and Python's is made a built-in."""

    def __init__(self) -> None:
        self._python_hook: Any = None

    def start(self, listener: Listener) -> None:
        hook = functools.partial(_hook, listener)
        if _extension.libc is not None:
            _extension.libc.audit(hook, _EVENTS)
            return
        if self._python_hook is None:
            self._python_hook = functools.partial(operator.is_)
            sys.addaudithook(self._python_hook)
        self._python_hook.__setstate__((_filtered, (frozenset(_EVENTS), listener), None, None))

    def stop(self) -> None:
        if _extension.libc is not None:
            _extension.libc.audit(None, ())
        if self._python_hook is not None:
            self._python_hook.__setstate__((operator.is_, (), None, None))


def _filtered(wanted: frozenset[str], listener: Listener, event: str, arguments: tuple[Any, ...]) -> None:
    if event in wanted:
        _hook(listener, event, arguments, depth=2)


def _hook(listener: Listener, event: str, arguments: tuple[Any, ...], depth: int = 1) -> None:
    if not local.paused:
        local.paused = True
        try:
            # This frame, in a variable of its own, would keep the callers' values alive.
            _handle(listener, event, arguments, sys._getframe(depth))
        except (TypeError, ValueError, OSError):  # A descriptor, or an argument that the call itself will refuse.
            pass
        finally:
            local.paused = False


def _handle(listener: Listener, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    actor, is_plain = Actor(get_ident(), frame), callers.is_plain(frame)
    if not is_plain or local.importing or _extension.unhandled[0]:
        _catch_up(listener, frame)
    if event == "open" and is_plain and not local.quoted and not arguments[2] & _WRITING:  # Most events are this.
        listener.touched(actor, FILE, os.fsdecode(arguments[0]))
    elif event == "open" and arguments[1] == "r" and arguments[0] in local.quoted:
        local.quoted.discard(arguments[0])
    elif event == "sys.unraisablehook":  # The interpreter now opens source files, from C, to print a traceback.
        local.quoted = {caller.f_code.co_filename for caller in callers.frames(frame)}
    elif event == "pickle.find_class":
        if path := sources.loaded_from(arguments[0]):
            listener.got_code(actor, arguments[0], path, arguments[1])
    elif event == "ctypes.dlopen":  # The loader opens it by a raw system call.
        if os.sep in (path := os.fsdecode(arguments[0])) and _is_called_by_the_user(frame):
            listener.touched(actor, FILE, path)
    elif event == "import":
        listener.importing()
    elif event in _THREAD_STARTS:
        listener.importing()
        listener.thread_started(actor, getattr(arguments[0], "__self__", None))
    elif event in _NETWORK:
        _networked(listener, actor, event, arguments)
    elif event in _COMMANDS and listener.is_interested(actor):
        command, folder = _COMMANDS[event](arguments)
        words = words_of(command)
        deed = f"runs `{os.path.basename(words[0])}`" if words else "starts a process"
        listener.ran(actor, deed, words, os.fsdecode(folder or ""))
    elif event in _USES and listener.is_interested(actor):
        for kind, given in _USES[event](arguments):
            path = callers.input_path(frame, kind, os.fsdecode(given))
            if path is not None and not (kind == FOLDER and _is_matching(frame)):
                listener.touched(actor, kind, path)
                if kind == FILE and (module := callers.module_being_loaded(frame)):
                    listener.got_code(actor, module, path)


def _is_called_by_the_user(frame: FrameType) -> bool:
    """Libraries load system files, which differ between machines."""
    return all(module.startswith(("ctypes", "numpy.ctypeslib")) for module in callers.libraries(frame))


def _catch_up(listener: Listener, frame: FrameType) -> None:
    """What C did, and what was drawn, between two events of one library's import was that import's business."""
    library = callers.library_being_imported(frame)
    local.importing = library if library == local.importing else ""
    before, local.random_mark = local.random_mark, randomness.python_mark() if library else 0
    if local.importing and before != local.random_mark and packages.of_module(library) is not None:
        listener.drew_idly(before, local.random_mark)
    local.is_catching_up = True
    try:
        listener.collect()
    finally:
        local.importing, local.is_catching_up = library, False


def _networked(listener: Listener, actor: Actor, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        local.host = os.fsdecode(arguments[0] or "")
    elif event == "http.client.send":  # The connection may be older than the pass.
        listener.connected(actor, f"{arguments[0].host}:{arguments[0].port}")
    elif isinstance(peer := arguments[1], tuple):
        host, local.host = local.host or peer[0], ""
        learned.hosts[f"{peer[0]}:{peer[1]}"] = learned.hosts[f"{host}:{peer[1]}"] = f"{host}:{peer[1]}"
        listener.connected(actor, f"{host}:{peer[1]}")
    else:
        listener.connected(actor, os.fsdecode(peer))
