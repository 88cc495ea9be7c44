"""`gc` and `rm`.

Invariant: a shard goes only after every manifest and record that names it has gone or let go of it, and after a
second look has found no writer or new version that could have picked it up meanwhile. A writer takes its lease
before it reads any record, so it either shows in that look or never saw the shard.
"""

import argparse
import time
from dataclasses import replace

from snapshot.cli import units
from snapshot.cli.inventory import Inventory, Run, shards_of, survey
from snapshot.cli.output import Report, table
from snapshot.errors import FormatVersionError, UsageError
from snapshot.readers import catalog
from snapshot.storage import layout, lease
from snapshot.storage.locations import open_store


class _Sweep:
    """Of one name's folder."""

    def __init__(self, inventory: Inventory, scope: list[Run]) -> None:
        self.inventory, self.scope = inventory, scope
        self.victims: dict[Run, str] = {}
        self._records = inventory.records()
        self._named = {path: shards_of(record) for path, record in self._records.items()}
        # A manifest that we cannot read may name any shard here.
        self.is_frozen = any(isinstance(run.problem, FormatVersionError) for run in inventory.runs)

    def condemn(self, run: Run, reason: str) -> None:
        if not run.is_live and not self.is_frozen:
            self.victims.setdefault(run, reason)

    def _reachable_by_writers(self, inventory: Inventory) -> set[str]:
        # A writer may also look under keys that its process takes for the same pipeline, so any record counts.
        return {shard for shards in self._named.values() for shard in shards} if inventory.has_writer else set()

    def doomed(self) -> set[str]:
        if self.is_frozen:
            return set()
        inventory, kept = self.inventory, self._reachable_by_writers(self.inventory)
        released = {shard for run in self.victims for shard in run.shards}
        for run in inventory.runs:
            if run.is_live or (run.problem and run not in self.victims):
                kept.update(run.files, run.work)
            if run in self.victims:
                continue
            kept.update(run.shards)
            if run.version is not None:
                kept.update(path for path in run.files if ".arrows" not in path and not path.endswith(".tmp"))
            else:  # Work that could still be resumed.
                kept.update(shard for path in run.work for shard in self._named.get(path, set()) - released)
        gone = {path for run in self.victims for path in run.work}
        for path, shards in self._named.items():
            if not kept.isdisjoint(shards) or (not shards and path not in gone and path not in inventory.strays):
                kept.add(path)
        in_scope = {path for run in self.scope for path in (*run.files, *run.work)} | released
        if len(self.scope) == len(inventory.runs):
            in_scope.update(inventory.strays)
        in_scope.update(path for path, shards in self._named.items() if not shards.isdisjoint(released))
        return in_scope.intersection(inventory.sizes) - kept

    def size_left(self) -> int:
        """Of the runs in scope."""
        paths = {path for run in self.scope for path in (*run.files, *run.work, *run.shards)}
        return sum(self.inventory.sizes.get(path, 0) for path in paths - self.doomed())

    def _withdraw(self, run: Run) -> None:
        """Removes a manifest. Its data without its index is damage, except beside a lease: then it is a crashed run's.

        A manifest does not name the folder of its run's lease. That is its key, or one with records that it used.
        """
        store = self.inventory.store
        folders = {path.rpartition("/")[0] for path in run.work or self._records}
        leases = [f"{folder}/{run.id}.lease" for folder in {f"{layout.WORK}/{run.key}", *folders}]
        for path in leases:
            store.write(path, [lease.LOCKED])  # Nobody holds the lock, so its owner counts as gone.
        for path in (f"{run.home}/{layout.INDEX}", f"{run.home}/{layout.DATA}", *leases):
            store.remove(path)

    def carry_out(self, doomed: set[str]) -> set[str]:
        """Returns what was removed."""
        store, before = self.inventory.store, self.inventory
        shards = {path for path in doomed if ".arrows" in path}
        for run in before.runs:
            if f"{run.home}/{layout.INDEX}" in doomed:
                self._withdraw(run)
        for path in sorted(doomed - shards, key=lambda path: path.endswith(".lease")):  # Leases outlast manifests.
            store.remove(path)
        for path, record in self._records.items():
            if path not in doomed and not self._named[path].isdisjoint(shards):
                whole = [unit for unit in record.units if all(span.shard.path not in shards for span in unit.spans)]
                store.write(path, [replace(record, units=whole).to_bytes()])
        now = Inventory(before.name, store) if shards else before
        spared = self._reachable_by_writers(now)
        known = {run.home for run in before.runs if not run.is_live}
        spared.update(shard for run in now.runs for shard in run.shards)
        if shards and any(run.home not in known for run in now.runs):
            spared.update(
                shard
                for path, record in now.records().items()
                if path not in self._records
                for shard in shards_of(record)
            )
        for path in shards - spared:
            store.remove(path)
        folders = [run.home for run in before.runs if not run.is_live]
        if not now.has_writer:
            for parent in ("", f"{layout.WORK}/"):
                folders += [parent + key for key in catalog.folders(store, parent) if layout.is_key(key)]
            folders += [layout.WORK, ""]
        for folder in folders:
            store.remove_dir(folder)
        return doomed - (shards & spared)


def _sweeps(path: str, arguments: argparse.Namespace) -> list[_Sweep]:
    found = survey(open_store(path, arguments.storage_options))
    return [_Sweep(inventory, runs) for inventory, runs in found if arguments.name in (None, inventory.name)]


def gc(arguments: argparse.Namespace) -> Report:
    sweeps, now = _sweeps(arguments.path, arguments), time.time()
    for sweep in sweeps:
        finished = {run.version: run for run in sweep.scope if run.version is not None}
        for lineage in catalog.lineages(list(finished)) if arguments.keep_last is not None else ():
            whole = 0  # A damaged version must not take the place of one that can be replayed.
            for run in (finished[version] for version in lineage):
                if whole >= arguments.keep_last:
                    sweep.condemn(run, f"not among the last {arguments.keep_last}")
                whole += sweep.inventory.is_whole(run)
        for run in sweep.scope if arguments.older_than is not None else ():
            if now - run.last_use >= arguments.older_than:
                sweep.condemn(run, f"unused for {units.show_age(now - run.last_use)}")
    if arguments.max_size is not None:
        sizes = {sweep: sweep.size_left() for sweep in sweeps}
        candidates = [(run, sweep) for sweep in sweeps for run in sweep.scope if run.version or run.problem]
        for run, sweep in sorted(candidates, key=lambda pair: (pair[0].last_use, pair[0].id)):
            if sum(sizes.values()) > arguments.max_size:
                sweep.condemn(run, f"over {units.show_size(arguments.max_size)}")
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
            homes = {run.home for run in (*sweep.scope, *found.scope)}
            sweep.scope = [run for run in sweep.inventory.runs if run.home in homes]
    for sweep in merged.values():
        for run in sweep.scope:
            sweep.condemn(run, "on request")
    left = [s.inventory.store.where(run.home) for s in merged.values() for run in s.scope if run not in s.victims]
    return _finish(list(merged.values()), arguments.dry_run, left)


def _finish(sweeps: list[_Sweep], dry_run: bool, left: list[str]) -> Report:
    removed, freed, files = [], 0, 0
    for sweep in sweeps:
        inventory, doomed = sweep.inventory, sweep.doomed()
        doomed = doomed if dry_run or sweep.is_frozen else sweep.carry_out(doomed)
        freed, files = freed + sum(inventory.sizes[path] for path in doomed), files + len(doomed)
        for run in inventory.runs:
            own = doomed.intersection(run.files)
            if own or (run in sweep.victims and not doomed.isdisjoint(run.work)):
                reason, size = sweep.victims.get(run, "orphaned files"), sum(inventory.sizes[path] for path in own)
                removed.append(
                    {"name": inventory.name, "path": inventory.store.where(run.home), "size": size, "reason": reason}
                )
    lines = table((), [(units.show_size(r["size"]), r["reason"], r["path"]) for r in removed], [0])  # type: ignore[arg-type]
    lines += [f"Left alone, being written or beside a snapshot of a newer format: {path}" for path in left]
    lines.append(f"{'Would free' if dry_run else 'Freed'} {units.show_size(freed)} in {files} files.")
    return Report({"dry_run": dry_run, "freed": freed, "removed": removed, "left": left}, lines, bool(left))
