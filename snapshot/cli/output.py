"""What a command has to say, for people or for scripts. Stored text is only ever printed as text."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from snapshot.formats.values import records


@dataclass
class Report:
    data: Any
    lines: Iterable[str]
    has_finding: bool = False


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, are spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(head: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = (), indent: str = "") -> list[str]:
    cells = [
        [printable("-" if cell is None else str(cell)) for cell in row] for row in [*([head] if head else []), *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        indent
        + "  ".join(c.rjust(w) if i in right else c.ljust(w) for i, (c, w) in enumerate(zip(row, widths))).rstrip()
        for row in cells
    ]


def as_json(value: Any) -> Any:
    """An element as strict JSON values."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, bytes | bytearray):
        return {"base64": base64.b64encode(value).decode()}
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return as_json(plain)
    if type(value) in (list, tuple, set, frozenset):
        return list(map(as_json, value))
    if (parts := records.split(value)) is not None:
        return dict(zip(map(str, parts[0].keys), map(as_json, parts[1])))
    return {str(key): as_json(item) for key, item in value.items()} if isinstance(value, Mapping) else str(value)
