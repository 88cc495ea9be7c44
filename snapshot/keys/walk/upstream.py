"""How one pipeline holds another."""

from abc import ABC, abstractmethod
from typing import Any

from snapshot.keys.walk.reach import Reach

UPSTREAM = "_snapshot_upstream"  # The attribute in which a `@cached` function keeps its recipe.


class Upstream(ABC):
    """A dataset that another pipeline holds. It counts by its own key, and reports its inputs when it is read."""

    _label = "the upstream dataset"  # For `explain`, where it is the source.

    @abstractmethod
    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        """Its key, the classes that its elements may have, and what its code reaches."""


class FileSource:
    """A source that reads files. It is a collection, and its `__fingerprint__` says which."""

    urls: list[str]
    storage_options: dict[str, Any] | None  # For those.
