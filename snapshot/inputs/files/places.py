"""From a path as a pipeline gave it to the path as it is stored."""

import os
from collections.abc import Iterable, Iterator

from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.inspector import Inspector

_SYSTEM = ("/proc/", "/sys/", "/dev/pts/", "/dev/fd/", "/etc/ssl/", "/usr/lib/ssl/", "/etc/pki/")
_UPWARD = f"{os.sep}.."


class Locator:
    def __init__(self, inspector: Inspector, ignored: Iterable[str]) -> None:
        self.inspector = inspector
        self._ignored = tuple(os.path.join(inspector.absolute(os.path.normpath(p)), "") for p in ignored)
        self._left_out = _SYSTEM + self._ignored
        self._root = inspector.root or ()
        self._last: tuple[str | None, str, tuple[str, str] | None] = None, "", None

    def is_ignored(self, path: str) -> bool:
        return os.path.join(self.inspector.absolute(path), "").startswith(self._ignored)

    def locate(self, path: str) -> tuple[str, str] | None:
        """A path as it is stored, and its home; None if it is of no interest."""
        base = "" if stamps.is_absolute(path) else os.getcwd()
        last = self._last  # Another thread may replace it.
        if path == last[0] and base == last[1]:  # An item's file is looked at, and then opened.
            return last[2]
        if not base and "/." not in path and "//" not in path and os.sep == "/" != path[-1]:  # It is normal already.
            place, is_upward = path, False
        else:
            place = f"{base.rstrip(os.sep)}{os.sep}{path}" if base else path
            is_upward = _UPWARD in path and _UPWARD in path.lstrip(f".{os.sep}")
            place = os.path.realpath(place) if is_upward else os.path.normpath(place)
        below, inspector = place + os.sep, self.inspector
        if below.startswith(self._left_out) or (below.startswith(self._root) and inspector.is_ours(place)):
            found = None
        elif below.startswith(inspector.prefix):
            found = place[len(inspector.prefix) :] or ".", "" if base else inspector.cwd
        else:
            found = os.path.relpath(place, inspector.cwd) if base else place, ""
        self._last = None if is_upward else path, base, found
        return found

    def locate_all(self, names: Iterable[str], folders: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
        """Where strings that may not be paths at all would lie, as they are and inside each of `folders`."""
        names = [name for name in names if name.strip("./") and "\0" not in name]
        return filter(None, (self.locate(os.path.join(folder, name)) for folder in ("", *folders) for name in names))
