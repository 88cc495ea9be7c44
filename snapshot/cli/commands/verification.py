"""`verify`."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from snapshot.checkpoint import state_file
from snapshot.checkpoint.files import read_checkpoint
from snapshot.checkpoint.saver import Saver
from snapshot.cli.inventory import block_sizes, survey
from snapshot.cli.output import Report
from snapshot.errors import CorruptError, FormatVersionError, NotFoundError, SnapshotError
from snapshot.readers import catalog
from snapshot.readers.blocks import BlockReader
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.locations import open_store
from snapshot.writers.building import progress


def _versions(store: Store, arguments: argparse.Namespace) -> tuple[list[Version], dict[str, list[str]]]:
    """Those that can be opened, and the problems of the others by path. Both are empty where there is no snapshot."""
    try:
        found = survey(store)
    except NotFoundError:
        found = []
    if not found and store.exists(layout.INDEX):
        return [catalog.locate(arguments.path, arguments.name, arguments.storage_options)], {}
    versions, problems = [], {}
    for inventory, builds in found:
        if arguments.name not in (None, inventory.name):
            continue
        for build in builds:
            if build.version:
                versions.append(build.version)
            if build.problem:
                problems[inventory.store.where(build.home)] = [str(build.problem)]
    if found and not versions and not problems:
        raise NotFoundError(f"There is no finished snapshot at {store.where()}. `snapshot ls` shows what is there.")
    return versions, problems


def _verify_checkpoints(store: Store, arguments: argparse.Namespace, bar: Any) -> dict[str, list[str]]:
    options, prefixes = arguments.storage_options, [arguments.path]
    if store.exists(state_file.NAME):
        prefixes = Saver(arguments.path, storage_options=options).checkpoints
    results: dict[str, list[str]] = {}
    for prefix in prefixes:
        problems = results[open_store(prefix, options).where()] = []
        with _noting(problems, NotFoundError if prefix != arguments.path else CorruptError):
            checkpoint = read_checkpoint(prefix, storage_options=options)
            for key in checkpoint:
                with _noting(problems):
                    bar.update(checkpoint._verify(key))
    return results


def verify(arguments: argparse.Namespace) -> Report:
    store = open_store(arguments.path, arguments.storage_options)
    versions, results = _versions(store, arguments)
    total = sum(block_sizes(version)[0] for version in versions) or None
    with closing(progress.open_bar("Verifying", total, "B", unit_scale=True, leave=False, disable=None)) as bar:
        if not versions and not results:
            results = _verify_checkpoints(store, arguments, bar)
        for version in versions:
            results[version.store.where(version.home)] = _verify_version(version, bar)
    lines = []
    for path, problems in results.items():
        lines.append(f"{'DAMAGED' if problems else 'ok'}  {path}")
        lines += [f"  {problem}" for problem in problems]
    data = [{"path": path, "ok": not problems, "problems": problems} for path, problems in results.items()]
    return Report(data, lines, any(results.values()))


@contextmanager
def _noting(problems: list[str], also: type[SnapshotError] = CorruptError) -> Iterator[None]:
    try:
        yield
    except (CorruptError, FormatVersionError, also) as error:
        problems.append(str(error))


def _verify_version(version: Version, bar: Any) -> list[str]:
    """The first damage in each shard."""
    reader, problems = BlockReader(version.store), list[str]()
    by_shard: dict[str, dict[int, Any]] = {}
    for span in version.manifest.spans:
        by_shard.setdefault(span.shard.path, {})[span.offset] = span
    for spans in by_shard.values():
        with _noting(problems):
            for span, _ in reader.stream(sorted(spans.values())):
                bar.update(span.size)
    return problems
