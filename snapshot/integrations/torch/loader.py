"""`SnapshotLoader`. A loop over it runs `own_loop.py`; a trainer that rebuilds it gets indexes from `samplers.py`."""

import inspect
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from torch.utils.data import DataLoader

from snapshot._checks import whole_number
from snapshot.dataset import SnapshotDataset, provider_of
from snapshot.errors import UsageError
from snapshot.formats.values.classes import Resolver
from snapshot.integrations.torch.epoch_state import EpochState, Phase
from snapshot.integrations.torch.finishing import Finisher
from snapshot.integrations.torch.own_loop import OwnLoop
from snapshot.integrations.torch.samplers import BatchSampler, Sampler
from snapshot.iterator.options import Options
from snapshot.iterator.state import State
from snapshot.writers.workers import shipping

_OURS = frozenset(field.name for field in fields(Options))
_REPLACED = ("sampler", "batch_sampler", "in_order")
_TORCHS = frozenset(inspect.signature(DataLoader.__init__).parameters) - {*_OURS, *_REPLACED, "self", "dataset"}


class SnapshotLoader(DataLoader):  # type: ignore[misc]
    """A `DataLoader` that resumes at the very next batch. Each `iter()` gives one epoch of tensors.

    It divides each epoch among the data-parallel ranks, which it looks up as the epoch starts.

    Args:
        dataset: A `SnapshotDataset`, or a view of one.
        num_workers: Processes that run `transform` and batching.
        **options: Those of `SnapshotDataset.iterate`, and those of `DataLoader` except its samplers.
    """

    def __new__(cls, dataset: Any = None, *_: Any, **options: Any) -> Any:
        """Lightning's `predict` calls the class again, with a wrapper around the batch sampler."""
        sampler = getattr(options.get("batch_sampler"), "sampler", None)
        if not isinstance(sampler, Sampler) or isinstance(options["batch_sampler"], BatchSampler):
            return super().__new__(cls)
        each_once = {"equal_ranks": sampler.state.reading.options.is_planned, "drop_last": False}
        own = SnapshotLoader(dataset, **sampler.arguments | each_once | sampler.state.ranks.share()._asdict())
        torchs = {name: options[name] for name in _TORCHS & options.keys()} | {"collate_fn": own.collate_fn}
        return DataLoader(dataset, batch_sampler=type(options["batch_sampler"])(own.batch_sampler), **torchs)

    def __init__(self, dataset: SnapshotDataset, *, num_workers: int = 0, **options: Any) -> None:
        if not isinstance(dataset, SnapshotDataset):
            raise UsageError(f"SnapshotLoader needs a SnapshotDataset, not {type(dataset).__name__}.")
        state = None
        if isinstance(copied := options.get("batch_sampler"), BatchSampler):
            # Lightning calls the class again to tell the ranks. The user may still save the first loader's state.
            state, options = copied.sampler.state, dict(copied.sampler.arguments)
            num_workers = options.pop("num_workers")
        for name in options.keys() - _OURS - _TORCHS:
            raise UsageError(
                f"SnapshotLoader has no option {name!r}. It orders by shuffle=, seed= and rank=. For a sampler of "
                "your own, pass the dataset to torch's DataLoader."
            )
        arguments = {**options, "num_workers": num_workers}
        ours: dict[str, Any] = {"epochs": None, **{name: options.pop(name) for name in _OURS & options.keys()}}
        convert = options.pop("collate_fn", None)
        if convert is not None and (ours.get("batch_size") or ours.get("max_tokens")):
            if ours.get("collate") is not None:
                raise UsageError("collate and collate_fn are two names of one option. Pass only one of them.")
            ours["collate"], convert = convert, None
        self._state = state or EpochState(provider_of(dataset), ours)
        options["num_workers"] = whole_number("num_workers", num_workers, 0)
        self._loop = OwnLoop(self._state, convert, options)
        chosen = self._state.reading.options
        sampler = Sampler(self._state, Finisher(chosen, convert, Resolver(), None), dataset, arguments)
        super().__init__(
            dataset, batch_sampler=BatchSampler(sampler), collate_fn=sampler.finisher, **self._loop.options
        )
        # Loops ask for these, and the base refuses them beside a batch sampler.
        self.__dict__.update(batch_size=chosen.batch_size, drop_last=chosen.drop_last, sampler=sampler)

    def __reduce__(self) -> tuple[Any, ...]:
        """For trainers that start their processes themselves."""
        position = self._state.reading.position
        is_at_start = position.is_epoch_untouched and position.stream is None
        state = None if is_at_start else self._state.reading.state().to_json()
        return _rebuilt, (type(self), self.dataset, shipping.dumps(self.sampler.arguments, ()), self.epoch, state)

    def __len__(self) -> int:
        """Steps in a whole epoch. It finishes the snapshot."""
        state = self._state
        if state.phase is not Phase.RUNNING and not state.is_ahead:
            state.reading.renew()
        return state.reading.epochs().of_rank(*state.ranks.share()).length(self.epoch)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or that comes next."""
        return self._state.epoch

    def set_epoch(self, epoch: int) -> None:
        """The next batch is the first of `epoch`, unless a state from within that epoch has just been loaded."""
        self._state.choose(epoch)

    def __iter__(self) -> Iterator[Any]:
        return self._loop.next_epoch(self.worker_init_fn)  # Lightning sets its own.

    def state_dict(self) -> dict[str, Any]:
        """The position after what the loop has received, whatever has been prefetched."""
        if self._state.is_ahead:
            raise UsageError(
                "The batches have gone through another loader, as from accelerator.prepare(), so this one cannot know "
                "which of them the loop has received. Resume that one with set_epoch() and skip_first_batches(), or "
                "with use_stateful_dataloader=True. Or loop over this loader itself: it divides the data among ranks."
            )
        return self._state.reading.state().to_json()

    def _snapshots(self) -> list[dict[str, Any]]:
        return self._state.reading.snapshots()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `iter()` finishes the epoch in which `state` was saved, by any rank."""
        State.from_json(state)  # A running epoch is ended only for a state.
        self._loop.interrupt()
        self._state.load(state)


def _rebuilt(cls: type, dataset: SnapshotDataset, arguments: bytes, epoch: int, state: Any) -> SnapshotLoader:
    loader: SnapshotLoader = object.__new__(cls)
    SnapshotLoader.__init__(loader, dataset, **pickle.loads(arguments))
    loader._state.go_to(epoch)
    if state is not None:
        loader.load_state_dict(state)
    return loader
