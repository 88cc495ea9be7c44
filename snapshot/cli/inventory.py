"""Everything of ours in the folder of one dataset name: builds, their files and their records of work."""

import os
from dataclasses import dataclass, field

from snapshot.errors import CorruptError, FormatVersionError, NotFoundError, SnapshotError
from snapshot.formats import manifest
from snapshot.formats.manifest import Work
from snapshot.readers import catalog
from snapshot.readers.catalog import Version
from snapshot.storage import layout, lease
from snapshot.storage.base import Entry, Store


@dataclass(eq=False)
class Build:
    """A version's folder, finished or not."""

    home: str
    files: dict[str, Entry]  # By path in the name's folder.
    version: Version | None = None
    problem: SnapshotError | None = None
    is_live: bool = False
    work: dict[str, Entry] = field(default_factory=dict)  # Its lease, claims and records.

    @property
    def key(self) -> str:
        return self.home.partition("/")[0]

    @property
    def id(self) -> str:
        return self.home.partition("/")[2]

    @property
    def created(self) -> float:
        return layout.created(self.id)

    @property
    def last_use(self) -> float:
        """When it was last replayed or written to."""
        marks = [self.files.get(f"{self.home}/{name}") for name in (layout.USED, layout.INDEX)]
        entries = filter(None, marks) if any(marks) else (self.files | self.work).values()
        return max((entry.mtime for entry in entries), default=0.0) or self.created

    @property
    def is_pinned(self) -> bool:
        return f"{self.home}/{layout.PINNED}" in self.files

    @property
    def shards(self) -> set[str]:
        """Those that its manifest names, wherever they lie."""
        return set() if self.version is None else {shard.path for shard in self.version.manifest.spans.shards}


def shards_of(record: Work) -> set[str]:
    return {span.shard.path for unit in record.units for span in unit.spans}


def block_sizes(version: Version) -> tuple[int, float | None]:
    """The bytes of the blocks that it uses, and their compression ratio."""
    columns = version.manifest.spans.columns
    places, sizes = (zip(*(columns[n].tolist() for n in pair)) for pair in (("shard", "offset"), ("size", "raw_size")))
    blocks = dict(zip(places, sizes)).values()
    stored, raw = (sum(block[i] for block in blocks) for i in (0, 1))
    return stored, round(raw / stored, 2) if stored else None


class Inventory:
    """Folders are listed before leases and leases before manifests, so a build that is not live is seen whole."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        builds = {home.partition("/")[2]: Build(home, {}) for home in catalog.homes(store)}
        self.strays: dict[str, Entry] = {}  # Work files of dead builds that have no folder.
        self._work_folders = [
            f"{layout.WORK}/{key}" for key in catalog.folders(store, layout.WORK) if layout.is_key(key)
        ]
        live, known = set(), set()
        for path, entry, run_id in self._work_files():
            known.add(run_id)
            if ".lease" in path and not lease.abandoned(store, path, entry):
                live.add(run_id)
        self.has_writer = bool(live)
        for path, entry, run_id in self._work_files():
            if run_id in builds:
                builds[run_id].work[path] = entry
            elif run_id in known and run_id not in live:
                self.strays[path] = entry
        self.builds = list(builds.values())
        for build in self.builds:
            build.is_live = build.id in live
            found = store.list(build.home).items()
            build.files = {
                f"{build.home}/{name}": e for name, e in found if layout.is_version_file(name) and not e.is_dir
            }
            try:
                build.version = catalog.open_version(store, build.home)
                if build.version is None and self._has_lost_index(build):
                    raise catalog.missing(store, f"{build.home}/{layout.INDEX}")
            except (CorruptError, FormatVersionError) as error:
                build.problem = error
        self.sizes = {path: e.size for build in self.builds for path, e in (build.files | build.work).items()}
        self.sizes |= {path: entry.size for path, entry in self.strays.items()}

    def _has_lost_index(self, build: Build) -> bool:
        """A build that was stopped between the two files of its manifest has left its lease."""
        data = f"{build.home}/{layout.DATA}"
        has_lease = build.is_live or any(path.endswith(".lease") for path in build.work)
        return data in build.files and not has_lease and self.store.exists(data)

    def size_of(self, builds: list[Build]) -> int:
        """Of all their files, each once."""
        if len(builds) == len(self.builds):
            return sum(self.sizes.values())
        paths = {path for build in builds for path in (*build.files, *build.work, *build.shards)}
        return sum(self.sizes.get(path, 0) for path in paths)

    def is_whole(self, build: Build) -> bool:
        return build.version is not None and build.shards <= self.sizes.keys()

    def _work_files(self) -> list[tuple[str, Entry, str]]:
        return [
            (f"{folder}/{name}", entry, match["build"])
            for folder in self._work_folders
            for name, entry in self.store.list(folder).items()
            if (match := layout.work_file(name)) and not entry.is_dir
        ]

    def records(self) -> dict[str, Work]:
        found = {}
        for path in self.sizes:
            if path.endswith((".work", ".state")):
                try:
                    found[path] = Work.from_bytes(path, self.store.read(path, manifest.MAX_BYTES))
                except FileNotFoundError:
                    continue
                except (CorruptError, FormatVersionError):
                    found[path] = Work()
        return found

    def state(self, build: Build, in_use: set[str]) -> str:
        if build.version is not None:
            return "complete" if self.is_whole(build) else "damaged"
        if build.problem is not None:
            return "damaged" if isinstance(build.problem, CorruptError) else "newer format"
        if build.is_live:
            return "writing"
        if not in_use.isdisjoint(build.files):
            return "shared"
        return "unfinished" if any(path.endswith((".work", ".state")) for path in build.work) else "orphaned"


def survey(store: Store) -> list[tuple[Inventory, list[Build]]]:
    """The builds at or below a location: a root, or the folder of a name, a key or a version."""
    parent, last = store.last_names
    if layout.is_version(last) and layout.is_key(parent):
        stores, scope = catalog.names(store.at("../..")), f"{parent}/{last}"
    elif layout.is_key(last) and catalog.homes(store.at(".."), [last]):
        stores, scope = catalog.names(store.at("..")), last
    else:
        stores, scope = catalog.names(store), ""
    inventories = [Inventory(name, folder) for name, folder in stores.items()]
    found = [(each, [build for build in each.builds if build.home.startswith(scope)]) for each in inventories]
    if not any(builds for _, builds in found) and (scope or not (store.list() or os.path.isdir(store.root))):
        raise NotFoundError(f"There is nothing at {store.where()}. Check the path.")
    return [(inventory, builds) for inventory, builds in found if builds or (inventory.strays and not scope)]
