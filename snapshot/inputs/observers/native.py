"""Sees what C libraries open, list, test and connect to, and Python's own tests of paths, through the extension."""

import errno
import os
import socket
import stat
import sys
import threading
from typing import TYPE_CHECKING

from snapshot import _extension
from snapshot._process import held, learned
from snapshot._running import here
from snapshot.formats.inputs import ENTRY, FILE, FOLDER
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.stamps import Stamp
from snapshot.inputs.observers import RESOLVE, WALK, WRITE, Actor, Listener
from snapshot.inputs.observers.audit import words_of
from snapshot.inputs.observers.reporting import reporting
from snapshot.keys.origins import packages

if TYPE_CHECKING:
    from snapshot._libc import Note

# As in c/notes.h.
_OPENED, _LISTED, _WALKED, _TESTED, _RESOLVED, _CHANGED = range(6)
_CONNECTED, _SENT, _SPAWNED, _READ_STDIN, _UNSEEN, _BLINDED = range(6, 12)
_USES = {_LISTED: FOLDER, _WALKED: WALK, _RESOLVED: RESOLVE, _CHANGED: WRITE}
_NOTHING = Stamp(0, 0, 0, 0, 0)
_ANYBODY = Actor(0, None)
_BESIDE_A_DATABASE = ("-lock", "-shm", "-journal")


class NativeObserver:
    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._backlog: list[Note] = []  # They stay until all are reported, since a signal handler may raise meanwhile.
        self.excused: dict[int, str] = {}  # By thread: a folder whose listing does not count just now.

    def start(self, listener: Listener) -> None:
        self._listener = listener
        with held.binding:
            _extension.libc.start()

    def stop(self) -> None:
        self._listener = None
        with held.binding:
            _extension.libc.stop()
        with held.collecting:
            _extension.libc.take(self._backlog)
            self._backlog.clear()
            _extension.libc.done()

    def collect(self) -> None:
        """Reports all that has happened so far, on any thread."""
        with held.collecting:
            if (listener := self._listener) is None:
                return
            with reporting(listener):
                if not _extension.libc.take(self._backlog):
                    listener.missed(_ANYBODY, "touches more files than can be noted")
                try:
                    _report_all(listener, self._backlog, self.excused)
                finally:
                    here().reports_for = 0
            self._backlog.clear()
            _extension.libc.done()


def _report_all(listener: Listener, notes: "list[Note]", excused: dict[int, str]) -> None:
    actors = {thread: Actor(thread, None) for thread in {note[3] for note in notes}}
    wanted = {thread: actor for thread, actor in actors.items() if listener.is_interested(actor)}
    # HDF5 opens a file for updating only to learn whether it is in use, before it replaces it.
    replaced = {path for what, flags, _, _, _, path, _ in notes if what == _OPENED and flags & os.O_TRUNC}
    cwd, running = os.getcwd() if wanted else "", here()
    # Listings come last, when what the pipeline has since added to their folders is known.
    for what, flags, error, thread, folder, text, found in sorted(notes, key=lambda n: n[0] in (_LISTED, _WALKED)):
        running.reports_for = thread
        is_a_probe = what == _OPENED and flags & os.O_RDWR and not flags & os.O_TRUNC and text in replaced
        if what == _BLINDED:
            listener.missed(_ANYBODY, folder + text)
        elif thread not in wanted or is_a_probe:
            continue
        elif what <= _CHANGED:
            stamp = _NOTHING if error and error != errno.EACCES else Stamp(*found) if found[0] else None
            path = text if folder in ("", cwd) else os.path.join(folder, text)
            if what != _LISTED or not excused or excused.get(thread) != os.path.abspath(path):
                _report_path(listener, wanted[thread], what, flags, path, stamp)
        elif what in (_CONNECTED, _SENT):
            _report_peer(listener, wanted[thread], what, text)
        elif what == _SPAWNED:
            listener.ran(wanted[thread], "starts a process from C", words_of(text))
        elif what == _READ_STDIN:
            listener.read_stdin(wanted[thread])
        else:
            listener.missed(wanted[thread], text)


def _report_path(listener: Listener, actor: Actor, what: int, flags: int, path: str, stamp: Stamp | None) -> None:
    if what == _OPENED:
        _opened(listener, actor, path, flags, stamp)
    elif what in (_TESTED, _RESOLVED) and stamp is not _NOTHING and packages.is_in_a_library_folder(path):
        return  # What is installed counts by its version, wherever it lies.
    elif what == _TESTED:
        if path not in sys.path:  # Whatever looks for packages asks about those.
            listener.touched(actor, ENTRY, path, stamp)
    else:
        listener.touched(actor, _USES[what], path, stamp)


def _opened(listener: Listener, actor: Actor, path: str, flags: int, stamp: Stamp | None) -> None:
    if stamp is not None and stat.S_ISDIR(stamp.st_mode):  # What is opened inside it is known by its real path.
        _report_path(listener, actor, _RESOLVED, flags, path, stamp)
    elif flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) or (flags & os.O_RDWR and _is_a_databases_lock(path)):
        # A database may open its data a second time, for synchronous writes, which a reader never makes.
        if stamp is not _NOTHING and (stamp is None or not stamp.st_size or not flags & os.O_DSYNC):
            listener.touched(actor, WRITE, path)
    elif flags & os.O_CREAT and stamp is not None and not stamp.st_size:
        listener.touched(actor, FILE, path, _NOTHING)
        listener.touched(actor, WRITE, path)
    else:  # Databases are opened for updating even by those who only read them.
        listener.touched(actor, FILE, path, stamp)


def _is_a_databases_lock(path: str) -> bool:
    """Every reader of a database writes to one. The database must lie beside it."""
    folder, name = os.path.split(path)
    if name == "lock.mdb":
        return stamps.status(os.path.join(folder, "data.mdb")) is not None
    database = next((name.removesuffix(ending) for ending in _BESIDE_A_DATABASE if name.endswith(ending)), None)
    return database is not None and stamps.status(os.path.join(folder, database)) is not None


def _report_peer(listener: Listener, actor: Actor, what: int, peer: bytes) -> None:
    # A C library's own threads also send logs and heartbeats, over connections that are older than the pass.
    is_pythons = actor.thread in sys._current_frames() or actor.thread in vars(threading)["_active"]
    if (address := _address(peer)) and (what == _CONNECTED or is_pythons):
        listener.connected(actor, learned.hosts.get(address, address), "*")


def _address(peer: bytes) -> str:
    """From a `struct sockaddr`. Empty if it names no host and no file."""
    family, port = int.from_bytes(peer[:2], sys.byteorder), int.from_bytes(peer[2:4], "big")
    if family == socket.AF_INET and len(peer) >= 8:
        return f"{socket.inet_ntop(family, peer[4:8])}:{port}"
    if family == socket.AF_INET6 and len(peer) >= 24:
        return f"{socket.inet_ntop(family, peer[8:24])}:{port}"
    return os.fsdecode(peer[2:].partition(b"\0")[0]) if family == socket.AF_UNIX else ""
