"""Preprocess once, replay until something changes, and resume at the very next batch."""

import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from snapshot import errors

if TYPE_CHECKING:
    from snapshot.checkpoint.files import TensorSlice, read_checkpoint, write_checkpoint
    from snapshot.checkpoint.merge import merge_checkpoints
    from snapshot.checkpoint.saver import Saver
    from snapshot.combining import concat, mix
    from snapshot.dataset import SnapshotDataset, load
    from snapshot.decorator import cached
    from snapshot.iterator.iterator import SnapshotIterator
    from snapshot.keys.walk.described import fingerprint_as
    from snapshot.sources.records import records

__all__ = [
    "Saver",
    "SnapshotDataset",
    "SnapshotIterator",
    "TensorSlice",
    "cached",
    "concat",
    "errors",
    "fingerprint_as",
    "load",
    "merge_checkpoints",
    "mix",
    "read_checkpoint",
    "records",
    "write_checkpoint",
]

# Imported on first use.
_LATER = {
    "Saver": "checkpoint.saver",
    "SnapshotDataset": "dataset",
    "SnapshotIterator": "iterator.iterator",
    "cached": "decorator",
    "concat": "combining",
    "fingerprint_as": "keys.walk.described",
    "mix": "combining",
    "load": "dataset",
    "TensorSlice": "checkpoint.files",
    "merge_checkpoints": "checkpoint.merge",
    "read_checkpoint": "checkpoint.files",
    "records": "sources.records",
    "write_checkpoint": "checkpoint.files",
    "integrations": "integrations",
}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'snapshot' has no attribute {name!r}")
    module = importlib.import_module(f"snapshot.{_LATER[name]}")
    globals()[name] = module if name == "integrations" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _load_replay() -> None:
    """Loads now all that a replay needs, so that a dataset opens at once. Imports make no garbage worth a search."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        __getattr__("cached")
    finally:
        if was_enabled:
            gc.enable()


if os.path.basename(sys.argv[0] if sys.argv else "") != "snapshot":  # The command loads only what it runs.
    _load_replay()
