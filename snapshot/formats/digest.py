"""A digest of a run of elements that does not depend on how they are stored, and that can be concatenated.

It ties iterator states to the data and tells whether a rerun agrees with what was yielded. It is no checksum.

Each leaf is mixed before the leaves of an element are summed, so that changes to two of them do not cancel. The
elements' hashes are the coefficients of a polynomial modulo a prime: modulo 2**64, two patterns of 1,024 elements
would collide whatever the hashes were.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as hash_bytes

from snapshot.formats.blocks.structure import EMPTY_LIST, Leaf, Structure, leaves
from snapshot.formats.wire import Array

MASK = (1 << 64) - 1
LEAF_WEIGHT = 8  # What a leaf counts for in an element's size, beside its bytes.
_PRIME = (1 << 61) - 1
_BASE = 0x1E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, _PRIME)
_MIXES = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
TAG = 2 << 64
_U = np.uint64


def tagged(digest: int) -> int:
    """As a state holds it: with its version as a 17th hex digit, which those of version 1 lack."""
    return digest | TAG


def mix(values: Array) -> Array:
    """SplitMix64's finalizer, a bijection of uint64, in place."""
    for shift, multiplier in _MIXES:
        values ^= values >> _U(shift)
        values *= _U(multiplier)
    values ^= values >> _U(31)
    return values


def _mix_one(value: int) -> int:
    value &= MASK
    for shift, multiplier in _MIXES:
        value = (value ^ value >> shift) * multiplier & MASK
    return value ^ value >> 31


def _outline(structure: Structure) -> str:
    if isinstance(structure, Leaf):
        return "*"
    pairs = zip(structure.record.keys, structure.children)
    parts = (f"{type(key).__name__}{len(str(key))}:{key}{_outline(child)}" for key, child in pairs)
    return f"{structure.record.kind}({''.join(parts)})"


def outline_hash(structure: Structure) -> int:
    """Covers the containers but not the leaves' types, which a None or an empty list leaves open."""
    return hash_bytes(_outline(structure).encode("utf-8", "surrogatepass"))


@lru_cache(4096)
def factor(position: int) -> int:
    return hash_bytes(b"%d" % position) | 1


@lru_cache(4096)
def salt(leaf: Leaf) -> int:
    return hash_bytes(f"{leaf.kind} {leaf.dtype} {leaf.ndim}".encode())


def bits_of(leaf: Leaf, cell: Any) -> int:
    """A number's own bits, or the hash of a cell's bytes."""
    if not leaf.is_number:
        return hash_bytes(cell[0] if leaf.ndim > 1 else cell)
    if leaf.kind in ("bool", "int"):
        return int(cell)
    return int.from_bytes(struct.pack("<d", cell) if leaf.kind == "float" else cell.tobytes(), "little")


def contents_of(leaf: Leaf, cells: Any) -> Array:
    """`bits_of` for a column: an array of numbers, or a list of bytes."""
    if leaf.is_number:
        return cells.view(f"u{cells.itemsize}").astype(_U)  # type: ignore[no-any-return]
    return np.fromiter(map(hash_bytes, cells), _U, len(cells))


def row_hash(structure: Structure, cells: Sequence[Any]) -> int:
    """One element's hash. `column_hashes` is the same sum, a column at a time."""
    total = outline_hash(structure)
    for position, (leaf, cell) in enumerate(zip(leaves(structure), cells)):
        if cell is not None:
            content = _mix_one(bits_of(leaf, cell) + salt(leaf))
            for size in cell[1] if leaf.ndim > 1 else ():
                content = _mix_one(content + size)
            total += _mix_one(content + factor(position))
    return total & MASK


def column_hashes(position: int, leaf: Leaf, cells: Any, shapes: Array | None, valid: Array | None) -> Array:
    """A column's share in each row's hash."""
    content = contents_of(leaf, cells)
    if leaf.kind == "list":  # An empty list has no type of its own, whatever its column's is.
        content += np.where(np.fromiter(map(len, cells), bool, len(cells)), _U(salt(leaf)), _U(salt(EMPTY_LIST)))
    else:
        content += _U(salt(leaf))
    mix(content)
    for sizes in () if shapes is None else shapes.astype(_U).T:
        content = mix(content + sizes)
    content = mix(content + _U(factor(position)))
    return content if valid is None else content * valid


def _times(a: Array, b: Any) -> Array:
    """Modulo the prime, by halves that fit 64 bits. 2**61 is 1 there."""
    a_high, a_low, b_high, b_low = a >> _U(31), a & _U(0x7FFFFFFF), b >> _U(31), b & _U(0x7FFFFFFF)
    middle = a_low * b_high + a_high * b_low
    total = (a_high * b_high << _U(1)) + (middle >> _U(30)) + ((middle & _U(0x3FFFFFFF)) << _U(31)) + a_low * b_low
    return total % _U(_PRIME)  # type: ignore[no-any-return]


def _running_sums(terms: Array) -> Array:
    """Modulo the prime. Item `n` is the sum of the first `n`."""
    sums = np.zeros(len(terms) + 1, _U)
    high, low = (terms >> _U(31)).cumsum(), (terms & _U(0x7FFFFFFF)).cumsum()
    sums[1:] = ((high >> _U(30)) + ((high & _U(0x3FFFFFFF)) << _U(31)) + low) % _U(_PRIME)
    return sums


@lru_cache(64)
def _first_powers(bits: int, base: int = _BASE) -> Array:
    if not bits:
        return np.ones(1, _U)
    half = _first_powers(bits - 1, base)
    return np.concatenate([half, _times(half, _U(pow(base, len(half), _PRIME)))])


def prefix_digests(hashes: Array) -> Array:
    """Item `n` is the digest of the first `n` rows."""
    powers = _first_powers((len(hashes) - 1).bit_length())[: len(hashes)]
    return _running_sums(_times(mix(hashes) % _U(_PRIME), powers))


def of_hashes(hashes: Array) -> int:
    return int(prefix_digests(hashes)[-1])


@lru_cache(1024)
def _small_power(base: int, exponent: int) -> int:
    return pow(base, exponent, _PRIME)


def _power(base: int, exponent: int) -> int:
    return _small_power(base, exponent & ~255) * _small_power(base, exponent & 255)


def between(prefixes: Array, start: int, stop: int) -> int:
    return int(prefixes.item(stop) - prefixes.item(start)) * _power(_INVERSE, start) % _PRIME


def concatenate(first: int, first_rows: int, second: int) -> int:
    return (first + second * _power(_BASE, first_rows)) % _PRIME


def concatenate_all(digests: Array, starts: Array) -> int:
    """The digest of runs that begin at the rows `starts`."""
    terms = digests % _U(_PRIME)
    for shift in range(0, int(starts.max(initial=0)).bit_length(), 12):
        terms = _times(terms, _first_powers(12, pow(_BASE, 1 << shift, _PRIME))[starts >> shift & 4095])
    return int(_running_sums(terms)[-1])
