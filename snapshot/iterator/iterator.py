"""`SnapshotIterator`."""

import threading
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self

from snapshot.errors import UsageError
from snapshot.iterator.batching.delivery import Delivery, Failed, Skipped
from snapshot.iterator.options import Options
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.provider.base import Provider


class SnapshotIterator:
    """Elements or batches over one or more epochs. `SnapshotDataset.iterate` makes it."""

    def __init__(self, provider: Provider, options: Options) -> None:
        self._reading = Reading(provider, options, runs_on=True)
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
                value = next(self._running)
            except BaseException:
                self._running = None  # The position has not moved, so another call tries the same step again.
                raise
            if type(value) is Failed:  # Nor has it now, but another call goes on after this step.
                raise value.error
            return value

    @property
    def epoch(self) -> int:
        """The epoch of the last element or batch, from 0. After the end, the number of epochs."""
        return self._reading.position.epoch

    def state_dict(self) -> dict[str, Any]:
        """The position, as JSON values."""
        with self._lock:
            return self._reading.state().to_json()

    def _snapshots(self) -> list[dict[str, Any]]:
        with self._lock:
            return self._reading.snapshots()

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


def _paused(reading: Reading, digest: int, failed: Failed) -> Generator[Failed, None, None]:
    """A state that is saved meanwhile is from before the step that failed, whose `digest` a first pass needs."""
    reading.consumed_digest = digest
    try:
        yield failed
    except GeneratorExit:
        reading.first_pass.rewind(digest)
        raise
    finally:
        reading.consumed_digest = None


def _epochs(reading: Reading) -> Generator[Any, None, None]:
    options, position, first_pass, delivery = reading.options, reading.position, reading.first_pass, None
    while options.epochs is None or position.epoch < options.epochs:
        is_whole, digest, has_given, size = position.is_epoch_untouched, first_pass.digest, False, options.step_size
        with closing(reading.steps(size)) as steps:
            try:
                for step in steps:
                    if delivery is None or delivery.resolver is not step.resolver:
                        delivery = Delivery(options, step.resolver, reading.has_functions)
                    if size is None:
                        for element in delivery.elements(step.rows, step.epoch):
                            if type(element) is Failed:
                                yield from _paused(reading, digest, element)
                                element = Skipped
                            position.consumed += 1
                            position.steps_since_origin += 1
                            digest = first_pass.digest if options.transform else digest
                            if element is not Skipped:
                                has_given = True
                                yield element
                    else:
                        for consumed, batch in zip(step.positions(size), delivery.batches(step.rows, step.epoch)):
                            if type(batch) is Failed:
                                yield from _paused(reading, digest, batch)
                                batch = Skipped
                            position.consumed, digest = consumed, first_pass.digest
                            position.steps_since_origin += 1
                            if batch is not Skipped:
                                has_given = True
                                yield batch
            except GeneratorExit:
                raise
            except BaseException:
                if options.transform or size:
                    first_pass.rewind(digest)
                raise
        if options.epochs is None and is_whole and not has_given:
            raise UsageError(
                "epochs=None would loop for ever, because an epoch gives this rank nothing. The dataset is empty, or "
                "smaller than one batch with drop_last=True, or every transform fails."
            )
        reading.next_epoch()
    position.has_ended = position.epoch == options.epochs and not position.consumed
    reading.release()
