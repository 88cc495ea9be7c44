"""Which call of `preprocess` a thread is reading for. With `concurrency`, many are in flight at once."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from snapshot._process import held
from snapshot._running import here
from snapshot.formats.inputs import Input
from snapshot.inputs.files.findings import Inputs

Names: TypeAlias = tuple[str, ...]  # The strings in a source item.


@dataclass(eq=False, slots=True)
class Call:
    """One call of `preprocess`, as far as it has got."""

    is_running: bool = False
    reads: Inputs = field(default_factory=dict)  # They wait for `Ownership`.
    # What it has tested, or named to a subprocess. That is an input unless it goes on to change it.
    pending: list[Input] = field(default_factory=list)
    items: list[tuple[Names, Inputs]] = field(default_factory=list)  # Each with its own inputs.
    is_named_yet: bool = False  # Whether the files that its items name are among those already.


class Calls:
    def __init__(self, is_driver: Callable[[int], bool]) -> None:
        self._is_driver = is_driver
        self.of_driver = Call()  # It serves one call after the other. In between, what it collects is the source's.
        self.are_concurrent = False
        self.in_flight: set[Call] = set()  # Those that run beside the driver.
        self.unclaimed = Call(is_running=True)  # What was read for any of those, or for none.
        self.by_thread: dict[int, Call] = {}
        self._by_work: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()  # A pool's task, or a thread.

    def current(self) -> Call:
        """That for which this thread is working, or reporting."""
        if not self.are_concurrent:
            return self.of_driver
        running = here()
        ident = running.reports_for or running.ident
        if (call := self.by_thread.get(ident)) is not None:
            return call if call is self.of_driver or call in self.in_flight else self.unclaimed
        thread = vars(threading)["_active"].get(ident)
        is_the_sources = self._is_driver(ident) or (thread is not None and thread in self._by_work)
        return self.of_driver if is_the_sources or not self.in_flight else self.unclaimed

    def makers_behind(self) -> list[int]:
        """Those that this thread is running, or the one that it reports for. A helper may be working for another's."""
        running = here()
        ident = running.reports_for or running.ident
        making = held.making.copy()
        if ident in making or self._is_driver(ident) or self._runs_a_call(ident):
            return list(making.get(ident, {}).values())
        is_pythons = ident in vars(threading)["_active"]
        served = [thread for thread in making if not (is_pythons and self._runs_a_call(thread))]
        return [maker for thread in served for maker in list(making[thread].values())]

    def _runs_a_call(self, ident: int) -> bool:
        return self.by_thread.get(ident, self.of_driver) is not self.of_driver

    def note_birth(self, thread: threading.Thread) -> None:
        """Only one of the source's is remembered. One that a call starts may go on to serve others."""
        if self.are_concurrent and self.current() is self.of_driver:
            self._by_work[thread] = self.of_driver

    def note_task(self, task: Any) -> None:
        """For one that the pipeline hands to a pool."""
        if self.are_concurrent:
            self._by_work[task] = self.current()

    def note_task_taken(self, task: Any) -> None:
        if task is not None and task in self._by_work:
            self.by_thread[here().ident] = self._by_work[task]
        elif self.are_concurrent:
            self.by_thread.pop(here().ident, None)
