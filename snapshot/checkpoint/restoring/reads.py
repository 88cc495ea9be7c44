"""The tensors that a restore needs. All of them are verified before the first is put into the target.

Those that go into new memory are read at once. Those that go into the target's own tensors are read twice, first to
verify them and then to fill those, so that the state is never held a second time.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from snapshot import _threads
from snapshot.checkpoint.state import torch_values
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.formats.bundles.slices import Box
from snapshot.formats.values import arrays
from snapshot.formats.wire import Array, parsing

T = TypeVar("T")

HELD_BYTES = 16 << 20  # So much for the target's own tensors is kept from the first reading.
_AHEAD_BYTES = 64 << 20  # Read before it is on its device.


@dataclass
class NewTensor:
    key: str
    box: Box
    make: Callable[[Array], Any]
    value: Any = None  # Once it is read.


@dataclass
class Filling:
    key: str
    box: Box
    tensor: Any
    held: Array | None = None


class TensorReads:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._new: list[NewTensor] = []
        self._fillings: list[Filling] = []

    def new(self, key: str, box: Box, make: Callable[[Array], Any]) -> Callable[[], Any]:
        self._new.append(wanted := NewTensor(key, box, make))
        return lambda: wanted.value

    def into(self, key: str, box: Box, tensor: Any) -> Filling:
        self._fillings.append(filling := Filling(key, box, torch_values.bare(tensor)))
        return filling

    def _bytes_of(self, wanted: NewTensor | Filling) -> int:
        return wanted.box.size * int(getattr(self._checkpoint.spec(wanted.key).dtype, "itemsize", 1))

    def read_and_verify(self) -> None:
        checkpoint, room = self._checkpoint, HELD_BYTES
        held, others = [], []
        for filling in self._fillings:
            if self._bytes_of(filling) <= room:
                room -= self._bytes_of(filling)
                held.append(filling)
            else:
                others.append(filling)
        deque(_on_threads(lambda filling: checkpoint._verify_box(filling.key, filling.box), others), maxlen=0)
        for filling, array in zip(held, _on_threads(self._read, held)):
            filling.held = array
        budget = max(_AHEAD_BYTES, _threads.CPU_THREADS * max(map(self._bytes_of, self._new), default=0))
        in_turn = _threads.map_ahead(self._read, self._new, _threads.CPU_THREADS, budget, self._bytes_of)
        for wanted, array in zip(self._new, in_turn):
            with parsing(checkpoint.prefix):
                wanted.value = wanted.make(array)  # On this thread, since the choice of a GPU belongs to a thread.

    def _read(self, wanted: NewTensor | Filling) -> Array:
        return self._checkpoint._read_box(wanted.key, wanted.box)

    def fill(self, fillings: list[Filling]) -> None:
        """Of several for one tensor, as for tied weights, the last counts."""
        last = {torch_values.memory_of(filling.tensor): filling for filling in fillings if filling.box.size}
        direct = [filling for filling in last.values() if self._goes_straight_in(filling)]
        deque(_on_threads(self._read_into, direct), maxlen=0)
        for filling in last.values():
            if self._goes_straight_in(filling):
                sys.modules["torch"].autograd.graph.increment_version(filling.tensor)
            else:
                filling.tensor.copy_(
                    torch_values.as_tensor(self._read(filling) if filling.held is None else filling.held)
                )

    def _goes_straight_in(self, filling: Filling) -> bool:
        tensor = filling.tensor
        if filling.held is not None or not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
            return False
        return bool(self._checkpoint.spec(filling.key).dtype.name == arrays.tensor_dtype(tensor))

    def _read_into(self, filling: Filling) -> None:
        self._checkpoint._read_box(filling.key, filling.box, torch_values.as_array(filling.tensor))


def _on_threads(function: Callable[[Filling], T], fillings: Iterable[Filling]) -> Iterator[T]:
    return _threads.map_ahead(function, fillings, _threads.CPU_THREADS, budget=64)
