"""A shuffle's window keeps the blocks that the next one needs too."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import snapshot
from snapshot.readers.sources import StoreBlocks
from tests.support import assert_same


def row(part, i):
    return {"part": part, "i": i, "x": np.random.default_rng([part, i]).integers(0, 1 << 40, 1 + i * 7 % 300)}


def stored(root, part, count):
    rows = [row(part, i) for i in range(count)]
    return snapshot.SnapshotDataset(rows, root, name=f"part{part}", fingerprint="1", shard_size_bytes=8000)


def test_a_part_that_a_mix_repeats_is_not_read_again_for_each_window(root, monkeypatch):
    mixed = snapshot.mix([stored(root, 0, 60), stored(root, 1, 3000)], [1, 1]).materialize()
    reads, read = Counter(), StoreBlocks.stored
    monkeypatch.setattr(StoreBlocks, "stored", lambda self, run: reads.update(s.block for s in run) or read(self, run))
    found = list(mixed.iterate(shuffle=True, buffer_bytes=1 << 20))
    assert len(found) == 6000
    of_small = [count for (path, _), count in reads.items() if Path(root, "part0", path).exists()]
    assert len(of_small) > 5 and max(of_small) <= 2  # There are seven windows, and the memory may grow once.


@pytest.mark.parametrize("buffer_bytes", [20_000, 100_000, 700_000])
def test_blocks_of_uneven_sizes_never_overwrite_those_that_stay(root, buffer_bytes):
    mixed = snapshot.mix([stored(root, 0, 40), stored(root, 1, 500), stored(root, 2, 700)], [2, 5, 3], size=1200)
    found = list(mixed.iterate(shuffle=True, buffer_bytes=buffer_bytes, epochs=3))
    assert_same(found, [row(element["part"], element["i"]) for element in found])
    assert Counter((e["part"], e["i"]) for e in found) == Counter([(e["part"], e["i"]) for e in mixed] * 3)
