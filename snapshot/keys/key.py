"""A pipeline's key with all that its walk has met, and the keys that this process takes for one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from snapshot._process import learned
from snapshot.formats.manifest import Identity
from snapshot.keys import imports
from snapshot.keys.entries import sharing
from snapshot.keys.entries.plan import IndexPlan
from snapshot.keys.found import Holding, follow
from snapshot.keys.origins.locating import Importable
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.walker import Walker

# Raise it whenever a change could give an old key to a different pipeline, or old snapshots may lack inputs.
ALGORITHM = 4
ALGORITHM_WITHOUT_CODE = 1  # Under `fingerprint=` no code is walked and no input is discovered.

ITEMS = "the list of source items"  # As a label.
STDIN = "/dev/stdin"
WITH_GAPS = " with gaps"  # After the key of a dataset that skips items, as other pipelines see it.


@dataclass
class Fingerprint:
    identity: Identity
    work_key: str  # Of `preprocess` alone, or the key itself where there is none.
    source: Walker
    preprocess: Walker
    key_parts: dict[str, str]  # As in `identity`, with plain labels.
    plan: IndexPlan | None = None  # For a map-style dataset.
    # Where a pass has found code that no walk reaches, and whether `preprocess` ran it. They are in no key.
    holdings: dict[Holding, bool] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.identity.key

    @property
    def classes(self) -> list[type]:
        return self.source.classes + self.preprocess.classes

    @property
    def reaches(self) -> list[Reach]:
        return [self.source.reach, self.preprocess.reach]

    @property
    def parts(self) -> dict[str, str]:
        """With those of the modules that it imports as it runs, as far as they have been followed."""
        return self.source.imported_parts | self.preprocess.imported_parts | self.key_parts

    @property
    def ignored(self) -> Ignored:
        return self.source.ignored

    @property
    def tables(self) -> dict[str, Any]:
        """The collections that its items lie in, by label."""
        if self.plan is not None:
            return self.plan.tables
        values = self.source.reach.values
        return {ITEMS: values[ITEMS]} if ITEMS in values else {}

    def has_shared_items(self) -> bool:
        """Whether one item could change what another reads."""
        is_read_twice = self.plan is not None and self.plan.may_read_an_entry_twice()
        return is_read_twice or sharing.exists_in(list(self.tables.values()))

    def texts(self) -> Iterator[str]:
        """The strings that it holds, with those of its rows."""
        return (text for walker in (self.source, self.preprocess) for text, _ in walker.mentions)

    @property
    def importable(self) -> Importable:
        return Importable(imports.importable(self.source) + imports.importable(self.preprocess))

    def follow_imports(self, takes_unfinished: bool = False) -> None:
        """Takes in the modules that have been loaded since, and the code that has been found."""
        for holding, is_for_items in self.holdings.copy().items():
            walker = self.preprocess if is_for_items else self.source
            if holding.label not in walker.reach.imported:
                follow(walker, holding)
        imports.follow_loaded(self.source, takes_unfinished)
        imports.follow_loaded(self.preprocess, takes_unfinished)

    def forget_imports_since(self, earlier: "Fingerprint") -> None:
        """Those that are under way, perhaps in another call. The rest of such an import would look like a change."""
        for reach, before in zip(self.reaches, earlier.reaches):
            for label in reach.unfinished - before.unfinished:
                del reach.imported[label]

    def is_like(self, other: "Fingerprint") -> bool:
        """Whether the key is the same, and so is all that both have followed of imported modules."""
        return self.key == other.key and self.agrees_with(other)

    def agrees_with(self, other: "Fingerprint") -> bool:
        return all(map(_agree, self.reaches, other.reaches))


def _agree(a: Reach, b: Reach) -> bool:
    fixed = (pair for pair in a.imported.copy().items() if pair[0] not in a.growing)
    return all(b.imported.get(label, digest) == digest for label, digest in fixed)


def original(key: str) -> str:
    return learned.earlier_keys.get(key, key)


def equivalents(key: str) -> list[str]:
    """The keys that this process takes for one pipeline.

    They serve only for looking up. What is written goes under the true key, so that no other process is misled.
    """
    first = original(key)
    later_keys = [later for later, start in learned.earlier_keys.copy().items() if start == first]
    return list(dict.fromkeys([first, key, *later_keys]))


def differing(a: Fingerprint, b: Fingerprint) -> set[str]:
    return {label for label, _ in a.parts.items() ^ b.parts.items()}


def take_for_one(start: Fingerprint, end: Fingerprint) -> None:
    """For the rest of the process, the state in which a pipeline left itself counts as the same pipeline."""
    earlier = learned.earlier_keys
    for before, after in ((start.key, end.key), (start.work_key, end.work_key)):
        if after not in earlier and after not in earlier.values() and after != before:
            earlier[after] = original(before)
    for reach, later in zip(start.reaches, end.reaches):
        for label, digest in reach.imported.items():
            learned.earlier_digests[original(start.key), later.imported.get(label, digest)] = digest
