"""The digest of format version 1, which is linear, so that `(1.0, 2.0)` and `(-1.0, -2.0)` collide.

Nothing new is stored with it. It serves to check states and snapshots of that version, and must never change.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as hash_bytes

from snapshot.formats.blocks.structure import EMPTY_LIST, Leaf, Structure, leaves
from snapshot.formats.digest import MASK, bits_of, contents_of, factor, mix, salt
from snapshot.formats.wire import Array

_BASE = 0x9E3779B97F4A7C15


def _outline(structure: Structure) -> str:
    if isinstance(structure, Leaf):
        return "*"
    parts = (f"{len(str(key))}:{key}{_outline(child)}" for key, child in zip(structure.record.keys, structure.children))
    return f"{structure.record.kind}({''.join(parts)})"


def outline_hash(structure: Structure) -> int:
    return hash_bytes(_outline(structure).encode("utf-8", "surrogatepass"))


def row_hash(structure: Structure, cells: Sequence[Any]) -> int:
    total = outline_hash(structure)
    for position, (leaf, cell) in enumerate(zip(leaves(structure), cells)):
        if cell is not None and leaf != EMPTY_LIST:
            content = bits_of(leaf, cell)
            content += sum(size * factor(axis) for axis, size in enumerate(cell[1])) if leaf.ndim > 1 else 0
            total += (content + salt(leaf)) * factor(position)
    return total & MASK


def column_hashes(position: int, leaf: Leaf, cells: Any, shapes: Array | None, valid: Array | None) -> Array:
    content = contents_of(leaf, cells)
    if shapes is not None:
        content += shapes.astype(np.uint64) @ np.array([factor(axis) for axis in range(leaf.ndim)], np.uint64)
    content += np.uint64(salt(leaf))
    content *= np.uint64(factor(position))
    counted = np.fromiter(map(len, cells), bool, len(cells)) if leaf.kind == "list" else valid
    return content if counted is None else content * counted


def _powers(exponents: Array) -> Array:
    result, square = np.ones(len(exponents), np.uint64), _BASE
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        result[(exponents >> bit) & 1 == 1] *= np.uint64(square)
        square = square * square & MASK
    return result


def of_hashes(hashes: Array) -> int:
    return concatenate_all(mix(hashes), np.arange(len(hashes)))


def concatenate_all(digests: Array, starts: Array) -> int:
    return int((digests * _powers(starts)).sum(dtype=np.uint64))
