"""Finds the objects that Accelerate has wrapped around our batch sampler.

They divide batches among processes and count epochs, but tell the sampler of neither in every case. Whether they are
there decides what it must give, so it looks among its callers.
"""

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any


@dataclass
class Wrappers:
    loader: Any = None  # Its `iteration` is the epoch.
    shard: Any = None  # It keeps one of every `num_processes` batches.
    is_iterating: bool = False  # Whether the call comes from the loader's `__iter__`.
    skips: bool = False  # Whether the first batches are thrown away, to resume.

    @classmethod
    def around_caller(cls) -> "Wrappers":
        found, module = cls(), sys.modules.get("accelerate.data_loader")
        frame: FrameType | None = sys._getframe(1)
        while module is not None and frame is not None and found.loader is None:
            owner = frame.f_locals.get("self") if frame.f_globals is vars(module) else None
            if issubclass(type(owner), module.DataLoaderShard | module.DataLoaderDispatcher):
                found.loader = owner
                found.is_iterating = "__iter__" in _callers_in(frame, module)
            elif isinstance(owner, module.BatchSamplerShard):
                found.shard = owner
            found.skips |= isinstance(owner, module.SkipBatchSampler)
            frame = frame.f_back
        return found

    @property
    def divided(self) -> tuple[int, int] | None:
        """The rank and the world size that Accelerate takes batches for. One where it cuts up each batch itself."""
        if self.shard is not None and not self.shard.split_batches:
            return self.shard.process_index, self.shard.num_processes
        return None if self.shard is None and self.loader is None else (0, 1)


def caller_splits_batches() -> bool:
    """Whether the function that asks was called by Accelerate, as it prepares to cut up each batch."""
    frame = sys._getframe(2)
    return frame.f_globals.get("__name__") == "accelerate.data_loader" and bool(frame.f_locals.get("split_batches"))


def _callers_in(frame: FrameType | None, module: Any) -> list[str]:
    names = []
    while frame is not None and frame.f_globals is vars(module):
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return names
