"""What a loader's workers do: `transform`, batching, and the change to tensors."""

import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import Dataset, get_worker_info

from snapshot.errors import UsageError
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.iterator.batching.delivery import Delivery, Failed, Skipped
from snapshot.iterator.options import Options
from snapshot.iterator.tagged_indexes import Drawn
from snapshot.readers.rows import Rows
from snapshot.views.base import View
from snapshot.writers.workers import shipping


class Task(NamedTuple):
    rows: Rows  # With no parts where the worker reads them itself.
    epoch: int
    consumed: int
    digest: int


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


class Finisher(Dataset):  # type: ignore[misc]
    """As a dataset it finishes the tasks of our own loader, and as a `collate_fn` those of a rebuilt one."""

    def __init__(self, options: Options, convert: Any, resolver: Resolver, view: View | None) -> None:
        """`convert` is the user's `collate_fn` where there are no batches. `view` serves tasks that have no rows."""
        self._options, self._convert, self._resolver, self.view = options, convert, resolver, view
        self._delivery = Delivery(options, resolver, has_functions=view is not None or options.on_error == "skip")

    def __getstate__(self) -> bytes:
        return shipping.dumps((self._options, self._convert, self._resolver, self.view), ())  # Lambdas travel too.

    def __setstate__(self, state: bytes) -> None:
        Finisher.__init__(self, *pickle.loads(state))

    def _finished(self, rows: Rows, epoch: int) -> Any:
        is_single = self._options.step_size is None
        value = next(self._delivery.elements(rows, epoch) if is_single else self._delivery.batches(rows, epoch))
        if value is Skipped or type(value) is Failed or self._options.collate is not None:
            return value
        return (self._convert or _tensors)(value)

    def __getitem__(self, task: Task) -> tuple[Any, int, str]:
        rows = task.rows
        if not rows.parts and self.view is not None:
            rows = Rows(rows.numbers, [self.view.gather(rows.numbers.tolist())])
        value = self._finished(rows, task.epoch)
        if (worker := get_worker_info()) is not None:
            if type(value) is Failed:  # In this form it can be sent, with its traceback.
                error = value.error
                value = ExceptionWrapper((type(error), error, error.__traceback__), f"in worker process {worker.id}")
            value = _Sent(value)
        return value, task.consumed, f"{task.digest:x}"

    def __call__(self, elements: Sequence[Any]) -> Any:
        if not isinstance(elements, Drawn):
            raise UsageError(
                "A SnapshotLoader's collate_fn works only with its own batch_sampler, which knows the epoch. To sample "
                "in another way, use DataLoader(dataset.with_transform(...), sampler=...)."
            )
        value = self._finished(Rows(np.array(elements.numbers), [list(elements)]), elements.draw.epoch)
        if type(value) is Failed:
            raise value.error
        if value is Skipped:
            raise UsageError(
                f"The transform raised for all of the elements {elements.numbers}, and a loader that a trainer has "
                "rebuilt cannot leave out a whole batch. Remove them with filter(), or use larger batches."
            )
        return value


def _tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        if getattr(value, "__dict__", None) and not isinstance(value, np.memmap | np.matrix):
            return value  # A tensor has no room for its mask or its unit.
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
