"""An iterator's state as JSON values. Its fields are permanent; docs/format.md describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from snapshot.errors import StateError
from snapshot.iterator.dealing.uneven_ranks import Drift, Leg
from snapshot.views.derived.streams import TOTAL_WEIGHT, MixStream, NamedPart
from snapshot.views.orders.interleaving import MAX_SIZE

VERSION = 2  # Only a state with a stream needs it. The others are written as version 1.
EVERY_AXIS = ", every axis"  # At the end of `plan`, if an axis other than the first decides a length.
LENGTHS = ", lengths="  # In `plan`, before their digest, if a view's functions decide them.
_MAX_RANKS = 1 << 24


@dataclass
class State:
    shuffle: bool | str
    seed: int
    buffer_bytes: int
    epoch: int
    stages: list[list[int]]  # Of this epoch: the number of ranks, and the elements that each of them consumed.
    elements: int | None  # None during the first pass: then `digest` covers only what has been consumed.
    digest: int
    key: str = ""  # During the first pass: the key's algorithm and the key. Of a lazy dataset: the algorithm.
    drifts: list[Drift] = field(default_factory=list)  # What ranks that were apart consumed before `stages`.
    plan: str = ""  # The options that made the batches, if `stages` count those.
    stream: MixStream | None = None  # Under shuffle="parts".
    place: int = 0  # Of the next element in that.

    @property
    def consumed(self) -> int:
        return self.stages[-1][1]

    @property
    def is_by_keys(self) -> bool:
        """Whether `digest` covers the keys of lazy datasets, and not their elements."""
        return self.elements is not None and bool(self.key)

    @property
    def has_begun(self) -> bool:
        return bool(self.drifts) or any(consumed for _, consumed in self.stages)

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "version": 1,
            "shuffle": self.shuffle,
            "seed": self.seed,
            "buffer_bytes": self.buffer_bytes,
            "epoch": self.epoch,
            "stages": [list(stage) for stage in self.stages],
            "elements": self.elements,
            "digest": _hex(self.digest),
            "key": self.key,
            "drifts": [
                [drift.epoch, [list(stage) for stage in drift.stages], [list(leg) for leg in drift.legs]]
                for drift in self.drifts
            ],
        }
        if self.plan:
            values["plan"] = self.plan
        if self.stream is not None:
            parts = [{**vars(part), "digest": _hex(part.digest)} for part in self.stream.parts_at(self.place)]
            values |= {"version": VERSION, "place": self.place, "since": self.stream.since, "parts": parts}
        return values

    @classmethod
    def from_json(cls, values: Any) -> "State":
        if not isinstance(values, Mapping) or not _is_count(values.get("version")):
            raise StateError("This is not a state from SnapshotIterator.state_dict(): it has no version.")
        if not 1 <= values["version"] <= VERSION:
            raise StateError(
                f"The state has version {values['version']}, and this release reads up to version {VERSION}. "
                "Upgrade dataset-snapshot."
            )
        try:
            state = cls(
                shuffle=values["shuffle"],
                seed=values["seed"],
                buffer_bytes=values["buffer_bytes"],
                epoch=values["epoch"],
                stages=_stages(values["stages"]),
                elements=values["elements"],
                digest=int(values["digest"], 16),
                key=values["key"],
                drifts=[
                    Drift(epoch, _stages(stages), [Leg(*leg) for leg in legs])
                    for epoch, stages, legs in values["drifts"]
                ],
                plan=values.get("plan", ""),
            )
            if values["version"] == VERSION or state.shuffle == "parts":
                state.stream, state.place = _stream(values), values["place"]
            state._check()
        except (LookupError, TypeError, ValueError) as error:
            raise StateError(f"The state is damaged ({error!r}). Pass it as state_dict() returned it.") from None
        return state

    def _check(self) -> None:
        counts = [self.epoch, self.buffer_bytes, self.elements or 0]
        for drift in self.drifts:
            counts.append(drift.epoch)
            for leg in drift.legs:
                counts += [leg.size - 1, leg.epochs or 0, leg.steps]
        if not all(map(_is_count, counts)) or (self.elements is None and (self.drifts or len(self.stages) > 1)):
            raise ValueError("a count is out of range")
        if not isinstance(self.key, str) or not isinstance(self.plan, str):
            raise ValueError("its key or its plan is not a string")


def _hex(digest: int) -> str:
    """JSON readers in other languages would round a 64-bit number."""
    return f"{digest:016x}"


def _stream(values: Mapping[str, Any]) -> MixStream:
    """A state has each part's count at its place, and a stream has those from where its weights took over."""
    since, place = values["since"], values["place"]
    parts = [NamedPart(**{**part, "digest": int(part["digest"], 16)}) for part in values["parts"]]
    counts = [since, place - since, *(count for part in parts for count in (part.elements, part.weight, part.taken))]
    names = [part.name for part in parts]
    if not all(_is_count(count) and count <= MAX_SIZE for count in counts):
        raise ValueError("a count of its parts is out of range")
    if names != sorted(set(map(str, names))) or sum(part.weight for part in parts) != TOTAL_WEIGHT:
        raise ValueError("its parts have wrong names or weights")
    recent = MixStream(values["seed"], since, tuple(replace(part, taken=0) for part in parts)).parts_at(place)
    earlier = tuple(replace(part, taken=part.taken - own.taken) for part, own in zip(parts, recent))
    if any(part.taken < 0 for part in earlier):
        raise ValueError("its parts have given fewer elements than its place says")
    return MixStream(values["seed"], since, earlier)


def _stages(values: Any) -> list[list[int]]:
    stages = [[ranks, consumed] for ranks, consumed in values]
    if not stages or not all(_is_count(ranks) and 0 < ranks <= _MAX_RANKS and _is_count(n) for ranks, n in stages):
        raise ValueError("a stage is out of range")
    return stages


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0
