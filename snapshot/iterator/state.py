"""An iterator's state as JSON values. Its fields are permanent; docs/format.md describes them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from snapshot.errors import StateError
from snapshot.iterator.drift import Drift, Leg

VERSION = 1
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
    key: str = ""  # During the first pass: the key's algorithm and the key.
    drifts: list[Drift] = field(default_factory=list)  # What ranks that were apart consumed before `stages`.
    plan: str = ""  # The options that made the batches, if `stages` count those.

    @property
    def consumed(self) -> int:
        return self.stages[-1][1]

    def to_json(self) -> dict[str, Any]:
        # JSON readers in other languages would round a 64-bit number.
        values = {"version": VERSION, **asdict(self), "digest": f"{self.digest:016x}"}
        if not self.plan:
            del values["plan"]
        values["drifts"] = [[epoch, stages, list(map(list, legs))] for epoch, stages, legs in values["drifts"]]
        return values

    @classmethod
    def from_json(cls, values: Any) -> "State":
        if not isinstance(values, Mapping) or not _is_count(values.get("version")):
            raise StateError("This is not a state from SnapshotIterator.state_dict(): it has no version.")
        if values["version"] != VERSION:
            raise StateError(
                f"The state has version {values['version']}, and this release reads version {VERSION}. "
                "Upgrade dataset-snapshot."
            )
        try:
            fields = {name: {"plan": "", **values}[name] for name in cls.__dataclass_fields__}
            drifts = [
                Drift(epoch, _stages(stages), [Leg(*leg) for leg in legs]) for epoch, stages, legs in fields["drifts"]
            ]
            fields.update(digest=int(fields["digest"], 16), stages=_stages(fields["stages"]), drifts=drifts)
            state = cls(**fields)
            counts = [state.epoch, state.buffer_bytes, state.elements or 0, *(drift.epoch for drift in drifts)]
            counts += [n for drift in drifts for leg in drift.legs for n in (leg.size - 1, leg.epochs or 0, leg.steps)]
            if not all(map(_is_count, counts)) or (state.elements is None and (drifts or len(state.stages) > 1)):
                raise ValueError("a count is out of range")
            if not isinstance(state.key, str) or not isinstance(state.plan, str):
                raise ValueError("its key or its plan is not a string")
        except (LookupError, TypeError, ValueError) as error:
            raise StateError(f"The state is damaged ({error!r}). Pass it as state_dict() returned it.") from None
        return state


def _stages(values: Any) -> list[list[int]]:
    stages = [[ranks, consumed] for ranks, consumed in values]
    if not stages or not all(_is_count(ranks) and 0 < ranks <= _MAX_RANKS and _is_count(n) for ranks, n in stages):
        raise ValueError("a stage is out of range")
    return stages


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0
