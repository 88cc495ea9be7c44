"""Everything that the library raises on purpose is a `SnapshotError`; every warning is a `SnapshotWarning`."""

import os
import sys
import warnings

__all__ = [
    "CheckpointError",
    "CorruptError",
    "FingerprintError",
    "FormatVersionError",
    "NotFoundError",
    "SnapshotError",
    "SnapshotWarning",
    "StateError",
    "StorageError",
    "UnsupportedValueError",
    "UsageError",
]


class SnapshotError(Exception):
    """The base of the family."""


class UsageError(SnapshotError, ValueError):
    """An option or a request makes no sense."""


class UnsupportedValueError(SnapshotError, TypeError):
    """A value cannot be stored exactly, or is past a limit."""


class FingerprintError(SnapshotError):
    """The pipeline holds something that no key can describe."""


class NotFoundError(SnapshotError, FileNotFoundError):
    """There is no such snapshot, checkpoint or input."""


class CorruptError(SnapshotError):
    """Stored bytes are damaged, cut short or missing."""

    _shard: str | None = None  # For a damaged block: where its file is, and its offset there.
    _offset = 0

    @property
    def _finding(self) -> str:
        """The message without its remedy, for when the library applies one itself."""
        return str(self).partition(". Restore")[0]


class FormatVersionError(SnapshotError):
    """The data was written in a format that this release cannot read."""


class StorageError(SnapshotError, OSError):
    """The disk or the object store refused an operation."""


class StateError(SnapshotError, ValueError):
    """An iterator state belongs to other data or other options."""


class CheckpointError(SnapshotError):
    """A checkpoint does not fit what was asked of it."""


class SnapshotWarning(UserWarning):
    """Something deserves attention, and the program carries on."""


def warn(message: str) -> None:
    """Python shows it with the nearest line outside this package, which is usually the user's own."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SnapshotWarning, level)
