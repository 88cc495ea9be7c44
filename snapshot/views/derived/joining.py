"""Views of the elements of several views: one after another, or mixed."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats.blocks import columns
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.wire import Array
from snapshot.readers.rows import Cursor, Part, elements_of
from snapshot.readers.windows import Window
from snapshot.views.base import Fields, View
from snapshot.views.derived.base import Derived, share_of
from snapshot.views.orders import permutations
from snapshot.views.orders.interleaving import MAX_SIZE, divided, interleaved
from snapshot.views.orders.shares import apportioned

_CHUNK = 1 << 15  # Of numbers. Its temporary arrays stay in the processor's cache.


def by_owner(owners: Array) -> Iterator[tuple[int, Array]]:
    """Each owner that occurs, with the indexes at which it does."""
    counts = np.bincount(owners)
    order = owners.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    for owner, indexes in enumerate(np.split(order, counts.cumsum()[:-1])):
        if len(indexes):
            yield owner, indexes


class Joined(Derived):
    @abstractmethod
    def _route(self, numbers: Array) -> tuple[Array, Array]:
        """The parent that has each of these elements, and its number there."""

    @cached_property
    def decodes_for_all(self) -> bool:
        """Whether its resolver does what each parent's would, so that their columns can be joined."""
        classes = set(self.resolver.classes)
        are_distinct = len({cls.__qualname__ for cls in classes}) == len(classes)
        return are_distinct and all(p.resolver.allow_pickle == self.resolver.allow_pickle for p in self.parents)

    def _routed(self, numbers: Array) -> tuple[Array, dict[int, Array]]:
        """The parent of each element, and for each parent its numbers in the order wanted."""
        owners, inner = np.empty(len(numbers), np.min_scalar_type(len(self.parents))), np.empty(len(numbers), np.int64)
        for at in range(0, len(numbers), _CHUNK):
            owners[at : at + _CHUNK], inner[at : at + _CHUNK] = self._route(numbers[at : at + _CHUNK])
        return owners, {owner: inner[own] for owner, own in by_owner(owners)}

    def traced(self, numbers: Array, measure: Callable[[View, Array], Array]) -> Array:
        owners, inner = self._route(numbers)
        found = np.empty(len(numbers), np.uint64)
        for owner, own in by_owner(owners):
            found[own] = self.parents[owner].traced(inner[own], measure)
        return found

    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        owners, each = self._routed(np.array(numbers, np.int64))
        found = {owner: iter(self.parents[owner].gather(wanted.tolist(), fields)) for owner, wanted in each.items()}
        return [next(found[owner]) for owner in owners.tolist()]

    def read(self, number: int, field: Any, region: Any) -> Any:
        owners, inner = self._route(np.array([number], np.int64))
        return self.parents[owners.item()].read(inner.item(), field, region)

    def cursor(self, numbers: Array, window: Window, is_random: bool, fields: Fields = None) -> Cursor:
        owners, each = self._routed(numbers)
        cursors = {
            owner: self.parents[owner].cursor(wanted, window, is_random, fields) for owner, wanted in each.items()
        }
        return _Interleaving(self, owners, cursors)


class _Interleaving:
    def __init__(self, view: Joined, owners: Array, cursors: dict[int, Cursor]) -> None:
        self._view, self._owners, self._cursors = view, owners, cursors

    def take(self, count: int) -> Part:
        owners, self._owners = self._owners[:count], self._owners[count:]
        parts = {owner: self._cursors[owner].take(n) for owner, n in enumerate(np.bincount(owners).tolist()) if n}
        resolvers = {owner: self._view.parents[owner].resolver for owner in parts}
        alike = [part for part in parts.values() if isinstance(part, Columns)]
        if (
            self._view.decodes_for_all
            and len(alike) == len(parts)
            and all(part.structure == alike[0].structure for part in alike)
        ):
            if len(alike) == 1:
                return alike[0]
            rows = np.empty(count, np.int64)
            rows[owners.argsort(kind="stable")] = np.arange(count)
            return columns.concatenate(alike).select(rows)
        found = {owner: iter(elements_of(part, resolvers[owner])) for owner, part in parts.items()}
        return [next(found[owner]) for owner in owners.tolist()]


class Concatenation(Joined):
    def __init__(self, parents: Sequence[View]) -> None:
        self._starts = np.cumsum([0, *(parent.count for parent in parents)])
        super().__init__(parents, int(self._starts[-1]), sum(parent.weight for parent in parents), "concat")

    def _route(self, numbers: Array) -> tuple[Array, Array]:
        owners = self._starts.searchsorted(numbers, "right") - 1
        return owners, numbers - self._starts[owners]

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        for parent, first in zip(self.parents, self._starts.tolist()):
            if max(start, first) < min(stop, first + parent.count):
                with closing(parent.runs(max(start - first, 0), min(stop - first, parent.count))) as runs:
                    yield from runs


class Mix(Joined):
    """Each place is worked out from its number, so a mix of any size takes no memory. docs/format.md defines it."""

    def __init__(self, parents: Sequence[View], shares: dict[Any, Fraction], size: int | None, seed: int) -> None:
        for (name, share), parent in zip(shares.items(), parents):
            if share and not parent.count:
                raise UsageError(
                    f"Part {name!r} of the mix is empty. Look at its source, and at any filter or split of it. If it "
                    "is meant to be empty, give it the weight 0."
                )
        if size is None:
            size = max(ceil(parent.count / share) for parent, share in zip(parents, shares.values()) if share)
        if size > MAX_SIZE:
            raise UsageError(
                f"The mix would have {size:,} elements, past the limit of {MAX_SIZE:,}. Pass a smaller size=."
            )
        self.shares, self._seed = shares, seed
        self.counts = apportioned(size, list(shares.values()))
        weight = sum(map(share_of, parents, self.counts))
        super().__init__(parents, size, weight, f"mix {seed} {' '.join(map(str, self.counts))}")

    def _route(self, numbers: Array) -> tuple[Array, Array]:
        owners, places = interleaved(self.counts, numbers.copy())
        for owner, own in by_owner(owners):
            places[own] = self._numbers_in(owner, places[own])
        return owners, places

    def _numbers_in(self, owner: int, places: Array) -> Array:
        """Whole rounds come in order. The last, if it is cut, takes one element from each of its equal strata."""
        count = self.parents[owner].count
        sample = self.counts[owner] % count
        first = self.counts[owner] - sample
        numbers: Array = places - places // count * count
        cut = np.flatnonzero(places >= first)
        if len(cut):
            strata, key = numbers[cut], permutations.derive(self._seed, owner, 5)
            starts, rest = divided(strata, count, 0, sample)
            widths = count // sample + (rest >= sample - count % sample)
            within = (permutations.hashed(strata, key) >> np.uint64(1)).view(np.int64) % widths
            numbers[cut] = (starts + within + key % count) % count
        return numbers
