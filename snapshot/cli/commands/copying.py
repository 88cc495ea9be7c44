"""`copy`: one version into another root, with all its shards in its own folder."""

import argparse
import posixpath
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from snapshot import _threads
from snapshot._words import counted
from snapshot.cli import units
from snapshot.cli.inventory import Inventory, shards_of
from snapshot.cli.output import Report
from snapshot.errors import CorruptError, UsageError
from snapshot.formats.spans import Shard, Span, SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.readers import catalog, format1
from snapshot.readers.blocks import BlockReader
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.storage.base import Store, failing_as
from snapshot.storage.lease import Lease
from snapshot.storage.locations import open_store
from snapshot.writers.building import progress, publication

_PIECE_BYTES = 16 << 20
_THREADS = 4


def copy(arguments: argparse.Namespace) -> Report:
    options = arguments.storage_options
    version = catalog.locate(arguments.path, arguments.name, options)
    format1.convert(version, Resolver())
    is_in_a_root = "/" in version.home
    name = arguments.as_name or (version.name if is_in_a_root else layout.name_of(version.home))
    root_options = options if arguments.root_option is None else dict(arguments.root_option)
    store, key = open_store(arguments.root, root_options).at(layout.folder_of(name)), version.manifest.identity.key
    paths = layout.BuildPaths(version.id if is_in_a_root else layout.new_version(), key, key)
    if store.url(paths.home) == version.path:
        raise UsageError(f"{store.where(paths.home)} is in that root already. Name another one.")
    with failing_as(f"Cannot copy to {store.where()}"), closing(Lease(store, paths.lease)) as lease:
        job = _Copy(version, store, paths.home)
        copied = job.copy_shards(lease.renew)
        job.publish()
        if is_in_a_root:
            job.copy_records()
    count, where = version.manifest.spans.count, store.where(paths.home)
    line = f"Copied {counted(count, 'element')} to {where} ({units.show_size(copied)} transferred)"
    return Report({"path": where, "name": name, "elements": count, "transferred": copied}, [line])


class _Copy:
    def __init__(self, version: Version, store: Store, home: str) -> None:
        self._version, self._store, self._home = version, store, home
        self._blocks: dict[str, dict[int, Span]] = {}  # A span of each block that is used, by shard and offset.
        for span in version.manifest.spans:
            self._blocks.setdefault(span.shard.path, {})[span.offset] = span

    def _moved(self, shard: Shard) -> Shard:
        return shard._replace(path=f"{self._home}/{posixpath.basename(shard.path)}")

    def _moved_spans(self, spans: list[Span]) -> list[Span]:
        return [span._replace(shard=self._moved(span.shard)) for span in spans]

    def copy_shards(self, keep_alive: Callable[[], None]) -> int:
        """Returns the bytes that were transferred."""
        copied, shards = 0, list(self._blocks)
        with closing(progress.open_bar("Copying", len(shards), " shards", leave=False, disable=None)) as bar:
            for size in _threads.map_ahead(self._copy_shard, shards, _THREADS, _THREADS):
                copied += size
                keep_alive()
                bar.update()
        return copied

    def _copy_shard(self, path: str) -> int:
        """One that an earlier attempt has left is kept if it is sound."""
        source, spans = self._version.store, sorted(self._blocks[path].values())
        target = self._moved_spans(spans)
        with suppress(CorruptError):
            _verify(self._store, target)
            return 0
        try:
            size = source.size(path)
            pieces = (source.read_range(path, offset, _PIECE_BYTES) for offset in range(0, size, _PIECE_BYTES))
            self._store.write(target[0].shard.path, pieces)
            _verify(self._store, target)
        except (CorruptError, FileNotFoundError):
            _verify(source, spans)  # If the original is damaged, the error should name that.
            raise
        return size

    def publish(self) -> None:
        manifest = self._version.manifest
        spans = SpanTable([self._moved(shard) for shard in manifest.spans.shards], manifest.spans.columns)
        ancestors = [*manifest.ancestors, *self._blocks]  # They tell which versions are of one dataset.
        publication.publish(self._store, self._home, replace(manifest, spans=spans, ancestors=ancestors))

    def copy_records(self) -> None:
        """So that an edit there computes only the items concerned. A build's later records need its earlier ones."""
        records = Inventory(self._version.name, self._version.store).records()
        records = {path: record for path, record in records.items() if path.endswith(".work")}
        wanted = {path.partition(".")[0] for path, record in records.items() if shards_of(record) & self._blocks.keys()}
        for path, record in records.items():
            if path.partition(".")[0] in wanted and not record.is_of_format_1:
                whole = (unit for unit in record.units if all(span.shard.path in self._blocks for span in unit.spans))
                moved = [unit._replace(spans=self._moved_spans(unit.spans)) for unit in whole]
                self._store.write(path, [replace(record, units=moved).to_bytes()])


def _verify(store: Store, spans: list[Span]) -> None:
    reader = BlockReader(store)
    for run in reader.requests(spans):
        reader.fill(run)
