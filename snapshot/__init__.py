"""Preprocess once, replay fast, never get stale data, and resume at the very next batch."""

import importlib
from typing import TYPE_CHECKING, Any

from snapshot import errors

if TYPE_CHECKING:
    from snapshot.checkpoint.files import TensorSlice, read_checkpoint, write_checkpoint
    from snapshot.checkpoint.merge import merge_checkpoints
    from snapshot.checkpoint.saver import Saver
    from snapshot.dataset import SnapshotDataset, load
    from snapshot.decorator import cached
    from snapshot.iterator.iterator import SnapshotIterator

__all__ = [
    "Saver",
    "SnapshotDataset",
    "SnapshotIterator",
    "TensorSlice",
    "cached",
    "errors",
    "load",
    "merge_checkpoints",
    "read_checkpoint",
    "write_checkpoint",
]

# Imported on first use, so that the command starts at once and a worker loads only what it runs.
_LATER = {
    "Saver": "checkpoint.saver",
    "SnapshotDataset": "dataset",
    "SnapshotIterator": "iterator.iterator",
    "cached": "decorator",
    "load": "dataset",
    "TensorSlice": "checkpoint.files",
    "merge_checkpoints": "checkpoint.merge",
    "read_checkpoint": "checkpoint.files",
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
