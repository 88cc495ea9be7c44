"""Tells a data loader's persistent workers what their dataset now serves.

They hold a copy of it from their start, and nothing shows them where an epoch begins. Their parent sees that, and
adds a line to a temporary file, whose size they compare at each request.
"""

import json
import os
import sys
import tempfile
import weakref
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from snapshot.inputs.activity import paused
from snapshot.views.base import Homes, View


class News(NamedTuple):
    is_fixed: bool = False
    homes: Homes | None = None  # None if the workers must look for themselves.


class WorkerNotice:
    def __init__(self, is_fixed: bool = False) -> None:
        self._name, self._owner = f"dataset-snapshot-{os.urandom(16).hex()}", os.getpid()
        self._size = 0  # Of the lines that this process has written, or read.
        self.last = News(is_fixed)

    @cached_property
    def _path(self) -> str:
        return os.path.join(tempfile.gettempdir(), self._name)

    @property
    def may_have_readers(self) -> bool:
        if os.getpid() != self._owner or "torch.utils.data" not in sys.modules:
            return False
        return bool(sys.modules["multiprocessing"].active_children())

    def give(self, is_fixed: bool, view: View | None) -> None:
        """The `view` is left out unless it is stored."""
        if os.getpid() != self._owner:
            return
        self.last = News(is_fixed)
        if not self.may_have_readers:
            return
        line = json.dumps(News(is_fixed, None if view is None else view.homes)).encode() + b"\n"
        with paused(), suppress(OSError):
            with open(self._path, "ab") as file:
                file.write(line)
            if not self._size:
                weakref.finalize(self, _remove, self._path, self._owner)
            self._size += len(line)

    def take(self) -> bool:
        """In a worker: whether there is a new one, which is then the `last`."""
        with paused(), suppress(OSError):
            if os.stat(self._path).st_size == self._size:
                return False
            with open(self._path, "rb") as file:
                file.seek(self._size)
                lines = [line for line in file if line.endswith(b"\n")]
            if lines:
                self._size += sum(map(len, lines))
                self.last = News(*json.loads(lines[-1]))
                return True
        return False


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with paused(), suppress(OSError):
            os.remove(path)
