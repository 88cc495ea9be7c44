"""One source item: its digest, and the strings in it."""

import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from snapshot._copies import Spare
from snapshot._process import warn_once
from snapshot.errors import FingerprintError
from snapshot.inputs.activity import paused
from snapshot.keys.key import Fingerprint
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import MAX_LENGTH, Mentions, Role
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.walker import Walker

UNKNOWN = bytes(16)  # The digest of an item that cannot be hashed, which matches nothing.
_PLAIN_DEPTH = 3  # Rows are shallow, and the limit ends a cycle.


class Item(NamedTuple):
    position: int
    value: Any
    digest: bytes
    names: tuple[str, ...]  # Its strings, which may name its files.
    is_fleeting: bool = False  # It names a file that the source has just written, and may overwrite at its next step.
    starts_file: bool = False  # Of records. No unit spans two files.
    spares: tuple[Spare, ...] = ()  # Of the objects in its value, if it is held while the source goes on.

    @property
    def shown(self) -> Any:
        """For messages. An index alone would tell little."""
        return ", ".join(self.names) if type(self.value) is int and self.names else self.value


def joint_digest(digests: list[bytes]) -> bytes:
    return UNKNOWN if UNKNOWN in digests else xxh3_128_digest(b"".join(digests))


class ItemHasher(Walker):
    """Hashes items one by one, and the classes and functions in them only once."""

    counts_cached_properties = True  # The source may have assigned one.

    def __init__(self, fingerprint: Fingerprint, on_code: Callable[[Reach], None]) -> None:
        super().__init__(Ignored(fingerprint.ignored.entries))
        self._entries = None if fingerprint.plan is None else fingerprint.plan.entries(fingerprint.preprocess)
        self._on_code = on_code
        self._is_in_library = True  # So that no variables are noted.
        self._classes_hashed: dict[int, tuple[Any, bytes]] = {}

    def code(self, value: Any) -> bytes:
        if id(value) in self._classes_hashed:
            return self._classes_hashed[id(value)][1]
        walker = Walker(self.ignored)
        walker.root("a source item", value)
        with paused():
            digest = walker.finish()
            self._on_code(walker.reach)
        self.classes += walker.classes
        if isinstance(value, type):
            self._classes_hashed[id(value)] = value, digest
        return digest

    def item(self, value: Any) -> tuple[bytes, tuple[str, ...]]:
        """Its digest, and the strings in it. For an index they are those of its entries."""
        if self._entries is not None:
            with paused():
                entries = self._entries.at(value)
                return (UNKNOWN, ()) if entries is None else self._of_object(entries)
        if type(value) in PRIMITIVES:
            return xxh3_128_digest(marshal.dumps(value, 2)), (value,) if type(value) is str else ()
        return self._of_object(value)

    def _of_object(self, value: Any) -> tuple[bytes, tuple[str, ...]]:
        strings: list[str] = []
        if self._is_plain(value, strings, _PLAIN_DEPTH):
            return xxh3_128_digest(marshal.dumps(value, 2)), tuple(dict.fromkeys(strings))
        self.mentions, self.role = Mentions(), Role.VALUE
        try:
            with self._explained(["a source item"]):
                return xxh3_128_digest(self.value(value)), tuple(text for text, _ in self.mentions)
        except FingerprintError as error:
            warn_once("item", f"{error} Until then the results of such items cannot be reused or resumed.")
            return UNKNOWN, ()
        finally:
            self._done.clear()
            self.met_tokenizers.clear()
            self.reach.objects.clear()
            self.reach.generators.clear()
            self.reach.unseeded.clear()
            self.reach.ignored.clear()
            self.reach.properties.clear()
            self.reach.vouched.clear()
            self.reach.left_out.clear()

    def _is_plain(self, value: Any, strings: list[str], depth: int) -> bool:
        """Whether it is only dicts, lists and tuples of primitives, which `marshal` describes exactly."""
        cls = type(value)
        if not depth or (cls is not dict and cls is not list and cls is not tuple) or id(value) in self._ignored:
            return False
        parts = (*value, *value.values()) if cls is dict else value
        if len(parts) > 16 and (kinds := set(map(type, parts))) <= PRIMITIVES and str not in kinds:
            return True
        for part in parts:
            if type(part) is str:
                if len(part) <= MAX_LENGTH:
                    strings.append(part)
            elif type(part) not in PRIMITIVES and not self._is_plain(part, strings, depth - 1):
                return False
        return True
