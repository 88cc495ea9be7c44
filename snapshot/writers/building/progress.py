"""The progress bar of a build."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from snapshot import libraries

log = logging.getLogger("snapshot")


def is_watched() -> bool:
    """Whether a terminal or a notebook is there to show a bar."""
    return libraries.notebooks.is_in_a_kernel() or bool(sys.stderr and sys.stderr.isatty())


def open_bar(description: str, total: int | None, unit: str, **options: Any) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Its monitor thread would outlive the pass.

    return Bar(desc=description, total=total, unit=unit, dynamic_ncols=True, **options)


class Progress:
    """Says once why a build computes, and then shows how far it is."""

    def __init__(self, label: str, has_bar: bool, advice: str, is_costly: bool) -> None:
        self._label, self._has_bar, self._advice, self._is_costly = label, has_bar, advice, is_costly
        self._bar: Any = None
        self._count: Callable[[], int] = int

    def begin(self, count: Callable[[], int], total: int | None, unit: str) -> None:
        level = logging.WARNING if self._is_costly else logging.INFO
        log.log(level, "Computing %s%s", self._label, f". {self._advice}" if self._advice else "")
        self._count = count
        if self._has_bar:
            self._bar = open_bar(self._label, total, unit)

    def update(self) -> None:
        if self._bar is not None:
            self._bar.update(self._count() - self._bar.n)

    def conclude(self, summary: str) -> None:
        log.info("Finished %s; %s", self._label, summary)
        if self._bar is not None:
            self._bar.set_postfix_str(summary, refresh=False)

    def close(self) -> None:
        self.update()
        if self._bar is not None:
            self._bar.close()
