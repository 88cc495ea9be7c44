"""The progress bar of a pass that computes."""

import sys
from typing import Any


def is_watched() -> bool:
    """Whether a terminal or a notebook is there to show a bar."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def open_bar(description: str, total: int | None, unit: str, **options: Any) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Its monitor thread would outlive the pass.

    return Bar(desc=description, total=total, unit=unit, dynamic_ncols=True, **options)
