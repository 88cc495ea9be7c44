"""What the provider asks of a build."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from snapshot.formats.shard import Format
from snapshot.inputs.blind_spots import Occasion
from snapshot.inputs.checking.inspector import Inspector
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader


@dataclass(frozen=True, kw_only=True)
class Request:
    recipe: Recipe
    fingerprint: Fingerprint
    inspector: Inspector
    reader: ElementReader  # Of the store to write to.
    format: Format
    workers: Any
    name: str
    why: str = ""  # It is computed.
    advice: str = ""  # How to keep the results of an earlier pipeline, if there are any.
    is_costly: bool = False  # Whether losing those is worth a line on the screen.
    warn: Callable[[Iterable[str], Occasion], None]  # Of blind spots.
    shows_progress: bool = False
    streams: bool  # A consumer wants the elements, so a storage failure is only a warning.
    reuses: bool  # False under mode="write".
    retries: bool  # Items that have failed run again.
    repairs: bool  # It replaces a damaged version.
    newest: str  # The id of the newest version so far.
    find: Callable[[], Version | None]  # A valid version that somebody else has finished meanwhile.
