"""Where a loader stands in its epochs, and which share of them is this process's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from snapshot._checks import whole_number
from snapshot.errors import UsageError, warn
from snapshot.iterator.options import Options
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.views.supply import Supply


class Course:
    """The loader moves it as the loop receives batches. A rebuilt loader moves it as their indexes are handed out."""

    def __init__(self, supply: Supply, options: dict[str, Any]) -> None:
        self.supply = supply
        self._chosen = {name: options[name] for name in ("rank", "world_size") if name in options}
        self.reading = Reading(supply, Options(**(options | (self._distributed() or {}))), runs_on=False)
        self.reading.consumed_digest = 0
        self.has_begun = False  # Whether an `iter()` has been given the present epoch.
        self.is_restored = False  # Whether the position is a loaded one, from which nothing has been read yet.
        self.is_ahead = False  # Whether a rebuilt loader has moved it, which reads ahead of the loop.

    def _distributed(self) -> dict[str, Any] | None:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return None
        world_size = self._chosen.get("world_size", torch.distributed.get_world_size())
        return {"world_size": world_size, "rank": torch.distributed.get_rank() if world_size != 1 else 0} | self._chosen

    def ranks(self, divided: tuple[int, int] | None = None) -> tuple[int, int]:
        """The rank and the world size now. `divided` is how a trainer is about to divide the batches."""
        options, chosen = self.reading.options, self._chosen.get("world_size", 1)
        if divided is None or (divided[1] == 1 and chosen != 1):
            found = self._distributed()
            return (options.rank, options.world_size) if found is None else (found["rank"], found["world_size"])
        if chosen not in (1, divided[1]):
            raise UsageError(
                f"This loader has world_size={chosen}, and Accelerate would divide it again among {divided[1]} "
                "processes. Leave out rank= and world_size=, or do not prepare the loader."
            )
        return divided

    def use_ranks(self, rank: int, world_size: int) -> None:
        old = self.reading
        if (rank, world_size) != (old.options.rank, old.options.world_size):
            new = Reading(self.supply, replace(old.options, rank=rank, world_size=world_size), runs_on=False)
            if old.position.is_epoch_untouched:
                new.go_to_epoch(old.position.epoch)
            else:
                new.use(old.view())
                new.load(old.state())
            self.reading, new.consumed_digest = new, new.first_pass.digest

    @property
    def epoch(self) -> int:
        return self.reading.position.epoch

    @property
    def is_over(self) -> bool:
        epochs = self.reading.options.epochs
        return epochs is not None and self.epoch >= epochs

    def begin_epoch(self) -> None:
        """An epoch that was begun before is given up."""
        if self.has_begun:
            self.end_epoch()
        self.has_begun = True

    def end_epoch(self) -> None:
        self.reading.next_epoch()
        self.reading.consumed_digest, self.has_begun, self.is_restored = 0, False, False

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        if self.is_restored and epoch < self.epoch and not self.reading.position.is_epoch_untouched:
            warn(
                f"set_epoch({epoch}) gives up the position that was loaded, within epoch {self.epoch}, so elements "
                "will come again. If a trainer cycles this loader beside a longer one, as Lightning does, join the "
                "datasets with snapshot.mix() and use one loader."
            )
        if not (self.is_restored and epoch == self.epoch):
            self.reading.go_to_epoch(epoch)
            self.reading.consumed_digest, self.is_restored, self.is_ahead = 0, False, False
        self.has_begun = False

    def load(self, state: Mapping[str, Any]) -> None:
        self.reading.load(State.from_json(state))
        self.reading.consumed_digest = self.reading.first_pass.digest
        self.has_begun, self.is_restored, self.is_ahead = False, True, False
