"""The options of `iterate`, checked at the call."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._checks import whole_number
from snapshot.errors import UsageError


def _is_pad(pad: Any) -> bool:
    return (
        all(map(_is_pad, pad.values()))
        if isinstance(pad, Mapping)
        else isinstance(pad, numbers.Number | np.bool_ | None)
    )


@dataclass
class Options:
    shuffle: bool = False
    seed: int = 0
    epochs: int | None = 1
    batch_size: int | None = None
    drop_last: bool = False
    pad: Any = None
    transform: Callable[[Any, Any], Any] | None = None
    rank: int = 0
    world_size: int = 1
    equal_ranks: bool = True
    buffer_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        self.shuffle, self.drop_last = bool(self.shuffle), bool(self.drop_last)
        for name, least in (("seed", None), ("rank", 0), ("world_size", 1), ("buffer_bytes", 1)):
            setattr(self, name, whole_number(name, getattr(self, name), least))
        for name, least in (("epochs", 0), ("batch_size", 1)):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), least))
        if self.rank >= self.world_size:
            raise UsageError(f"rank must be below world_size, which is {self.world_size}, not {self.rank}.")
        if self.batch_size is None and (self.drop_last or self.pad is not None):
            raise UsageError(f"{'drop_last' if self.drop_last else 'pad'} applies to batches. Pass batch_size too.")
        if not _is_pad(self.pad):
            raise UsageError(f"pad must be a number, or a dict with a number for each key, not {self.pad!r}.")
        if self.transform is not None and not callable(self.transform):
            raise UsageError(f"transform must be a function of (element, rng), not {type(self.transform).__name__}.")

    @property
    def needs_count(self) -> bool:
        """Whether the order depends on how many elements there are, so that the snapshot must be finished first."""
        return self.shuffle or self.world_size > 1
