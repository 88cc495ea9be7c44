"""Looks up finished work. Resuming, reusing unchanged items and sharing among processes are all this one look."""

from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from snapshot import _threads
from snapshot.errors import CorruptError, FormatVersionError, warn
from snapshot.formats.inputs import URL, Input
from snapshot.formats.manifest import Unit, Work
from snapshot.formats.spans import Span
from snapshot.inputs.items.coverage import stem
from snapshot.inputs.recording.reused_inputs import ReusedInputs
from snapshot.readers import format1
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Entry
from snapshot.storage.layout import WHOLE
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item, joint_digest
from snapshot.writers.pipeline.feeding.record_feed import FileRead
from snapshot.writers.pipeline.states import START, under
from snapshot.writers.reuse.directory import Directory

_UNREADABLE = Work()
_GUESSES = 2  # Reading ahead in vain so often drops a group, or repeated items would make matching quadratic.


@dataclass
class _EarlierBuild:
    """Another build, as far as its records have been read."""

    id: str = ""
    records: int = 0
    is_whole: bool = False
    is_valid: bool = True
    inputs: list[Input] = field(default_factory=list)  # Its shared inputs, until the first reuse adopts them.
    affected: set[str] = field(default_factory=set)  # The stems of items' files that have a new file beside them.
    last: "Known | None" = None


@dataclass(eq=False, slots=True)
class Known:
    """A stored unit, before its own inputs have been checked."""

    unit: Unit
    build: _EarlierBuild
    following: "Known | None" = None  # In its build.
    misses: int = 0


class Match(NamedTuple):
    unit: Unit
    items: list[Item]
    build: str


def _preference(known: Known) -> tuple[bool, str]:
    """Any result before any failure, and the newer before the older."""
    return known.unit.failure is None and not known.unit.skipped, known.build.id


class Ledger:
    def __init__(
        self, reader: ElementReader, reused_inputs: ReusedInputs, paths: layout.BuildPaths, reads_blocks: bool
    ) -> None:
        """With `reads_blocks` a result is verified before it is reused, and else only its file's size is checked."""
        self._reader, self._store, self._reused_inputs = reader, reader.blocks.store, reused_inputs
        self._paths, self._own_id, self._reads_blocks = paths, paths.id, reads_blocks
        self.takes_failures = False  # Whether an item that has failed stays left out.
        self.has_refused_failures = False
        self.units: dict[bytes, list[Known]] = {}  # By the digest of the first item.
        self.files: dict[bytes, list[Known]] = {}  # Those of whole files of records, by the digest of the name.
        self.groups: list[Unit] = []  # Those of more than one item.
        self.changers: dict[bytes, Unit] = {}  # Those that have changed the state, by the same digest.
        self.first_change: bytes | None = None  # The state to which one of those has led from the start.
        self._expected: Known | None = None
        self._builds: dict[str, _EarlierBuild] = defaultdict(_EarlierBuild)
        self._sound: dict[tuple[str, int], bool] = {}
        self._sizes: dict[str, dict[str, Entry]] = {}
        self._has_warned = self._has_looked = False
        self.directory = Directory()
        self._directory_paths: list[str] = []

    def _load(self, path: str) -> Work | None:
        try:
            return format1.read_record(self._store, path, self._reader.resolver) or _UNREADABLE
        except (CorruptError, FormatVersionError):
            return _UNREADABLE
        except FileNotFoundError:
            return None

    def read(self, folder: str, names: Iterable[str]) -> bool:
        """Takes in the records among `names` that are new. False if one vanished, replaced by a whole one."""
        files = [match for match in map(layout.work_file, names) if match and not match["temporary"]]
        found = [m for m in files if m["kind"] == "work" and m["build"] != self._own_id and m["fields"]]
        whole = {match["build"] for match in found if match["fields"] == WHOLE}
        if folder == self._paths.work_folder and not self._has_looked:
            self._has_looked = True
            self._directory_paths = sorted(f"{folder}/{m[0]}" for m in files if m["kind"] == "directory")
            for path in self._directory_paths[-1:]:
                self.directory.load(self._store, path, whole)
        wanted = sorted(
            (match["build"], -1 if match["fields"] == WHOLE else int(match["fields"]), f"{folder}/{match[0]}")
            for match in found
            if match["build"] not in self.directory.unread
            and not self._builds[match["build"]].is_whole
            and (match["fields"] == WHOLE if match["build"] in whole else match["fields"].isdigit())
        )
        wanted = [entry for entry in wanted if not 0 <= entry[1] < self._builds[entry[0]].records]
        return not wanted or self._read(wanted)

    def read_about(self, digest: bytes) -> None:
        """Takes in the records that the directory has for this item."""
        if builds := self.directory.take(digest):
            self._read([(build, -1, self._paths._replace(id=build).record(WHOLE)) for build in builds])

    def renew_directory(self) -> None:
        if self.directory.save(self._store, f"{self._paths.work_folder}/{self._own_id}.directory"):
            for path in self._directory_paths:
                self._store.remove(path)

    def _read(self, wanted: list[tuple[str, int, str]]) -> bool:
        """Each is a build, the number of one of its records or -1 for the whole, and a path."""
        threads = self._reader.blocks.threads
        records = list(_threads.map_ahead(self._load, [path for _, _, path in wanted], threads, threads))
        for work in filter(None, records):
            self._reused_inputs.learn(work)
        for (build_id, number, path), record in zip(wanted, records):
            if record is not None and number < 0:
                self._builds[build_id] = _EarlierBuild(is_whole=True)
                if record is not _UNREADABLE and path.startswith(self._paths.work_folder):
                    self.directory.note(build_id, record)
            self._builds[build_id].id = build_id
            # A record lists only the shared inputs that are new, so it means nothing without those before it.
            if record is not None and number in (-1, self._builds[build_id].records):
                self._admit(self._builds[build_id], record)
        return None not in records

    def take_in(self, records: dict[str, Work]) -> None:
        """Whole ones that are not stored, by build."""
        for record in records.values():
            self._reused_inputs.learn(record)
        for build, record in records.items():
            self._admit(_EarlierBuild(build, is_whole=True), record)

    def take_in_own(self, units: list[Unit]) -> None:
        """Those that this build has recorded. Their shared inputs are its recorder's already."""
        self._admit(_EarlierBuild(self._own_id), Work(units))

    def read_all(self) -> None:
        """From now on. The directory knows only the first item of each unit."""
        self._has_looked = True

    def _admit(self, build: _EarlierBuild, record: Work) -> None:
        build.records += 1
        is_usable = build.is_valid and record is not _UNREADABLE
        shared = self._reused_inputs.current(record.shared) if is_usable else None
        affected = None if shared is None else self._reused_inputs.affected_stems(record.named)
        build.is_valid = affected is not None and not self._reused_inputs.is_refused(record.shared, build.id)
        if build.is_valid and shared is not None and affected is not None:
            build.affected |= affected
            build.inputs += shared
            for unit in record.units:
                is_affected = build.affected and any(stem(item.path) in build.affected for item in unit.inputs)
                if unit.transition is not None:
                    self.changers[unit.first] = unit
                    self.first_change = unit.transition.after if unit.transition.before == START else self.first_change
                elif (unit.failure is not None or unit.skipped) and not self.takes_failures:
                    self.has_refused_failures = True
                elif unit.is_whole_file:
                    if not build.affected:
                        insort(self.files.setdefault(unit.first, []), Known(unit, build), key=_preference)
                elif unit.digest != UNKNOWN and not is_affected:
                    known = Known(unit, build)
                    if unit.items > 1:
                        self.groups.append(unit)
                    insort(self.units.setdefault(unit.first, []), known, key=_preference)
                    if build.last is not None:
                        build.last.following = known
                    build.last = known

    def seconds_saved(self, digest: bytes) -> float:
        """By a result that is found under it."""
        return max((known.unit.seconds for known in self.units[digest][-1:]), default=0.0)

    def match(self, item: Item, feed: Feed, state: bytes) -> Match | None:
        """A stored result of `item` and the items after it, which are then taken from `feed`."""
        digest = under(state, item.digest)
        candidates, expected = self.units.get(digest, []), self._expected
        if not item.position and candidates:
            expected = next(known for known in candidates if known.build is candidates[-1].build)
        expected = None if expected is None or expected.unit.failure else expected
        # Where items repeat, only what came before tells which of their units is the right one to try.
        is_expected = expected is not None and expected.unit.first == digest and expected.misses <= _GUESSES
        if expected is not None and is_expected and (found := self._take(expected, item, feed, state)):
            return found
        for index in reversed(range(len(candidates))):
            known = candidates[index]
            if known.misses >= _GUESSES:
                del candidates[index]
            elif not (is_expected and known is expected) and (found := self._take(known, item, feed, state)):
                return found
        return None

    def _take(self, known: Known, item: Item, feed: Feed, state: bytes) -> Match | None:
        unit, build, items = known.unit, known.build, [item]
        while len(items) < unit.items and items[-1].digest != UNKNOWN and not items[-1].is_fleeting:
            if (following := feed.next()) is None:
                break
            items.append(feed.kept(following))
        is_same = joint_digest([under(state, other.digest) for other in items]) == unit.digest
        are_adjacent = all(other.position == position for position, other in enumerate(items, item.position))
        if is_same and are_adjacent and self.accept(known, items):
            self._expected = known.following
            return Match(unit, items, build.id)
        known.misses += 1
        feed.put_back(items[1:])
        return None

    def match_file(self, file: FileRead, state: bytes) -> Unit | None:
        """The results of all its rows, if it is unchanged. One that was only touched is summed up anew."""
        self.read_about(digest := under(state, file.digest))
        for known in reversed(self.files.get(digest, ())):
            inputs = self._reused_inputs.current(known.unit.inputs)
            if inputs is not None and self._are_sound(known.unit.spans):
                self._reused_inputs.adopt([], known.build.inputs)
                self._reused_inputs.adopt_as_read([item for item in inputs if item.kind != URL])
                known.build.inputs, file.inputs = [], [] if inputs == known.unit.inputs else inputs
                return known.unit
        return None

    def stands(self, unit: Unit) -> bool:
        """Whether its inputs do, and its shards are there. `accept` asks for more."""
        has_shards = all(self._size_of_shard(span) >= span.offset + span.size for span in unit.spans)
        return has_shards and self._reused_inputs.current(unit.inputs) is not None

    def accept(self, known: Known, items: list[Item]) -> bool:
        """Whether it can be reused for these items. Its inputs are then this pass's too."""
        if not self._reused_inputs.has_all_named((item.names for item in items), known.unit.inputs):
            return False
        if (inputs := self._reused_inputs.current(known.unit.inputs)) is None or not self._are_sound(known.unit.spans):
            return False
        self._reused_inputs.adopt(inputs, known.build.inputs)
        known.build.inputs = []
        return True

    def supersede(self, folder: str, firsts: Container[bytes]) -> None:
        """Removes the records of earlier builds over any of the same items, whose results a rewrite has replaced."""
        paths = defaultdict(list)
        for match in map(layout.work_file, self._store.list(folder)):
            if match and match["kind"] == "work" and not match["temporary"] and match["build"] < self._own_id:
                paths[match["build"]].append(f"{folder}/{match[0]}")
        for records in paths.values():
            if any(unit.first in firsts for work in filter(None, map(self._load, records)) for unit in work.units):
                for path in records:
                    self._store.remove(path)

    def _are_sound(self, spans: list[Span]) -> bool:
        for span in spans:
            if span.block not in self._sound:
                self._sound[span.block] = self._is_sound(span)
        return all(self._sound[span.block] for span in spans)

    def _size_of_shard(self, span: Span) -> int:
        """-1 if it is gone."""
        folder, _, name = span.shard.path.rpartition("/")
        if name not in self._sizes.get(folder, ()):
            self._sizes[folder] = self._store.list(folder)
        return self._sizes[folder].setdefault(name, Entry(False, -1, 0.0)).size

    def _is_sound(self, span: Span) -> bool:
        if (size := self._size_of_shard(span)) < 0:
            return False  # Removed, as `gc` does; no cause for a warning.
        try:
            if self._reads_blocks or size < span.offset + span.size:
                self._reader.cached(span)
        except CorruptError as error:
            if not self._has_warned:
                self._has_warned = True
                warn(f"{error._finding}. It is computed again.")
            return False
        return True

    def stay_quiet(self) -> None:
        self._has_warned = True

    def furthest_state(self, folders: list[str]) -> tuple[str, Work] | None:
        """The furthest record of a stateful source's progress that still holds, and its path."""
        found = []
        for folder in folders:
            for match in map(layout.work_file, self._store.list(folder)):
                if match and match["kind"] == "state" and not match["temporary"] and (match["fields"] or "").isdigit():
                    found.append((int(match["fields"]), f"{folder}/{match[0]}", match["build"]))
        for _, path, build in sorted(found, reverse=True):
            record = self._load(path)
            if record is not None and len(record.units) == 1:
                self._reused_inputs.learn(record)
                inputs = self._reused_inputs.current(record.shared)
                if inputs is None or self._reused_inputs.is_refused(inputs, build):
                    continue
                if self._are_sound(record.units[0].spans):
                    self._reused_inputs.adopt_source(inputs)
                    return path, record
        return None
