"""A quick look at a pipeline's values: which object each name is bound to, and how long each container is.

A key takes a millisecond or far more, and a probe a fraction of a microsecond, so one can be taken at every step.
It misses edits inside large arrays, large containers, and the objects of installed packages.
"""

from collections.abc import Callable, Iterable
from types import CellType
from typing import Any

import numpy as np

from snapshot.keys.bytecode.containers import names_stored_into
from snapshot.keys.origins import definitions
from snapshot.keys.walk.reach import CONTENT, LENGTH, Reach, Variable
from snapshot.keys.walk.values import SMALL_ARRAY_BYTES, SMALL_CONTAINER


def variables_of(*reaches: Reach) -> list[Variable]:
    """With the attributes that the code may yet add to an object."""
    found: list[Variable] = []
    for reach in reaches:
        found += reach.names + reach.inner
        found += [Variable(label, held, name) for label, held in reach.instances[:8] for name in reach.stores]
    return list({(id(variable.holder), variable.name): variable for variable in found}.values())


class ChangeProbe:
    def __init__(self, variables: Iterable[Variable]) -> None:
        """Holders and names reach the generated source as numbered constants, never as text."""
        self.variables = list(variables)
        scope: dict[str, Any] = {"contents": _contents}
        reads = []
        for number, (_, holder, name) in enumerate(self.variables):
            scope[f"h{number}"], scope[f"n{number}"] = holder, name
            reads.append(_reading(holder, name).format(h=f"h{number}", n=f"n{number}"))
        tests = [
            f"{read} {'==' if _is_copied(variable) else 'is'} before[{number}]"
            for number, (read, variable) in enumerate(zip(reads, self.variables))
        ]
        taken = "".join(f"{read}, " for read in reads)
        source = f"lambda: ({taken}), lambda before: {' and '.join(tests) or True}"
        self.take: Callable[[], tuple[Any, ...]]
        self.is_same: Callable[[tuple[Any, ...]], bool]
        self.take, self.is_same = eval(compile(source, "<snapshot>", "eval"), scope)

    def changes(self, before: tuple[Any, ...], after: tuple[Any, ...] | None = None) -> list[tuple[Variable, Any]]:
        """Each variable that differs now, or in `after`, with what it held."""
        pairs = zip(self.variables, before, after or self.take())
        return [
            (variable, old) for variable, old, new in pairs if (old != new if _is_copied(variable) else old is not new)
        ]


def may_miss_a_store(reach: Reach) -> bool:
    """Whether the code assigns to entries of a container that is too large for a probe."""
    codes = (code for body in reach.bodies for code in definitions.nested(body.code))
    names = set().union(*map(names_stored_into, codes))
    held = ChangeProbe(each for each in variables_of(reach) if each.name in names).take() if names else ()
    return any(map(_is_large, held))


def _is_large(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes > SMALL_ARRAY_BYTES
    return isinstance(value, list | dict) and len(value) > SMALL_CONTAINER


def _is_copied(variable: Variable) -> bool:
    return variable.name is LENGTH or variable.name is CONTENT


def _reading(holder: Any, name: Any) -> str:
    if name is LENGTH or name is CONTENT:
        return "len({h})" if name is LENGTH else "{h}.tobytes()"
    if isinstance(holder, CellType):
        return "contents({h})"
    return "({h}[{n}] if len({h}) > {n} else None)" if type(holder) is list else "{h}.get({n})"


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
