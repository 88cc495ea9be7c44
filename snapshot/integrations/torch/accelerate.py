"""What Accelerate publishes of itself: its processes, its device mesh, and the loader that it is running."""

import sys
from dataclasses import dataclass
from typing import Any


def process_count() -> int | None:
    """None unless the program has started Accelerate."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.PartialState._shared_state:  # Asking the class would start it.
        return None
    return int(module.PartialState().num_processes)


def device_mesh() -> Any:
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return None
    state = module.AcceleratorState()
    return getattr(state, "device_mesh", None) or getattr(state, "ds_device_mesh", None)


@dataclass
class Prepared:
    """A loader from `prepare` or `skip_first_batches`."""

    loader: Any
    shard: Any  # What it has wrapped around the batch sampler to divide the batches, if anything.
    skips: bool  # Whether it throws the first batches away, to resume.
    dispatches: bool  # Whether the first process reads for all.

    @classmethod
    def running_over(cls, sampler: Any) -> "Prepared | None":
        """The one that Accelerate is looping over, if its indexes come from `sampler`."""
        module = sys.modules.get("accelerate.data_loader")
        if module is None or process_count() is None:
            return None
        loader = module.GradientState().active_dataloader
        layers: list[Any] = [getattr(loader, "batch_sampler", None)]
        while hasattr(layers[-1], "batch_sampler"):
            layers.append(layers[-1].batch_sampler)
        if getattr(layers[-1], "sampler", None) is not sampler:
            return None
        return cls(
            loader=loader,
            shard=next((layer for layer in layers if isinstance(layer, module.BatchSamplerShard)), None),
            skips=any(isinstance(layer, module.SkipBatchSampler) for layer in layers),
            dispatches=isinstance(loader, module.DataLoaderDispatcher),
        )

    @property
    def count(self) -> int:
        """The epoch, by its own count. Up to Accelerate 1.14, a loader that skips always says 0."""
        return int(self.loader.iteration)

    @property
    def ranks(self) -> int:
        """Among how many it divides the data."""
        if self.dispatches:
            return process_count() or 1
        return 1 if self.shard is None else int(self.shard.num_processes)

    @property
    def batches_in_a_step(self) -> int:
        """That the first process reads and joins, where it reads for all."""
        return self.ranks if self.dispatches and not self.loader.split_batches else 1

    @property
    def takes_turns(self) -> bool:
        """Whether each rank keeps one of every `ranks` batches. Otherwise all read the same, and cut them up."""
        return self.shard is not None and not self.shard.split_batches

    def save_state_of_sampler(self) -> None:
        """Makes the state of a stateful loader that of our batch sampler, which holds the epoch.

        Such a loader asks only the outermost sampler, and Accelerate's passes the question to nobody. So this is the
        one place where we add to an object of theirs. The batches that it has read ahead are dropped.
        """
        if self.shard is not None:
            ours = self.shard.batch_sampler
            self.shard.state_dict, self.shard.load_state_dict = ours.state_dict, ours.load_state_dict
        self.loader.load_state_dict({})
