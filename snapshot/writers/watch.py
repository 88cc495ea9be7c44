"""The inputs of one run: which of them belong to a single item, and which to all."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from snapshot.fingerprint.contents import content
from snapshot.fingerprint.named import Finder
from snapshot.fingerprint.stamps import status
from snapshot.fingerprint.tracker import Tracker
from snapshot.formats.inputs import ABSENT, ENVIRONMENT, FILE, GLOB, TREE, UNTRUSTED, Input, InputId

RECHECKED = 256  # So many shared inputs are looked at again for each record.
_SMALL_FOLDER = 64
_UNREAD_CONTENT_BYTES = 2 << 30  # Of files that only lie in a named folder. Past this, a new time counts as an edit.


class Outputs(set[str]):
    """The paths that a pipeline writes, with those that its source wrote told apart."""

    def __init__(self, tracker: Tracker) -> None:
        super().__init__()
        self._tracker = tracker
        self.by_source: set[str] = set()
        self._latest: set[str] = set()  # Since the item before.
        self._digests: dict[str, tuple[tuple[int, int], bytes]] = {}  # With the size and time that they hold for.

    def add(self, path: str) -> None:
        super().add(path)
        if self._tracker.recent is None:
            self.by_source.add(path)
            self._latest.add(path)

    def copy(self) -> set[str]:
        return set(self)

    def contents(self, names: tuple[str, ...]) -> tuple[bytes, bool]:
        """Digests of the files that the source wrote for an item, such as a download, and whether any is new."""
        latest, self._latest = self._latest, set()
        for path in latest:
            self._digests.pop(path, None)
        names = tuple(name for name in names if name.strip("./") and "\0" not in name)
        named = {located[0] for located in map(self._tracker.locate, names) if located}
        folders = tuple(os.path.join(path, "") for path in named)
        digests, is_fresh = [], False
        for path in sorted((named & self.by_source).union(path for path in latest if path.startswith(folders))):
            found = status(place := self._tracker.inspector.absolute(path))
            if found is not None and stat.S_ISREG(found.st_mode):
                known, stamp = self._digests.get(path), (found.st_size, found.st_mtime_ns)
                with suppress(OSError):
                    if known is None or known[0] != stamp:
                        known = self._digests[path] = stamp, content(place)
                        is_fresh = True
                    digests.append(os.fsencode(path) + known[1])
        return b"".join(digests), is_fresh


class Watch:
    def __init__(self, tracker: Tracker, discovers: bool) -> None:
        self.tracker = tracker
        tracker.outputs = self.made = Outputs(tracker)
        self.finder = Finder(tracker)
        self.discovers = discovers
        self.shared: dict[InputId, Input] = {}  # What every result of `preprocess` depends on.
        self.loose: dict[InputId, Input] = {}  # The same, unless it proves to be an item's own.
        self.unread: dict[InputId, Input] = {}  # All that is watched because it is named.
        self.nearby: set[InputId] = set()  # Those of them that only lie in a named folder.
        self.owned: set[InputId] = set()  # What single items name, or have read as their own.
        self._owned: dict[str, dict[InputId, Input]] = {}
        self._first_names: dict[str, tuple[str, ...]] = {}
        self._settled: dict[InputId, Input] = {}
        self._allowance = _UNREAD_CONTENT_BYTES

    def before_item(self, names: tuple[str, ...]) -> dict[InputId, Input]:
        """What an item names, as it is before `preprocess` reads it."""
        paths = [path for name in names for path in self.finder.candidates(name)] if self.discovers else ()
        owned: dict[InputId, Input] = {}
        for path in paths:
            if len(paths) > 1 and any(other.startswith(os.path.join(path, "")) for other in paths if other != path):
                continue  # {"split": "train", "file": "train/1.png"} is about the file.
            if (found := self._owned.get(path)) is None:
                found = self._owned[path] = self.finder.owned(path) or self._absent(path)
                for identity, item in found.items():
                    self.unread.setdefault(identity, item)
                self.owned.update(found)
                self._first_names[path] = names
            elif len(found) > _SMALL_FOLDER and self._first_names[path] is not names:
                # Recording it for each of the many items that name it would be quadratic.
                self.shared.update(found)
                found = self._owned[path] = {}
            owned.update(found)
        return owned

    def _absent(self, path: str) -> dict[InputId, Input]:
        """A file that is missing from a folder that exists. Testing for one leaves no other trace."""
        folder, name = os.path.split(path)
        if not (folder.strip("./") and os.path.splitext(name)[1][1:].isalnum() and os.path.isdir(folder)):
            return {}
        located = None if "\0" in name else self.tracker.locate(path)
        item = located and self.tracker.inspector.observe(FILE, *located)
        return {item.identity: item} if item and item.size == ABSENT else {}

    def sort(self, read: dict[InputId, Input], items: list[tuple[tuple[str, ...], dict[InputId, Input]]]) -> None:
        """Empties `read` into the inputs of those `items` (names, inputs) that name them, or into the shared ones."""
        found = [read.pop(identity) for identity in list(read)]
        if len(items) == 1 and all(item.identity in items[0][1] for item in found):  # The usual case.
            self.owned.update(item.identity for item in found)
            return
        owners: dict[str, list[dict[InputId, Input]]] = {}
        for _, owned in items:
            for _, path, _ in owned:
                owners.setdefault(path, []).append(owned)
        if any(item.path not in owners for item in found):  # It did not exist before, or its folder is too large.
            for names, owned in items:
                names = tuple(name for name in names if name.strip("./") and "\0" not in name)
                places = [os.path.join(folder, name) for folder in ("", *self.finder.folders) for name in names]
                for located in filter(None, map(self.tracker.locate, places)):
                    owners.setdefault(located[0], []).append(owned)
        for item in found:
            path = "" if item.kind == ENVIRONMENT else item.path
            while path not in owners and path != (parent := os.path.dirname(path)):
                path = parent
            if path in owners:
                self.owned.add(item.identity)
            for inputs in owners.get(path, [self.shared]):
                inputs.setdefault(item.identity, item)

    def distrust_unopened(self, owned: dict[InputId, Input]) -> None:
        """After an item: a file that has changed since this process last opened it must have come from memory."""
        tracker = self.tracker
        for identity, item in owned.items() if tracker.opened else ():
            last = tracker.opened.get(identity, item)  # type: ignore[union-attr]
            is_in_doubt = last[3:6] != item[3:6] and item.size != ABSENT and item.path not in tracker.outputs
            if is_in_doubt and tracker.inspector.check(last, ())[0]:
                owned[identity] = tracker.seen[identity] = item._replace(size=UNTRUSTED)

    def _is_output(self, item: Input) -> bool:
        """Whether it is the pipeline's product: named but only written, or scratch that has been rewritten since."""
        tracker = self.tracker
        if item.kind in (ENVIRONMENT, GLOB) or not tracker.outputs:
            return False
        if item.identity not in tracker.seen:
            return item.path in tracker.outputs
        place = tracker.inspector.absolute(item.path)
        if item.path in tracker.scratch:
            return item.size == ABSENT or bool(tracker.inspector.check(item, ())[0] and not self._stands(item, place))
        return os.path.dirname(item.path) in tracker.scratch and status(place) is None

    @staticmethod
    def _stands(item: Input, place: str) -> bool:
        found = status(place)
        return found is not None and (found.st_size, found.st_mtime_ns) == (item.size, item.mtime)

    def settle(self, items: Iterable[Input], final: bool = False) -> list[Input]:
        """Inputs as they are stored. One that changed while it was in use comes back untrusted.

        Before the `final` call, large files that are merely nearby are not read, so that records stay prompt.
        """
        settled, inspector, opened = [], self.tracker.inspector, self.tracker.opened
        for item in items:
            known = self._settled.get(identity := item.identity)
            item = known if known is not None and known[3:5] == item[3:5] else item
            if self._is_output(item):
                continue
            is_read = identity in self.tracker.seen
            if item.size == ABSENT and not is_read and status(inspector.absolute(item.path)):
                continue  # Only a guess at a path, and now somebody has written there.
            wanted = is_read or identity not in self.nearby
            if not wanted and final and item.kind == FILE and not item.detail and item.size <= self._allowance:
                wanted, self._allowance = True, self._allowance - item.size
            if identity in self.tracker.rewritten and item.path not in self.tracker.outputs:
                item = item._replace(size=UNTRUSTED)
            item = self._settled[identity] = inspector.settle(item, self.tracker.outputs, wanted)
            if opened and identity in opened and opened[identity][3:5] == item[3:5]:
                opened[identity] = item  # With its digest, it can be told from one that was only touched.
            settled.append(item)
        return settled

    def without_outputs(self, items: Iterable[Input]) -> list[Input]:
        return [item for item in items if not self._is_output(item)]

    def everything(self, final: bool) -> list[Input]:
        return self.settle((self.unread | self.shared | self.tracker.seen).values(), final)

    def name(self, found: Iterable[tuple[Input, bool]], for_items: bool) -> None:
        """Watches inputs that are named, each with whether a single value names that very file."""
        for item, is_direct in found:
            self.unread.setdefault(item.identity, item)
            if not is_direct and item.kind != TREE:
                self.nearby.add(item.identity)
            if for_items:
                (self.shared if is_direct else self.loose).setdefault(item.identity, item)
