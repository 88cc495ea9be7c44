"""A `DataLoader` over a snapshot that resumes exactly, in your own loop and in trainers, and a collator for packs."""

from snapshot.integrations.torch.loader import SnapshotLoader
from snapshot.integrations.torch.packs import collate_packs

__all__ = ["SnapshotLoader", "collate_packs"]
