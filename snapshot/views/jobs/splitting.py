"""On which side of a split each element falls. It is permanent; docs/format.md defines it."""

from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np

from snapshot._words import counted
from snapshot.errors import warn
from snapshot.formats.wire import Array
from snapshot.views.base import View
from snapshot.views.derived.base import Derived
from snapshot.views.derived.joining import Mix
from snapshot.views.derived.positions import Packs
from snapshot.views.orders import permutations
from snapshot.views.orders.shares import apportioned


def by_chance(count: int, shares: list[Fraction], seed: int) -> Array:
    sides = np.empty(count, np.min_scalar_type(len(shares)))
    in_turn = np.arange(len(shares), dtype=sides.dtype).repeat(apportioned(count, shares))
    sides[permutations.permutation(count, permutations.derive(seed, 6))] = in_turn
    return sides


def by_group(groups: Array, shares: list[Fraction], seed: int) -> Array:
    """`groups` has a hash for each element, and nothing else decides its side."""
    points = (permutations.hashed(groups, permutations.derive(seed, 7)) >> np.uint64(2)).view(np.int64)
    ends = [int(total * (1 << 62)) for total in accumulate(shares)]
    return np.searchsorted(ends, points, "right")


def warn_of_empty_sides(sides: Array, view: View, shares: dict[Any, Fraction], by_group: bool) -> None:
    sizes = np.bincount(sides, minlength=len(shares))
    if empty := [name for (name, share), size in zip(shares.items(), sizes) if share and not size]:
        remedy = "Split by a value with more groups, or try another seed" if by_group else "Raise its fraction"
        names = ", ".join(dict.fromkeys(repr(opened.version.name) for opened in view.versions)) or "a dataset"
        warn(
            f"The split of {counted(len(sides), 'element')} of {names} leaves {', '.join(map(repr, empty))} empty. "
            f"{remedy if len(sides) else 'Look at the source of the dataset, and at any filter'}."
        )


def warn_of_repeats(sides: Array, view: View) -> None:
    if not isinstance(view, Derived):
        return
    remedy = "Split each dataset first, and then mix or repeat the training sides."
    origins = view.traced(
        np.arange(view.count), lambda stored, numbers: permutations.hashed(numbers, stored.identity % 2**64)
    )
    order = origins.argsort()
    origins, sides = origins[order], sides[order]
    is_torn = (origins[1:] == origins[:-1]) & (sides[1:] != sides[:-1])
    if count := len(np.unique(origins[1:][is_torn])):
        warn(f"The split puts repeats of the same element on both sides, for {count:,} of them. {remedy}")
    elif len(np.unique(sides)) > 1 and _has_packed_repeats(view, is_packed=False):
        warn(f"These packs hold a mix that repeats elements, so the split may put repeats on both sides. {remedy}")


def _has_packed_repeats(view: View, is_packed: bool) -> bool:
    if is_packed and isinstance(view, Mix) and any(n > part.count for n, part in zip(view.counts, view.parents)):
        return True
    below = dict.fromkeys(view.rests_on) if isinstance(view, Derived) else ()
    return any(_has_packed_repeats(other, is_packed or isinstance(view, Packs)) for other in below)
