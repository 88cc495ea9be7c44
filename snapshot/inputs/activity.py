"""What each thread is doing just now, and for which pipelines. A replay needs no more of `inputs` than this."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from snapshot._process import held
from snapshot._running import PAUSED, here
from snapshot.formats.inputs import Input


class Downstream(Protocol):
    """A recorder, as a dataset that its pipeline reads sees it. The dataset's inputs become that pipeline's."""

    def add_of_upstream(self, item: Input, trust: Collection[str]) -> None: ...

    def excuse_draws(self, before: list[bytes], after: list[bytes]) -> None: ...

    def note_load(self, folder: str) -> None: ...

    def watch(self, kind: int, location: str, storage_options: dict[str, Any] | None) -> list[Input]: ...

    def adopt(self, token: Any, inputs: Iterable[Input], trust: Collection[str]) -> None: ...


@contextmanager
def attending(attention: int) -> Iterator[None]:
    """So much is seen of this thread meanwhile."""
    running = here()
    before = running.attention
    try:
        running.attend(attention)
        yield
    finally:
        running.attend(before)


def paused() -> AbstractContextManager[None]:
    """What this thread reads meanwhile is the library's own business."""
    return attending(PAUSED)


def downstream() -> list[Downstream]:
    """The recorders of the pipelines that may be reading a dataset on this thread just now."""
    if not held.recorders:
        return []
    with paused():
        return [recorder for recorder in held.recorders.copy() if recorder.threads.reads_datasets_here()]
