"""The C extension, where it was built. Without it, what C libraries open is guessed from names."""

import importlib
import os
from contextlib import suppress
from typing import Any

libc: Any = None  # _libc.pyi describes it.
if not os.environ.get("SNAPSHOT_NO_EXTENSION"):
    with suppress(ImportError):
        libc = importlib.import_module("snapshot._libc")

unhandled = memoryview(bytes(8) if libc is None else libc.unhandled).cast("q")  # Item 0 counts the notes that wait.


def pause(flag: bool) -> bool:
    """Whether the extension overlooks what this thread does. Returns what that was."""
    return libc is not None and bool(libc.pause(flag))
