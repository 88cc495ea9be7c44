from dataclasses import dataclass


@dataclass
class Project:
    """Four items, and one edit."""

    pipeline: str  # It defines `source`, and perhaps `preprocess` and `options`.
    data: str  # Code that defines `make(number, value)`, and perhaps makes more.
    edit: str | tuple[str, str] = "make(2, 9)"  # Code that has `make`; or a replacement in the pipeline.
    computes: int = 1  # Items, after the edit. With 0 it must not matter.
    cold: str = "for number in range(4): make(number, number + 1)"
