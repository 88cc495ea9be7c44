"""The entries of `ignore=`, sorted by what each may mean, and which of them have matched something."""

import os
import re
from collections.abc import Iterable
from typing import Any

_FIELD = re.compile(r"\w+(?:\.\w+|\[.*\])+")
_ENDINGS_OF_FILES = (".log", ".txt", ".csv", ".json", ".jsonl")  # Such a file may be yet to be made.


def _dotted(path: str) -> str:
    """`cfg["data"].lr` as `cfg.data.lr`."""
    return re.sub(r"""\[['"]?([^'"\]]*)['"]?\]""", r".\1", path)


class Ignored:
    """A text with a dot may be a field, a module or a path, and is tried as each."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.entries = list(entries)
        texts = [entry for entry in self.entries if isinstance(entry, str)]
        self.objects = [entry for entry in self.entries if not isinstance(entry, str | bytes | int | float | None)]
        self._names = {_dotted(text): text for text in texts}
        self._fields = [name for name in self._names if "." in name]
        self.matched: set[str] = set()

    def has_name(self, name: str) -> bool:
        if name in self._names:
            self.matched.add(self._names[name])
        return name in self._names

    def has_field(self, path: str) -> bool:
        """ "args.lr" also matches `self.args.lr`."""
        ending = f".{_dotted(path)}" if self._fields else ""
        return any(ending.endswith(f".{field}") and self.has_name(field) for field in self._fields)

    def has_field_inside(self, path: str) -> bool:
        """Whether a field at some depth below `path` may be ignored."""
        return any(f".{_dotted(path).rpartition('.')[2]}." in f".{field}" for field in self._fields)


def paths_among(entries: Iterable[Any]) -> list[str]:
    texts = (entry for entry in entries if isinstance(entry, str | os.PathLike))
    return [os.fspath(text) for text in texts if not (isinstance(text, str) and text.isidentifier())]


def is_surely_a_path(entry: Any) -> bool:
    """Then it need not match anything in the code."""
    if not paths_among([entry]):
        return False
    if isinstance(entry, os.PathLike):
        return True
    return not _FIELD.fullmatch(entry) or entry.endswith(_ENDINGS_OF_FILES) or os.path.exists(entry)
