"""A `DataLoader` over a snapshot that resumes exactly, in your own loop and in trainers."""

from snapshot.integrations.torch.loader import SnapshotLoader

__all__ = ["SnapshotLoader"]
