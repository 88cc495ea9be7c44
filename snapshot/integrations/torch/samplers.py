"""The `sampler` and the `batch_sampler` of a loader, from which trainers rebuild it. They give the loader's batches."""

import weakref
from collections.abc import Iterator, Mapping
from itertools import chain, cycle, islice
from typing import Any

from snapshot.errors import UsageError
from snapshot.integrations.torch import accelerate
from snapshot.integrations.torch.accelerate import Prepared
from snapshot.integrations.torch.epoch_state import EpochState, PreparedCount, TrainerCount
from snapshot.integrations.torch.finishing import Finisher
from snapshot.integrations.torch.ranks import WHOLE, Share
from snapshot.iterator.dealing.by_parts import StreamedEpochs
from snapshot.iterator.dealing.by_share import SharedEpochs
from snapshot.iterator.dealing.epochs import Epochs
from snapshot.iterator.tagged_indexes import Draw, TaggedIndex, tagged


class Sampler:
    def __init__(self, state: EpochState, finisher: Finisher, dataset: Any, arguments: dict[str, Any]) -> None:
        """`dataset` and `arguments` are those of its loader."""
        self.state, self.finisher, self.dataset, self.arguments = state, finisher, dataset, arguments
        options = state.reading.options
        self.shuffle, self.seed, self.drop_last = bool(options.shuffle), options.seed, options.drop_last
        self._count = TrainerCount(state)
        self.prepared_count = PreparedCount(state)
        self._stateful: weakref.ref[Any] | None = None  # The last loader that was made to save our state.

    epoch = property(lambda self: self.state.epoch)
    rank = property(lambda self: self.state.ranks.share().rank)
    num_replicas = property(lambda self: self.state.ranks.share().world_size)

    def set_epoch(self, epoch: int) -> None:
        prepared = Prepared.running_over(self)
        is_its_own_call = prepared is not None and prepared.count == epoch
        if prepared is not None and is_its_own_call and prepared.skips:
            return
        if prepared is not None and is_its_own_call and prepared.loader.use_stateful_dataloader:
            self._save_state_in(prepared)
        if is_its_own_call and self.prepared_count.may_be(epoch):
            self.prepared_count.follow(epoch)
        else:
            self._count.follow_or_choose(epoch)
            self.prepared_count.start_at(epoch)

    def _save_state_in(self, prepared: Prepared) -> None:
        if self._stateful is None or self._stateful() is not prepared.loader:
            self._stateful = weakref.ref(prepared.loader)
            prepared.save_state_of_sampler()
            self.state.take_back()

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(BatchSampler(self))

    def __len__(self) -> int:
        return self.fixed().of_rank(*self.state.ranks.share()).size(self.epoch)

    def fixed(self) -> Epochs:
        """Indexes and the dataset meet in other processes, so the dataset must not change between them."""
        provider = self.state.provider
        reading, view = self.state.reading, provider.indexing.fixed
        if view is None or (view.is_unfinished and reading.options.needs_elements):
            provider.indexing.fix(view := provider.current() or reading.readable_view())
        reading.use(view)
        return reading.epochs()


class _NoBatchSize(UsageError, AttributeError):
    """Accelerate takes a missing attribute for batches that differ in size, and then refuses to split them."""


class BatchSampler:
    """This rank's batches. While Accelerate divides them among its processes, it gives those of all ranks."""

    def __init__(self, sampler: Any, batch_size: int | None = None, drop_last: bool = False) -> None:
        """Lightning makes another with these arguments. The loader's options decide in any case."""
        self.sampler: Sampler = sampler if isinstance(sampler, Sampler) else _unwrapped(sampler)
        self._state, self.drop_last = self.sampler.state, self.sampler.drop_last

    @property
    def batch_size(self) -> int | None:
        """None where a trainer must not fill batches up to one size."""
        options = self._state.reading.options
        if not options.is_planned and (options.equal_ranks or options.is_by_parts):
            return options.batch_size or 1
        if accelerate.process_count() is not None:
            raise _NoBatchSize(
                "split_batches=True needs batches of one size, which bucket_by, max_tokens and equal_ranks=False do "
                "not give. Turn it off, and choose the size of one process's batch."
            )
        return None

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """After the last batch handed out. A `StatefulDataLoader` keeps one for each, and saves the loop's."""
        self.sampler.fixed()
        return self._state.reading.state().to_json()

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """None is from a prepared loader that had given no batch."""
        self.sampler.fixed()
        if state is not None:
            self._state.load(state)

    def __len__(self) -> int:
        epochs, epoch, share = self.sampler.fixed(), self._state.epoch, self._state.ranks.share()
        if (accelerate.process_count() or 1) == 1:
            return epochs.of_rank(*share).length(epoch)
        if hasattr(self, "batch_size"):
            return epochs.of_rank(*WHOLE).length(epoch)
        if share == WHOLE:
            share = self._state.ranks.found_share()
        return epochs.of_rank(*share).length(epoch) * share.world_size

    def __iter__(self) -> Iterator[list[TaggedIndex]]:
        state, count = self._state, self.sampler.prepared_count
        prepared = Prepared.running_over(self.sampler)
        if prepared is None:
            share = state.ranks.checked_share()
        else:
            share = self._share_under(prepared)
            count.follow(count.expected if prepared.skips and not prepared.count else prepared.count)
        if (run := state.begin(share, reads_ahead=True)) is None:
            return
        epochs, position = self.sampler.fixed(), state.reading.position
        stream = epochs.stream(position) if isinstance(epochs, StreamedEpochs) else None
        draw = Draw(state.epoch, epochs.view.identity, skips=epochs.options.on_error == "skip", stream=stream)
        is_empty, together = True, 1 if prepared is None else prepared.batches_in_a_step
        for number, (numbers, consumed) in enumerate(state.reading.numbers(), 1):
            step = [numbers]
            if prepared is not None and prepared.takes_turns and share != WHOLE:
                step = self._turns(epochs, numbers, prepared.shard.even_batches)
            if number % together == 0:  # A state that is saved in the middle of a step is from before it.
                state.advance(run, consumed)
            is_empty = False
            yield from _tagged_batches(step, draw)
        if state.is_running(run):
            state.finish(run)
            if prepared is not None:
                count.end_epoch(is_counted=not (prepared.skips or is_empty))

    def _share_under(self, prepared: Prepared) -> Share:
        ranks, options = self._state.ranks, self._state.reading.options
        if options.is_planned and prepared.dispatches and prepared.ranks > 1:
            raise UsageError(
                "dispatch_batches=True cuts each step into equal parts, and would drop elements from the batches of "
                "bucket_by or max_tokens. Turn it off."
            )
        if ranks.given_size not in (None, 1):
            if prepared.ranks == 1:
                return ranks.share()
            if prepared.ranks != ranks.given_size:
                raise UsageError(
                    f"This loader has world_size={ranks.given_size}, and Accelerate would divide it again among "
                    f"{prepared.ranks} processes. Leave out rank= and world_size=, or do not prepare the loader."
                )
        # `gather_for_metrics` joins the ranks' batches step by step, so data in order must be dealt out in order.
        is_in_order = not options.shuffle and hasattr(self, "batch_size")
        if not prepared.takes_turns or is_in_order:
            return WHOLE
        return Share(prepared.shard.process_index, prepared.ranks)

    def _turns(self, epochs: Epochs, own: list[int], fills_up: bool) -> list[list[int]]:
        """One step, as a batch for each rank's turn. The other ranks' are thrown away here, so `own` stands in."""
        options, size = epochs.options, epochs.options.batch_size or 1
        last = None
        if isinstance(epochs, SharedEpochs) and options.equal_ranks:
            last = epochs.last_step_of_all(self._state.reading.position)
        if last is None:
            return [own] * options.world_size
        # Accelerate wants full batches, and `gather_for_metrics` drops the repeats from the end of the last step.
        elements, repeats = last
        if options.drop_last and repeats:
            return []
        if fills_up:
            elements = list(islice(cycle(elements + repeats), size * options.world_size))
        return [elements[start : start + size] for start in range(0, len(elements), size)]


def _tagged_batches(step: list[list[int]], draw: Draw) -> Iterator[list[TaggedIndex]]:
    """A batch that stands in for others is made only once."""
    last, made = None, list[TaggedIndex]()
    for numbers in step:
        if numbers is not last:
            last, made = numbers, tagged(numbers, draw)
        yield made


def _unwrapped(wrapper: Any) -> Sampler:
    """Lightning wraps a sampler in a `DistributedSampler`, and so tells it the data-parallel rank."""
    held = getattr(getattr(wrapper, "dataset", None), "__dict__", {}).values()
    sampler = next((value for value in held if isinstance(value, Sampler)), None)
    if sampler is None:
        raise UsageError(
            f"A SnapshotLoader cannot take its order from a {type(wrapper).__name__}. For a sampler of your own, or "
            "Lightning's overfit_batches, pass the dataset to torch's DataLoader."
        )
    sampler.state.ranks.from_trainer = Share(wrapper.rank, wrapper.num_replicas)
    return sampler
