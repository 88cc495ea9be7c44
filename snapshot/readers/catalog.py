"""Finds the versions below a root, and opens their manifests."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._process import learned
from snapshot._words import counted
from snapshot.errors import CorruptError, NotFoundError, UsageError
from snapshot.formats import manifest
from snapshot.formats.bundles import bundle
from snapshot.formats.inputs import SURROUNDING
from snapshot.formats.manifest import Manifest
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.verdict import input_changes
from snapshot.storage import asides, layout
from snapshot.storage.base import Store
from snapshot.storage.locations import Location, open_store

_USE_INTERVAL_SECONDS = 600.0  # Each note is a write, and `gc` counts ages in hours.


@dataclass(eq=False)
class Version:
    """A finished snapshot: the folder `home`, which is key/version, in the store of a dataset's name."""

    store: Store
    home: str
    manifest: Manifest

    @property
    def path(self) -> str:
        return self.store.url(self.home)

    @property
    def id(self) -> str:
        return self.home.rpartition("/")[2]

    @property
    def name(self) -> str:
        return layout.name_of(self.store.last_names[1])

    def mark_used(self) -> None:
        """Leaves a note for `gc`, where the store takes writes."""
        if time.monotonic() - learned.marked_used.get(self.path, -_USE_INTERVAL_SECONDS) >= _USE_INTERVAL_SECONDS:
            learned.marked_used[self.path] = time.monotonic()
            with suppress(OSError):
                self.store.write(f"{self.home}/{layout.USED}", [b""], durable=False)

    def mark_given(self, is_replay: bool) -> None:
        """Its code has given it. For a replay that leaves a note, since the version may not be the newest."""
        if is_replay and learned.given.get(self.store.url("")) != self.id:
            asides.write(self.store, self.home, layout.REPLAYED, "time", np.array(time.time()))
        learned.given[self.store.url("")] = self.id

    def last_given(self) -> float:
        return asides.last_given(self.store, self.home)

    def changes(self, inspector: Inspector, every: bool = False) -> list[str]:
        """How its inputs have changed. New times of touched files are kept aside, so that they are read only once."""
        if not len(inputs := self.manifest.inputs):
            return []
        times = asides.read(self.store, self.home, layout.STAMPS, "times")
        if times is not None and times.shape == (len(inputs), 2):
            inputs = inputs.with_times(times)
        changes, times = input_changes(inspector, inputs, set(self.manifest.outputs), every)
        if times is not None and not changes:
            asides.write(self.store, self.home, layout.STAMPS, "times", times)
        self.manifest.inputs = inputs if times is None else inputs.with_times(times)
        return changes


def missing(store: Store, path: str) -> CorruptError:
    """The error for a manifest that has lost one of its two files."""
    return CorruptError(f"{store.where(path)} is missing from byte offset 0. Restore it, or rebuild the snapshot.")


def open_version(store: Store, home: str) -> Version | None:
    """None if it is unfinished."""

    def read_data() -> bytes:
        try:
            return store.read(f"{home}/{layout.DATA}", manifest.MAX_BYTES)
        except FileNotFoundError:
            raise missing(store, f"{home}/{layout.DATA}") from None

    try:
        index = store.read(f"{home}/{layout.INDEX}", bundle.MAX_INDEX_BYTES)
    except FileNotFoundError:
        return None
    try:
        found = Manifest.from_bundle(store.where(f"{home}/{layout.MANIFEST}"), index, read_data, home)
    except CorruptError:
        if store.exists(f"{home}/{layout.INDEX}"):
            raise
        return None  # It was removed between the two reads.
    return Version(store, home, found)


def folders(store: Store, path: str = "") -> list[str]:
    return sorted(name for name, entry in store.list(path).items() if entry.is_dir)


def homes(store: Store, keys: list[str] | None = None) -> list[str]:
    """The folders of the versions of some keys or of all, finished or not, newest first."""
    keys = [name for name in folders(store) if layout.is_key(name)] if keys is None else keys
    found = [(name, key) for key in keys for name in folders(store, key) if layout.is_version(name)]
    return [f"{key}/{name}" for name, key in sorted(found, reverse=True)]


def names(root: Store) -> dict[str, Store]:
    """The store of each dataset name, in a root or in the folder of one name."""
    entries = folders(root)
    if any(layout.is_key(entry) and homes(root, [entry]) for entry in entries):
        return {layout.name_of(root.last_names[1]): root}
    return {layout.name_of(entry): root.at(entry) for entry in entries}


def lineages(versions: list[Version]) -> list[list[Version]]:
    """Sorts the versions of one name into datasets, keeping their order.

    Other arguments, or another rank, make another dataset. So does another collection as the source (train files,
    validation files), unless results were reused between the two, which shows that one is an edit of the other.
    """
    groups: list[tuple[set[Any], list[Version]]] = []
    for version in versions:
        identity = version.manifest.identity
        if layout.is_stage(version.name):  # Its name says which view it is, and its arguments only of which elements.
            identity = identity._replace(arguments="")
        share = frozenset(
            (item.path, item.detail) for item in version.manifest.inputs.of_kind(SURROUNDING) if item.detail
        )
        shards = *(shard.path for shard in version.manifest.spans.shards), *version.manifest.ancestors
        marks = {(identity.arguments, share, mark) for mark in (identity.collection, *shards)}
        related = [group for group in groups if not marks.isdisjoint(group[0])]
        groups = [group for group in groups if marks.isdisjoint(group[0])]
        members = [member for _, others in related for member in others] + [version]
        groups.append((marks.union(*(known for known, _ in related)), sorted(members, key=versions.index)))
    return [members for _, members in groups]


def _version_at(store: Store) -> Version | None:
    parent, last = store.last_names
    if layout.is_key(parent) and layout.is_version(last):
        return open_version(store.at("../.."), f"{parent}/{last}")
    moved = open_version(store.at(".."), last)
    return None if moved is None else _standing_alone(moved)


def locate(location: Location, name: str | None, options: dict[str, Any] | None) -> Version:
    """The version at a location, or that which the one dataset below it gave last."""
    store = open_store(location, options)
    last = store.last_names[1]
    if store.exists(layout.INDEX) and (found := _version_at(store)) is not None:
        return found
    keys = [last] if layout.is_key(last) and homes(store.at(".."), [last]) else None
    stores = {"": store.at("..")} if keys else names(store)
    if name is None and not all(map(layout.is_stage, stores)):  # What views keep is no dataset of the user's.
        stores = {found_name: folder for found_name, folder in stores.items() if not layout.is_stage(found_name)}
    datasets = [
        lineage
        for found_name, folder in stores.items()
        if name in (None, found_name) or keys
        for lineage in lineages(list(_readable(folder, homes(folder, keys))))
    ]
    if len(datasets) == 1:
        return by_last_use(datasets[0])[0]
    if not datasets:
        known = f" The names there are: {', '.join(stores)}." if name and stores else ""
        raise NotFoundError(
            f"There is no finished snapshot{f' named {name!r}' if name else ''} at {store.where()}.{known} "
            "Finish one with materialize(), or pass the `path` of one that is complete."
        )
    raise _ambiguous(store, datasets)


def _ambiguous(store: Store, datasets: list[list[Version]]) -> UsageError:
    latest = (by_last_use(lineage)[0] for lineage in datasets)
    listing = "".join(
        f"\n  {v.name}: {counted(v.manifest.spans.count, 'element')}, {v.store.where(v.home)}" for v in latest
    )
    if len({lineage[0].name for lineage in datasets}) == 1:
        return UsageError(
            f"The name {datasets[0][0].name!r} holds {len(datasets)} datasets, made with other arguments or from other "
            f"items. Pass one of these paths:{listing}"
        )
    return UsageError(f"{store.where()} holds {len(datasets)} datasets. Choose one by its name or its path:{listing}")


def _standing_alone(version: Version) -> Version:
    """For a folder that has been copied out of its root."""
    shards = {shard.path for shard in version.manifest.spans.shards if not shard.path.startswith(f"{version.home}/")}
    if lacking := sorted(path for path in shards if not version.store.exists(path)):
        raise CorruptError(
            f"{version.store.where(version.home)} lacks {len(lacking):,} of its shards, such as {lacking[0]}. This "
            "version shares them with other versions, whose folders were not copied. Make a copy that stands alone "
            "with `snapshot copy VERSION ROOT`."
        )
    return version


def by_last_use(lineage: list[Version]) -> list[Version]:
    """First the one that the pipeline gave last. That is not the newest after an edit has been undone."""
    if len(lineage) == 1:
        return lineage
    with paused():  # Each replay rewrites a note. A pipeline that loads a dataset depends only on their order.
        return sorted(lineage, key=Version.last_given, reverse=True)


def _readable(store: Store, candidates: list[str]) -> Iterator[Version]:
    """Damage is an error, unless a newer version of the same key has replaced the damaged one."""
    seen = set()
    for home in candidates:
        key = home.partition("/")[0]
        try:
            version = open_version(store, home)
        except CorruptError:
            if key in seen:
                continue
            raise
        if version is not None:
            seen.add(key)
            yield version
