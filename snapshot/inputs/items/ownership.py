"""Decides which inputs belong to a single item, and which to all.

A file belongs to the items that name it, and to those that open it. Where memory may have carried it to later items
(`shared_files` and `caches` tell), it belongs to all.
"""

import os
from collections import Counter
from collections.abc import Iterable

from snapshot.formats.inputs import ABSENT, ENTRY, FILE, FOLDER, PATHLESS, STATUS, UNTRUSTED, Input, InputId
from snapshot.inputs.activity import paused
from snapshot.inputs.files.caches import Caches
from snapshot.inputs.files.calls import Call, Calls, Names
from snapshot.inputs.files.findings import Findings, History, Inputs
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.outputs import Outputs
from snapshot.inputs.files.places import Locator
from snapshot.inputs.guessing.guesser import SMALL_FOLDER, Guesser
from snapshot.inputs.items.shared_files import SharedFiles, count_kinds, kind_of
from snapshot.storage.locations import local_path

# A file that more items open is shared, which keeps records small. So is one that the
# pipeline names and two items open.
_MOST_OWNERS = 16
_MOST_IN_A_BATCH = 1 << 14  # Each item of a batch owns all that the batch opened, up to so many copies.


class Ownership:
    def __init__(
        self, findings: Findings, places: Locator, outputs: Outputs, caches: Caches, calls: Calls, finder: Finder | None
    ) -> None:
        """Without a `finder`, items name no files."""
        self._findings, self._places, self._inspector = findings, places, places.inspector
        self._outputs, self._caches, self._finder = outputs, caches, finder
        self._history = findings.history or History()
        self._shared_files = SharedFiles(self._history.file_groups)
        self.guesser: Guesser | None = None
        self._calls = calls
        self._named: dict[str, tuple[Inputs, Names]] = {}  # By path, with the names of the first item that gave it.
        self._by_last_part: dict[str, set[str]] = {}  # Folders.
        for path in self._history.folders:
            self._by_last_part.setdefault(os.path.basename(path), set()).add(path)
        self._named_ids: set[InputId] = set()
        self._first_readers: dict[InputId, list[Inputs]] = {}  # Of a file that they did not name: those items' own.
        self._owners: Counter[InputId] = Counter()
        self.last_counts: dict[str, float] = {}  # The files of each kind that the last item opened without naming.

    def begin(self, call: Call, names: list[Names]) -> None:
        """`preprocess` is about to get one item or a batch. What is read unseen has to be stamped before that."""
        call.is_named_yet = self.guesser is not None or "://" in "".join(map("".join, names))
        call.items = [(own, self.named_by(own) if call.is_named_yet else {}) for own in names]

    def _items_reading(self) -> list[tuple[Names, Inputs]]:
        """Those for which this thread may be working."""
        call = self._calls.current()
        calls = self._calls.in_flight.copy() if call is self._calls.unclaimed else [call]
        return [item for each in calls for item in each.items]

    def names_in_flight(self) -> list[str]:
        return [name for names, _ in self._items_reading() for name in names]

    def give(self, name: str, item: Input) -> bool:
        """To the items in flight that have this string. Returns whether there is any."""
        owners = [owned for names, owned in self._items_reading() if name in names]
        for owned in owners:
            owned.update(self._take_up([item]))
        return bool(owners)

    def end_one(self, call: Call, names: Names) -> Inputs:
        """Like `end`, for a single item. `begin` is needed only if it has names."""
        read, history = call.reads, self._history
        if not (history.file_groups or history.folders or self._caches.by_code or call.is_named_yet):
            if not read and not (names and self.named_by(names)):
                call.items = []
                return {}
            if len(read) == len(names) == 1 and (place := self._places.locate(names[0])) and (FILE, *place) in read:
                identity, item = read.popitem()  # The usual case: an item is a path, and that is opened.
                self._findings.owned.add(identity)
                self._named_ids.add(identity)
                call.items = []
                return {identity: item}
        if not names:
            call.items, call.is_named_yet = [((), {})], False
        return self.end(call)[0]

    def end(self, call: Call) -> list[Inputs]:
        """The inputs that are each item's own. The others that they read are now shared."""
        items = call.items
        for names, owned in () if call.is_named_yet else items:
            owned.update(self.named_by(names))
        found = [call.reads.pop(identity) for identity in list(call.reads)]
        self._share_answers(items, found)
        self._assign(self._unnamed(found, items), [owned for _, owned in items])
        for names, owned in items:
            self._check_named(names, owned)
        call.items, call.is_named_yet = [], False
        return [owned for _, owned in items]

    def share_unfinished(self, counts: dict[str, float] | None = None) -> None:
        """From any thread: others may get from memory what unfinished items have read.

        That is ruled out for a kind of which they opened as many, by their `counts`, themselves.
        """
        for call in (self._calls.of_driver, *self._calls.in_flight.copy()):
            in_flight, read = call.items, call.reads.copy()
            if not read or in_flight is not call.items:
                continue
            items = [(names, owned.copy()) for names, owned in in_flight]
            unnamed = self._unnamed(list(read.values()), items)
            own_counts = count_kinds(unnamed, len(items) or 1)
            for item in unnamed:
                if (counts or {}).get(kind_of(item), 0) < own_counts[kind_of(item)]:
                    self._findings.shared.setdefault(item.identity, item)

    def assign_unclaimed(self) -> dict[InputId, Input]:
        """Returns what a thread of no call has read, if it can be for the calls in flight alone. Else it is shared."""
        reads = self._calls.unclaimed.reads
        found = {identity: reads.pop(identity) for identity in list(reads)}
        if not found:
            return {}
        names = [name for call in self._calls.in_flight for own, _ in call.items for name in own]
        named = {path for path, _ in self._places.locate_all(names, self._finder.folders if self._finder else ())}
        if all(item.path in named for item in found.values()):
            self._findings.owned.update(found)
            return found
        self._share(found.values())
        return {}

    def named_by(self, names: Names) -> Inputs:
        """The files that an item's strings name. They are its own, whether it opens them or not."""
        if (finder := self._finder) is None:
            return {}
        if not (paths := [path for name in names for path in (self.guesser or finder).candidates(name)]):
            return {}
        with paused():  # A pipeline that is reading this one would take our looks for its own.
            return self._at(paths, names, finder)

    def _at(self, paths: list[str], names: Names, finder: Finder) -> Inputs:
        guesser, owned = self.guesser, Inputs()
        for path in paths:
            if "://" in path and local_path(path) is None:  # It may get from memory what another item has fetched.
                owned.update(self._take_up(finder.watched(path)))
                continue
            if (
                guesser
                and len(paths) > 1
                and (inside := [p for p in paths if p.startswith(os.path.join(path, "")) and p != path])
            ):
                owned.update(self._take_up(guesser.beside(path, inside)))
                continue
            if (known := self._named.get(path)) is None:
                found = guesser.at(path) or guesser.absent(path) if guesser else finder.file_at(path)
                known = self._named[path] = self._take_up(found), names
            elif len(known[0]) > SMALL_FOLDER and known[1] is not names:
                self._findings.shared.update(known[0])
                known = self._named[path] = {}, names
            owned.update(known[0])
        return owned

    def _take_up(self, items: list[Input]) -> Inputs:
        findings, found = self._findings, Inputs()
        for item in items:
            identity = item.identity
            found[identity] = item = findings.seen[identity] if identity in self._calls.current().reads else item
            findings.named.setdefault(identity, item)
            findings.owned.add(identity)
            self._named_ids.add(identity)
            if identity in self._first_readers:
                self._share_readers(item)
        findings.announce(items)
        return found

    def _unnamed(self, found: list[Input], items: list[tuple[Names, Inputs]]) -> list[Input]:
        """Gives each input to the items that name it or a folder above it, and returns the rest."""
        findings, owners = self._findings, dict[str, list[Inputs]]()
        findings.shared.update(
            {i.identity: i for i in found if i.identity in self._caches.common or i.kind in PATHLESS}
        )
        found = [item for item in found if item.kind not in PATHLESS]
        for _, owned in items:
            for _, path, _ in owned:
                owners.setdefault(path, []).append(owned)
        if self._finder is not None and (self._history.folders or any(item.path not in owners for item in found)):
            for names, owned in items:
                located = {path for path, _ in self._places.locate_all(names, self._finder.folders)}
                for path in located | self._folders_called(names, found):
                    if not self._is_common_folder(path):
                        owners.setdefault(path, []).append(owned)
        unnamed = []
        for item in found:
            path = item.path
            while path not in owners and path != (parent := os.path.dirname(path)):
                path = parent
            if path not in owners:
                unnamed.append(item)
                continue
            self._give(item, owners[path])
            if path != item.path or item.kind == FOLDER:
                self._history.folders.setdefault(path, {})[item.identity] = item
        return unnamed

    def _folders_called(self, names: Names, found: list[Input]) -> set[str]:
        """An item "walk" names the folder frames/walk, once something there has been read."""
        for item in found:
            parts = item.path.split(os.sep)
            for depth in (depth for depth, part in enumerate(parts[:-1]) if part and part in names):
                self._by_last_part.setdefault(parts[depth], set()).add(os.sep.join(parts[: depth + 1]))
        return {path for name in names for path in self._by_last_part.get(name, ())}

    def _is_common_folder(self, path: str) -> bool:
        """A folder that a second item names is nobody's own. What the first one opened there is judged by its kind."""
        if opened := self._history.folders.get(path):
            self._history.folders[path] = {}
            self._shared_files.enrol(list(opened.values()), 1)
        return opened is not None

    def _assign(self, unnamed: list[Input], owners: list[Inputs]) -> None:
        findings, readers = self._findings, [owned for owned in owners if owned]
        scratch = {i.identity for i in unnamed if i.path in self._outputs.scratch and i.path not in self._outputs.made}
        for item in unnamed:
            if item.identity in scratch:
                self._give(item, owners)
        unnamed = [i for i in unnamed if i.identity not in scratch and i.identity not in self._caches.common]
        self.last_counts = count_kinds(unnamed, len(owners))
        self._share(self._shared_files.lacking(self.last_counts))
        self._shared_files.enrol(unnamed, len(owners))
        is_too_much = len(owners) > 1 and len(unnamed) * len(owners) > _MOST_IN_A_BATCH
        for item in unnamed:
            identity = item.identity
            self._owners[identity] += 1
            most_owners = 1 if identity in findings.unassigned else _MOST_OWNERS
            if is_too_much or self._owners[identity] > most_owners or self._shared_files.is_carried(item):
                findings.shared.setdefault(identity, item)
            elif identity not in findings.shared:
                self._give(item, owners)
                # An item that only tests for a file which an earlier one opened may have got it from memory.
                if item.kind in (ENTRY, STATUS) and (opened := self._shared_files.opened_at(item)) is not None:
                    self._give(findings.seen.setdefault(opened.identity, opened), owners)
            if item.kind == FILE and readers:
                self._first_readers.setdefault(identity, readers)
            if identity in self._named_ids:
                self._share_readers(item)

    def _give(self, item: Input, owners: list[Inputs]) -> None:
        self._findings.owned.add(item.identity)
        for owned in owners:
            owned.setdefault(item.identity, item)

    def _share(self, items: Iterable[Input]) -> None:
        """One that only an earlier pass has read is left to `earlier_reads`, since this pass may yet read it again."""
        findings, history = self._findings, self._history
        for item in items:
            if (identity := item.identity) in findings.read:
                findings.shared.setdefault(identity, findings.seen.get(identity, item))
            else:
                history.read.setdefault(identity, history.opened.get(identity, item))

    def _share_readers(self, item: Input) -> None:
        """An item that read another's file may have been loading the whole corpus for all, its own file included."""
        self._share(self._shared_files.carry(kind_of(item)))
        readers = self._first_readers.pop(item.identity, [])
        while readers:  # Other inputs have the same list, and need not go through it again.
            for own in list(readers.pop().values()):
                self._findings.shared.setdefault(own.identity, own)

    def _share_answers(self, items: list[tuple[Names, Inputs]], found: list[Input]) -> None:
        """A `functools` cache that has answered from memory gave what it had read for an earlier item.

        The files that items name stay their own if the answer can have been another file, or one that this item names.
        """
        opened = {item.identity for item in found}
        for cache in self._caches.take_answered():
            if self._calls.are_concurrent:  # It may have answered any call.
                unshared, cache.unshared = cache.unshared, {}
                self._take_pending(list(unshared.values()))
                self._share(list(unshared.values()))
                continue
            suspects = [item for identity, item in cache.unshared.items() if identity not in opened]
            unnamed = [item for item in suspects if item.identity not in self._named_ids]
            cache.has_unnamed |= bool(unnamed)
            is_own = any(identity in cache.reads and identity not in opened for _, owned in items for identity in owned)
            if cache.has_unnamed or is_own:
                self._share(unnamed)
            else:
                self._share(suspects)
            cache.unshared = {identity: item for identity, item in cache.unshared.items() if identity in opened}

    def _take_pending(self, items: list[Input]) -> None:
        """A test of a path waits for the end of its step, and a call that got its outcome may end before that."""
        findings = self._findings
        with paused():
            for item in items:
                if item.identity not in findings.read and not self._inspector.check(item, ())[0]:
                    findings.seen.setdefault(item.identity, item)
                    findings.read.add(item.identity)

    def _check_named(self, names: Names, owned: Inputs) -> None:
        """A named file that has changed since this process last opened it must have come from memory."""
        findings, opened = self._findings, self._history.opened
        if self.guesser and names and self._outputs.paths:
            for item in self.guesser.fetched(names, list(owned.values()), self._outputs):
                owned[item.identity] = findings.seen.setdefault(item.identity, item)
                findings.owned.add(item.identity)
        for identity, item in owned.items():
            last = opened.get(identity, item)
            is_suspect = not last.has_stamp_of(item) and item.size != ABSENT and item.path not in self._outputs.paths
            if is_suspect and self._inspector.check(last, ())[0]:
                owned[identity] = findings.seen[identity] = item._replace(size=UNTRUSTED)
