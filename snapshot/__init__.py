"""Preprocess once, replay fast, never get stale data, and resume at the very next batch."""

from snapshot import errors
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
