"""Decides which inputs belong to a single item, and which to all."""

import os

from snapshot.formats.inputs import ABSENT, ENVIRONMENT, FILE, UNTRUSTED, Input, InputId
from snapshot.inputs.caches import Caches
from snapshot.inputs.findings import Findings, Inputs
from snapshot.inputs.named import Finder
from snapshot.inputs.outputs import Outputs
from snapshot.inputs.places import Places

_SMALL_FOLDER = 64  # Files. Recording more for each of the items that name their folder would be quadratic.
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


class Ownership:
    def __init__(
        self, findings: Findings, places: Places, outputs: Outputs, caches: Caches, finder: Finder, discovers: bool
    ) -> None:
        self._findings, self._places, self._inspector = findings, places, places.inspector
        self._outputs, self._caches, self._finder = outputs, caches, finder
        self._discovers = discovers
        self.first_readers: dict[InputId, list[Inputs]] = {}  # Of a shared input: those items' own.
        self._named: dict[str, tuple[Inputs, tuple[str, ...]]] = {}  # With the first item's names.
        self._besides: dict[tuple[str, frozenset[str]], Inputs] = {}

    def before_item(self, names: tuple[str, ...]) -> Inputs:
        """What an item names, as it is before `preprocess` reads it."""
        paths: list[str] = []
        for name in names if self._discovers else ():
            paths += self._finder.candidates(name)
        owned: Inputs = {}
        for path in paths:
            folder = os.path.join(path, "") if len(paths) > 1 else None
            if folder and (inside := [other for other in paths if other != path and other.startswith(folder)]):
                owned.update(self._beside(path, frozenset(map(_ending, inside))))
                continue
            if (known := self._named.get(path)) is None:
                known = self._named[path] = self._take_up(self._finder.at(path) or self._absent(path)), names
            elif len(known[0]) > _SMALL_FOLDER and known[1] is not names:
                self._findings.shared.update(known[0])
                known = self._named[path] = {}, names
            owned.update(known[0])
        return owned

    def _beside(self, folder: str, endings: frozenset[str]) -> Inputs:
        """{"split": "train", "file": "train/1.png"} is about that file, and perhaps a few of other kinds."""
        if (folder, endings) not in self._besides:
            others = (".log", *endings, *(_PICTURES if endings.intersection(_PICTURES) else ()))
            found = [i for i in self._finder.at(folder) if i.kind == FILE and _ending(i.path) not in others]
            self._besides[folder, endings] = self._take_up(found) if len(found) <= _SMALL_FOLDER else {}
        return self._besides[folder, endings]

    def _take_up(self, items: list[Input]) -> Inputs:
        found = {}
        for item in items:
            identity = item.identity
            found[identity] = item
            self._findings.named.setdefault(identity, item)
            self._findings.owned.add(identity)
            if identity in self.first_readers:
                self._share_readers(identity)
        self._findings.announce(items)
        return found

    def _share_readers(self, identity: InputId) -> None:
        """An item that read another's file may have been loading the whole corpus for all, its own file included."""
        readers = self.first_readers.pop(identity, [])
        while readers:  # Other inputs have the same list, and need not go through it again.
            for item in readers.pop().values():
                self._findings.shared.setdefault(item.identity, item)

    def _absent(self, path: str) -> list[Input]:
        """A file that is missing from a folder that exists. Testing for one leaves no other trace."""
        folder, name = os.path.split(path)
        if not (folder.strip("./") and os.path.splitext(name)[1][1:].isalnum() and os.path.isdir(folder)):
            return []
        located = None if "\0" in name else self._places.locate(path)
        item = located and self._inspector.observe(FILE, *located)
        return [item] if item and item.size == ABSENT else []

    def sort(self, read: Inputs, items: list[tuple[tuple[str, ...], Inputs]]) -> None:
        """Empties `read` into the inputs of those `items` (names, inputs) that name them, or into the shared ones."""
        common = self._caches.common
        if len(items) == 1 and read.keys() <= items[0][1].keys() and not common:  # The usual case.
            read.clear()
            return
        found = [read.pop(identity) for identity in list(read)]
        if common:
            self._findings.shared.update({item.identity: item for item in found if item.identity in common})
        owners: dict[str, list[Inputs]] = {}
        for _, owned in items:
            for _, path, _ in owned:
                owners.setdefault(path, []).append(owned)
        if any(item.path not in owners for item in found):  # It did not exist before, or its folder is too large.
            for names, owned in items:
                for path, _ in self._places.locate_all(names, self._finder.folders):
                    owners.setdefault(path, []).append(owned)
        readers, others = [owned for _, owned in items if owned], []
        for item in found:
            path = "" if item.kind == ENVIRONMENT else item.path
            while path not in owners and path != (parent := os.path.dirname(path)):
                path = parent
            if path in owners:
                self._findings.owned.add(item.identity)
            elif item.identity not in self._findings.shared and readers:
                self.first_readers[item.identity] = readers
                others += [item.identity] * (item.identity in self._findings.owned)
            for inputs in owners.get(path, [self._findings.shared]):
                inputs.setdefault(item.identity, item)
        for identity in others:
            self._share_readers(identity)

    def after_item(self, names: tuple[str, ...], owned: Inputs) -> None:
        if self._outputs.paths:
            self._presume_read(names, owned)
        if opened := self._findings.opened:
            for identity, item in owned.items():
                if (last := opened.get(identity, item))[3:6] != item[3:6] and self._was_served_stale(item, last):
                    owned[identity] = self._findings.seen[identity] = item._replace(size=UNTRUSTED)

    def _was_served_stale(self, item: Input, last: Input) -> bool:
        """A file that has changed since this process `last` opened it must have come from memory."""
        return item.size != ABSENT and item.path not in self._outputs.paths and bool(self._inspector.check(last, ())[0])

    def _presume_read(self, names: tuple[str, ...], owned: Inputs) -> None:
        """If the pipeline made every file that it names, they were fetched for a reader written in C."""
        made = self._outputs.paths
        places = {(item.path, item.home) for item in owned.values() if item.kind == FILE}
        if likely := [name for name in names if name.rpartition(os.sep)[2] in self._outputs.names]:
            places.update(place for place in self._places.locate_all(likely, self._finder.folders) if place[0] in made)
        if self._discovers and all(path in made for path, _ in places):
            for place in places:
                if (item := self._inspector.observe(FILE, *place)) is not None and item.size != ABSENT:
                    owned[item.identity] = self._findings.seen.setdefault(item.identity, item)
                    self._findings.owned.add(item.identity)
