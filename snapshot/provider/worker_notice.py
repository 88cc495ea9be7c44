"""Tells a data loader's persistent workers that they must look at their dataset again.

They hold a copy of it from their start, and nothing shows them where an epoch begins. Their parent sees that, and
adds a byte to a temporary file, whose size they compare at each request.
"""

import os
import sys
import tempfile
import weakref
from contextlib import suppress
from functools import cached_property

from snapshot.inputs.activity import paused


class WorkerNotice:
    def __init__(self) -> None:
        self._name, self._owner = f"dataset-snapshot-{os.urandom(16).hex()}", os.getpid()
        self._count = 0  # Of the notices that this process has given, or taken.

    @cached_property
    def _path(self) -> str:
        return os.path.join(tempfile.gettempdir(), self._name)

    def give(self) -> None:
        if os.getpid() != self._owner or "torch.utils.data" not in sys.modules:
            return
        if not sys.modules["multiprocessing"].active_children():
            return
        with paused(), suppress(OSError):
            with open(self._path, "ab") as file:
                file.write(b".")
            if not self._count:
                weakref.finalize(self, _remove, self._path, self._owner)
            self._count += 1

    def take(self) -> bool:
        """In a worker: whether there is a new one."""
        with paused(), suppress(OSError):
            count, known = os.stat(self._path).st_size, self._count
            self._count = count
            return count != known
        return False


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with paused(), suppress(OSError):
            os.remove(path)
