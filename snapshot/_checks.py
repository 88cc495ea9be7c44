"""Checks of arguments that several layers take."""

import operator
from typing import Any

from snapshot.errors import UsageError


def whole_number(name: str, value: Any, least: int | None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or (least is not None and value < least):
        raise UsageError(
            f"{name} must be a whole number{'' if least is None else f' of at least {least}'}, not {value!r}."
        )
    return operator.index(value)
