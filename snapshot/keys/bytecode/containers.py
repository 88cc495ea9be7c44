"""Finds the containers into which code stores by a subscript."""

import dis
from functools import lru_cache
from types import CodeType

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


@lru_cache(1024)
def names_stored_into(code: CodeType) -> frozenset[str]:
    """`counts` for `self.counts[key] += 1`. Such a name is loaded at the place in the text where the target begins."""
    steps = list(dis.get_instructions(code))
    targets = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "STORE_SLICE")}
    return frozenset(step.argval for step in steps if step.opname in _LOADS and _start(step) in targets)
