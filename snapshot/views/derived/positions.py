"""The positions in packs. They would double what a pack stores, so only the lengths of its pieces are stored."""

from typing import Any

import numpy as np

from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Columns, Ranges
from snapshot.formats.values import arrays
from snapshot.formats.values.records import Record
from snapshot.formats.wire import Array
from snapshot.readers.rows import Part
from snapshot.views.base import View
from snapshot.views.derived.mapping import Mapped

# As transformers names them.
TOKENS, POSITIONS, MASK = "input_ids", "position_ids", "attention_mask"
LABELS, UNLABELLED = "labels", -100
LOSS_MASKS = ("completion_mask", "assistant_masks")  # From TRL and chat templates: 0 marks the prompt.


class Packs(Mapped):
    """Of stored packs. One that gains positions is a pair: its fields, and its pieces' lengths in the same type."""

    def __init__(self, stored: View) -> None:
        super().__init__(stored, _with_positions, "packs")

    def changed(self, part: Part) -> Part:
        if not isinstance(part, Columns) or part.overflow is not None:
            return super().changed(part)
        if not isinstance(pair := part.structure, st.Node) or pair.record.kind != "tuple":
            return part
        fields, (*leaves, pieces) = pair.children[0], part.leaves
        if not (isinstance(fields, st.Node) and isinstance(pieces, Ranges) and pieces.leaf == pair.children[1]):
            return super().changed(part)
        structure = st.Node(Record("dict", (*fields.record.keys, POSITIONS)), (*fields.children, pieces.leaf))
        return Columns(structure, part.rows, [*leaves, _column_of_positions(pieces.packed())], None)


def _positions(lengths: Array) -> Array:
    """From 0 up to each length in turn."""
    ends = lengths.cumsum(dtype=lengths.dtype)  # An overflow cancels below.
    positions = np.arange(lengths.sum(), dtype=lengths.dtype)
    positions -= np.repeat(ends - lengths, lengths)
    return positions


def _column_of_positions(pieces: Ranges) -> Ranges:
    lengths = pieces.memory.view(pieces.leaf.carrier)
    sizes = np.add.reduceat(lengths, pieces.starts // lengths.itemsize, dtype=np.int64) * lengths.itemsize
    ends = sizes.cumsum()
    return Ranges(pieces.leaf, None, _positions(lengths).view(np.uint8), ends - sizes, ends, None, None)


def _with_positions(pack: Any) -> Any:
    if type(pack) is not tuple:
        return pack
    fields, lengths = pack
    positions: Any = _positions(np.asarray(lengths))
    if not isinstance(lengths, np.ndarray):
        positions = positions.tolist() if type(lengths) is list else arrays.to_tensor(positions, positions.dtype.name)
    return {**fields, POSITIONS: positions}
