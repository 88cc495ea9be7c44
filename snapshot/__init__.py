"""Preprocess once, replay fast, never get stale data, and resume at the very next batch."""

from snapshot import errors
from snapshot.dataset import SnapshotDataset, load
from snapshot.decorator import cached
from snapshot.iterator.iterator import SnapshotIterator

__all__ = [
    "SnapshotDataset",
    "SnapshotIterator",
    "cached",
    "errors",
    "load",
]
