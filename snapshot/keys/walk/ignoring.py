"""The names in `ignore=`, and which of them have matched something."""

import re
from collections.abc import Iterable


def _dotted(path: str) -> str:
    """`cfg["data"].lr` as `cfg.data.lr`."""
    return re.sub(r"""\[['"]?([^'"\]]*)['"]?\]""", r".\1", path)


class IgnoredNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_dotted(name): name for name in names}
        self._paths = [name for name in self._names if "." in name]
        self.matched: set[str] = set()

    def __contains__(self, name: object) -> bool:
        if name in self._names:
            self.matched.add(self._names[str(name)])
        return name in self._names

    def has_path(self, path: str) -> bool:
        """For a field. "args.lr" also matches `self.args.lr`."""
        ending = f".{_dotted(path)}" if self._paths else ""
        return any(ending.endswith(f".{name}") and name in self for name in self._paths)

    def has_path_inside(self, path: str) -> bool:
        """Whether a field at some depth below `path` may be ignored."""
        return bool(self._paths) and any(f".{_dotted(path).rpartition('.')[2]}." in f".{name}" for name in self._paths)
