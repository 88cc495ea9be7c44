"""The order `shuffle="parts"`: each part of a mix is an endless shuffled sequence, and one stream draws on them all.

It is permanent; docs/format.md defines it. A place is a number in that stream, counted from the start of the run.
"""

from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64_intdigest

from snapshot.errors import UsageError
from snapshot.formats.wire import Array
from snapshot.views.base import View
from snapshot.views.derived.joining import Joined, Mix, by_owner
from snapshot.views.derived.mapping import Mapped
from snapshot.views.orders import permutations
from snapshot.views.orders.interleaving import MAX_SIZE, counts_before, interleaved
from snapshot.views.orders.shares import apportioned

TOTAL_WEIGHT = 1 << 40


@dataclass(frozen=True)
class NamedPart:
    name: str
    elements: int
    digest: int
    weight: int  # Out of `TOTAL_WEIGHT`.
    taken: int = 0  # How many elements it has given.

    def has_data_of(self, other: "NamedPart") -> bool:
        return (self.elements, self.digest) == (other.elements, other.digest)


@dataclass(frozen=True)
class MixStream:
    """From the place `since` on, where the present weights took over."""

    seed: int
    since: int
    parts: tuple[NamedPart, ...]  # As they stood there, sorted by name. One that was left out stays, with no weight.

    @property
    def drawn(self) -> list[NamedPart]:
        return [part for part in self.parts if part.weight]

    def parts_at(self, place: int) -> list[NamedPart]:
        counts = counts_before([part.weight for part in self.drawn], place - self.since)
        more = {part.name: count for part, count in zip(self.drawn, counts)}
        return [replace(part, taken=part.taken + more.get(part.name, 0)) for part in self.parts]

    def continued_by(self, parts: list[NamedPart], place: int) -> "MixStream":
        """The stream that draws on `parts` from this place on. A part with other data starts afresh."""
        if [replace(part, taken=0) for part in self.drawn] == parts:
            return self
        known = {part.name: replace(part, weight=0) for part in self.parts_at(place)}
        for part in parts:
            earlier = known.get(part.name)
            goes_on = earlier is not None and earlier.has_data_of(part)
            known[part.name] = replace(part, taken=known[part.name].taken) if goes_on else part
        return MixStream(self.seed, place, tuple(known[name] for name in sorted(known)))


def parts_of_mix(view: View) -> list[NamedPart]:
    """Those that have a weight, sorted by name."""
    mix = _mix_under(view)
    parents = _parents_by_name(mix)
    shares = dict(zip(parents, mix.shares.values()))
    names = sorted(shares)
    weights = apportioned(TOTAL_WEIGHT, [shares[name] for name in names])
    return [
        NamedPart(name, parents[name].count, parents[name].identity, weight)
        for name, weight in zip(names, weights)
        if weight
    ]


def streamed(view: View, stream: MixStream) -> View:
    """The view whose element numbers are the places of the stream."""
    if isinstance(view, Mapped):
        return view.over(streamed(view.parents[0], stream))
    return _Streamed(_mix_under(view), stream)


def _mix_under(view: View) -> Mix:
    while isinstance(view, Mapped):
        view = view.parents[0]
    if not isinstance(view, Mix):
        raise UsageError(
            'shuffle="parts" needs a mix, after which only with_transform and select_columns may come. Filter, split '
            'or pack each part, and mix the results. For one dataset, use snapshot.mix({"name": dataset}, {"name": 1}).'
        )
    return view


def _parents_by_name(mix: Mix) -> dict[str, View]:
    found = {str(name): parent for name, parent in zip(mix.shares, mix.parents) if isinstance(name, str | int)}
    if len(found) < len(mix.parents):
        raise UsageError(
            f'shuffle="parts" saves each part under its name, so give each a string of its own: {list(mix.shares)}.'
        )
    return found


class _Streamed(Joined):
    def __init__(self, mix: Mix, stream: MixStream) -> None:
        self._since, self._parts, parents = stream.since, stream.drawn, _parents_by_name(mix)
        self._keys = [
            permutations.derive(stream.seed, xxh3_64_intdigest(p.name.encode(errors="replace")), 9) for p in self._parts
        ]
        super().__init__([parents[part.name] for part in self._parts], MAX_SIZE, MAX_SIZE * mix.average, "parts")

    def _route(self, numbers: Array) -> tuple[Array, Array]:
        owners, places = interleaved([part.weight for part in self._parts], numbers - np.int64(self._since))
        for owner, own in by_owner(owners):
            part = self._parts[owner]
            places[own] = permutations.in_rounds(places[own] + part.taken, part.elements, self._keys[owner])
        return owners, places
