"""Notices when a pass's result depends on where the project lies.

Paths below the working folder are stored relative to it, so that a project can be moved. That is wrong for elements
that hold such a path in full, and for a path that was made absolute on its way out of the folder.
"""

import os
from collections.abc import Callable, Iterable

from snapshot.formats.blocks.structure import Leaf

_MAY_HOLD_WIDE_TEXT = ("array", "scalar", "value")  # NumPy's strings take four bytes for a character.


class WorkingFolder:
    def __init__(self, cwd: str, on_dependence: Callable[[], None]) -> None:
        self._cwd, self._on_dependence = cwd, on_dependence
        self._top = cwd  # The highest folder that a relative path has reached.
        self.has_been_left = False
        self._is_noted = False

    def note_relative(self, paths: Iterable[str]) -> None:
        """Paths that the pipeline has used, or strings that may be such."""
        for path in paths:
            if path == os.pardir or path.startswith((os.pardir + os.sep, os.pardir + "/")):
                top = os.path.commonpath([self._top, os.path.normpath(os.path.join(self._cwd, path))])
                if top != os.path.dirname(top):  # Every path lies below the root.
                    self._top, self.has_been_left = top, True

    def note_absolute(self, path: str) -> None:
        """An input outside the working folder."""
        if self.has_been_left and path.startswith(self._top + os.sep):
            self._note()

    def note_texts(self, texts: list[tuple[Leaf, bytes]]) -> None:
        """The data of a block's columns."""
        if self._is_noted or self._top == os.path.dirname(self._top):
            return
        plain, wide = (self._top.encode(encoding, "surrogatepass") for encoding in ("utf-8", "utf-32-le"))
        if any(plain in text or (leaf.kind in _MAY_HOLD_WIDE_TEXT and wide in text) for leaf, text in texts):
            self._note()

    def _note(self) -> None:
        if not self._is_noted:
            self._is_noted = True
            self._on_dependence()
