"""Seeded orders and samples. They are permanent, so they use integer arithmetic that no NumPy version changes."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from snapshot.formats.digest import mix
from snapshot.formats.wire import Array

_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = 6
_SORTED_ROUNDS = 256  # A network of fewer bits is a poor shuffle.
_CHUNK = 1 << 14  # Of numbers. Its temporary arrays stay in the processor's cache.


def derive(*numbers: int) -> int:
    return xxh3_64_intdigest(" ".join(map(str, numbers)).encode())


def hashed(numbers: Array, key: int | Array) -> Array:
    values = numbers.astype(np.uint64, copy=False) * np.uint64(_GOLDEN)
    values += np.asarray(key, np.uint64)
    return mix(values)


def permutation(count: int, key: int) -> Array:
    """Sorts by a hash of each number. The number fills the low bits, so that no two are equal."""
    numbers = np.arange(count, dtype=np.uint64)
    low = np.uint64((1 << max(count - 1, 0).bit_length()) - 1)
    keys = hashed(numbers, key)
    keys &= ~low
    keys |= numbers
    keys.sort()
    keys &= low
    return keys.view(np.int64)


def permuted(start: int, stop: int, count: int, key: int) -> Array:
    """A stretch of a permutation of `count` numbers, of which no more than that stretch is ever in memory.

    A Feistel network permutes all numbers of as many bits. One that lands past `count` goes through it again.
    """
    bits, keys = (count - 1).bit_length(), [derive(key, turn) for turn in range(_ROUNDS)]
    found = np.arange(start, stop, dtype=np.uint64)
    for chunk in np.split(found, range(_CHUNK, len(found), _CHUNK)):
        places = np.arange(len(chunk))
        while len(places):
            chunk[places] = values = _feistel(chunk[places], bits, keys)
            places = places[values >= np.uint64(count)]
    return found.view(np.int64)


def in_rounds(places: Array, count: int, key: int) -> Array:
    """The numbers at these places of an endless sequence, in which each round is another permutation of `count`."""
    rounds = places // count
    within: Array = places - rounds * count
    if count <= _SORTED_ROUNDS:
        distinct, rows = np.unique(rounds, return_inverse=True)
        numbers = np.broadcast_to(np.arange(count), (len(distinct), count))
        orders = hashed(numbers, hashed(distinct, key)[:, None]).argsort(axis=1)
        return np.asarray(orders[rows, within])
    bits, found = (count - 1).bit_length(), within.view(np.uint64)
    is_one_round = rounds.min() == rounds.max()
    keys = [hashed(rounds[:1] if is_one_round else rounds, derive(key, turn)) for turn in range(_ROUNDS)]
    outside = np.arange(len(found))
    while len(outside):
        own_keys = keys if is_one_round else [each[outside] for each in keys]
        found[outside] = values = _feistel(found[outside], bits, own_keys)
        outside = outside[values >= np.uint64(count)]
    return found.view(np.int64)


def _feistel(values: Array, bits: int, keys: Sequence[int | Array]) -> Array:
    low_bits, high_bits = bits // 2, bits - bits // 2
    high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
    for high_key, low_key in zip(keys[::2], keys[1::2]):
        high ^= hashed(low, high_key) >> np.uint64(64 - high_bits)
        low ^= hashed(high, low_key) >> np.uint64(64 - low_bits)
    high <<= np.uint64(low_bits)
    high |= low
    return high
