"""What cannot be stored, and how to say where it sits."""

import json
from typing import Any

from snapshot.errors import UnsupportedValueError

MAX_DEPTH = 200
MAX_ELEMENT_BYTES = 2_000_000_000  # With the rest of its block, an element stays within Arrow's 32-bit offsets.
EXACT_IN_FLOAT = 1 << 53  # A float64 holds every whole number up to this.
_SHOWN_STEPS = 8


class Refusal(Exception):
    """Raised deep inside a value. Each container that it passes through adds its step to `route`."""

    def __init__(self, reason: str, remedy: str = "", picklable: bool = False) -> None:
        super().__init__(reason, remedy, picklable)
        self.reason, self.remedy, self.picklable = reason, remedy, picklable
        self.route: list[str] = []

    def error(self, subject: str, offer_pickle: bool = True) -> UnsupportedValueError:
        steps = self.route[::-1]
        place = "".join(steps[:_SHOWN_STEPS]) + ("..." if len(steps) > _SHOWN_STEPS else "")
        offer = ", or pass allow_pickle=True" if self.picklable and offer_pickle else ""
        return UnsupportedValueError(
            f"Cannot store {subject}{', ' if place else ''}{place}: {self.reason}. {self.remedy}{offer}."
        )


def type_name(value: Any) -> str:
    kind = type(value)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def unsupported(value: Any, detail: str = "") -> Refusal:
    name = type_name(value)
    return Refusal(f"{name}{detail} is not a storable type", "Convert it to plain values or arrays", picklable=True)


def check_size(size: int) -> None:
    if size > MAX_ELEMENT_BYTES:
        raise Refusal(f"it is larger than the limit of {MAX_ELEMENT_BYTES:,} bytes", "Yield it in smaller pieces")


def key_step(key: Any) -> str:
    return f"[{json.dumps(key, ensure_ascii=False) if type(key) is str else repr(key)}]"
