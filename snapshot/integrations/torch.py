"""A `DataLoader` over a snapshot that resumes exactly.

The main process reads and decompresses, once, whatever `num_workers` is. Workers run `transform` and batching.
"""

import inspect
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from snapshot._checks import whole_number
from snapshot.dataset import SnapshotDataset
from snapshot.errors import UsageError
from snapshot.formats.block import to_columns
from snapshot.formats.columns import Columns
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.iterator.delivery import Delivery
from snapshot.iterator.options import Options
from snapshot.iterator.order import derive
from snapshot.iterator.position import steps_in_epoch
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.readers.rows import Rows
from snapshot.readers.windows import Part
from snapshot.writers.workers import shipping

__all__ = ["SnapshotLoader"]

_OURS = frozenset(field.name for field in fields(Options))
_REPLACED = ("sampler", "batch_sampler", "in_order")


class _Task(NamedTuple):
    rows: Rows
    epoch: int
    consumed: int
    digest: int


class _Steps:
    """The loader's sampler: its "indexes" are the stored rows of each step."""

    def __init__(self, reading: Reading, has_workers: bool) -> None:
        self._reading, self._has_workers = reading, has_workers
        self.running: Any = None

    def __iter__(self) -> Iterator[_Task]:
        self.running = self._tasks()
        return self.running  # type: ignore[no-any-return]

    def _tasks(self) -> Iterator[_Task]:
        size = self._reading.options.batch_size or 1
        for step in self._reading.steps(size):
            for rows, consumed in zip(step.rows.cut(size), step.positions(size)):
                parts: list[Part] = []
                for part in rows.parts:
                    if isinstance(part, Columns):
                        parts.append(part.packed())
                    else:  # Columns can always be sent. A loader waits for ever for an element that pickle refuses.
                        parts += to_columns(part, step.resolver.allow_pickle) if self._has_workers else [part]
                yield _Task(Rows(rows.numbers, parts), step.epoch, consumed, self._reading.first_pass.digest)


class _Sent:
    """Arrives as the value. Pickling it here, and not on the queue's thread, turns a hang into an error."""

    def __init__(self, value: Any) -> None:
        try:
            self._data = bytes(ForkingPickler.dumps(value))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"A worker cannot send its result to the main process: {error}. Define the class at the top level "
                "of a module, return another type from transform=, or pass num_workers=0."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


class _Finisher(Dataset):  # type: ignore[misc]
    def __init__(self, options: Options, resolver: Resolver, collate: Any) -> None:
        self._parts = options, resolver, collate
        self._delivery = Delivery(options, resolver)

    def __getstate__(self) -> bytes:
        return shipping.dumps(self._parts, ())  # So that a lambda reaches spawned workers.

    def __setstate__(self, state: bytes) -> None:
        _Finisher.__init__(self, *pickle.loads(state))

    def __getitem__(self, task: _Task) -> tuple[Any, int, str]:
        options, _, collate = self._parts
        if options.batch_size is not None and collate is None:
            value = _tensors(next(self._delivery.batches(task.rows, task.epoch)))
        else:
            elements = list(self._delivery.elements(task.rows, task.epoch))
            value = (collate or _tensors)(elements[0] if options.batch_size is None else elements)
        return value if get_worker_info() is None else _Sent(value), task.consumed, f"{task.digest:x}"


def _unchanged(value: Any) -> Any:
    return value


def _tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        array = np.asarray(value)
        name = array.dtype.name
        if not isinstance(vars(torch).get(name), torch.dtype) or name.endswith(("int4", "int2")):
            return value
        native = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
        return arrays.to_tensor(native.view(arrays.tensor_carrier(name)), name)
    if type(value) is list:
        return value if not value or type(value[0]) in (str, bytes, int, float) else list(map(_tensors, value))
    if (parts := records.split(value)) is None:
        return value
    return records.builder(parts[0], Resolver([type(value)]))(list(map(_tensors, parts[1])))


class SnapshotLoader(DataLoader):  # type: ignore[misc]
    """Each `iter()` gives one epoch of tensors. It takes the options of `iterate` and of `DataLoader`."""

    def __init__(self, dataset: SnapshotDataset, *, num_workers: int = 0, **options: Any) -> None:
        if not isinstance(dataset, SnapshotDataset):
            raise UsageError(f"SnapshotLoader needs a SnapshotDataset, not {type(dataset).__name__}.")
        for name in options.keys() - _OURS:
            if name in _REPLACED or name not in inspect.signature(DataLoader.__init__).parameters:
                raise UsageError(f"SnapshotLoader has no option {name!r}. It orders by shuffle=, seed= and rank=.")
        ours: dict[str, Any] = {"epochs": None, **{name: options.pop(name) for name in _OURS & options.keys()}}
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ours.setdefault("world_size", torch.distributed.get_world_size())
            ours.setdefault("rank", torch.distributed.get_rank() if ours["world_size"] != 1 else 0)
        supply, num_workers = dataset._supply, whole_number("num_workers", num_workers, 0)
        self._reading = Reading(supply, Options(**ours), runs_on=False)
        self._steps = _Steps(self._reading, num_workers > 0)
        self._digest = 0
        self._has_begun = False  # Whether an `iter()` has been given the present epoch.
        self._turn = 0
        # Without a generator of its own, each `iter()` would draw from the global one and upset a resumed run.
        self._generator, chosen, collate = torch.Generator(), self._reading.options, options.pop("collate_fn", None)
        if collate is not None and chosen.pad is not None:
            raise UsageError("collate_fn makes the batches, so pad would have no effect. Pass only one of them.")
        if options.get("generator") is None:
            options["generator"] = self._generator
        options.update(sampler=self._steps, num_workers=num_workers)
        # This object shows what training loops ask a loader for, such as `dataset` and `batch_size`.
        super().__init__(dataset, chosen.batch_size, drop_last=chosen.drop_last, collate_fn=collate, **options)
        self._engine = DataLoader(_Finisher(chosen, supply.resolver(), collate), None, collate_fn=_unchanged, **options)

    def __len__(self) -> int:
        """Steps in a whole epoch. It finishes the snapshot."""
        return steps_in_epoch(self._reading.options, self._reading.view().count)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or that comes next."""
        return self._reading.position.epoch

    def _interrupt(self) -> None:
        self._turn += 1
        if self._steps.running is not None:
            self._steps.running.close()

    def __iter__(self) -> Iterator[Any]:
        self._interrupt()
        if self._has_begun:
            self._reading.next_epoch()
            self._has_begun, self._digest = False, 0
        self._reading.first_pass.rewind(self._digest)
        self._reading.renew()
        self._has_begun = True
        return self._epoch(self._turn)

    def _epoch(self, turn: int) -> Iterator[Any]:
        reading = self._reading
        if reading.options.epochs is not None and reading.position.epoch >= reading.options.epochs:
            self._has_begun = False
            return
        self._generator.manual_seed(
            derive(reading.options.seed, reading.position.epoch, reading.options.rank, reading.position.consumed)
        )
        results = iter(self._engine if turn == self._turn else ())
        try:
            for value, reading.position.consumed, digest in results:
                self._digest = int(digest, 16)
                yield value
                if turn != self._turn:
                    break
            if turn != self._turn:
                raise UsageError("This epoch was ended by a later iter() or load_state_dict() on the same loader.")
            reading.next_epoch()
            self._has_begun, self._digest = False, 0
        finally:
            if not self.persistent_workers and hasattr(results, "_shutdown_workers"):
                results._shutdown_workers()  # A traceback would keep them alive until the garbage collector runs.
            if turn == self._turn:
                self._interrupt()

    def state_dict(self) -> dict[str, Any]:
        """The position after what the loop has received, whatever has been prefetched."""
        return self._reading.state(self._digest).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `iter()` finishes the saved epoch."""
        saved = State.from_json(state)
        self._interrupt()
        self._reading.load(saved)
        self._has_begun, self._digest = False, self._reading.first_pass.digest
