"""Turns what a pipeline does beside opening files into inputs and blind spots: it starts processes, and connects."""

import glob
import os
from types import FrameType
from typing import Protocol

from snapshot.formats.inputs import FILE, GLOB
from snapshot.inputs import callers
from snapshot.inputs.checking import patterns
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.places import Locator
from snapshot.inputs.files.reads import Reads
from snapshot.inputs.recording.held_strings import HeldStrings
from snapshot.inputs.recording.network import Connections
from snapshot.storage.base import redact


class NoteBlindSpot(Protocol):
    def __call__(self, kind: str, deed: str, site: object = "") -> None: ...


class Deeds:
    def __init__(
        self,
        inspector: Inspector,
        places: Locator,
        finder: Finder,
        reads: Reads,
        strings: HeldStrings,
        note_blind_spot: NoteBlindSpot,
    ) -> None:
        self._inspector, self._places, self._finder = inspector, places, finder
        self._reads, self._strings, self._note_blind_spot = reads, strings, note_blind_spot
        self.connections = Connections()
        self._commanded: set[tuple[str, str]] = set()  # The words of commands that name many files.
        self._has_noted_a_process = False

    def note_sidecars(self, path: str, frame: FrameType | None) -> None:
        """A library looks for the files that are named like this one, as `a.tif.aux.xml` and `a_rpc.txt` are."""
        folder, name = os.path.split(path)
        if (located := self._places.locate(folder or os.curdir)) is not None:
            pattern = os.path.join(glob.escape(located[0]), patterns.named_like(name))
            found = self._inspector.observe(GLOB, os.path.normpath(pattern), located[1])
            assert found is not None
            self._reads.add_from(found, frame)

    def note_process(self, deed: str, words: list[str], folder: str, frame: FrameType | None) -> None:
        if words or not self._has_noted_a_process:
            self._note_blind_spot("subprocess", deed, callers.site(frame))
        self._has_noted_a_process = True
        self._strings.guess()
        for word in words:
            found = [] if (word, folder) in self._commanded else self._finder.on_command_line(word, folder)
            if any(item.kind != FILE for item in found):  # A folder or a pattern, which the next item may name too.
                self._commanded.add((word, folder))
            self._reads.hand_over(found, frame)

    def note_connection(self, address: str, url: str, frame: FrameType | None) -> None:
        if self.connections.is_blind(self._finder.urls, address, url, frame):
            self._note_blind_spot("network", f"connects to {redact(address)}", callers.site(frame))

    def note_blindness(self, deed: str) -> None:
        self._note_blind_spot("native", deed)
        self._strings.guess()
