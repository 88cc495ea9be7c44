"""Sees what C libraries open, list, test and connect to, and Python's own tests of paths, through the extension."""

import errno
import os
import stat
import sys
from threading import get_ident
from typing import TYPE_CHECKING

from snapshot import _extension
from snapshot._process import held, learned
from snapshot.formats.inputs import ENTRY, FILE, FOLDER
from snapshot.inputs.activity import local, paused
from snapshot.inputs.observers import WRITE, Actor, Listener
from snapshot.inputs.observers.audit import words_of
from snapshot.inputs.stamps import Stamp

if TYPE_CHECKING:
    from snapshot._libc import Note

_OPENED, _LISTED, _TESTED, _CHANGED, _CONNECTED, _SENT, _SPAWNED, _UNSEEN = range(8)  # As in _libc.c.
_NOTHING = Stamp(0, 0, 0, 0, 0)
_LOCKS = ("lock.mdb", "-lock", ".lock", "LOCK", "-shm", "-journal")  # Every reader of a database writes to its own.
# The interpreter tests these for imports and tracebacks. The key covers code.
_CODE_ENDINGS = (".py", ".pyc", ".so", "__pycache__", ">")
_CODE_FOLDERS = ("/site-packages", "/dist-packages", os.path.dirname(os.__file__))


class NativeObserver:
    def __init__(self) -> None:
        self._listener: Listener | None = None

    def start(self, listener: Listener) -> None:
        self._listener = listener
        _extension.libc.start()

    def stop(self) -> None:
        self._listener = None
        _extension.libc.stop()
        _extension.libc.collect(len)

    def collect(self) -> None:
        """Reports all that has happened so far, on any thread."""
        with held.collecting, paused():
            _extension.libc.collect(self._handle)

    def _handle(self, notes: "list[Note]") -> None:
        if (listener := self._listener) is None:
            return
        importer = get_ident() if local.is_catching_up and local.importing else None
        actors = {thread: Actor(thread, None) for thread in {note[3] for note in notes} - {importer}}
        wanted = {thread: actor for thread, actor in actors.items() if listener.is_interested(actor)}
        # HDF5 opens a file for updating only to learn whether it is in use, before it replaces it.
        replaced = {path for what, flags, _, _, path, _ in notes if what == _OPENED and flags & os.O_TRUNC}
        # Listings come last, when what the pipeline has since added to their folders is known.
        for what, flags, error, thread, text, found in sorted(notes, key=lambda note: note[0] == _LISTED):
            if what == _UNSEEN and text.startswith(("touches", "runs beside")):
                listener.missed(Actor(0, None), text)
            elif thread in wanted and not (
                what == _OPENED and flags & os.O_RDWR and not flags & os.O_TRUNC and text in replaced
            ):
                stamp = _NOTHING if error and error != errno.EACCES else Stamp(*found) if found and found[0] else None
                _report(listener, wanted[thread], what, flags, text, stamp)


def _report(listener: Listener, actor: Actor, what: int, flags: int, text: str, stamp: Stamp | None) -> None:
    if what == _OPENED:
        _opened(listener, actor, text, flags, stamp)
    elif what == _TESTED:
        is_code = text.endswith(_CODE_ENDINGS) or any(folder in text for folder in _CODE_FOLDERS) or text in sys.path
        if not is_code and not text.endswith(_LOCKS):
            listener.touched(actor, ENTRY, text, stamp)
    elif what in (_LISTED, _CHANGED):
        listener.touched(actor, FOLDER if what == _LISTED else WRITE, text, stamp)
    elif what in (_CONNECTED, _SENT):
        address = f"{text}:{flags}" if flags else text
        # A C library's own threads also send logs and heartbeats, over connections that are older than the pass.
        if what == _CONNECTED or actor.thread in sys._current_frames():
            listener.connected(actor, learned.hosts.get(address, address), "*")
    elif what == _SPAWNED:
        listener.ran(actor, "starts a process from C", words_of(text))
    else:
        listener.missed(actor, text)


def _opened(listener: Listener, actor: Actor, path: str, flags: int, stamp: Stamp | None) -> None:
    if stamp is not None and stat.S_ISDIR(stamp.st_mode):
        return
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) or path.endswith(_LOCKS):
        # LMDB opens its data a second time, for synchronous writes, which a reader never makes.
        if stamp is not _NOTHING and (stamp is None or not stamp.st_size or not flags & os.O_DSYNC):
            listener.touched(actor, WRITE, path)
    elif flags & os.O_CREAT and stamp is not None and not stamp.st_size:
        listener.touched(actor, FILE, path, _NOTHING)
        listener.touched(actor, WRITE, path)
    else:  # Databases are opened for updating even by those who only read them.
        listener.touched(actor, FILE, path, stamp)
