"""Weights and fractions, as exact numbers."""

import math
import numbers
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from snapshot.errors import UsageError

_DENOMINATOR = 10**12  # So that 0.3 is three tenths, and 1 / 3 a third.


def shares_of(name: str, given: Mapping[Any, Any], shown: Any) -> dict[Any, Fraction]:
    """Scaled to add up to 1. `shown` is what the user passed as the argument `name`."""
    values = list(given.values())
    are_numbers = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
    if not are_numbers or not all(0 <= value < math.inf for value in values) or not any(values):
        raise UsageError(f"{name} must be numbers that are not negative and not all 0, not {shown!r}.")
    exact = [Fraction(float(value)) for value in values]
    rounded = [value.limit_denominator(_DENOMINATOR) or value for value in exact]
    total = sum(rounded)
    return {key: value / total for key, value in zip(given, rounded)}


def apportioned(total: int, shares: list[Fraction]) -> list[int]:
    """Each gets its share rounded down. The largest remainders get one more, the earliest of equal ones first."""
    counts = [math.floor(total * share) for share in shares]
    neediest = sorted(range(len(shares)), key=lambda index: counts[index] - total * shares[index])
    for index in neediest[: total - sum(counts)]:
        counts[index] += 1
    return counts
