"""The end of a build: its manifest if it got that far, and else the removal of what nothing will ever name."""

from contextlib import closing, suppress

from snapshot.errors import warn
from snapshot.formats.inputs import UNCHECKED, UNTRUSTED, Input
from snapshot.formats.manifest import Manifest
from snapshot.formats.shard import Format
from snapshot.inputs.checking import streams
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.lease import Lease
from snapshot.writers.reuse.compaction import Compaction


def publish(store: Store, home: str, manifest: Manifest) -> Version:
    index, data = manifest.to_bundle(home)
    shards = {shard.path for shard in manifest.spans.shards}
    folders = {path.rpartition("/")[0] for path in shards}
    if gone := shards - {f"{folder}/{name}" for folder in folders for name in store.list(folder)}:
        raise OSError(f"{len(gone):,} of its shards were removed while it was being written, such as {min(gone)}")
    store.write(f"{home}/{layout.DATA}", [data])
    # Invariant: a visible index names only durable files. Readers trust it without a lock.
    store.write(f"{home}/{layout.INDEX}", [index])
    return Version(store, home, manifest)


def warn_of_edits(inputs: list[Input]) -> None:
    if reasons := [item.path for item in inputs if item.kind == UNCHECKED]:
        warn(f"This pass is not replayed, because {', and '.join(reasons[:3])}. {_remedy(reasons[0])}".strip())
    if edited := list({item.label: None for item in inputs if item.size == UNTRUSTED and item.kind != UNCHECKED}):
        warn(
            f"{', '.join(edited[:3])} changed while the snapshot was being written, or after a cache in memory "
            "had read it, so the next pass computes again. For the latter, restart the process. "
            "If it is no input, pass its path in ignore=[...]."
        )


def _remedy(reason: str) -> str:
    return "Save the data to a file, and read that." if reason.startswith(streams.READS) else ""


def tidy(store: Store, home: str, has_records: bool) -> None:
    """Shards stay if a manifest or a record names them."""
    files = store.list(home)
    if not has_records and layout.INDEX not in files:
        for name in files:
            store.remove(f"{home}/{name}")
        store.remove_dir(home)
        return
    # Half a manifest with no lease beside it would look like damage.
    for name in files.keys() & {layout.PROBE, *([] if layout.INDEX in files else [layout.DATA])}:
        store.remove(f"{home}/{name}")


def mended(version: Version, reader: ElementReader, paths: layout.BuildPaths, settings: Format) -> Version | None:
    """A compact copy of a scattered version, published beside it."""
    store, compaction = version.store, Compaction(reader, version.manifest, [paths.work_folder])
    with suppress(OSError), closing(Lease(store, paths.lease)):
        if (manifest := compaction.rewrite(paths.home, settings)) is not None:
            copy = publish(store, paths.home, manifest)
            compaction.redirect_records()
            return copy
        tidy(store, paths.home, has_records=False)
    return None
