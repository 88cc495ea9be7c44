"""`SnapshotIterator`."""

import threading
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self

from snapshot.errors import UsageError
from snapshot.iterator.delivery import Delivery
from snapshot.iterator.options import Options
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.views.base import Supply


class SnapshotIterator:
    """Elements or batches over one or more epochs. `SnapshotDataset.iterate` makes it."""

    def __init__(self, supply: Supply, options: Options) -> None:
        self._reading = Reading(supply, options, runs_on=True)
        # It refers to the reading and not to this object, so that dropping this object ends its threads at once.
        self._running: Generator[Any, None, None] | None = None
        self._is_closed = False
        self._lock = threading.RLock()  # A thread may prefetch while another saves the state.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            if self._running is None:
                if self._is_closed:
                    raise StopIteration
                self._running = _epochs(self._reading)
            try:
                return next(self._running)
            except BaseException:
                self._running = None  # The position has not moved, so another call tries the same step again.
                raise

    @property
    def epoch(self) -> int:
        """The epoch of the last element or batch, from 0. After the end, the number of epochs."""
        return self._reading.position.epoch

    def state_dict(self) -> dict[str, Any]:
        """The position, as JSON values."""
        with self._lock:
            return self._reading.state().to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues right after the position of `state`, which any rank may have saved."""
        saved = State.from_json(state)
        with self._lock:
            self._stop()
            self._reading.load(saved)
            self._is_closed = False

    def _stop(self) -> None:
        if self._running is not None:
            self._running.close()
            self._running = None

    def close(self) -> None:
        """Ends its threads and frees its buffer. The state can still be read."""
        with self._lock:
            self._is_closed = True
            self._stop()
            self._reading.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _epochs(reading: Reading) -> Generator[Any, None, None]:
    options, position, first_pass, delivery = reading.options, reading.position, reading.first_pass, None
    while options.epochs is None or position.epoch < options.epochs:
        is_whole, digest = position.is_epoch_untouched, first_pass.digest
        with closing(reading.steps(options.batch_size)) as steps:
            try:
                for step in steps:
                    if delivery is None or delivery.resolver is not step.resolver:
                        delivery = Delivery(options, step.resolver)
                    if options.batch_size is None:
                        for element in delivery.elements(step.rows, step.epoch):
                            position.consumed += 1
                            position.steps_since_origin += 1
                            digest = first_pass.digest if options.transform else digest
                            yield element
                    else:
                        batches = delivery.batches(step.rows, step.epoch)
                        for consumed, batch in zip(step.positions(options.batch_size), batches):
                            position.consumed, digest = consumed, first_pass.digest
                            position.steps_since_origin += 1
                            yield batch
            except GeneratorExit:
                raise
            except BaseException:
                if options.transform or options.batch_size:
                    first_pass.rewind(digest)
                raise
        if options.epochs is None and is_whole and not position.consumed:
            raise UsageError(
                "epochs=None would loop for ever, because an epoch gives this rank nothing. The dataset is empty, or "
                "smaller than one batch with drop_last=True."
            )
        reading.next_epoch()
    position.has_ended = position.epoch == options.epochs and not position.consumed
    reading.release()
