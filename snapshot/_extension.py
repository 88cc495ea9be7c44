"""The C extension, where it was built. Without it, what C libraries open is guessed from names."""

import importlib
import os
from typing import Any

_NAME = "snapshot._libc"

libc: Any = None  # _libc.pyi describes it.
failure = ""  # Why it cannot be loaded, if it is there.
if not os.environ.get("SNAPSHOT_NO_EXTENSION"):
    try:
        libc = importlib.import_module(_NAME)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == _NAME):
            failure = (
                f"The C extension cannot be loaded ({error}), so what C libraries read is guessed from names. "
                "Install the package again with this Python, on this machine."
            )

unhandled = memoryview(bytes(8) if libc is None else libc.unhandled).cast("q")  # Item 0 counts the notes that wait.
