"""Memory is used again, but never while anything that was handed out still refers to it."""

import gc
import sys
import tracemalloc
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

from snapshot import SnapshotDataset, _memory

HOLDERS = {
    "the array": lambda array: array,
    "a view of a view": lambda array: array[::-1].view("u4")[::-1].view("i4"),
    "a subclass": lambda array: array.view(np.recarray),
    "a memoryview": memoryview,
    "a tensor": torch.from_numpy,
    "a DLPack tensor": torch.from_dlpack,
    "an Arrow array": pa.array,
}


def numbered(i):
    return np.full(10_000, i, "i4")


@pytest.mark.parametrize("compression", ["zstd", None])
def test_what_is_kept_is_not_overwritten_by_later_blocks(compression):
    dataset = SnapshotDataset(range(2000), preprocess=numbered, compression=compression).materialize()
    holders = list(HOLDERS.values())
    passes = [dataset, dataset.iterate(), (batch[0] for batch in dataset.iterate(batch_size=1))]
    kept = [
        (i, holders[i % len(holders)](array)) for arrays in passes for i, array in enumerate(arrays) if i % 150 == 0
    ]
    for array in dataset:
        array[:] = -1
    assert len(kept) == 42
    assert all(np.array_equal(held, numbered(i)) for i, held in kept)


def test_a_piece_is_used_again_once_it_is_dropped():
    first = _memory.take(1 << 20)
    address, view = first.ctypes.data, first[5:]
    del first
    assert (other := _memory.take(1 << 20)).ctypes.data != address
    del view
    assert _memory.take(1 << 20).ctypes.data == address != other.ctypes.data


def test_spare_memory_is_bounded():
    tracemalloc.start()
    try:
        pieces = [_memory.take(size) for size in range(100_000, 10_000_000, 100_000)]
        assert tracemalloc.get_traced_memory()[0] > 400e6
        del pieces
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 40e6
    finally:
        tracemalloc.stop()


def held_by(keep):
    _memory._lent.clear()
    tracemalloc.start()
    try:
        kept = keep()
        _memory._lent.clear()
        gc.collect()
        return len(kept), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [None, {}, {"shuffle": True}, {"batch_size": 2}])
def test_keeping_a_small_array_does_not_keep_the_large_one_beside_it(options):
    dataset = SnapshotDataset(range(1000), preprocess=lambda i: {"image": numbered(i), "box": np.full(4, i)})
    dataset.materialize()
    count, size = held_by(lambda: [e["box"] for e in (dataset if options is None else dataset.iterate(**options))])
    assert count >= 500
    assert size < 3e6


def test_keeping_a_batch_does_not_keep_others():
    dataset = SnapshotDataset(lambda: (np.full(500, i, "i4") for i in range(20_000))).materialize()
    count, size = held_by(lambda: list(islice(dataset.iterate(batch_size=4), 0, None, 100)))
    assert count == 50
    assert size < 3e6


def test_dropping_an_array_runs_no_code_that_could_swallow_an_interrupt():
    array, calls = _memory.take(1 << 20), []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code) if event == "call" else None)
    del array
    sys.setprofile(None)
    assert not calls
