"""Small files beside a version's manifest. Each holds one array, and the version is whole without it."""

import posixpath
from contextlib import suppress

import numpy as np

from snapshot.errors import SnapshotError
from snapshot.formats import manifest
from snapshot.formats.wire import Array
from snapshot.storage import layout
from snapshot.storage.base import Store


def write(store: Store, home: str, file: str, name: str, values: Array) -> None:
    """Does nothing where the store takes no writes."""
    version = np.array(posixpath.basename(home).encode(), object)
    data = manifest.pack_file({"version": version, name: values})
    with suppress(OSError):
        store.write(f"{home}/{file}", [data], durable=False)


def read(store: Store, home: str, file: str, name: str) -> Array | None:
    """None if it is absent, damaged or another version's."""
    with suppress(OSError, SnapshotError, LookupError, ValueError):
        aside = manifest.unpack_file("", store.read(f"{home}/{file}", manifest.MAX_BYTES))
        if aside["version"].item() == posixpath.basename(home).encode():
            return aside[name]
    return None


def last_given(store: Store, home: str) -> float:
    """When the version was made, or else last replayed."""
    replayed = read(store, home, layout.REPLAYED, "time")
    return max(layout.created(posixpath.basename(home)), 0.0 if replayed is None else float(replayed))
