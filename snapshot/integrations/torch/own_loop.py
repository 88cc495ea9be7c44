"""A loop over a `SnapshotLoader` itself.

The main process reads and decompresses, once, whatever `num_workers` is, and workers finish the batches.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, Self

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader

from snapshot._threads import is_collecting_garbage
from snapshot.formats.blocks.block import to_columns
from snapshot.formats.blocks.columns import Columns
from snapshot.integrations.torch.epoch_state import EpochState, ended_early
from snapshot.integrations.torch.finishing import Finisher, Task
from snapshot.iterator.batching.delivery import Failed, Skipped
from snapshot.iterator.reading import Reading
from snapshot.readers.rows import Part, Rows
from snapshot.views.orders.permutations import derive


class _Tasks:
    """The sampler of the inner loader: its "indexes" are the stored rows of each step."""

    def __init__(self, state: EpochState, has_workers: bool) -> None:
        self._state, self._has_workers = state, has_workers
        self.running: Generator[Task, None, None] | None = None
        self.sends_numbers = False

    def __iter__(self) -> Iterator[Task]:
        self.running = (self._numbers if self.sends_numbers else self._rows)(self._state.reading)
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


class OwnLoop:
    def __init__(self, state: EpochState, convert: Any, options: dict[str, Any]) -> None:
        """`options` are those for torch's `DataLoader`."""
        self._state, self._convert, self.options = state, convert, dict(options)
        # Without a generator of its own, each `iter()` would draw from the global one and upset a resumed run.
        self._generator = torch.Generator()
        if options.get("generator") is None:
            self.options["generator"] = self._generator
        self._tasks = _Tasks(state, has_workers=options["num_workers"] > 0)
        self._inner: DataLoader | None = None
        self._turn = 0  # Counts the interruptions. Only the latest iterator may start an epoch.

    def interrupt(self) -> None:
        self._turn += 1
        if self._tasks.running is not None:
            self._tasks.running.close()

    def next_epoch(self, worker_init_fn: Any) -> Iterator[Any]:
        self.interrupt()
        self._state.give_up()
        self._state.provider.before_pass()
        self._state.reading.renew()
        return _Epoch(self._epoch(self._turn, worker_init_fn))

    def _inner_loader(self, worker_init_fn: Any) -> DataLoader:
        """The user's code should run in the workers, for a view or a lazy dataset. Those then get numbers."""
        provider, reading, view = self._state.provider, self._state.reading, None
        if (provider.depth or provider.is_lazy) and (reading.view().functions or reading.view().is_unfinished):
            view = reading.numbered_view()
        self._tasks.sends_numbers = view is not None and self.options["num_workers"] > 0
        if self._inner is None or self._inner.dataset.view is not view:
            resolver = provider.resolver() if view is None else view.resolver
            finisher = Finisher(reading.options, self._convert, resolver, view)
            self._inner = DataLoader(finisher, None, sampler=self._tasks, collate_fn=_unchanged, **self.options)
        self._inner.worker_init_fn = worker_init_fn
        return self._inner

    def _epoch(self, turn: int, worker_init_fn: Any) -> Generator[Any, None, None]:
        """It starts with the first batch that is asked for, since Lightning calls `set_epoch` after `iter()`."""
        state = self._state
        if turn != self._turn:
            raise ended_early()
        if (run := state.begin(state.ranks.checked_share(), reads_ahead=False)) is None:
            return
        reading, position = state.reading, state.reading.position
        reading.first_pass.rewind(reading.consumed_digest or 0)
        self._generator.manual_seed(derive(reading.options.seed, state.epoch, reading.options.rank, position.consumed))
        results: Iterator[Any] = iter(())
        try:
            results = iter(self._inner_loader(worker_init_fn))
            for value, consumed, digest in results:
                has_failed = type(value) in (Failed, ExceptionWrapper)
                if has_failed:
                    yield value  # A state that is saved now is from before it.
                state.advance(run, consumed, int(digest, 16))
                if not has_failed and value is not Skipped:
                    yield value
                if turn != self._turn or not state.is_running(run):
                    raise ended_early()
            state.finish(run)
        finally:
            keeps_workers = self.options.get("persistent_workers") or is_collecting_garbage()
            if hasattr(results, "_shutdown_workers") and not keeps_workers:
                results._shutdown_workers()  # A traceback would keep them alive until the garbage collector runs.
            if turn == self._turn:
                self.interrupt()
