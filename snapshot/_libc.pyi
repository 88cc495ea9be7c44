from collections.abc import Callable
from typing import Any, TypeAlias

# What was done, its flags, its errno, who did it, the folder that a relative path is in, the path or other text (for
# a connection, the bytes of its address), and the file's mode, size, modification time, change time and inode.
Note: TypeAlias = tuple[int, int, int, int, str, Any, tuple[int, ...]]

unhandled: memoryview  # The bytes of a count of the notes that `done` has not been called for.

def start() -> None: ...
def stop() -> None: ...
def attend(actor: int, attention: int, /) -> None: ...  # Who is running on this thread, and how much of it is seen.
def take(notes: list[Note], /) -> bool: ...  # Appends those that wait. False if some were lost.
def done() -> None: ...  # With all that were taken.
def hook(handler: Callable[[str, tuple[Any, ...]], None], events: tuple[str, ...], /) -> None: ...  # Only once.
def audit(is_on: bool, /) -> None: ...

# On Python 3.11: calls the handler with the code, the function and the first argument of each call, until it returns
# True for that code. Each call forgets those answers, and None stops it. False if it cannot be done.
def follow(handler: Callable[[Any, Any, Any], bool] | None, /) -> bool: ...

# While it follows: as a call of that code starts, the handler gets a number for the call, and the function. As it
# ends, the same number and None.
def follow_maker(code: Any, handler: Callable[[int, Any], None], /) -> None: ...
def is_following() -> bool: ...  # Whether no call has gone unseen.
def set_passes(threads: tuple[Any, ...], /) -> None: ...  # The `Threads` of each pass that is computing.
def is_consumer() -> bool: ...  # Whether this thread drives them all, and none has control. `follow` skips its calls.

# For each path and its size, or -1 not to read it: its size, modification time, change time and inode afterwards, its
# content, and a descriptor that must stay open or -1.
def look(wanted: tuple[tuple[bytes, int], ...], /) -> list[tuple[int, int, int, int, bytes | None, int]]: ...
