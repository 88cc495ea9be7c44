"""Which elements fall on each side of a split. It is permanent; docs/format.md defines it."""

from fractions import Fraction

import numpy as np

from snapshot.formats.wire import Array
from snapshot.views import chance
from snapshot.views.shares import apportioned


def by_chance(count: int, shares: list[Fraction], side: int, seed: int) -> Array:
    sizes = apportioned(count, shares)
    start, is_chosen = sum(sizes[:side]), np.zeros(count, bool)
    is_chosen[chance.permutation(count, chance.derive(seed, 6))[start : start + sizes[side]]] = True
    return np.flatnonzero(is_chosen)


def by_group(groups: Array, shares: list[Fraction], side: int, seed: int) -> Array:
    """`groups` has a hash for each element, and nothing else decides its side."""
    points = (chance.hashed(groups, chance.derive(seed, 7)) >> np.uint64(2)).view(np.int64)
    low, high = (int(sum(shares[:end]) * (1 << 62)) for end in (side, side + 1))
    return np.flatnonzero((low <= points) & (points < high))
