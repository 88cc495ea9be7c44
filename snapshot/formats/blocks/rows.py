"""Collects elements as rows of cells, with one function generated for each structure."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from snapshot.formats import digest
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import MAX_ELEMENT_BYTES, Refusal, check_size
from snapshot.formats.values.sizes import LARGE_BYTES, least_size, size_of_leaf

BLOCK_BYTES = 512 << 10
_TRACKED_STRUCTURES = 64


class Overflow(NamedTuple):
    """An element that does not fit the block's structure."""

    data: bytes
    hash: int
    weight: int


class Cells(NamedTuple):
    """A list of cells for each leaf, and last a list with an `Overflow` or None for each row."""

    structure: Structure
    cells: list[list[Any]]


class RowBuffer:
    """`add(element)` copies an element in, and calls `on_full` when a block's worth is there. It raises `Refusal`.

    One thread adds. `take` may be called from any: a row arrives in one list operation, and `on_full`, which must
    call `take`, is the only moment at which the structure changes. `lock` guards both.
    """

    def __init__(
        self, on_full: Callable[[], None], lock: Any, allow_pickle: bool, block_bytes: int = BLOCK_BYTES
    ) -> None:
        self._on_full, self._lock = on_full, lock
        self._allow_pickle, self._block_bytes = allow_pickle, block_bytes
        self._cells: list[Any] = []
        self._structure: Structure | None = None
        self._width = 1
        self._others: Counter[Structure] = Counter()
        self._taken = 0
        self.room = block_bytes
        self.add: Callable[[Any], None] = self._add_other

    @property
    def count(self) -> int:
        """Rows added so far."""
        with self._lock:
            return self._taken + len(self._cells) // self._width

    def take(self) -> Cells | None:
        with self._lock:
            cells = self._cells[:]
            del self._cells[: len(cells)]
            self._taken += len(cells) // self._width
            self.room = self._block_bytes
            if not cells or self._structure is None:
                return None
            return Cells(self._structure, [cells[i :: self._width] for i in range(self._width)])

    def _full(self) -> None:
        rows = len(self._cells) // self._width
        self._on_full()
        for structure, count in self._others.most_common(1):
            # A few rows prove nothing, and two structures that alternate must not start a shard each time.
            if 3 * count > 2 * rows and count > 3:
                self._on_full()
                self._adopt(structure)
            elif rows <= 3 and count == rows:
                return  # Elements are as large as blocks: keep counting.
        self._others.clear()

    def _adopt(self, structure: Structure) -> None:
        with self._lock:
            self._structure, self._width = structure, len(st.leaves(structure)) + 1
            self.add = self._compile(structure)

    def _add_other(self, element: Any) -> None:
        check_size(least_size(element))  # Before any of it is copied.
        try:
            structure, cells = st.flatten(element, self._allow_pickle)
        except Refusal:
            encode(element, self._allow_pickle)  # Raises the same refusal with its whole route.
            raise
        weight = digest.LEAF_WEIGHT * max(len(cells), 1) + sum(map(st.cell_size, cells))
        wider = structure if self._structure is None else st.widen(self._structure, structure)
        if wider is not None:
            if wider != self._structure:
                self._adopt(wider)  # Rows already here hold None or an empty list where the two differ.
            self._cells += [*cells, None]
        else:
            data = cells[0] if structure == st.VALUE else encode(element, self._allow_pickle)
            self._cells += [None] * (self._width - 1) + [Overflow(data, digest.row_hash(structure, cells), weight)]
            if len(self._others) < _TRACKED_STRUCTURES or structure in self._others:
                self._others[structure] += 1
        self.room -= weight + (0 if wider else 4 * self._width)
        if self.room <= 0:
            self._full()

    def _compile(self, structure: Structure) -> Callable[[Any], None]:
        """Keys and types reach the generated source as numbered constants, never as text."""
        scope: dict[str, Any] = {
            "self": self,
            "extend": self._cells.extend,
            "other": self._add_other,
            "split": st.split,
            "cell_of": st.cell_of,
            "size_of": st.cell_size,
            "least_size": least_size,
            "size_of_leaf": size_of_leaf,
            "ndarray": np.ndarray,
            "Refusal": Refusal,
            "allow_pickle": self._allow_pickle,
            "EMPTY_LIST": st.EMPTY_LIST,
        }
        lines: list[str] = []
        cells: list[str] = []

        def constant(value: Any) -> str:
            scope[name := f"c{len(scope)}"] = value
            return name

        def emit(node: Structure, name: str) -> None:
            if isinstance(node, Leaf):
                cells.append(name)
                lines.extend(_leaf_lines(node, name, constant))
                return
            parts = [f"{name}_{i}" for i in range(len(node.children))]
            targets = "[" + ", ".join(parts) + "]"
            kind = node.record.kind
            if kind in ("dict", "tuple"):
                lines.append(f"if type({name}) is not {'dict' if kind == 'dict' else 'tuple'}: break")
                lines.append(f"if len({name}) != {len(parts)}: break")
                lines.append(f"{targets} = {name}")
                if kind == "dict":
                    for part, key in zip(parts, map(constant, node.record.keys)):
                        lines.append(f"if {part} is not {key} and (type({part}) is not str or {part} != {key}): break")
                    lines.append(f"{targets} = {name}.values()")
            else:
                lines.append(f"parts = split({name})")
                lines.append(f"if parts is None or parts[0] != {constant(node.record)}: break")
                lines.append(f"{targets} = parts[1]")
            for child, part in zip(node.children, parts):
                emit(child, part)

        emit(structure, "v")
        source = _TEMPLATE.format(
            weight=digest.LEAF_WEIGHT * max(len(cells), 1),
            checks="\n            ".join(lines),
            limit=MAX_ELEMENT_BYTES,
            cells="".join(f"{cell}, " for cell in cells),
        )
        exec(compile(source, "<snapshot>", "exec"), scope)
        return scope["add"]  # type: ignore[no-any-return]


_TEMPLATE = """
def add(element):
    v, size = element, {weight}
    while True:
        try:
            {checks}
        except (Refusal, UnicodeEncodeError):
            break
        if size > {limit}: break
        extend(({cells}None,))
        self.room = room = self.room - size
        if room <= 0: self._full()
        return
    other(element)
"""


def _leaf_lines(leaf: Leaf, v: str, constant: Callable[[Any], str]) -> list[str]:
    """Statements that replace variable `v` by its cell and add to `size`, or break where the value is another leaf."""
    else_none = f"elif {v} is not None: break"
    if leaf == st.NULL:
        return [f"if {v} is not None: break"]
    if leaf in (st.BOOL, st.FLOAT):
        return [f"if type({v}) is not {constant(bool if leaf == st.BOOL else float)} and {v} is not None: break"]
    if leaf == st.INT:
        return [f"if type({v}) is int:", f"    if not {-(1 << 63)} <= {v} < {1 << 63}: break", else_none]
    if leaf == st.STR:
        is_short = f"type({v}) is str and len({v}) < {LARGE_BYTES} - size"
        return [f"if {is_short}: {v} = {v}.encode(); size += len({v})", else_none]
    if leaf.kind == "scalar":
        return [f"if type({v}) is not {constant(leaf.carrier.type)} and {v} is not None: break"]
    general = [f"if {v} is not None:"]
    if leaf == st.VALUE:
        general.append(f"    if split({v}) is not None or size + least_size({v}) > {LARGE_BYTES}: break")
    elif leaf.kind == "tensor":
        general.append(f"    if size + size_of_leaf({v}) > {LARGE_BYTES}: break")
    general += [
        f"    leaf, {v} = cell_of({v}, allow_pickle)",
        f"    if leaf != {constant(leaf)}{' and leaf is not EMPTY_LIST' if leaf.kind == 'list' else ''}: break",
        f"    size += size_of({v})",
    ]
    if leaf.kind != "array" or not leaf.ndim:
        return general
    return [
        f"if type({v}) is ndarray and {v}.dtype is {constant(leaf.carrier)} and {v}.ndim == {int(leaf.ndim)}:",
        f"    size += {v}.nbytes",
        f"    if size > {LARGE_BYTES}: break",
        f"    {v} = {v}.tobytes()" + (f", {v}.shape" if leaf.ndim > 1 else ""),
        "el" + general[0],
        *general[1:],
    ]
