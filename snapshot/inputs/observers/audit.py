"""Sees what Python opens, lists, globs, runs and connects to, through the interpreter's audit events."""

import functools
import glob
import operator
import os
import re
import shlex
import stat
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeAlias

from snapshot import _extension
from snapshot._process import learned
from snapshot._running import PAUSED, WATCHED, here
from snapshot._signals import tolerating
from snapshot.formats.inputs import FILE, FOLDER, GLOB
from snapshot.inputs import callers
from snapshot.inputs.activity import attending
from snapshot.inputs.checking import stamps
from snapshot.inputs.observers import APPEND, RESOLVE, WRITE, Actor, Listener, reporting
from snapshot.keys.key import STDIN
from snapshot.keys.origins import packages

Uses: TypeAlias = list[tuple[int, Any]]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_EXCL
_GLOBBERS = frozenset({"glob", "pathlib", "pathlib._local", "pathlib._abc"})
_MATCHERS = ("_iglob", "_select_from", "select_")
_ASSIGNMENT = re.compile(r"\w+=")  # Before a shell's command. Its value may be a secret.
_REQUEST_LINE = re.compile(rb"[A-Z]+ (/\S*) HTTP/")
_SHELLS = ("sh", "bash", "dash", "zsh")


def _is_path(value: Any) -> bool:
    """Anything else is a descriptor, or something that the call itself will refuse."""
    return isinstance(value, str | bytes | os.PathLike)


def _opened(arguments: tuple[Any, ...]) -> Uses:
    path, _, flags = arguments
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    if isinstance(path, int):
        return _through_descriptor(path) if reads else []
    uses: Uses = [(FILE, path)] if reads else []
    if flags & (os.O_WRONLY | os.O_RDWR):
        uses.append((APPEND if flags & os.O_APPEND and not reads else WRITE, path))
    return uses


def _through_descriptor(descriptor: int) -> Uses:
    """Only what the parent process has handed over counts. Python's own pipes are not inheritable."""
    with tolerating(OSError):
        found = os.fstat(descriptor)
        if os.get_inheritable(descriptor) and stat.S_ISFIFO(found.st_mode):
            return [(FILE, f"/dev/fd/{descriptor}")]
        if descriptor == 0 or (not stat.S_ISCHR(found.st_mode) and os.path.samestat(found, os.fstat(0))):
            return [(FILE, STDIN)]
    return []


def _connected(arguments: tuple[Any, ...]) -> Uses:
    """Commits stay in a database's log, with the file itself unchanged, for as long as their writer is connected."""
    path = os.fsdecode(arguments[0]) if _is_path(arguments[0]) else ""
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return []
    real = stamps.behind_link(path)
    log = [(FILE, real + "-wal")] if stamps.status(path) else []
    return [(FILE, path), *log, *((WRITE, real + suffix) for suffix in ("-shm", "-journal", "-wal"))]


def _globbed(folder: Any, pattern: Any) -> Uses:
    if not _is_path(folder or "") or not _is_path(pattern):
        return []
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
    "os.listdir": lambda a: [(FOLDER, a[0] or ".")],
    "os.scandir": lambda a: [(FOLDER, a[0] or ".")],
    "glob.glob/2": lambda a: _globbed(a[2], a[0]),
    "pathlib.Path.glob": lambda a: _globbed(a[0], a[1]),
    "pathlib.Path.rglob": lambda a: _globbed(a[0], os.path.join("**", os.fsdecode(a[1])) if _is_path(a[1]) else None),
    "sqlite3.connect": _connected,
    "os.mkdir": lambda a: [] if stamps.status(a[0]) else [(WRITE, a[0])],
    "mmap.__new__": lambda a: _through_descriptor(a[0]),
    "os.chdir": lambda a: [(RESOLVE, a[0])],
    "os.symlink": lambda a: [(WRITE, a[1])],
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
_NETWORK = ("socket.getaddrinfo", "socket.connect", "http.client.send")
_EVENTS = (
    "open",
    *_USES,
    *_COMMANDS,
    *_NETWORK,
    "builtins.input",
    "exec",
    "pickle.find_class",
    "ctypes.dlopen",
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
    if isinstance(command, os.PathLike):
        return [os.fsdecode(command)]
    words = [os.fsdecode(word) for word in command if _is_path(word)]
    if len(words) > 2 and os.path.basename(words[0]) in _SHELLS and words[1].endswith("c"):
        return words_of(words[2]) + words[3:]
    return words


class AuditObserver:
    """A hook cannot be removed. The extension's costs next to nothing meanwhile, and Python's is made a built-in."""

    def __init__(self) -> None:
        self._python_hook: Any = None
        self._is_hooked_in_c = False

    def start(self, listener: Listener) -> None:
        if _extension.libc is not None:
            if not self._is_hooked_in_c:
                _extension.libc.hook(functools.partial(_hook, listener), _EVENTS)
                self._is_hooked_in_c = True
            _extension.libc.audit(True)
            return
        if self._python_hook is None:
            self._python_hook = functools.partial(operator.is_)
            sys.addaudithook(self._python_hook)
        self._python_hook.__setstate__((_filtered, (frozenset(_EVENTS), listener), None, None))

    def stop(self) -> None:
        if _extension.libc is not None:
            _extension.libc.audit(False)
        if self._python_hook is not None:
            self._python_hook.__setstate__((operator.is_, (), None, None))


def are_opens_seen() -> bool:
    """Not so where a fake file system has replaced `open`. The hook takes a quoted file off that list."""
    quoted = here().quoted
    quoted.add(os.devnull)
    with attending(WATCHED), tolerating(OSError), open(os.devnull):
        pass
    is_seen = os.devnull not in quoted
    quoted.discard(os.devnull)
    return is_seen


def _filtered(wanted: frozenset[str], listener: Listener, event: str, arguments: tuple[Any, ...]) -> None:
    if event in wanted:
        _hook(listener, event, arguments, depth=2)


def _hook(listener: Listener, event: str, arguments: tuple[Any, ...], depth: int = 1) -> None:
    """It does what `reporting.reporting` does, at less cost. The extension has paused itself already."""
    running = here()
    if (attention := running.attention) == PAUSED or (event == "exec" and attention != WATCHED):
        return
    running.attention = PAUSED
    try:
        # The caller's frame, in a variable of this one, would keep its values alive.
        _handle(listener, event, arguments, Actor(running.ident, sys._getframe(depth - 1).f_back))
    except Exception as error:
        if not reporting.is_our_failure(error):
            raise
        listener.failed(reporting.describe(error))
    finally:
        running.attention = attention


def _handle(listener: Listener, event: str, arguments: tuple[Any, ...], actor: Actor) -> None:
    if (frame := actor.frame) is None:  # The interpreter's own, as it starts or ends.
        return
    if _extension.unhandled[0]:
        listener.collect()
    if event == "open":
        _handle_open(listener, arguments, actor, frame)
    elif event == "sys.unraisablehook":  # The interpreter now opens source files, from C, to print a traceback.
        here().quoted = {caller.f_code.co_filename for caller in callers.frames(frame)}
    elif event == "pickle.find_class":
        if isinstance(arguments[0], str) and packages.of_module(arguments[0]) is None:
            listener.unpickled(actor, *arguments)
    elif event == "exec":
        if isinstance(arguments[0], CodeType) and _is_the_users(arguments[0], frame):
            listener.text_run(actor, arguments[0])
    elif event == "ctypes.dlopen":  # The loader opens it by a raw system call.
        if _is_path(arguments[0]) and os.sep in (path := os.fsdecode(arguments[0])) and _is_called_by_the_user(frame):
            listener.touched(actor, FILE, path)
    elif event == "builtins.input":
        listener.read_stdin(actor)
    elif event in _NETWORK:
        _networked(listener, actor, event, arguments)
    elif event in _COMMANDS and listener.is_interested(actor):
        command, folder = _COMMANDS[event](arguments)
        words = words_of(command)
        program = next((word for word in words if not _ASSIGNMENT.match(word)), None)
        deed = "starts a process" if program is None else f"runs `{os.path.basename(program)}`"
        listener.ran(actor, deed, words, os.fsdecode(folder) if _is_path(folder) else "")
    elif event in _USES and listener.is_interested(actor):
        _report_uses(listener, _USES[event](arguments), actor, frame)


def _handle_open(listener: Listener, arguments: tuple[Any, ...], actor: Actor, frame: FrameType) -> None:
    path, mode, flags = arguments
    quoted = here().quoted
    if type(path) is str and not flags & _WRITING and not quoted and callers.is_plain(frame):  # Most events are this.
        listener.touched(actor, FILE, path)
    elif mode == "r" and type(path) is str and path in quoted:
        quoted.discard(path)
    elif listener.is_interested(actor):
        _report_uses(listener, _opened(arguments), actor, frame)


def _report_uses(listener: Listener, uses: Uses, actor: Actor, frame: FrameType) -> None:
    for kind, given in uses:
        path = callers.input_path(frame, kind, os.fsdecode(given)) if _is_path(given) else None
        if path is not None and not (kind == FOLDER and _is_matching(frame)):
            listener.touched(actor, kind, path)


def _is_the_users(code: CodeType, caller: FrameType) -> bool:
    return callers.is_users(caller) or (code.co_filename.endswith(".py") and packages.is_users_file(code.co_filename))


def _is_called_by_the_user(frame: FrameType) -> bool:
    """Libraries load system files, which differ between machines."""
    return all(module.startswith(("ctypes", "numpy.ctypeslib")) for module in callers.libraries(frame))


def _networked(listener: Listener, actor: Actor, event: str, arguments: tuple[Any, ...]) -> None:
    running = here()
    if event == "socket.getaddrinfo":
        running.host = os.fsdecode(arguments[0]) if _is_path(arguments[0]) else ""
    elif event == "http.client.send":  # The connection may be older than the pass.
        address, request = f"{arguments[0].host}:{arguments[0].port}", arguments[1]
        line = _REQUEST_LINE.match(request) if isinstance(request, bytes) else None
        listener.connected(actor, address, f"//{address}{line[1].decode('latin-1')}" if line else "")
    elif isinstance(peer := arguments[1], tuple) and len(peer) > 1:
        host, running.host = running.host or peer[0], ""
        learned.hosts[f"{peer[0]}:{peer[1]}"] = learned.hosts[f"{host}:{peer[1]}"] = f"{host}:{peer[1]}"
        listener.connected(actor, f"{host}:{peer[1]}")
    else:
        listener.connected(actor, os.fsdecode(peer) if _is_path(peer) else "a socket")
