"""Where one rank stands in the epochs of a dataset. It is plain data, and knows of the elements only their count."""

from dataclasses import dataclass, field
from typing import NamedTuple

from snapshot.iterator.dealing.uneven_ranks import Begun, Drift, Leg
from snapshot.iterator.options import Options
from snapshot.iterator.state import EVERY_AXIS, State
from snapshot.views.derived.streams import MixStream


class EpochStart(NamedTuple):
    epoch: int = 0
    place: int = 0  # In the stream.


@dataclass
class Position:
    origin: Drift  # Where all ranks last stood together.
    epoch: int = 0
    consumed: int = 0  # Of this rank's share of the epoch.
    earlier_stages: list[list[int]] = field(default_factory=list)  # Of this epoch, under other numbers of ranks.
    has_ended: bool = False  # The last epoch is over.
    by_first_axis: bool = False  # This epoch was begun under a plan that measured no other axis.
    # These matter only under shuffle="parts".
    stream: MixStream | None = None
    mark: EpochStart = field(default_factory=EpochStart)  # The last that is known. Others lie whole epochs from it.
    furthest: int = 0  # The greatest place at which an epoch has ended.
    # These matter only where ranks have unequal shares, and so enter each epoch at different steps.
    steps_since_origin: int = 0
    drifts: list[Drift] = field(default_factory=list)  # Before earlier restores.
    begun: Begun = field(default_factory=dict)  # What was consumed during those.

    @classmethod
    def first(cls, options: Options) -> "Position":
        return cls(Drift(0, [[options.world_size, 0]], []))

    @classmethod
    def of(cls, state: State, options: Options, may_drift: bool) -> "Position":
        if state.stream is not None:
            position = cls.first(options)
            position.epoch, position.stream = state.epoch, state.stream
            position.earlier_stages = [stage for stage in state.stages if stage[1]]
            position.mark = EpochStart(state.epoch, state.place - position.taken_earlier)
            return position
        ranks, count, saved = options.world_size, state.elements or 0, list(state.drifts)
        stages = [stage for stage in state.stages if stage[1]]
        goes_on = may_drift and not stages and saved and (saved[-1].epoch, saved[-1].ranks) == (state.epoch, ranks)
        origin = saved.pop() if goes_on else None
        first_epoch, drifts, begun = 0, list[Drift](), Begun()
        for drift in saved:
            if max(begun, default=-1) < drift.epoch:
                drifts = []  # Their epochs were over before this one began.
            drifts.append(drift)
            first_epoch, begun = drift.settled(count, begun)
        if origin is None:
            has_same_ranks = stages and stages[-1][0] == ranks
            origin = Drift(max(state.epoch, first_epoch), stages if has_same_ranks else [*stages, [ranks, 0]], [])
        ((epoch, consumed),) = origin.positions([options.rank], count, begun)
        earlier_stages = origin.stages[:-1] if epoch == origin.epoch else []
        by_first_axis = bool(state.plan) and state.has_begun and not state.plan.endswith(EVERY_AXIS)
        return cls(origin, epoch, consumed, earlier_stages, by_first_axis=by_first_axis, drifts=drifts, begun=begun)

    @property
    def taken_earlier(self) -> int:
        """The elements of this epoch that all ranks took in its earlier stages."""
        return sum(ranks * consumed for ranks, consumed in self.earlier_stages)

    @property
    def others_have_begun_epoch(self) -> bool:
        """Whether ranks consumed part of this epoch, or of a later one, while they were apart."""
        return max(self.begun, default=-1) >= self.epoch

    @property
    def is_epoch_untouched(self) -> bool:
        return not self.consumed and not self.earlier_stages and not self.others_have_begun_epoch

    @property
    def finished_stages(self) -> list[list[int]]:
        """All that was consumed of this epoch before the present ranks divided the rest."""
        return self.begun.get(self.epoch, []) + self.earlier_stages

    def next_epoch(self) -> None:
        self.epoch, self.consumed, self.earlier_stages = self.epoch + 1, 0, []
        self.by_first_axis = False

    def drift(self, options: Options, count: int) -> Drift | None:
        """None if every rank stands where this one does. The end of the last epoch is the end for all of them."""
        if self.has_ended:
            return None
        leg = Leg(options.batch_size or 1, options.drop_last, options.epochs, self.steps_since_origin)
        drift = self.origin.after(leg)
        slowest, fastest = drift.positions((0, options.world_size - 1), count, self.begun)
        return None if slowest == fastest else drift
