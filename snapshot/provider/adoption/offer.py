"""Finds the nearest stored results that a pipeline could adopt, and the token that names that pair."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from snapshot import libraries
from snapshot.errors import SnapshotError
from snapshot.formats.inputs import BLIND_SPOT, Input
from snapshot.formats.manifest import Unit, Work
from snapshot.inputs import blind_spots
from snapshot.inputs.checking.inspector import Inspector
from snapshot.keys import differences
from snapshot.keys.entries.plan import LENGTH
from snapshot.keys.key import Fingerprint, original
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.digests import digest_of
from snapshot.keys.walk.values import SMALL_CONTAINER
from snapshot.provider.adoption import earlier
from snapshot.provider.adoption.earlier import Verdict
from snapshot.readers import catalog
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.writers.pipeline.feeding.items import ItemHasher
from snapshot.writers.pipeline.states import States

_COMPARED, _TRIED = 16, 4  # The newest pipelines, and the nearest of those.
_COSTLY_SECONDS = 5.0
_COLLECTIONS = (list, tuple, set, frozenset, dict, deque, range, np.ndarray)


@dataclass
class Offer:
    """All its inputs are brought up to date already."""

    token: str
    count: int  # Of items, or of elements where there is no `preprocess`.
    seconds: float  # That they took.
    records: dict[str, Work] = field(default_factory=dict)  # By build.
    version: Version | None = None  # One that can be taken over whole,
    progress: Work | None = None  # or how far a source with a state had got.
    inputs: list[Input] = field(default_factory=list)  # Of either.

    @property
    def is_costly(self) -> bool:
        """Answers that came over the network may have been paid for."""
        inputs = [*self.inputs, *(item for record in self.records.values() for item in record.shared)]
        uses_network = any(item.kind == BLIND_SPOT and blind_spots.kind_of(item) == "network" for item in inputs)
        return uses_network or self.seconds >= _COSTLY_SECONDS

    @property
    def advice(self) -> str:
        """For the message with which a pass begins."""
        return (
            f"An earlier pass has stored {self.count:,} of its results. If the change alters none, stop, and call "
            f'.adopt("{self.token}") on the dataset: it checks a few, and keeps them all.'
        )


def work_key_of(recipe: Recipe, fingerprint: Fingerprint) -> str:
    return original(fingerprint.key) if recipe.preprocess is None else States.of(fingerprint).work_key


class Search:
    def __init__(
        self, store: Store, recipe: Recipe, fingerprint: Fingerprint, inspector: Inspector, is_quick: bool
    ) -> None:
        """If it `is_quick`, it leaves out what is seldom meant: other arguments, and results that were superseded."""
        self._store, self._recipe, self._fingerprint = store, recipe, fingerprint
        self._inspector, self._is_quick = inspector, is_quick
        self._work_key = work_key_of(recipe, fingerprint)
        self._opened: dict[str, Version | None] = {}

    def nearest(self) -> Offer | None:
        if self._recipe.preprocess is None:
            return self._of_a_version(self._homes[:_COMPARED]) or self._of_progress()
        if self._is_quick and self._superseded_before > max(self._newest_of_others, default=""):
            return None
        is_under_one_key = self._recipe.dataset is not None and self._recipe.fingerprint is not None
        found = (self._of_records(work_key) for work_key in ([] if is_under_one_key else self._nearest_folders()))
        return next(filter(None, found), None) or self._of_a_version(self._homes[:_COMPARED])

    @cached_property
    def _homes(self) -> list[str]:
        return catalog.homes(self._store)

    @cached_property
    def _folders(self) -> dict[str, dict[str, list[str]]]:
        """By work key, the records of each build."""
        keys = filter(layout.is_key, catalog.folders(self._store, layout.WORK))
        return {key: builds for key in keys if (builds := earlier.files_by_build(self._store, key, "work"))}

    @cached_property
    def _superseded_before(self) -> str:
        """The newest build of this very `preprocess`, if that was finished."""
        for build, paths in self._folders.get(self._work_key, {}).items():
            if paths and paths[0].endswith(f".{layout.WHOLE}.work"):
                return build if earlier.is_of_this_program(earlier.joined(self._store, paths), self._inspector) else ""
        return ""

    @property
    def _newest_of_others(self) -> list[str]:
        return [max(builds) for key, builds in self._folders.items() if key != self._work_key]

    def _open(self, home: str) -> Version | None:
        if home not in self._opened:
            self._opened[home] = None
            with suppress(SnapshotError):
                self._opened[home] = catalog.open_version(self._store, home)
        return self._opened[home]

    def _homes_of(self, builds: Iterable[str]) -> list[str]:
        wanted = set(builds)
        return [home for home in self._homes if home.partition("/")[2] in wanted]

    def _changes_from(self, version: Version) -> set[str]:
        return differences.changed_fields(version.manifest.identity.parts, self._fingerprint.identity.parts)

    def _nearest_folders(self) -> list[str]:
        """An unfinished build does not say what its pipeline was. It is taken to differ by one edit."""
        distances = {}
        for work_key in sorted(self._folders, key=lambda key: max(self._folders[key]), reverse=True)[:_COMPARED]:
            version = next(filter(None, map(self._open, self._homes_of(self._folders[work_key])[:1])), None)
            if work_key == self._work_key or version is None:
                distances[work_key] = 0 if work_key == self._work_key else 1
            elif not self._reads_other_data(version):
                lacking = self._fingerprint.identity.parts.keys() - version.manifest.identity.parts.keys()
                changes = (self._changes_from(version) | lacking) - self._fingerprint.source.parts.keys()
                distances[work_key] = max(len(changes), 1)
        return sorted(distances, key=distances.__getitem__)[:_TRIED]

    def _changed_collections(self, version: Version, values: dict[str, Any]) -> list[Any]:
        changed = (values.get(label) for label in self._changes_from(version))
        return [value for value in changed if isinstance(value, _COLLECTIONS) or libraries.is_indexable(value)]

    def _has_other_data(self, version: Version) -> bool:
        """Whether a collection differs. Where no `preprocess` tells items apart, that may be the items."""
        source, preprocess = self._fingerprint.reaches
        return bool(self._changed_collections(version, source.values | preprocess.values))

    def _reads_other_data(self, version: Version) -> bool:
        """Whether `preprocess` holds a table that differs. A sample would miss one mended entry.

        A small collection holds settings, unless it is a dataset's.
        """
        changed = self._changed_collections(version, self._fingerprint.preprocess.reach.values)
        if self._fingerprint.plan is not None:
            return bool(changed)
        return any(getattr(value, "ndim", 1) and len(value) > SMALL_CONTAINER for value in changed)

    def _token(self, old_key: str, verdict: Verdict) -> str:
        now = sorted((item.kind, item.path, item.detail) for item in verdict.renewed)
        return digest_of(self._work_key, old_key, sorted(verdict.differences), now).hex()[:8]

    def _judged(self, work_key: str) -> Iterator[tuple[str, Work, Verdict]]:
        for build, paths in self._folders.get(work_key, {}).items():
            record = earlier.joined(self._store, paths)
            if record.units and (verdict := earlier.judge(record.shared, set(record.outputs), self._inspector)):
                yield build, record, verdict

    @cached_property
    def _own_results(self) -> set[bytes]:
        usable = (record for _, record, verdict in self._judged(self._work_key) if not verdict.changed)
        return {unit.first for record in usable for unit in record.units}

    @cached_property
    def _present_items(self) -> set[bytes] | None:
        """Their digests. None if the source would have to run."""
        source, hasher = self._recipe.source_to_run(self._fingerprint), ItemHasher(self._fingerprint, lambda _: None)
        return {hasher.item(value)[0] for value in source} if type(source) in (list, tuple, range) else None

    def _wanted(self, units: list[Unit]) -> dict[bytes, Unit]:
        """Those that may save work. Under a state, a unit's digest is not that of its first item."""
        present = None if any(unit.transition for unit in units) else self._present_items
        found = (unit for unit in units if present is None or unit.first in present)
        return {unit.first: unit for unit in found if unit.first not in self._own_results}

    def _of_records(self, work_key: str) -> Offer | None:
        """Those of the newest build that has anything to add, and of all that differ from us only as it does."""
        records, newest, found = dict[str, Work](), None, dict[bytes, Unit]()
        for build, record, verdict in self._judged(work_key):
            if (work_key == self._work_key and not verdict.changed) or not (units := self._wanted(record.units)):
                continue
            newest = newest or verdict
            if verdict.differences <= newest.differences:
                batch = self._recipe.batch
                placed = earlier.in_full_batches(record.units, batch) if batch else record.units
                records[build], found = replace(record, units=placed, shared=verdict.inputs), units | found
        if newest is None:
            return None
        count, seconds = sum(unit.items for unit in found.values()), sum(unit.seconds for unit in found.values())
        offer = Offer(self._token(work_key, newest), count, seconds, records)
        has_state = any(unit.transition for unit in found.values())
        if (has_state or self._fingerprint.plan) and (whole := self._of_a_version(self._homes_of(records))):
            offer.version, offer.inputs = whole.version, whole.inputs
        return offer

    def _of_a_version(self, homes: list[str]) -> Offer | None:
        versions = [version for version in map(self._open, homes) if version and self._has_same_items(version)]
        for version in sorted(versions, key=self._distance)[:_TRIED]:
            manifest = version.manifest
            if (verdict := earlier.judge(manifest.inputs, set(manifest.outputs), self._inspector)) is None:
                continue
            if original(manifest.identity.key) == original(self._fingerprint.key) and not verdict.changed:
                return None  # Only a blind spot keeps it from being replayed.
            index = self._store.list(version.home).get(layout.INDEX)
            seconds = 0.0 if index is None else index.mtime - layout.created(version.id)
            token = self._token(manifest.identity.key, verdict)
            return Offer(token, manifest.spans.count, seconds, version=version, inputs=verdict.inputs)
        return None

    def _distance(self, version: Version) -> tuple[bool, int]:
        old, new = version.manifest.identity, self._fingerprint.identity
        return old.arguments != new.arguments, len(differences.part_changes(old.parts, new.parts))

    def _has_same_items(self, version: Version) -> bool:
        fingerprint, manifest = self._fingerprint, version.manifest
        if manifest.failures and not self._recipe.skips:
            return False
        if self._is_quick and manifest.identity.arguments != fingerprint.identity.arguments:
            return False
        if self._recipe.preprocess is None:
            return manifest.identity.collection == fingerprint.identity.collection and not self._has_other_data(version)
        if self._reads_other_data(version):
            return False
        parts = {
            label: digest for label, digest in fingerprint.source.parts.items() if not label.startswith("package ")
        }
        if (plan := fingerprint.plan) is not None and plan.indexes is not None:
            del parts[LENGTH]  # Not every release has stored it.
            if len(plan.indexes) != manifest.spans.count + len(manifest.failures) or self._has_other_data(version):
                return False
        return all(manifest.identity.parts.get(label) == digest for label, digest in parts.items())

    def _of_progress(self) -> Offer | None:
        keys = filter(layout.is_key, catalog.folders(self._store, layout.WORK))
        builds = [(*pair, key) for key in keys for pair in earlier.files_by_build(self._store, key, "state").items()]
        for build, paths, key in sorted(builds, reverse=True)[:_TRIED]:
            record = earlier.joined(self._store, paths)
            verdict = earlier.judge(record.shared, set(record.outputs), self._inspector) if record.units else None
            if verdict is None:
                continue
            if key == self._work_key and not verdict.changed:
                return None
            entry = self._store.list(layout.work_folder(key)).get(paths[0].rpartition("/")[2])
            seconds = 0.0 if entry is None else entry.mtime - layout.created(build)
            return Offer(
                self._token(key, verdict), record.units[0].items, seconds, progress=record, inputs=verdict.inputs
            )
        return None
