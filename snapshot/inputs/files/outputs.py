"""What a pipeline writes, and which of its seeming inputs are therefore its own products."""

import os
import stat

from snapshot._signals import tolerating
from snapshot.formats.inputs import ABSENT, ENTRY, FILE, GLOB, GUESS, PATHLESS, Input
from snapshot.inputs.checking.contents import content
from snapshot.inputs.checking.stamps import LOGS, status
from snapshot.inputs.files.findings import Findings
from snapshot.inputs.files.places import Locator


class Outputs:
    def __init__(self, findings: Findings, places: Locator) -> None:
        self._seen, self._places, self._inspector = findings.seen, places, places.inspector
        self.paths: set[str] = set()  # Also those of earlier builds whose results may be reused.
        self.scratch: set[str] = set()  # Those that were written before they were ever read.
        self.made: set[str] = set()  # Those of them that were written because they were missing.
        self.by_source: set[str] = set()
        self.names: set[str] = set()  # Without their folders.
        self._overwritten: dict[str, int] = {}  # The time that each had.
        self._folders: set[str] = set()
        self._latest: set[str] = set()  # Since the item before.
        self._digests: dict[str, tuple[tuple[int, int], bytes]] = {}  # With the size and time that they hold for.

    def opened_at(self, path: str) -> list[Input]:
        """What the pass has found on opening that path to read, by whichever spelling."""
        known = (self._seen.get((FILE, path, home)) for home in ("", self._inspector.cwd))
        return [item for item in known if item is not None]

    def note(self, path: str, by_source: bool) -> None:
        if all(item.size == ABSENT for item in self.opened_at(path)):
            self.scratch.add(path)
        self.paths.add(path)
        folder, name = os.path.split(path)
        self._folders.add(folder)
        self.names.add(name)
        if by_source:
            self.by_source.add(path)
            self._latest.add(path)

    def note_overwritten(self, before: Input, by_source: bool) -> None:
        """For a path that has changed within a step, and was as in `before`."""
        self.note(before.path, by_source)
        if before.kind == FILE and before.path not in self._overwritten:
            self.scratch.add(before.path)
        self._overwritten.setdefault(before.path, before.mtime)

    def note_read(self, item: Input) -> None:
        """A worker's read is learned late. If it was of what the pipeline went on to overwrite, that is no scratch."""
        if self._overwritten.get(item.path) == item.mtime:
            self.scratch.discard(item.path)

    def has_made(self, path: str) -> bool:
        """Whether it has made that path, or the folder that it is in."""
        return path in self.scratch or os.path.dirname(path) in self.scratch

    def has_written_in(self, folder: str) -> bool:
        return folder in self.paths or ("" if folder == "." else folder) in self._folders

    def without(self, items: list[Input]) -> list[Input]:
        """Those of `items` that are not the pipeline's products."""
        return [item for item in items if not self.covers(item)] if self.paths else items

    def contents(self, names: tuple[str, ...]) -> tuple[bytes, list[str]]:
        """Digests of the files that the source wrote for an item, such as a download, and those that are new."""
        latest, self._latest = self._latest, set()
        for path in latest:
            self._digests.pop(path, None)
        named = {path for path, _ in self._places.locate_all(names)}
        folders = tuple(os.path.join(path, "") for path in named)
        digests, fresh = [], []
        for path in sorted((named & self.by_source).union(path for path in latest if path.startswith(folders))):
            found = status(place := self._inspector.absolute(path))
            if found is not None and stat.S_ISREG(found.st_mode):
                known, stamp = self._digests.get(path), (found.st_size, found.st_mtime_ns)
                with tolerating(OSError):
                    if known is None or known[0] != stamp:
                        known = self._digests[path] = stamp, content(place)
                        fresh.append(place)
                    digests.append(os.fsencode(path) + known[1])
        return b"".join(digests), fresh

    def covers(self, item: Input) -> bool:
        """Whether it is the pipeline's product: named but only written, or scratch that has been rewritten since."""
        path = item.path
        if item.kind in PATHLESS:
            return False
        if item.kind in (GLOB, GUESS):
            return self._was_temporary(path)
        if item.identity not in self._seen:
            return path in self.paths
        if item.kind == ENTRY and path in self._folders:
            return True
        place = self._inspector.absolute(path)
        if path.endswith(LOGS) and path[: -len(LOGS[0])] not in self.paths:
            return self._was_temporary(path)
        if path in self.scratch:
            return item.size == ABSENT or bool(self._inspector.check(item, ())[0] and not _stands(item, place))
        if os.path.dirname(path) in self.scratch and (item.kind != ENTRY or item.size != ABSENT):
            return status(place) is None
        return self._was_temporary(path)

    def _was_temporary(self, path: str) -> bool:
        """Whether it lay below a folder that the pipeline made, and that is gone."""
        while path != (path := os.path.dirname(path)):
            if path in self.scratch and status(self._inspector.absolute(path)) is None:
                return True
        return False


def _stands(item: Input, place: str) -> bool:
    found = status(place)
    return found is not None and (found.st_size, found.st_mtime_ns) == (item.size, item.mtime)
