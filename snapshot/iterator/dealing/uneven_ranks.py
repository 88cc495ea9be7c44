"""Where every rank stands when ranks with unequal shares step together through several epochs.

A rank with a shorter share enters each epoch sooner, so no one position describes them all. The position at which
they last stood together does, with the number of steps that they have taken since.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from snapshot.iterator import order

Begun: TypeAlias = dict[int, list[Any]]  # By epoch: stages that ranks went through while they were apart.


class Leg(NamedTuple):
    """Steps taken with one set of options."""

    size: int
    drop_last: bool
    epochs: int | None
    steps: int


class Drift(NamedTuple):
    epoch: int
    stages: list[list[int]]
    legs: list[Leg]

    @property
    def ranks(self) -> int:
        return self.stages[-1][0]

    def after(self, leg: Leg) -> "Drift":
        legs = list(self.legs)
        if legs and legs[-1]._replace(steps=leg.steps) == leg:
            leg = leg._replace(steps=legs.pop().steps + leg.steps)
        return self._replace(legs=[*legs, leg] if leg.steps else legs)

    def _before(self, epoch: int, begun: Begun) -> list[Any]:
        return begun.get(epoch, []) + (self.stages[:-1] if epoch == self.epoch else [])

    def positions(self, ranks: Iterable[int], count: int, begun: Begun) -> list[tuple[int, int]]:
        """Each rank's epoch, and how much of its share of that epoch it has consumed."""
        last = max([self.epoch, *begun])
        totals = [order.length(order.remaining(count, self._before(e, begun))) for e in range(self.epoch, last + 2)]
        found = []
        for rank in ranks:
            epoch, consumed = self.epoch, self.stages[-1][1]
            for size, drop_last, epochs, steps in self.legs:
                while epochs is None or epoch < epochs:
                    total = totals[min(epoch, last + 1) - self.epoch]
                    left = max(total // self.ranks + (rank < total % self.ranks) - consumed, 0)
                    room = left // size if drop_last else -(-left // size)
                    if steps <= room:
                        consumed = min(consumed + steps * size, count)
                        break
                    passed = 1
                    if epoch > last and not consumed:  # From here on every epoch is alike.
                        if not room:
                            break
                        passed = (steps - 1) // room if epochs is None else min((steps - 1) // room, epochs - epoch)
                    epoch, consumed, steps = epoch + passed, 0, steps - passed * room
            found.append((epoch, consumed))
        return found

    def settled(self, count: int, begun: Begun) -> tuple[int, Begun]:
        """The first epoch that a rank is still in, and the stages of that and later epochs."""
        positions = self.positions(range(self.ranks), count, begun)
        first, stages = min(positions)[0], {}
        for epoch in range(first, max([max(positions)[0], *begun]) + 1):
            each = [count if at > epoch else consumed if at == epoch else 0 for at, consumed in positions]
            if found := self._before(epoch, begun) + ([[self.ranks, each]] if any(each) else []):
                stages[epoch] = found
        return first, stages
