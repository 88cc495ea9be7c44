"""Reading stays within its memory and its descriptors, and needs no right to write."""

import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import snapshot
from snapshot.errors import UnsupportedValueError
from tests.support import run

PEAK = """
    import random, sys, snapshot
    data = snapshot.concat([snapshot.load("cache", name=name, local_cache="local") for name in sys.argv[2:]])
    exec(sys.argv[1])
    print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)
"""


def stored(name, count, size):
    rows = ({"ids": np.full(size, i, np.int32)} for i in range(count))
    return snapshot.SnapshotDataset(rows, "cache", name=name, fingerprint=name).materialize()


def test_a_few_long_elements_among_many_short_ones(tmp_path):
    stored("chats", 100_000, 4), stored("books", 150, 1 << 19)
    use = """
len(data.pack(4096))
for _ in data.iterate(batch_size=8, pad=0, buffer_bytes=32 << 20): pass
for _ in data.to_arrow(): pass"""
    assert run(tmp_path, PEAK, use, "chats", "books") < run(tmp_path, PEAK, use, "books") + 100


@pytest.mark.parametrize("local_cache", ["'local'", "False"])
def test_many_small_snapshots_share_one_allowance(tmp_path, local_cache):
    names = [f"part{k}" for k in range(6)]
    for name in names:
        stored(name, 1_000, 10_000)
    code, use = PEAK.replace('"local"', local_cache), "for i in range(0, len(data), 5): data[i]"
    assert run(tmp_path, code, use, *names) < run(tmp_path, code, "data[0]", names[0]) + 100


def test_the_program_keeps_most_of_its_descriptors(tmp_path):
    stored("rows", 20_000, 1024)
    code = """
        import os, random, resource, snapshot
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        data = snapshot.load("cache", local_cache="local")
        assert all(data[i]["ids"][0] == i for i in random.Random(0).sample(range(20_000), 300))
        next(data.iterate(shuffle="full", batch_size=256, buffer_bytes=8 << 20))
        print(len(os.listdir("/proc/self/fd")))
    """
    assert run(tmp_path, code) <= 16


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda size: np.broadcast_to(np.uint8(0), size),
        lambda size: torch.zeros(1, dtype=torch.uint8).expand(size),
        lambda size: [np.broadcast_to(np.uint8(0), size // 2)] * 2,
    ],
)
def test_parts_that_add_up_past_the_limit_are_refused_before_a_copy(root, make, is_first):
    sizes = [1_200_000_000] if is_first else [2, 1_200_000_000]
    dataset = snapshot.SnapshotDataset(lambda: ({"a": make(n), "b": make(n)} for n in sizes), root, fingerprint="1")
    tracemalloc.start()
    try:
        with pytest.raises(UnsupportedValueError, match="larger than the limit"):
            dataset.materialize()
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_views_of_a_cache_that_can_only_be_read(tmp_path):
    code = """
        import os, sys, snapshot
        if sys.argv[1] == "reader" and os.geteuid() == 0:
            os.execvp("setpriv", ["setpriv", "--bounding-set=-dac_override", sys.executable, "main.py", "lesser"])
        rows = snapshot.SnapshotDataset(range(20), "team", preprocess=lambda i: {"id": i, "ids": [i] * (1 + i % 3)})
        assert len(rows.pack(8)) == 5
        if sys.argv[1] != "owner":
            assert len(rows.filter(lambda row: row["id"] > 3)) == 16 and len(rows.pack(4)) == 10
            assert sum(map(len, rows.split({"a": 0.5, "b": 0.5}, by="id").values())) == 20
            assert len(list(rows.iterate(bucket_by="ids", batch_size=5))) == 4
    """
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere")
    run(tmp_path, code, "owner")
    for path in [Path("team"), *Path("team").rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)
    run(tmp_path, code, "reader")
    assert len(os.listdir("default-cache")) == 4  # The owner's packs are used where they are.
