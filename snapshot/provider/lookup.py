"""The settings of a dataset that has its code, and what a pass over it finds as it starts."""

from dataclasses import dataclass
from typing import Any

from snapshot.errors import CorruptError
from snapshot.formats.shard import Format
from snapshot.inputs.checking.inspector import Inspector
from snapshot.keys.key import Fingerprint
from snapshot.readers.elements import ElementReader
from snapshot.storage.local_cache import LocalCache
from snapshot.views.stored import StoredView


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of a dataset that do not decide its elements."""

    mode: str
    format: Format
    workers: Any
    shows_progress: bool | None
    storage_options: dict[str, Any] | None
    trust: frozenset[str]
    cache: LocalCache | None


@dataclass
class Lookup:
    """What a pass finds as it starts."""

    fingerprint: Fingerprint
    inspector: Inspector
    reader: ElementReader
    view: StoredView | None = None
    newest: str = ""
    damage: CorruptError | None = None
    retries: bool = False
