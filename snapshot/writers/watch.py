"""The inputs of one run: which of them belong to a single item, and which to all."""

import os
from collections import deque
from collections.abc import Iterable

from snapshot.fingerprint.named import Finder
from snapshot.fingerprint.stamps import LOGS, status
from snapshot.fingerprint.tracker import Tracker
from snapshot.formats.inputs import ABSENT, ENTRY, ENVIRONMENT, FILE, TREE, UNTRUSTED, Input, InputId
from snapshot.writers.outputs import Outputs

RECHECKED = 256  # So many shared inputs are looked at again for each record.
_SMALL_FOLDER = 64
_UNREAD_CONTENT_BYTES = 2 << 30  # Of files that only lie in a named folder. Past this, a new time counts as an edit.
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


class Watch:
    def __init__(self, tracker: Tracker, discovers: bool) -> None:
        self.tracker = tracker
        tracker.outputs = self.made = Outputs(tracker)
        self.finder = Finder(tracker)
        self.discovers = discovers
        self.shared: dict[InputId, Input] = {}  # What every result of `preprocess` depends on.
        self.loose: dict[InputId, Input] = {}  # The same, unless it proves to be an item's own.
        self.unread: dict[InputId, Input] = {}  # All that is watched because it is named.
        self.declared: set[InputId] = set()  # Those of them that `inputs=` names.
        self.nearby: set[InputId] = set()  # Those of them that only lie in a named folder.
        self.owned: set[InputId] = set()  # What single items name, or have read as their own.
        self.first_readers: dict[InputId, list[dict[InputId, Input]]] = {}  # Of a shared input: those items' own.
        self.news: deque[Input] | None = None  # Set it to get the inputs that no event on this thread shows.
        self._named: dict[str, tuple[dict[InputId, Input], tuple[str, ...]]] = {}  # With the first item's names.
        self._besides: dict[tuple[str, frozenset[str]], dict[InputId, Input]] = {}
        self._settled: dict[InputId, Input] = {}
        self._allowance = _UNREAD_CONTENT_BYTES

    def announce(self, inputs: Iterable[Input]) -> None:
        if self.news is not None:
            self.news.extend(inputs)

    def before_item(self, names: tuple[str, ...]) -> dict[InputId, Input]:
        """What an item names, as it is before `preprocess` reads it."""
        paths: list[str] = []
        for name in names if self.discovers else ():
            paths += self.finder.candidates(name)
        owned: dict[InputId, Input] = {}
        for path in paths:
            folder = os.path.join(path, "") if len(paths) > 1 else None
            if folder and (inside := [other for other in paths if other != path and other.startswith(folder)]):
                owned.update(self._beside(path, frozenset(map(_ending, inside))))
                continue
            if (known := self._named.get(path)) is None:
                known = self._named[path] = self._take_up(self.finder.at(path) or self._absent(path)), names
            elif len(known[0]) > _SMALL_FOLDER and known[1] is not names:
                # Recording it for each of the many items that name it would be quadratic.
                self.shared.update(known[0])
                known = self._named[path] = {}, names
            owned.update(known[0])
        return owned

    def _beside(self, folder: str, endings: frozenset[str]) -> dict[InputId, Input]:
        """{"split": "train", "file": "train/1.png"} is about that file, and perhaps a few of other kinds."""
        if (folder, endings) not in self._besides:
            others = (".log", *endings, *(_PICTURES if endings.intersection(_PICTURES) else ()))
            found = [i for i in self.finder.at(folder) if i.kind == FILE and _ending(i.path) not in others]
            self._besides[folder, endings] = self._take_up(found) if len(found) <= _SMALL_FOLDER else {}
        return self._besides[folder, endings]

    def _take_up(self, items: list[Input]) -> dict[InputId, Input]:
        found = {}
        for item in items:
            identity = item.identity
            found[identity] = item
            self.unread.setdefault(identity, item)
            self.owned.add(identity)
            if identity in self.first_readers:
                self._share_readers(identity)
        self.announce(items)
        return found

    def _share_readers(self, identity: InputId) -> None:
        """An item that read another's file may have been loading the whole corpus for all, its own file included."""
        readers = self.first_readers.pop(identity, [])
        while readers:  # Other inputs have the same list, and need not go through it again.
            for item in readers.pop().values():
                self.shared.setdefault(item.identity, item)

    def _absent(self, path: str) -> list[Input]:
        """A file that is missing from a folder that exists. Testing for one leaves no other trace."""
        folder, name = os.path.split(path)
        if not (folder.strip("./") and os.path.splitext(name)[1][1:].isalnum() and os.path.isdir(folder)):
            return []
        located = None if "\0" in name else self.tracker.locate(path)
        item = located and self.tracker.inspector.observe(FILE, *located)
        return [item] if item and item.size == ABSENT else []

    def sort(self, read: dict[InputId, Input], items: list[tuple[tuple[str, ...], dict[InputId, Input]]]) -> None:
        """Empties `read` into the inputs of those `items` (names, inputs) that name them, or into the shared ones."""
        common = self.tracker.caches.common
        if len(items) == 1 and read.keys() <= items[0][1].keys() and not common:  # The usual case.
            read.clear()
            return
        found = [read.pop(identity) for identity in list(read)]
        if common:
            self.shared.update({item.identity: item for item in found if item.identity in common})
        owners: dict[str, list[dict[InputId, Input]]] = {}
        for _, owned in items:
            for _, path, _ in owned:
                owners.setdefault(path, []).append(owned)
        if any(item.path not in owners for item in found):  # It did not exist before, or its folder is too large.
            for names, owned in items:
                for path, _ in self.tracker.locate_all(names, self.finder.folders):
                    owners.setdefault(path, []).append(owned)
        readers, others = [owned for _, owned in items if owned], []
        for item in found:
            path = "" if item.kind == ENVIRONMENT else item.path
            while path not in owners and path != (parent := os.path.dirname(path)):
                path = parent
            if path in owners:
                self.owned.add(item.identity)
            elif item.identity not in self.shared and readers:
                self.first_readers[item.identity] = readers
                others += [item.identity] * (item.identity in self.owned)
            for inputs in owners.get(path, [self.shared]):
                inputs.setdefault(item.identity, item)
        for identity in others:
            self._share_readers(identity)

    def after_item(self, names: tuple[str, ...], owned: dict[InputId, Input]) -> None:
        if self.made:
            self._presume_read(names, owned)
        if opened := self.tracker.opened:
            for identity, item in owned.items():
                if (last := opened.get(identity, item))[3:6] != item[3:6] and self._was_served_stale(item, last):
                    owned[identity] = self.tracker.seen[identity] = item._replace(size=UNTRUSTED)

    def _was_served_stale(self, item: Input, last: Input) -> bool:
        """A file that has changed since this process `last` opened it must have come from memory."""
        return item.size != ABSENT and item.path not in self.made and bool(self.tracker.inspector.check(last, ())[0])

    def _presume_read(self, names: tuple[str, ...], owned: dict[InputId, Input]) -> None:
        """If the pipeline made every file that it names, they were fetched for a reader written in C."""
        made, tracker = self.made, self.tracker
        places = {(item.path, item.home) for item in owned.values() if item.kind == FILE}
        if likely := [name for name in names if name.rpartition(os.sep)[2] in made.names]:
            places.update(place for place in tracker.locate_all(likely, self.finder.folders) if place[0] in made)
        if self.discovers and all(path in made for path, _ in places):
            for place in places:
                if (item := tracker.inspector.observe(FILE, *place)) is not None and item.size != ABSENT:
                    owned[item.identity] = tracker.seen.setdefault(item.identity, item)
                    self.owned.add(item.identity)

    def settle(self, items: Iterable[Input], final: bool = False) -> list[Input]:
        """Inputs as they are stored. One that changed while it was in use comes back untrusted.

        Before the `final` call, large files that are merely nearby are not read, so that records stay prompt.
        """
        settled, tracker, made, earlier = [], self.tracker, self.made, self._settled
        inspector, opened = tracker.inspector, tracker.opened
        for item in items:
            known = earlier.get(identity := item.identity)
            item = known if known is not None and known[3:5] == item[3:5] else item
            if made and made.covers(item):
                continue
            wanted = True
            if identity not in tracker.seen:
                if item.size == ABSENT and status(inspector.absolute(item.path)) and not item.path.endswith(LOGS):
                    continue  # Only a guess at a path, and now somebody has written there.
                wanted = identity not in self.nearby
                if not wanted and final and item.kind == FILE and not item.detail and item.size <= self._allowance:
                    wanted, self._allowance = True, self._allowance - item.size
            if identity in tracker.rewritten and item.path not in made:
                item = item._replace(size=UNTRUSTED)
            item = earlier[identity] = inspector.settle(item, made, wanted)
            if opened and (last := opened.get(identity)) is not None and last[3:5] == item[3:5]:
                opened[identity] = item  # With its digest, it can be told from one that was only touched.
            settled.append(item)
        return settled

    def without_outputs(self, items: list[Input]) -> list[Input]:
        return [item for item in items if not self.made.covers(item)] if self.made else items

    def so_far(self) -> dict[InputId, Input]:
        return self.unread | self.shared | self.tracker.seen

    def everything(self, final: bool) -> list[Input]:
        found = self.so_far()
        # That a file exists says nothing more than its content does.
        telling = (i for i in found.values() if i.kind != ENTRY or i.size or (FILE, i.path, i.home) not in found)
        return self.settle(telling, final)

    def declare(self, found: Iterable[Input]) -> None:
        for item in found:
            self.declared.add(item.identity)
            self.unread[item.identity] = self.loose[item.identity] = item

    def name(self, found: Iterable[tuple[Input, bool]], for_items: bool) -> None:
        """Watches inputs that are named, each with whether a single value names that very file."""
        for item, is_direct in found:
            self.unread.setdefault(item.identity, item)
            if not is_direct and item.kind != TREE and item.identity not in self.declared:
                self.nearby.add(item.identity)
            if for_items:
                (self.shared if is_direct else self.loose).setdefault(item.identity, item)
