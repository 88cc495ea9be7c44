"""`ls`, `show` and `head`."""

import argparse
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from snapshot.checkpoint.files import read_checkpoint
from snapshot.checkpoint.state.flatten import GRAPH_KEY
from snapshot.checkpoint.state.saved import Saved, data_of, read_tree
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.cli import units
from snapshot.cli.inventory import Build, Inventory, block_sizes, survey
from snapshot.cli.output import Report, as_json, table
from snapshot.dataset import load
from snapshot.errors import NotFoundError, UsageError
from snapshot.formats import inputs as kinds
from snapshot.formats.values.classes import Resolver
from snapshot.readers import catalog, summary
from snapshot.readers.blocks import BlockReader
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.storage.local_cache import LocalCache
from snapshot.storage.locations import open_store

_INPUT_KINDS = {
    kinds.FILE: "file",
    kinds.FOLDER: "listed folder",
    kinds.TREE: "named folder",
    kinds.GLOB: "glob",
    kinds.ENVIRONMENT: "environment variable",
    kinds.URL: "URL",
    kinds.ENTRY: "tested path",
    kinds.STATUS: "size of a file",
    kinds.SURROUNDING: "surrounding",
    kinds.MEMO: "memory",
    kinds.BLIND_SPOT: "blind spot",
    kinds.UNCHECKED: "never replayed",
    kinds.GUESS: "guessed path",
    kinds.FACT: "setting",
    kinds.IMPORT: "imported module",
    kinds.CODE: "code",
    kinds.PACKAGE: "package",
    kinds.LIBRARY_VALUES: "values of a library",
    kinds.RESULT: "cached result",
    kinds.SIDE_EFFECT: "changed value",
}
_SHOWN_INPUTS = 20


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _facts(inventory: Inventory, build: Build, state: str, now: float) -> dict[str, Any]:
    return {
        "name": inventory.name,
        "key": build.key,
        "version": build.id,
        "state": state,
        "pinned": build.is_pinned,
        "elements": build.version and build.version.manifest.spans.count,
        "size": sum(inventory.sizes.get(path, 0) for path in build.shards.union(build.files)),
        "ratio": build.version and block_sizes(build.version)[1],
        "created": _moment(build.created),
        "age": max(now - build.created, 0),
        "last_use": _moment(build.last_use),
        "path": inventory.store.where(build.home),
    }


def ls(arguments: argparse.Namespace) -> Report:
    now, found, rows, total = time.time(), [], [], 0
    store = open_store(arguments.path, arguments.storage_options)
    for inventory, builds in survey(store) if arguments.was_given or store.list() else ():
        in_use = {shard for build in inventory.builds for shard in build.shards}
        if arguments.name not in (None, inventory.name):
            continue
        total += inventory.size_of(builds)
        for build in builds:
            state = inventory.state(build, in_use)
            if state == "shared" or (state == "orphaned" and not build.files):
                continue
            found.append(facts := _facts(inventory, build, state, now))
            count, ratio = facts["elements"], facts["ratio"]
            sizes = count and f"{count:,}", units.show_size(facts["size"]), ratio and f"{ratio:.1f}x"
            ages = units.show_age(now - build.created), units.show_age(now - build.last_use) + " ago"
            shown_state = f"{state}, pinned" if build.is_pinned else state
            rows.append((inventory.name, build.key[:8], shown_state, *sizes, *ages, facts["path"]))
    head = "NAME", "KEY", "STATE", "ELEMENTS", "SIZE", "RATIO", "AGE", "LAST USE", "PATH"
    if not rows:
        return Report(found, [f"No snapshots in {store.where()}."])
    return Report(found, [*table(head, rows, range(3, 8)), "", _total(total)])


def _total(stored: int) -> str:
    """The sizes of versions count a shared shard several times, and no records."""
    cache = LocalCache.chosen(None, None)
    if cache is None or not (copied := sum(copy.filled for copy in cache.copies())):
        return f"Total on disk: {units.show_size(stored)}"
    return (
        f"Total on disk: {units.show_size(stored + copied)}. That is {units.show_size(stored)} here, and "
        f"{units.show_size(copied)} in the local copy at {cache.folder}, which serves all roots."
    )


def _version(path: str, arguments: argparse.Namespace) -> Version:
    return catalog.locate(path, arguments.name, arguments.storage_options)


def _inputs_of(version: Version) -> list[dict[str, Any]]:
    """Files first, and each once: the source and `preprocess` may both have read it."""
    found: dict[tuple[int, str], dict[str, Any]] = {}
    for item in sorted(version.manifest.shown_inputs, key=lambda item: item.kind):
        path = item.path.partition(" #")[0] if item.kind == kinds.LIBRARY_VALUES else item.path
        size = item.size if item.kind == kinds.FILE and item.size >= 0 else None
        found.setdefault((item.kind, path), {"kind": _INPUT_KINDS[item.kind], "path": path, "size": size})
    return list(found.values())


def show(arguments: argparse.Namespace) -> Report:
    try:
        version = _version(arguments.path, arguments)
    except NotFoundError as absent:
        try:
            return _show_checkpoint(read_checkpoint(arguments.path, storage_options=arguments.storage_options))
        except NotFoundError:
            raise NotFoundError(f"There is no checkpoint there either. {absent}") from None
    manifest, spans = version.manifest, version.manifest.spans
    size, ratio = block_sizes(version)
    columns = summary.column_types(BlockReader(version.store).columns(spans[0])) if len(spans) else {}
    inputs = _inputs_of(version)
    facts = {
        "name": version.name,
        "key": manifest.identity.key,
        "path": version.store.where(version.home),
        "created": _moment(layout.created(version.id)),
        "elements": spans.count,
        "size": size,
        "ratio": ratio,
        "shards": len(spans.shards),
    }
    structures, parts = summary.structures(spans), manifest.identity.parts
    lines = table(
        (), [*(facts | {"size": units.show_size(size)}).items(), *(("structure", text) for text in structures)]
    )
    lines += ["", "Columns, with the shapes of the first block:", *table((), columns.items(), indent="  ")]
    lines += [
        "",
        f"Inputs: {len(inputs)}",
        *table((), [tuple(item.values())[:2] for item in inputs[:_SHOWN_INPUTS]], indent="  "),
    ]
    lines += ["  ... (--json lists all)"] * (len(inputs) > _SHOWN_INPUTS)
    failures = [failure._asdict() for failure in manifest.failures]
    if failures:
        lines += ["", f"Skipped items: {len(failures)}", *table((), manifest.failures[:_SHOWN_INPUTS], indent="  ")]
        lines += ["  ... (--json lists all)"] * (len(failures) > _SHOWN_INPUTS)
    lines += ["", "The key is made of:", *table((), parts.items(), indent="  ")]
    details = {"structures": structures, "columns": columns, "inputs": inputs, "failures": failures, "parts": parts}
    return Report(facts | details, lines)


def _show_checkpoint(checkpoint: Checkpoint) -> Report:
    def describe(key: str) -> dict[str, Any]:
        dtype, shape = checkpoint.spec(key)
        return {"dtype": "string" if str(dtype) == "object" else str(dtype), "shape": list(shape)}

    tensors, seen = {key: describe(key) for key in checkpoint}, set()

    def outline(saved: Saved) -> Any:
        if saved.children is None:
            return summary.brief(saved.make()) if saved.key is None else "{dtype}{shape}".format(**tensors[saved.key])
        if id(saved) in seen:
            return "(shown above)"
        seen.add(id(saved))
        return {str(key): outline(child) for key, child in saved.children.items()}

    def indented(node: Any, depth: int) -> Iterator[tuple[str, str]]:
        for name, child in node.items() if isinstance(node, dict) else [("(root)", node)]:
            yield "  " * depth + name, "" if isinstance(child, dict) else child
            yield from indented(child, depth + 1) if isinstance(child, dict) else ()

    tree = outline(read_tree(checkpoint, Resolver()).root) if GRAPH_KEY in checkpoint else None
    lines = [f"V{checkpoint.version} checkpoint at {checkpoint.prefix}", ""]
    if data := data_of(checkpoint):
        rows = [
            (each["entry"], each["name"], each["key"] and each["key"][:8], each["elements"], each["path"])
            for each in data
        ]
        lines += ["Trained on:", *table(("ENTRY", "NAME", "KEY", "ELEMENTS", "PATH"), rows, [3], indent="  "), ""]
    lines += table(("TENSOR", "DTYPE", "SHAPE"), [(key, *facts.values()) for key, facts in tensors.items()])
    lines += [] if tree is None else ["", "Object tree:", *table((), indented(tree, 1))]
    facts = {"prefix": checkpoint.prefix, "version": checkpoint.version, "data": data, "tensors": tensors, "tree": tree}
    return Report(facts, lines)


def head(arguments: argparse.Namespace) -> Report:
    options = arguments.storage_options
    dataset = load(
        arguments.path,
        name=arguments.name,
        allow_pickle=arguments.allow_pickle,
        storage_options=options,
        local_cache=False,
    )
    indexes = [index for group in arguments.indexes or () for index in group]
    if wrong := [index for index in indexes if not -len(dataset) <= index < len(dataset)]:
        raise UsageError(f"There is no element {wrong[0]}. The snapshot has {len(dataset):,}, numbered from 0.")
    dataset = dataset.select(indexes or slice(arguments.count))
    if arguments.columns:
        dataset = dataset.select_columns([name for group in arguments.columns for name in group.split(",")])
    elements = list(dataset)
    return Report(as_json(elements) if arguments.json else None, map(summary.brief, elements))
