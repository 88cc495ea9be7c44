from collections.abc import Callable
from typing import Any, TypeAlias

# What was done, its flags or port, its errno, the thread, the path or other text, and the file's mode, size,
# modification time, change time and inode.
Note: TypeAlias = tuple[int, int, int, int, str, tuple[int, ...]]

unhandled: memoryview  # The bytes of a count of the notes that `collect` has not finished with.

def start() -> None: ...
def stop() -> None: ...
def pause(flag: bool, /) -> bool: ...  # For this thread. It returns what the flag was.
def collect(handler: Callable[[list[Note]], None], /) -> None: ...
def audit(handler: Callable[[str, tuple[Any, ...]], None] | None, events: tuple[str, ...], /) -> None: ...

# For each path and its size, or -1 not to read it: its size, modification time, change time and inode afterwards, its
# content, and a descriptor that must stay open or -1.
def look(wanted: tuple[tuple[bytes, int], ...], /) -> list[tuple[int, int, int, int, bytes | None, int]]: ...
