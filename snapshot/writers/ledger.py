"""Looks up finished work. Resuming, reusing unchanged items and sharing among processes are all this one look."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from snapshot import _threads
from snapshot.errors import CorruptError, FormatVersionError, SnapshotWarning
from snapshot.formats import manifest
from snapshot.formats.inputs import FILE, Input
from snapshot.formats.manifest import Unit, Work
from snapshot.formats.spans import Span
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Entry
from snapshot.writers.coverage import Coverage, stem
from snapshot.writers.feed import Feed
from snapshot.writers.items import UNKNOWN, Item, joint_digest
from snapshot.writers.watch import Watch

WHOLE = "all"  # In place of a sequence number: the record that replaces a run's partial ones.
_UNREADABLE = Work()
_GUESSES = 2  # Reading ahead in vain so often drops a group, or repeated items would make matching quadratic.


@dataclass
class _Run:
    """Another run, as far as its records have been read."""

    records: int = 0
    is_whole: bool = False
    is_valid: bool = True
    inputs: list[Input] = field(default_factory=list)  # Its shared inputs, until the first reuse adopts them.
    affected: set[str] = field(default_factory=set)  # The stems of items' files that have a new file beside them.
    last: "_Known | None" = None


@dataclass(eq=False, slots=True)
class _Known:
    unit: Unit
    run: _Run
    following: "_Known | None" = None  # In its run.
    misses: int = 0


class Ledger:
    def __init__(self, reader: ElementReader, watch: Watch, own_run: str, reads_blocks: bool) -> None:
        self._reader, self._store, self._watch = reader, reader.blocks.store, watch
        self._own_run, self._reads_blocks = own_run, reads_blocks
        self.units: dict[bytes, list[_Known]] = {}  # By the digest of the first item.
        self._expected: _Known | None = None
        self._runs: dict[str, _Run] = defaultdict(_Run)
        self._coverage = Coverage()
        self._outputs = watch.tracker.outputs
        self._sound: dict[tuple[str, int], bool] = {}
        self._sizes: dict[str, dict[str, Entry]] = {}
        self._has_warned = False

    def _load(self, path: str) -> Work | None:
        try:
            return Work.from_bytes(self._store.where(path), self._store.read(path, manifest.MAX_BYTES))
        except (CorruptError, FormatVersionError):
            return _UNREADABLE
        except FileNotFoundError:
            return None

    def read(self, folder: str, names: Iterable[str]) -> bool:
        """Takes in the records among `names` that are new. False if one vanished, replaced by a whole one."""
        found = [match for match in map(layout.work_file, names) if match and match["kind"] == "work"]
        found = [m for m in found if not m["temporary"] and m["run"] != self._own_run and m["fields"]]
        whole = {match["run"] for match in found if match["fields"] == WHOLE}
        wanted = sorted(
            (match["run"], -1 if match["fields"] == WHOLE else int(match["fields"]), f"{folder}/{match[0]}")
            for match in found
            if not self._runs[match["run"]].is_whole
            and (match["fields"] == WHOLE if match["run"] in whole else match["fields"].isdigit())
        )
        wanted = [entry for entry in wanted if not 0 <= entry[1] < self._runs[entry[0]].records]
        if not wanted:
            return True
        threads = self._reader.blocks.threads
        records = list(_threads.map_ahead(self._load, [path for _, _, path in wanted], threads, threads))
        for work in filter(None, records):
            self._outputs.update(work.outputs)
            self._coverage.add(item for unit in work.units for item in unit.inputs)
        for (run_id, number, _), record in zip(wanted, records):
            if record is not None and number < 0:
                self._runs[run_id] = _Run(is_whole=True)
            # A record lists only the shared inputs that are new, so it means nothing without those before it.
            if record is not None and number in (-1, self._runs[run_id].records):
                self._admit(self._runs[run_id], record)
        return None not in records

    def _named_hold(self, run: _Run, named: list[Input]) -> bool:
        """Whether what `preprocess` or `inputs=` names is as it was, apart from the items' own files."""
        named = [item for item in named if item.path not in self._outputs]
        inspector, declared = self._watch.tracker.inspector, self._watch.declared
        listings = [item for item in named if item.kind != FILE and self._coverage.covers(item)]
        added = {item.identity: inspector.added_to(item) - self._outputs for item in listings}
        affected, strangers = self._coverage.judge(set().union(*added.values()))
        run.affected |= affected
        if any(identity in declared and paths & strangers for identity, paths in added.items()):
            return False
        return self._current(item for item in named if not self._coverage.covers(item)) is not None

    def _admit(self, run: _Run, record: Work) -> None:
        run.records += 1
        shared = self._current(record.shared) if run.is_valid and record is not _UNREADABLE else None
        run.is_valid = shared is not None and self._named_hold(run, record.named)
        if shared is not None and run.is_valid:
            run.inputs += shared
            for unit in record.units:
                is_affected = run.affected and any(stem(item.path) in run.affected for item in unit.inputs)
                if unit.digest != UNKNOWN and not is_affected:
                    known = _Known(unit, run)
                    self.units.setdefault(unit.first, []).append(known)
                    if run.last is not None:
                        run.last.following = known
                    run.last = known

    def _current(self, inputs: Iterable[Input]) -> list[Input] | None:
        """The same inputs with their present times, or None if one has changed."""
        fresh = []
        for item in inputs:
            why, item = self._watch.tracker.inspector.check(item, self._outputs)
            if why:
                return None
            fresh.append(item)
        return fresh

    def _adopt(self, inputs: list[Input]) -> None:
        self._watch.announce(inputs)
        for item in inputs:
            self._watch.tracker.seen.setdefault(item.identity, item)

    def match(self, item: Item, feed: Feed) -> Unit | None:
        """A stored result of `item` and the items after it, which are then taken from `feed`."""
        candidates, expected = self.units[item.digest], self._expected
        if not item.position and candidates:
            expected = next(known for known in candidates if known.run is candidates[-1].run)
        # Where items repeat, only what came before tells which of their units is the right one to try.
        is_expected = expected is not None and expected.unit.first == item.digest and expected.misses <= _GUESSES
        if expected is not None and is_expected and self._takes(expected, item, feed):
            return expected.unit
        for index in reversed(range(len(candidates))):
            known = candidates[index]
            if known.misses >= _GUESSES:
                del candidates[index]
            elif not (is_expected and known is expected) and self._takes(known, item, feed):
                return known.unit
        return None

    def _takes(self, known: _Known, item: Item, feed: Feed) -> bool:
        unit, run, items = known.unit, known.run, [item]
        while len(items) < unit.items and items[-1].digest != UNKNOWN and not items[-1].is_fleeting:
            if (following := feed.next()) is None:
                break
            items.append(feed.kept(following))
        is_same = joint_digest([other.digest for other in items]) == unit.digest
        if is_same and all(other.position == position for position, other in enumerate(items, item.position)):
            inputs = self._current(unit.inputs)
            if inputs is not None and self._has_same_files(items, unit) and self.are_sound(unit.spans):
                self._adopt(inputs + run.inputs)
                self._watch.owned.update(own.identity for own in inputs)
                for shared in run.inputs:  # Our own results may depend on it through a cache in memory.
                    self._watch.shared.setdefault(shared.identity, shared)
                run.inputs, self._expected = [], known.following
                return True
        known.misses += 1
        feed.put_back(items[1:])
        return False

    def supersede(self, folder: str, firsts: Container[bytes]) -> None:
        """Removes the records of earlier runs over any of the same items, whose results a rewrite has replaced."""
        paths = defaultdict(list)
        for match in map(layout.work_file, self._store.list(folder)):
            if match and match["kind"] == "work" and not match["temporary"] and match["run"] < self._own_run:
                paths[match["run"]].append(f"{folder}/{match[0]}")
        for records in paths.values():
            if any(unit.first in firsts for work in filter(None, map(self._load, records)) for unit in work.units):
                for path in records:
                    self._store.remove(path)

    def _has_same_files(self, items: list[Item], unit: Unit) -> bool:
        """An item may name a file that did not exist when its result was made."""
        if not self._watch.discovers:
            return True
        known = {stored.path for stored in unit.inputs}
        named = [path for item in items if item.names for _, path, _ in self._watch.before_item(item.names)]
        return all(path in known or path in self._outputs for path in named)

    def are_sound(self, spans: list[Span]) -> bool:
        for span in spans:
            if span.block not in self._sound:
                self._sound[span.block] = self._is_sound(span)
        return all(self._sound[span.block] for span in spans)

    def _is_sound(self, span: Span) -> bool:
        folder, _, name = span.shard.path.rpartition("/")
        if name not in self._sizes.get(folder, ()):
            self._sizes[folder] = self._store.list(folder)
        if name not in self._sizes[folder]:
            self._sizes[folder][name] = Entry(False, -1, 0.0)
        try:
            if self._sizes[folder][name].size < 0:
                return False  # Removed, as `gc` does; no cause for a warning.
            if self._reads_blocks or self._sizes[folder][name].size < span.offset + span.size:
                self._reader.cached(span)
        except CorruptError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"{error._finding}. It is computed again.", SnapshotWarning, 2)
            return False
        return True

    def stay_quiet(self) -> None:
        self._has_warned = True

    def furthest_state(self, folders: list[str], on_found: Callable[[str], None]) -> Work | None:
        """The furthest record of a stateful source's progress that still holds."""
        found = []
        for folder in folders:
            for match in map(layout.work_file, self._store.list(folder)):
                if match and match["kind"] == "state" and not match["temporary"] and (match["fields"] or "").isdigit():
                    found.append((int(match["fields"]), f"{folder}/{match[0]}"))
        for _, path in sorted(found, reverse=True):
            record = self._load(path)
            if record is not None and len(record.units) == 1:
                self._outputs.update(record.outputs)
                inputs = self._current(record.shared)
                if inputs is not None and self.are_sound(record.units[0].spans):
                    self._adopt(inputs)
                    on_found(path)
                    return record
        return None
