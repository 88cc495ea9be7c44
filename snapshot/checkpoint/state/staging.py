"""Copies of a state's tensors, from which a save in the background writes while training goes on."""

from collections import deque
from typing import Any

import numpy as np

from snapshot import _threads
from snapshot.checkpoint.state import torch_values
from snapshot.formats.wire import Array

_THREADED_BYTES = 1 << 20  # A smaller copy takes less than handing it to a thread.


class Staging:
    """The buffers are kept for the next save, since fresh pages cost several times as much as the copy."""

    def __init__(self) -> None:
        self._kept: dict[str, Array] = {}
        self._used: dict[str, Array] = {}
        self._copies: list[tuple[Array, Array]] = []

    def begin(self) -> None:
        self._kept, self._used, self._copies = self._kept | self._used, {}, []

    def take(self, key: str, value: Any) -> Array:
        """The buffer that has the values of an array or a dense tensor, after `finish`."""
        is_array = isinstance(value, np.ndarray)
        dtype, shape = value.dtype if is_array else torch_values.numpy_type(value), tuple(value.shape)
        buffer = self._kept.pop(key, None)
        if buffer is None or (buffer.dtype, buffer.shape) != (dtype, shape):
            buffer = np.empty(shape, dtype)
        self._used[key] = buffer
        if not is_array and not value.is_cpu:
            torch_values.as_tensor(buffer).copy_(value)  # On this thread, after the work that it has queued there.
            return buffer
        source = value if is_array else torch_values.as_array(value)
        if buffer.nbytes < _THREADED_BYTES:
            np.copyto(buffer, source)
        else:
            self._copies.append((buffer, source))
        return buffer

    def finish(self) -> None:
        copies, self._copies, self._kept = self._copies, [], {}
        deque(_threads.map_ahead(lambda pair: np.copyto(*pair), copies, _threads.CPU_THREADS, len(copies) + 1), 0)
