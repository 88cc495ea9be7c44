"""Each way to make a view from others. An operation checks its arguments when it is made, and does no work then."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot._checks import whole_number
from snapshot.errors import UsageError
from snapshot.readers.summary import brief
from snapshot.views.base import View
from snapshot.views.derived import selection
from snapshot.views.derived.base import Derived
from snapshot.views.derived.joining import Concatenation, Mix
from snapshot.views.derived.mapping import Projection, Transformed
from snapshot.views.derived.positions import Packs
from snapshot.views.derived.selection import Selection
from snapshot.views.jobs import measuring, packing, splitting
from snapshot.views.jobs.job import Job, array_of
from snapshot.views.orders.shares import shares_of

_ROUNDING = 1e-6  # By which fractions may miss 1.


class Operation(ABC):
    arguments: tuple[Any, ...] = ()  # All that decides the result, as plain values and the user's functions.
    has_job = False  # Then it needs every element of its parents.

    def job(self, parents: list[View]) -> Job | None:
        """What must be worked out and kept first."""
        return None

    @abstractmethod
    def view(self, parents: list[View], kept: Any) -> Derived:
        """`kept` is the view of the job's result."""

    @abstractmethod
    def describe(self, parents: list[str], view: View | None) -> str:
        """As it was written, from the descriptions of its parents."""

    def describe_job(self, parents: list[str]) -> str:
        return self.describe(parents, None)


def _function(option: str, function: Any) -> Callable[[Any], Any]:
    if not callable(function):
        raise UsageError(f"{option} takes a function of one element, not {brief(function)}.")
    return function  # type: ignore[no-any-return]


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__)) if callable(function) else repr(function)


def _names(option: str, names: Any) -> tuple[Any, ...]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed or isinstance(names, set | frozenset) or not all(isinstance(name, str | int) for name in listed):
        raise UsageError(f"{option} takes a list of one or more field names, not {brief(names)}.")
    return tuple(dict.fromkeys(str(name) if isinstance(name, str) else name for name in listed))


class Select(Operation):
    def __init__(self, indexes: Any) -> None:
        self._indexes = chosen = selection.checked(indexes)
        self.arguments = (
            chosen if isinstance(chosen, slice) else chosen.dtype.str + xxh3_128_hexdigest(chosen.tobytes()),
        )

    def view(self, parents: list[View], kept: Any) -> Derived:
        return selection.selected(parents[0], self._indexes)

    def describe(self, parents: list[str], view: View | None) -> str:
        chosen = self._indexes
        return f"{parents[0]}.select({chosen if isinstance(chosen, slice) else brief(chosen[:9].tolist())})"


class SelectColumns(Operation):
    def __init__(self, names: Any) -> None:
        self.arguments = _names("select_columns", names)

    def view(self, parents: list[View], kept: Any) -> Derived:
        return Projection(parents[0], self.arguments)

    def describe(self, parents: list[str], view: View | None) -> str:
        return f"{parents[0]}.select_columns({list(self.arguments)})"


class WithTransform(Operation):
    def __init__(self, function: Any) -> None:
        self.arguments = (_function("with_transform", function),)

    def view(self, parents: list[View], kept: Any) -> Derived:
        return Transformed(parents[0], self.arguments[0])

    def describe(self, parents: list[str], view: View | None) -> str:
        return f"{parents[0]}.with_transform({_name_of(self.arguments[0])})"


class Filter(Operation):
    has_job = True

    def __init__(self, predicate: Any) -> None:
        self.arguments = (_function("filter", predicate),)

    def job(self, parents: list[View]) -> Job:
        return Job("filter", parents[0], measuring.kept, self.arguments)

    def view(self, parents: list[View], kept: Any) -> Derived:
        return Selection(parents[0], np.flatnonzero(array_of(kept, bool)))

    def describe(self, parents: list[str], view: View | None) -> str:
        return f"{parents[0]}.filter({_name_of(self.arguments[0])})"


class Split(Operation):
    """One side of a split."""

    def __init__(self, fractions: Mapping[Any, Any], side: int, by: Any, seed: Any, checked: set[Any]) -> None:
        """All sides share `checked`, so that each warning comes once for the same data."""
        self._checked = checked
        self._fractions, self._side, self._by = dict(fractions), side, by
        self._shares = list(shares_of("fractions", fractions, fractions).values())
        self._seed = whole_number("seed", seed, None)
        self.has_job = by is not None
        self.arguments = self._shares, side, by, self._seed

    @classmethod
    def sides(cls, fractions: Any, by: Any, seed: Any) -> dict[Any, "Split"]:
        if not isinstance(fractions, Mapping) or not fractions:
            raise UsageError(f'fractions must be a dict such as {{"train": 0.9, "val": 0.1}}, not {brief(fractions)}.')
        if not (by is None or callable(by) or isinstance(by, str | int)):
            raise UsageError(f"by must be the name of a field, or a function of one element, not {brief(by)}.")
        checked: set[Any] = set()
        sides = {name: cls(fractions, side, by, seed, checked) for side, name in enumerate(fractions)}
        if abs((total := math.fsum(fractions.values())) - 1) > _ROUNDING:
            raise UsageError(f"fractions must add up to 1, but {fractions!r} add up to {total:g}.")
        return sides

    def job(self, parents: list[View]) -> Job | None:
        return None if self._by is None else Job("groups", parents[0], measuring.groups, (self._by,))

    def describe_job(self, parents: list[str]) -> str:
        """All sides and seeds share it."""
        return f"{parents[0]} {_name_of(self._by)}"

    def view(self, parents: list[View], kept: Any) -> Derived:
        parent = parents[0]
        if self._by is None:
            sides = splitting.by_chance(parent.count, self._shares, self._seed)
        else:
            sides = splitting.by_group(array_of(kept, np.uint64), self._shares, self._seed)
        if (identity := (parent.count, parent.identity)) not in self._checked:
            self._checked.add(identity)
            shares = dict(zip(self._fractions, self._shares))
            splitting.warn_of_empty_sides(sides, parent, shares, by_group=self._by is not None)
            splitting.warn_of_repeats(sides, parent)
        return Selection(parent, np.flatnonzero(sides == self._side))

    def describe(self, parents: list[str], view: View | None) -> str:
        arguments = [str(self._fractions)]
        if self._by is not None:
            arguments.append(f"by={_name_of(self._by)}")
        if self._seed:
            arguments.append(f"seed={self._seed}")
        return f"{parents[0]}.split({', '.join(arguments)})[{list(self._fractions)[self._side]!r}]"


class Pack(Operation):
    has_job = True

    def __init__(self, length: Any, fields: Any, whole: Any, overlong: Any) -> None:
        if overlong not in ("error", "truncate", "drop"):
            raise UsageError(f'overlong must be "error", "truncate" or "drop", not {overlong!r}.')
        names = None if fields is None else _names("fields", fields)
        self.arguments = whole_number("length", length, 1), names, bool(whole), overlong if whole else "error"

    def job(self, parents: list[View]) -> Job:
        return Job("pack", parents[0], packing.runs, self.arguments, version=3, finish=packing.packs_of)

    def view(self, parents: list[View], kept: Any) -> Derived:
        return Packs(kept)

    def describe(self, parents: list[str], view: View | None) -> str:
        length, fields, whole, overlong = self.arguments
        arguments = [str(length)]
        if fields:
            arguments.append(f"fields={list(fields)}")
        if whole:
            arguments.append("whole=True")
        if overlong != "error":
            arguments.append(f"overlong={overlong!r}")
        return f"{parents[0]}.pack({', '.join(arguments)})"


class Concat(Operation):
    def view(self, parents: list[View], kept: Any) -> Derived:
        return Concatenation(parents)

    def describe(self, parents: list[str], view: View | None) -> str:
        return f"concat([{', '.join(parents)}])"


class Mixing(Operation):
    def __init__(self, names: Sequence[Any], weights: Any, is_named: bool, size: Any, seed: Any) -> None:
        given: Mapping[Any, Any] = {}
        if isinstance(weights, Mapping):
            given = weights
        elif isinstance(weights, Iterable) and not isinstance(weights, set | frozenset):
            given = dict(enumerate(weights))
        if is_named != isinstance(weights, Mapping) or given.keys() != set(names):
            wanted = f"a dict with the keys {list(names)}" if is_named else f"a list of {len(names)} numbers"
            raise UsageError(f"weights must be {wanted}, one for each dataset, not {brief(weights)}.")
        self._shares, self._is_named = shares_of("weights", {name: given[name] for name in names}, weights), is_named
        self._size = None if size is None else whole_number("size", size, 0)
        self._seed = whole_number("seed", seed, None)
        self.arguments = list(self._shares.values()), self._size, self._seed

    def view(self, parents: list[View], kept: Any) -> Derived:
        return Mix(parents, self._shares, self._size, self._seed)

    def describe(self, parents: list[str], view: View | None) -> str:
        parts = []
        for index, ((name, share), parent) in enumerate(zip(self._shares.items(), parents)):
            facts = f"{float(share) * 100:.4g}%"
            if isinstance(view, Mix):
                facts += f", {view.counts[index] / max(view.parents[index].count, 1):.3g} times through"
            parts.append(f"{name!r}: {parent} ({facts})" if self._is_named else f"{parent} ({facts})")
        return f"mix({', '.join(parts)})"
