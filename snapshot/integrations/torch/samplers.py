"""The `sampler` and the `batch_sampler` of a loader, from which trainers rebuild it. They give the loader's batches."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from torch.utils.data import DistributedSampler

from snapshot.errors import UsageError
from snapshot.integrations.torch.course import Course
from snapshot.integrations.torch.finishing import Finisher
from snapshot.integrations.torch.wrappers import Wrappers, caller_splits_batches
from snapshot.iterator.epochs import Epochs
from snapshot.iterator.tickets import Draw, Ticket, tickets


class Sampler(DistributedSampler):  # type: ignore[misc]
    """Its base tells trainers that the data is divided among ranks already."""

    def __init__(self, course: Course, finisher: Finisher, dataset: Any) -> None:
        self.course, self.finisher, self.dataset = course, finisher, dataset
        options = course.reading.options
        self.shuffle, self.seed, self.drop_last = bool(options.shuffle), options.seed, options.drop_last
        self.has_skipped = False  # Whether the last epoch was the rest of one, through a loader made just for that.

    epoch = property(lambda self: self.course.epoch)
    rank = property(lambda self: self.course.ranks()[0])
    num_replicas = property(lambda self: self.course.ranks()[1])

    def set_epoch(self, epoch: int) -> None:
        wrappers = Wrappers.around_caller()
        if not wrappers.is_iterating:  # Else it is Accelerate's own count, which is read as the epoch starts.
            self.course.set_epoch(epoch)
            self.has_skipped = False
        if wrappers.loader is not None and hasattr(shard := wrappers.loader.batch_sampler, "process_index"):
            # A `StatefulDataLoader` saves the state of the outermost sampler alone.
            shard.state_dict, shard.load_state_dict = (
                shard.batch_sampler.state_dict,
                shard.batch_sampler.load_state_dict,
            )

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(BatchSampler(self))

    def __len__(self) -> int:
        epochs = self.fixed().of_rank(*self.course.ranks())
        return sum(map(len, epochs.batches(self.epoch, [], 0))) if epochs.options.is_planned else epochs.size()

    def fixed(self) -> Epochs:
        """Indexes and the dataset meet in other processes, so the dataset must not change between them."""
        supply = self.course.supply
        if (view := supply.indexing.fixed) is None:
            supply.indexing.fix(view := supply.current() or supply.finished())
        self.course.reading.use(view)
        return self.course.reading.epochs()


class BatchSampler:
    def __init__(self, sampler: Sampler, batch_size: int | None = None, drop_last: bool = False) -> None:
        """Lightning makes another for `predict`, with these arguments. The loader's options decide in any case."""
        self.sampler, self._course, self.drop_last = sampler, sampler.course, sampler.drop_last

    @property
    def batch_size(self) -> int | None:
        """None where batches differ in size."""
        options = self._course.reading.options
        if options.is_planned and caller_splits_batches():
            raise UsageError(
                "split_batches=True needs batches of one size, which bucket_by and max_tokens do not give. Turn it "
                "off, and choose the size of one process's batch."
            )
        return None if options.is_planned else options.batch_size or 1

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """After the last batch handed out. A `StatefulDataLoader` keeps one for each, and saves the loop's."""
        self.sampler.fixed()
        return self._course.reading.state().to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.fixed()
        self._course.load(state)

    def __len__(self) -> int:
        wrappers = Wrappers.around_caller()
        epochs = self.sampler.fixed().of_rank(*self._course.ranks(wrappers.divided))
        return epochs.length(self._course.epoch, [], 0) * (wrappers.divided or (0, 1))[1]

    def __iter__(self) -> Iterator[list[Ticket]]:
        course, wrappers = self._course, Wrappers.around_caller()
        self._begin(wrappers)
        course.use_ranks(*course.ranks(wrappers.divided))
        epochs, reading, is_empty = self.sampler.fixed(), course.reading, True
        if course.is_over:
            course.has_begun = False
            return
        draw, copies = Draw(course.epoch, epochs.view.digest, epochs.options.on_error == "skip"), 1
        if wrappers.shard is not None and not wrappers.shard.split_batches:
            # It gets this rank's batch in every rank's turn. The shares are even already, so it must not fill them up.
            copies, wrappers.shard.even_batches = wrappers.shard.num_processes, False
        consumed, is_whole = reading.position.consumed, not reading.position.finished_stages
        for numbers, after in reading.numbers():
            if course.epoch != draw.epoch:
                raise UsageError(
                    f"Epoch {course.epoch} was chosen while epoch {draw.epoch} was being read ahead. Call set_epoch() "
                    "before the loader's workers start; with use_stateful_dataloader=True, load its state instead."
                )
            numbers = _with_repeats_last(epochs, consumed, numbers) if copies > 1 and is_whole else numbers
            course.reading.position.consumed = consumed = after
            course.has_begun, course.is_restored, course.is_ahead, is_empty = True, False, True, False
            yield from [tickets(numbers, draw)] * copies
        if course.epoch == draw.epoch:
            course.end_epoch()
        if wrappers.loader is not None and is_empty:  # It counts only an epoch that has batches.
            wrappers.loader.iteration = course.epoch

    def _begin(self, wrappers: Wrappers) -> None:
        course, sampler = self._course, self.sampler
        if wrappers.loader is not None:
            counted = vars(wrappers.loader).get("iteration", 0)  # Its workers may start while it is being made.
            # Its count knows nothing of a loaded state, nor of an epoch that `skip_first_batches` has finished.
            is_behind = sampler.has_skipped and not wrappers.skips and counted == course.epoch - 1
            if not (is_behind or (course.is_restored and counted == 0)):
                course.set_epoch(counted)
            wrappers.loader.iteration, sampler.has_skipped = course.epoch, wrappers.skips
        course.begin_epoch()


def _with_repeats_last(epochs: Epochs, consumed: int, numbers: list[int]) -> list[int]:
    """`gather_for_metrics` drops repeated elements from the end of the last step, so there they must be."""
    options, count = epochs.options, epochs.view.count
    ranks, is_last = options.world_size, consumed + len(numbers) >= -(-count // options.world_size)
    if options.shuffle or options.is_planned or not (is_last and options.equal_ranks and count % ranks):
        return numbers
    last = [next(epochs.of_rank(rank, ranks).batches(0, [], consumed)) for rank in range(ranks)]
    repeats = [batch.pop() for batch in last[count % ranks :]]
    return [*chain.from_iterable(last), *repeats][options.rank * len(numbers) :][: len(numbers)]
