"""A 64-bit digest of a run of elements that does not depend on how they are stored, and that can be concatenated.

It ties iterator states to the data and tells whether a rerun agrees with what was yielded. It is no checksum.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as hash_bytes

from snapshot.formats.structure import EMPTY_LIST, Leaf, Structure, leaves
from snapshot.formats.wire import Array

MASK = (1 << 64) - 1
_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 1 << 64)
LEAF_WEIGHT = 8  # What a leaf counts for in an element's size, beside its bytes.


def mix(values: Array) -> Array:
    """SplitMix64's finalizer, a bijection of uint64, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def _outline(structure: Structure) -> str:
    if isinstance(structure, Leaf):
        return "*"
    parts = (f"{len(str(key))}:{key}{_outline(child)}" for key, child in zip(structure.record.keys, structure.children))
    return f"{structure.record.kind}({''.join(parts)})"


def outline_hash(structure: Structure) -> int:
    """Covers the containers but not the leaves' types, which a None or an empty list leaves open."""
    return hash_bytes(_outline(structure).encode("utf-8", "surrogatepass"))


@lru_cache(4096)
def _factor(position: int) -> int:
    return hash_bytes(b"%d" % position) | 1


@lru_cache(4096)
def _salt(leaf: Leaf) -> int:
    return hash_bytes(f"{leaf.kind} {leaf.dtype} {leaf.ndim}".encode())


def row_hash(structure: Structure, cells: Sequence[Any]) -> int:
    """One element's hash. `column_hashes` is the same sum, a column at a time."""
    total = outline_hash(structure)
    for position, (leaf, cell) in enumerate(zip(leaves(structure), cells)):
        if cell is None or leaf == EMPTY_LIST:
            continue
        if leaf.ndim > 1:
            content = hash_bytes(cell[0]) + sum(size * _factor(axis) for axis, size in enumerate(cell[1]))
        elif not leaf.is_number:
            content = hash_bytes(cell)
        elif leaf.kind in ("bool", "int"):
            content = cell
        else:
            content = int.from_bytes(struct.pack("<d", cell) if leaf.kind == "float" else cell.tobytes(), "little")
        total += (content + _salt(leaf)) * _factor(position)
    return total & MASK


def column_hashes(position: int, leaf: Leaf, cells: Any, shapes: Array | None, counted: Array | None) -> Array:
    """A column's share in each row's hash. `cells` is an array of numbers or a list of bytes."""
    if leaf.is_number:
        content = cells.view(f"u{cells.itemsize}").astype(np.uint64)
    else:
        content = np.fromiter(map(hash_bytes, cells), np.uint64, len(cells))
    if shapes is not None:
        content += shapes.astype(np.uint64) @ np.array([_factor(axis) for axis in range(leaf.ndim)], np.uint64)
    content += np.uint64(_salt(leaf))
    content *= np.uint64(_factor(position))
    return content if counted is None else content * counted  # type: ignore[no-any-return]


def _powers(exponents: Array) -> Array:
    result, square = np.ones(len(exponents), np.uint64), _BASE
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        result[(exponents >> bit) & 1 == 1] *= np.uint64(square)
        square = square * square & MASK
    return result


def prefix_digests(hashes: Array) -> Array:
    """Item `n` is the digest of the first `n` rows."""
    terms = np.full(len(hashes), _BASE, np.uint64)
    terms[:1] = 1
    sums = np.zeros(len(hashes) + 1, np.uint64)
    np.cumsum(np.cumprod(terms, dtype=np.uint64) * mix(hashes), out=sums[1:])
    return sums


@lru_cache(1024)
def _small_power(base: int, exponent: int) -> int:
    return pow(base, exponent, 1 << 64)


def _power(base: int, exponent: int) -> int:
    return _small_power(base, exponent & ~255) * _small_power(base, exponent & 255)


def between(prefixes: Array, start: int, stop: int) -> int:
    return int(prefixes.item(stop) - prefixes.item(start)) * _power(_INVERSE, start) & MASK


def concatenate(first: int, first_rows: int, second: int) -> int:
    return (first + second * _power(_BASE, first_rows)) & MASK


def concatenate_all(digests: Array, starts: Array) -> int:
    """The digest of runs that begin at the rows `starts`."""
    return int((digests * _powers(starts)).sum(dtype=np.uint64))
