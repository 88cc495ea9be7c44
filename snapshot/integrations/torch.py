"""A `DataLoader` over a snapshot that resumes exactly.

The main process reads and decompresses, once, whatever `num_workers` is. Workers run `transform` and batching.
"""

import inspect
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from snapshot.dataset import SnapshotDataset
from snapshot.errors import UsageError
from snapshot.formats.columns import Columns
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.iterator.cursor import Cursor
from snapshot.iterator.delivery import Delivery
from snapshot.iterator.options import Options
from snapshot.iterator.state import State
from snapshot.readers.epochs import Rows
from snapshot.writers import shipping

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

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.running: Any = None

    def __iter__(self) -> Iterator[_Task]:
        self.running = self._tasks()
        return self.running  # type: ignore[no-any-return]

    def _tasks(self) -> Iterator[_Task]:
        for rows, _, epoch, consumed in self._cursor.steps(self._cursor.options.batch_size or 1):
            parts = [part.packed() if isinstance(part, Columns) else part for part in rows.parts]
            yield _Task(Rows(rows.numbers, parts), epoch, consumed, self._cursor.digest_so_far())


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
            value = _tensors(self._delivery.batch(task.rows, task.epoch))
        else:
            elements = list(self._delivery.elements(task.rows, task.epoch))
            value = (collate or _tensors)(elements[0] if options.batch_size is None else elements)
        return value, task.consumed, f"{task.digest:x}"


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
        provider = dataset._provider
        self._cursor = Cursor(provider, Options(**ours))
        self._steps = _Steps(self._cursor)
        self._digest = 0
        self._has_begun = False  # Whether an `iter()` has been given the present epoch.
        self._turn = 0
        # Without a generator of its own, each `iter()` would draw from the global one and upset a resumed run.
        seed = hash((self._cursor.options.seed, self._cursor.options.rank)) & 0xFFFFFFFF
        options.setdefault("generator", torch.Generator().manual_seed(seed))
        finisher = _Finisher(self._cursor.options, provider.resolver(), options.pop("collate_fn", None))
        super().__init__(
            finisher, batch_size=None, sampler=self._steps, collate_fn=_unchanged, num_workers=num_workers, **options
        )

    def __len__(self) -> int:
        """Steps in a whole epoch. It finishes the snapshot."""
        return self._cursor.steps_in_epoch()

    @property
    def epoch(self) -> int:
        """The epoch that is running, or that comes next."""
        return self._cursor.epoch

    def _interrupt(self) -> None:
        self._turn += 1
        if self._steps.running is not None:
            self._steps.running.close()

    def __iter__(self) -> Iterator[Any]:
        self._interrupt()
        if self._has_begun:
            self._cursor.next_epoch()
            self._digest = 0
        self._cursor.rewind_to(self._digest)
        self._has_begun = True
        return self._epoch(self._turn)

    def _epoch(self, turn: int) -> Iterator[Any]:
        cursor = self._cursor
        if cursor.options.epochs is not None and cursor.epoch >= cursor.options.epochs:
            self._has_begun = False
            return
        try:
            for value, cursor.consumed, digest in super().__iter__() if turn == self._turn else ():
                self._digest = int(digest, 16)
                yield value
                if turn != self._turn:
                    break
            if turn != self._turn:
                raise UsageError("This epoch was ended by a later iter() or load_state_dict() on the same loader.")
            cursor.next_epoch()
            self._has_begun, self._digest = False, 0
        finally:
            if turn == self._turn:
                self._interrupt()

    def state_dict(self) -> dict[str, Any]:
        """The position after what the loop has received, whatever has been prefetched."""
        return self._cursor.state(self._digest).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `iter()` finishes the saved epoch."""
        saved = State.from_json(state)
        self._interrupt()
        self._cursor.load(saved)
        self._has_begun, self._digest = False, self._cursor.digest_so_far()
