"""`gc` and `rm`.

Invariant: a shard goes only after every manifest and record that names it has gone or let go of it, and after a
second look has found no writer or new version that could have picked it up meanwhile. A writer takes its lease
before it reads any record, so it either shows in that look or never saw the shard.
"""

import argparse
import time
from dataclasses import replace

from snapshot._words import counted
from snapshot.cli import units
from snapshot.cli.inventory import Build, Inventory, shards_of, survey
from snapshot.cli.output import Report, table
from snapshot.errors import FormatVersionError, UsageError
from snapshot.readers import catalog
from snapshot.storage import layout, lease
from snapshot.storage.locations import open_store


class _Sweep:
    """Of one name's folder."""

    def __init__(self, inventory: Inventory, scope: list[Build]) -> None:
        self.inventory, self.scope = inventory, scope
        self.victims: dict[Build, str] = {}
        self._records = inventory.records()
        self._named = {path: shards_of(record) for path, record in self._records.items()}
        # A manifest that we cannot read may name any shard here.
        self.is_frozen = any(isinstance(build.problem, FormatVersionError) for build in inventory.builds)

    def condemn(self, build: Build, reason: str) -> None:
        if not build.is_live and not build.is_pinned and not self.is_frozen:
            self.victims.setdefault(build, reason)

    def _reachable_by_writers(self, inventory: Inventory) -> set[str]:
        # A writer may also look under keys that its process takes for the same pipeline, so any record counts.
        return {shard for shards in self._named.values() for shard in shards} if inventory.has_writer else set()

    def doomed(self) -> set[str]:
        if self.is_frozen:
            return set()
        inventory, kept = self.inventory, self._reachable_by_writers(self.inventory)
        released = {shard for build in self.victims for shard in build.shards}
        for build in inventory.builds:
            is_held_back = (build.problem or build.is_pinned) and not build.version and build not in self.victims
            if build.is_live or is_held_back:
                kept.update(build.files, build.work)
            if build in self.victims:
                continue
            kept.update(build.shards)
            if build.version is not None:
                kept.update(path for path in build.files if ".arrows" not in path and not path.endswith(".tmp"))
            else:  # Work that could still be resumed.
                kept.update(shard for path in build.work for shard in self._named.get(path, set()) - released)
        gone = {path for build in self.victims for path in build.work}
        for path, shards in self._named.items():
            if not kept.isdisjoint(shards) or (not shards and path not in gone and path not in inventory.strays):
                kept.add(path)
        in_scope = {path for build in self.scope for path in (*build.files, *build.work)} | released
        if len(self.scope) == len(inventory.builds):
            in_scope.update(inventory.strays)
        in_scope.update(path for path, shards in self._named.items() if not shards.isdisjoint(released))
        return in_scope.intersection(inventory.sizes) - kept

    def size_left(self) -> int:
        """Of the builds in scope."""
        paths = {path for build in self.scope for path in (*build.files, *build.work, *build.shards)}
        return sum(self.inventory.sizes.get(path, 0) for path in paths - self.doomed())

    def _withdraw(self, build: Build) -> None:
        """Removes a manifest. Its data without its index is damage, except beside a lease, as after a crash.

        A manifest does not name the folder of its build's lease. That is its key, or one with records that it used.
        """
        store = self.inventory.store
        folders = {path.rpartition("/")[0] for path in build.work or self._records}
        leases = [f"{folder}/{build.id}.lease" for folder in {f"{layout.WORK}/{build.key}", *folders}]
        for path in leases:
            store.write(path, [lease.ENDED])
        for path in (f"{build.home}/{layout.INDEX}", f"{build.home}/{layout.DATA}", *leases):
            store.remove(path)

    def carry_out(self, doomed: set[str]) -> set[str]:
        """Returns what was removed."""
        store, before = self.inventory.store, self.inventory
        shards = {path for path in doomed if ".arrows" in path}
        for build in before.builds:
            if f"{build.home}/{layout.INDEX}" in doomed:
                self._withdraw(build)
        for path in sorted(doomed - shards, key=lambda path: path.endswith(".lease")):  # Leases outlast manifests.
            store.remove(path)
        for path, record in self._records.items():
            if path not in doomed and not self._named[path].isdisjoint(shards):
                whole = [unit for unit in record.units if all(span.shard.path not in shards for span in unit.spans)]
                store.write(path, [replace(record, units=whole).to_bytes()])
        now = Inventory(before.name, store) if shards else before
        spared = shards & self._in_use(now) if shards else set()
        for path in shards - spared:
            store.remove(path)
        self._remove_empty_folders(now)
        return doomed - spared

    def _in_use(self, now: Inventory) -> set[str]:
        """Another process may have begun to use a shard since the plan was made."""
        shards = self._reachable_by_writers(now)
        shards.update(shard for build in now.builds for shard in build.shards)
        known = {build.home for build in self.inventory.builds if not build.is_live}
        if any(build.home not in known for build in now.builds):
            for path, record in now.records().items():
                if path not in self._records:
                    shards.update(shards_of(record))
        return shards

    def _remove_empty_folders(self, now: Inventory) -> None:
        folders = [build.home for build in self.inventory.builds if not build.is_live]
        if not now.has_writer:
            for parent in ("", f"{layout.WORK}/"):
                folders += [parent + key for key in catalog.folders(now.store, parent) if layout.is_key(key)]
            folders += [layout.WORK, ""]
        for folder in folders:
            now.store.remove_dir(folder)


def _sweeps(path: str, arguments: argparse.Namespace) -> list[_Sweep]:
    found = survey(open_store(path, arguments.storage_options))
    return [_Sweep(inventory, builds) for inventory, builds in found if arguments.name in (None, inventory.name)]


def gc(arguments: argparse.Namespace) -> Report:
    sweeps, now = _sweeps(arguments.path, arguments), time.time()
    for sweep in sweeps:
        finished = {build.version: build for build in sweep.scope if build.version is not None}
        for lineage in catalog.lineages(list(finished)) if arguments.keep_last is not None else ():
            whole = 0  # A damaged version must not take the place of one that can be replayed.
            for build in (finished[version] for version in catalog.by_last_use(lineage)):
                if whole >= arguments.keep_last:
                    sweep.condemn(build, f"not among the last {arguments.keep_last}")
                whole += sweep.inventory.is_whole(build)
        for build in sweep.scope if arguments.older_than is not None else ():
            if now - build.last_use >= arguments.older_than:
                sweep.condemn(build, f"unused for {units.show_age(now - build.last_use)}")
    if arguments.max_size is not None:
        sizes = {sweep: sweep.size_left() for sweep in sweeps}
        candidates = [(build, sweep) for sweep in sweeps for build in sweep.scope if build.version or build.problem]
        for build, sweep in sorted(candidates, key=lambda pair: (pair[0].last_use, pair[0].id)):
            if sum(sizes.values()) > arguments.max_size:
                sweep.condemn(build, f"over {units.show_size(arguments.max_size)}")
                sizes[sweep] = sweep.size_left()
    return _finish(sweeps, arguments.dry_run, [])


def rm(arguments: argparse.Namespace) -> Report:
    merged: dict[str, _Sweep] = {}
    for path in arguments.paths:
        sweeps, root = _sweeps(path, arguments), open_store(path, arguments.storage_options).root
        if not sweeps:
            raise UsageError(f"There is no snapshot at {path}. Nothing was removed.")
        if not (arguments.all or arguments.name) and not root.startswith(sweeps[0].inventory.store.root):
            raise UsageError(f"{path} is a whole root. Pass the folder of a name or a version, --name, or --all.")
        for found in sweeps:
            sweep = merged.setdefault(found.inventory.store.root, found)
            homes = {build.home for build in (*sweep.scope, *found.scope)}
            sweep.scope = [build for build in sweep.inventory.builds if build.home in homes]
    for sweep in merged.values():
        for build in sweep.scope:
            if build.is_pinned:
                where = sweep.inventory.store.where(build.home)
                raise UsageError(f"{where} is pinned. Run `snapshot unpin` on it first. Nothing was removed.")
            sweep.condemn(build, "on request")
    left = [s.inventory.store.where(build.home) for s in merged.values() for build in s.scope if build not in s.victims]
    return _finish(list(merged.values()), arguments.dry_run, left)


def _finish(sweeps: list[_Sweep], dry_run: bool, left: list[str]) -> Report:
    removed, freed, files = [], 0, 0
    for sweep in sweeps:
        inventory, doomed = sweep.inventory, sweep.doomed()
        doomed = doomed if dry_run or sweep.is_frozen else sweep.carry_out(doomed)
        freed, files = freed + sum(inventory.sizes[path] for path in doomed), files + len(doomed)
        for build in inventory.builds:
            own = doomed.intersection(build.files)
            if own or (build in sweep.victims and not doomed.isdisjoint(build.work)):
                reason, size = sweep.victims.get(build, "orphaned files"), sum(inventory.sizes[path] for path in own)
                removed.append(
                    {"name": inventory.name, "path": inventory.store.where(build.home), "size": size, "reason": reason}
                )
    lines = table((), [(units.show_size(r["size"]), r["reason"], r["path"]) for r in removed], [0])  # type: ignore[arg-type]
    lines += [f"Left alone, being written or beside a snapshot of a newer format: {path}" for path in left]
    lines.append(f"{'Would free' if dry_run else 'Freed'} {units.show_size(freed)} in {counted(files, 'file')}.")
    return Report({"dry_run": dry_run, "freed": freed, "removed": removed, "left": left}, lines, bool(left))
