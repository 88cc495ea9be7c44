"""All the state that belongs to the process, and not to one dataset or pass.

There is one rule for `fork`. A child inherits its parent's memory, so it keeps what was `learned`. It inherits no
thread, so it lets go of everything that is `held`, and starts with none.

The layers above own the types of some fields, which are therefore `Any` here.
"""

import os
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, BinaryIO

from snapshot._containers import WeakGroup
from snapshot.errors import warn


class Learned:
    """What earlier passes found out."""

    def __init__(self) -> None:
        self.started = time.time_ns()
        self.warned: set[str] = set()  # The topics of `warn_once`.
        self.earlier_keys: dict[str, str] = {}  # From a pipeline's key after a pass to its key before that pass.
        self.earlier_digests: dict[tuple[str, bytes], bytes] = {}  # The same for an input, by key and later digest.
        self.earlier_results: dict[bytes, bytes] = {}  # The same for a result in a cache, by its later digest.
        self.starting_states: dict[str, Any] = {}  # Of each `preprocess`, by its work key before its first pass.
        self.descriptions: dict[type, Any] = {}  # What `fingerprint_as` was given.
        self.needed_since: dict[str, int] = {}  # By dataset: the start of the process that made it first.
        self.companions: set[str] = set()  # The builds that one of this process has seen at work beside it.
        self.converted: dict[str, Any] = {}  # The digests of each version of format 1 that has been opened.
        self.marked_used: dict[str, float] = {}  # When each version's last use was noted for `gc`.
        self.given: dict[str, str] = {}  # For each dataset's folder, the version that its code gave last.
        self.pipelines: dict[tuple[str, ...], Any] = {}  # What each pipeline has read, and memory may still serve.
        self.cache_reads: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # By `functools` cache.
        self.cache_entries: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # Made in a pass.
        self.cache_sights: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # When each was watched.
        self.sources: dict[str, Any] = {}  # The files of loaded modules, as they were first seen.
        self.imports: dict[tuple[str, str], Any] = {}  # What a module's import read, by working folder and name.
        self.lazy_imports: dict[tuple[int, str], str] = {}  # What each name stood for, by the id of its namespace.
        self.lazy_modules: set[str] = set()  # Those that a key has met before their first use had loaded them.
        self.generators: dict[str, Any] = {}  # The global random ones that are loaded, by library.
        self.memory_users: WeakGroup[Any] = WeakGroup()  # The versions that are unpacked in memory.
        self.memory_blocks: deque[tuple[Any, int, int]] = deque()  # Each block there: its owner, number and size.
        self.memory_bytes = 0
        self.memory_folders: dict[str, bool] = {}  # Whether each is kept in memory, and not on a disk.
        self.writable: dict[str, bool] = {}  # Whether each remote folder that was tried takes writes.
        self.reached: set[str] = set()  # The servers that have answered.
        self.hosts: dict[str, str] = {}  # The name by which each address was looked up.
        self.worker_setups: dict[str, Any] = {}  # What the builds that this process works for have sent, by token.


class Held:
    """What only the process that took it may use."""

    def __init__(self) -> None:
        self.born = time.time_ns()
        self.observing = threading.RLock()  # Guards the next two.
        self.observers: list[Any] = []  # Those that are running.
        self.recorders: list[Any] = []  # Loop over a copy, since another thread may start or stop one.
        self.collecting = threading.RLock()  # While the extension's notes are handed to the recorders.
        self.making: dict[int, dict[int, int]] = {}  # By thread and call: who is making a result for a cache.
        self.binding = threading.RLock()  # While the extension holds the loader's list, which a fork would keep locked.
        self.earlier_reads: WeakGroup[Any] = WeakGroup()  # Of the passes that have not ended.
        self.builders: WeakGroup[Any] = WeakGroup()
        self.claimants: dict[str, int] = {}  # The thread that began each build.
        self.locked_files: set[BinaryIO] = set()
        self.cache_files: dict[str, Any] = {}  # The open files of the local cache by path, the oldest first.
        self.opening = threading.Lock()  # Of those files. The lock on their folder holds only between processes.
        self.downloads: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()  # A lock for each block.
        self.connections: dict[str, list[Any]] = {}  # The idle ones to each FTP server.
        self.databases: dict[tuple[int, int, int], int] = {}  # Open descriptors, by device, inode and descriptor.
        self.pickling = threading.Lock()  # cloudpickle's list of modules to pickle by value is global.
        self.unpacking = threading.Lock()  # Of a worker's setup.
        self.saves: dict[str, Future[Any]] = {}  # By folder: those in the background that nobody has waited for.
        self.saving_turns: dict[str, int] = {}  # The thread of each saver that has or wants a folder, by its lease.
        self.fillers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # Of each lazy dataset in use.
        self.event_loops: list[Any] = []  # For async code. Each after the first serves code that blocks the one before.
        self.starting_loop = threading.Lock()
        self.team: Any = None  # The connections to other ranks, for collective checkpoints.

    def let_go(self) -> None:
        for builder in self.builders.members():
            builder.disown()
        if self.team is not None:
            self.team.disown()
        self.binding, self.collecting = threading.RLock(), threading.RLock()  # Stopping an observer takes them.
        for observer in self.observers:
            observer.stop()
        for file in self.locked_files:  # The child would keep its parent's locks alive after the parent's death.
            file.close()
        for descriptor in self.databases.values():  # It would share each one's position with its parent.
            with suppress(OSError):
                os.close(descriptor)
        Held.__init__(self)


learned, held = Learned(), Held()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: held.binding.acquire(),
        after_in_parent=lambda: held.binding.release(),
        after_in_child=held.let_go,
    )


def warn_once(topic: str, message: str) -> None:
    """Warns unless this process has already warned about `topic`."""
    if topic not in learned.warned:
        learned.warned.add(topic)
        warn(message)
