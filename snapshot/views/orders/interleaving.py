"""Spreads several sequences evenly through one. It is permanent; docs/format.md defines it."""

from collections.abc import Sequence

import numpy as np

from snapshot.formats.wire import Array

MAX_SIZE = 1 << 48  # Up to which a float's estimate of a quotient of two products is off by one at most.


def interleaved(counts: Sequence[int], places: Array) -> tuple[Array, Array]:
    """The sequence that has each place, and the place within it. Of `sum(counts)` places each gets its count."""
    if len(counts) == 1 or not len(places):
        return np.zeros(len(places), np.int64), places
    middle, total = len(counts) // 2, sum(counts)
    left = sum(counts[:middle])
    before, rest = divided(places, left, total // 2, total)  # How many earlier places go to the left half.
    is_left = rest >= total - left
    owners, inner = np.empty(len(places), np.int64), np.empty(len(places), np.int64)
    lefts, rights = np.flatnonzero(is_left), np.flatnonzero(~is_left)
    owners[lefts], inner[lefts] = interleaved(counts[:middle], before[lefts])
    owners_in_right, inner[rights] = interleaved(counts[middle:], (places - before)[rights])
    owners[rights] = owners_in_right + middle
    return owners, inner


def counts_before(counts: Sequence[int], place: int) -> list[int]:
    """How many of the places before this one each sequence has."""
    if len(counts) == 1:
        return [place]
    middle, total = len(counts) // 2, sum(counts)
    to_left = (place * sum(counts[:middle]) + total // 2) // total
    return counts_before(counts[:middle], to_left) + counts_before(counts[middle:], place - to_left)


def divided(numbers: Array, factor: int, addend: int, divisor: int) -> tuple[Array, Array]:
    """The quotient and the rest of `numbers * factor + addend`, even where that passes 64 bits."""
    if (int(numbers.max()) + 1) * factor + addend < 1 << 63:
        products = numbers * factor + addend
        quotients = products // divisor
        return quotients, products - quotients * divisor
    estimates = (numbers * (factor / divisor)).astype(np.int64)
    corrections, rests = np.divmod(numbers * factor + addend - estimates * divisor, divisor)  # Overflows cancel.
    return estimates + corrections, rests
