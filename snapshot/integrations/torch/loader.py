"""`SnapshotLoader`.

In a loop of its own, the main process reads and decompresses, once, whatever `num_workers` is, and workers finish
the batches. A trainer that rebuilds it gets the same batches by index, from `samplers.py`.
"""

import inspect
import pickle
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import fields
from typing import Any, Self

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader

from snapshot._checks import whole_number
from snapshot._threads import is_collecting_garbage
from snapshot.dataset import SnapshotDataset, supply_of
from snapshot.errors import UsageError
from snapshot.formats.block import to_columns
from snapshot.formats.columns import Columns
from snapshot.formats.values.classes import Resolver
from snapshot.integrations.torch.course import Course
from snapshot.integrations.torch.finishing import Finisher, Task
from snapshot.integrations.torch.samplers import BatchSampler, Sampler
from snapshot.iterator.delivery import Failed, Skipped
from snapshot.iterator.options import Options
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.readers.rows import Part, Rows
from snapshot.views.chance import derive
from snapshot.writers.workers import shipping

_OURS = frozenset(field.name for field in fields(Options))
_REPLACED = ("sampler", "batch_sampler", "in_order")
_TORCHS = frozenset(inspect.signature(DataLoader.__init__).parameters) - {*_OURS, *_REPLACED, "self", "dataset"}


class _Tasks:
    """The sampler of the inner loader: its "indexes" are the stored rows of each step."""

    def __init__(self, course: Course, has_workers: bool) -> None:
        self._course, self._has_workers = course, has_workers
        self.running: Generator[Task, None, None] | None = None
        self.sends_numbers = False

    def __iter__(self) -> Iterator[Task]:
        self.running = (self._numbers if self.sends_numbers else self._rows)(self._course.reading)
        return self.running

    @staticmethod
    def _numbers(reading: Reading) -> Generator[Task, None, None]:
        epoch = reading.position.epoch
        for numbers, consumed in reading.numbers():
            yield Task(Rows(np.array(numbers), []), epoch, consumed, 0)

    def _rows(self, reading: Reading) -> Generator[Task, None, None]:
        size = reading.options.step_size or 1
        with closing(reading.steps(size)) as steps:
            for step in steps:
                for rows, consumed in zip(step.rows.cut(size), step.positions(size)):
                    parts: list[Part] = []
                    for part in rows.parts:
                        if isinstance(part, Columns):
                            parts.append(part.packed())
                        else:  # Columns can always be sent. A loader waits for ever for an element that pickle refuses.
                            parts += to_columns(part, step.resolver.allow_pickle) if self._has_workers else [part]
                    yield Task(Rows(rows.numbers, parts), step.epoch, consumed, reading.first_pass.digest)


class _Epoch:
    """Unlike a generator, it goes on after an error in the user's code."""

    def __init__(self, values: Generator[Any, None, None]) -> None:
        self._values, self.close = values, values.close

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        value = next(self._values)
        if type(value) is Failed:
            raise value.error
        if type(value) is ExceptionWrapper:
            value.reraise()
        return value


def _unchanged(value: Any) -> Any:
    return value


class SnapshotLoader(DataLoader):  # type: ignore[misc]
    """A `DataLoader` that resumes at the very next batch. Each `iter()` gives one epoch of tensors.

    It divides each epoch among the ranks of `torch.distributed`, which it looks up as the epoch starts.

    Args:
        dataset: A `SnapshotDataset`, or a view of one.
        num_workers: Processes that run `transform` and batching.
        **options: Those of `SnapshotDataset.iterate`, and those of `DataLoader` except its samplers.
    """

    def __new__(cls, dataset: Any = None, *_: Any, **options: Any) -> Any:
        """Lightning's `predict` calls the class again, with a wrapper around the batch sampler."""
        if not isinstance(sampler := getattr(options.get("batch_sampler"), "sampler", None), Sampler):
            return super().__new__(cls)
        torchs = {name: options[name] for name in _TORCHS & options.keys()} | {"collate_fn": sampler.finisher}
        return DataLoader(dataset, batch_sampler=options["batch_sampler"], **torchs)

    def __init__(self, dataset: SnapshotDataset, *, num_workers: int = 0, **options: Any) -> None:
        if not isinstance(dataset, SnapshotDataset):
            raise UsageError(f"SnapshotLoader needs a SnapshotDataset, not {type(dataset).__name__}.")
        for name in options.keys() - _OURS - _TORCHS:
            raise UsageError(
                f"SnapshotLoader has no option {name!r}. It orders by shuffle=, seed= and rank=. For a sampler of "
                "your own, pass the dataset to torch's DataLoader."
            )
        self._arguments = {**options, "num_workers": num_workers}
        ours: dict[str, Any] = {"epochs": None, **{name: options.pop(name) for name in _OURS & options.keys()}}
        convert = options.pop("collate_fn", None)
        if convert is not None and (ours.get("batch_size") or ours.get("max_tokens")):
            if ours.get("collate") is not None:
                raise UsageError("collate and collate_fn are two names of one option. Pass only one of them.")
            ours["collate"], convert = convert, None
        self._course = course = Course(supply_of(dataset), ours)
        # Without a generator of its own, each `iter()` would draw from the global one and upset a resumed run.
        self._generator, chosen = torch.Generator(), course.reading.options
        if options.get("generator") is None:
            options["generator"] = self._generator
        options["num_workers"] = whole_number("num_workers", num_workers, 0)
        self._options, self._convert, self._turn = options, convert, 0
        self._tasks = _Tasks(course, num_workers > 0)
        self._inner: DataLoader | None = None
        sampler = Sampler(course, Finisher(chosen, convert, Resolver(), None), dataset)
        super().__init__(dataset, batch_sampler=BatchSampler(sampler), collate_fn=sampler.finisher, **options)
        for name, value in {"batch_size": chosen.batch_size, "drop_last": chosen.drop_last, "sampler": sampler}.items():
            object.__setattr__(
                self, name, value
            )  # Loops ask for these, and the base refuses them beside a batch sampler.

    def __reduce__(self) -> tuple[Any, ...]:
        """For trainers that start their processes themselves."""
        state = None if self._course.reading.position.is_epoch_untouched else self._course.reading.state().to_json()
        return _rebuilt, (type(self), self.dataset, shipping.dumps(self._arguments, ()), self.epoch, state)

    def __len__(self) -> int:
        """Steps in a whole epoch. It finishes the snapshot."""
        if not (self._course.has_begun or self._course.is_ahead):
            self._course.reading.renew()
        return self._course.reading.epochs().of_rank(*self._course.ranks()).length(self.epoch, [], 0)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or that comes next."""
        return self._course.epoch

    def set_epoch(self, epoch: int) -> None:
        """The next batch is the first of `epoch`, unless a state from within that epoch has just been loaded."""
        self.sampler.set_epoch(epoch)

    def _interrupt(self) -> None:
        self._turn += 1
        if self._tasks.running is not None:
            self._tasks.running.close()

    def __iter__(self) -> Iterator[Any]:
        self._interrupt()
        self._course.begin_epoch()
        self._course.supply.before_pass()
        self._course.reading.renew()
        return _Epoch(self._epoch(self._turn))

    def _inner_loader(self) -> DataLoader:
        """A view's own functions should run in the workers too. Then those get numbers, and read for themselves."""
        course, view = self._course, None
        if course.supply.depth and course.reading.view().functions:
            view = course.reading.view()
        self._tasks.sends_numbers = view is not None and self.num_workers > 0
        if self._inner is None or self._inner.dataset.view is not view:
            resolver = course.supply.resolver() if view is None else view.resolver
            finisher = Finisher(course.reading.options, self._convert, resolver, view)
            self._inner = DataLoader(finisher, None, sampler=self._tasks, collate_fn=_unchanged, **self._options)
        self._inner.worker_init_fn = self.worker_init_fn  # Lightning sets its own.
        return self._inner

    def _epoch(self, turn: int) -> Generator[Any, None, None]:
        """It starts with the first batch that is asked for, since Lightning calls `set_epoch` after `iter()`."""
        course = self._course
        results: Iterator[Any] = iter(())
        try:
            if turn == self._turn:
                course.use_ranks(*course.ranks())
                course.has_begun, course.is_ahead = not course.is_over, False
                if course.is_over:
                    return
                reading, position = course.reading, course.reading.position
                reading.first_pass.rewind(reading.consumed_digest or 0)
                self._generator.manual_seed(
                    derive(reading.options.seed, position.epoch, reading.options.rank, position.consumed)
                )
                results = iter(self._inner_loader())
            for value, consumed, digest in results:
                course.is_restored = False
                if has_failed := type(value) in (Failed, ExceptionWrapper):
                    yield value  # A state that is saved now is from before it.
                if turn == self._turn:
                    position.consumed, reading.consumed_digest = consumed, int(digest, 16)
                if not has_failed and value is not Skipped:
                    yield value
                if turn != self._turn or position is not course.reading.position:
                    break
            if turn != self._turn or position is not course.reading.position:
                raise UsageError(
                    "This epoch was ended by a later iter(), set_epoch() or load_state_dict() on its loader."
                )
            course.end_epoch()
        finally:
            if not self.persistent_workers and hasattr(results, "_shutdown_workers") and not is_collecting_garbage():
                results._shutdown_workers()  # A traceback would keep them alive until the garbage collector runs.
            if turn == self._turn:
                self._interrupt()

    def state_dict(self) -> dict[str, Any]:
        """The position after what the loop has received, whatever has been prefetched."""
        if self._course.is_ahead:
            raise UsageError(
                "The batches have gone through another loader, as from accelerator.prepare(), so this one cannot know "
                "which of them the loop has received. Resume that one with set_epoch() and skip_first_batches(), or "
                "with use_stateful_dataloader=True. Or loop over this loader itself: it divides the data among ranks."
            )
        return self._course.reading.state().to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `iter()` finishes the epoch in which `state` was saved, by any rank."""
        State.from_json(state)  # A running epoch is ended only for a state.
        self._interrupt()
        self._course.load(state)


def _rebuilt(cls: type, dataset: SnapshotDataset, arguments: bytes, epoch: int, state: Any) -> SnapshotLoader:
    loader: SnapshotLoader = object.__new__(cls)
    SnapshotLoader.__init__(loader, dataset, **pickle.loads(arguments))
    loader.set_epoch(epoch)
    if state is not None:
        loader.load_state_dict(state)
    return loader
