"""`pin` and `unpin`."""

import argparse
from typing import Any

from snapshot.checkpoint.files import read_checkpoint
from snapshot.checkpoint.state.saved import data_of
from snapshot.cli.output import Report
from snapshot.errors import NotFoundError, UsageError
from snapshot.readers import catalog
from snapshot.storage import layout
from snapshot.storage.base import Store, failing_as, redact
from snapshot.storage.locations import open_store


def _trained_on(path: str, options: dict[str, Any] | None) -> catalog.Version:
    try:
        return catalog.locate(path, None, options)
    except NotFoundError:
        raise NotFoundError(
            f"The checkpoint was trained on {redact(path)}, which is gone. If the cache has moved, find that version "
            "with `snapshot ls` and pass its path."
        ) from None


def _folders(arguments: argparse.Namespace) -> list[Store]:
    """Of the version at the path, or of those that the checkpoint there was trained on."""
    path, options = arguments.path, arguments.storage_options
    if (store := open_store(path, options)).exists(layout.PINNED):  # Its manifest may be damaged.
        return [store]
    try:
        versions = [catalog.locate(path, arguments.name, options)]
    except NotFoundError:
        try:
            data = data_of(read_checkpoint(path, storage_options=options))
        except NotFoundError:
            raise NotFoundError(
                f"{redact(path)} is neither a finished snapshot nor a checkpoint of a Saver. Pass a path from "
                "`snapshot ls`. The checkpoints of other trainers do not name their data."
            ) from None
        if not data or not all(facts["version"] for facts in data):
            raise UsageError(
                f"The checkpoint at {redact(path)} names no finished snapshot. Pass a path from `snapshot ls`."
            ) from None
        versions = [_trained_on(facts["path"], options) for facts in data]
    return [version.store.at(version.home) for version in versions]


def pin(arguments: argparse.Namespace) -> Report:
    for folder in (folders := _folders(arguments)):
        with failing_as(f"Cannot pin {folder.where()}"):
            folder.write(layout.PINNED, [b""])
    paths = [folder.where() for folder in folders]
    return Report({"pinned": paths}, [f"Pinned {path}" for path in paths])


def unpin(arguments: argparse.Namespace) -> Report:
    paths, lines = [], []
    for folder in _folders(arguments):
        if folder.exists(layout.PINNED):
            with failing_as(f"Cannot unpin {folder.where()}"):
                folder.remove(layout.PINNED)
            paths.append(folder.where())
            lines.append(f"Unpinned {folder.where()}")
        else:
            lines.append(f"{folder.where()} is not pinned. `snapshot ls` shows the versions that are.")
    return Report({"unpinned": paths}, lines)
