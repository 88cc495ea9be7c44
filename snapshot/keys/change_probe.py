"""A quick look at a pipeline's values: which object each name is bound to, and how long each container is.

A key takes a millisecond or far more, and a probe a fraction of a microsecond, so one can be taken at every step.
It misses edits inside large arrays, large containers, and the objects of installed packages.
"""

from collections.abc import Callable, Iterable
from types import CellType
from typing import Any

from snapshot.keys.walk.reach import CONTENT, LENGTH, Reach, Slot


def slots_of(*reaches: Reach) -> list[Slot]:
    """With the attributes that the code may yet add to an object."""
    found: list[Slot] = []
    for reach in reaches:
        found += reach.names + reach.inner
        found += [Slot(label, held, name) for label, held in reach.instances[:8] for name in reach.stores]
    return list({(id(slot.holder), slot.name): slot for slot in found}.values())


class ChangeProbe:
    def __init__(self, slots: Iterable[Slot]) -> None:
        """Holders and names reach the generated source as numbered constants, never as text."""
        self.slots = list(slots)
        scope: dict[str, Any] = {"contents": _contents}
        reads = []
        for number, (_, holder, name) in enumerate(self.slots):
            scope[f"h{number}"], scope[f"n{number}"] = holder, name
            reads.append(_reading(holder, name).format(h=f"h{number}", n=f"n{number}"))
        tests = [
            f"{read} {'==' if _is_copied(slot) else 'is'} before[{number}]"
            for number, (read, slot) in enumerate(zip(reads, self.slots))
        ]
        self.take: Callable[[], tuple[Any, ...]] = eval(f"lambda: ({''.join(f'{read}, ' for read in reads)})", scope)
        self.is_same: Callable[[tuple[Any, ...]], bool] = eval(f"lambda before: {' and '.join(tests) or True}", scope)

    def changes(self, before: tuple[Any, ...], after: tuple[Any, ...] | None = None) -> list[tuple[Slot, Any]]:
        """Each slot that differs now, or in `after`, with what it held."""
        pairs = zip(self.slots, before, after or self.take())
        return [(slot, old) for slot, old, new in pairs if (old != new if _is_copied(slot) else old is not new)]


def _is_copied(slot: Slot) -> bool:
    return slot.name is LENGTH or slot.name is CONTENT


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
