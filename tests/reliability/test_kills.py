"""Real SIGKILLs at seeded moments. `make stress` runs 200."""

import json
import random
import time

import pytest

from tests.support import STRESS, kill, run, start

SCRIPT = """
    import json, sys, time, warnings, numpy as np, pyarrow, snapshot
    warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
    def work(i):
        time.sleep(0.002)
        for j in range(i % 3):
            yield {"i": i, "x": np.full(2000, i + j)}
    def everything():
        for i in range(600):
            yield from work(i)
    options = dict(path="cache", shard_size_bytes=200_000)
    dataset = snapshot.SnapshotDataset(everything, **options) if sys.argv[1] == "bare" else snapshot.SnapshotDataset(range(600), preprocess=work, **options)
    print("ready", flush=True)
    print(json.dumps([[[e["i"], int(e["x"].min()), int(e["x"].max())] for e in dataset] for _ in range(2)]))
"""  # noqa: E501


@pytest.mark.parametrize("seed", range(100 if STRESS else 3))
def test_two_kills_and_then_a_clean_result(tmp_path, seed):
    rng, kind = random.Random(seed), "bare" if seed % 4 == 2 else "items"
    expected = [[[i, i + j, i + j] for i in range(600) for j in range(i % 3)]] * 2
    for longest in (1.45, 0.45):
        process = start(tmp_path, SCRIPT + "    time.sleep(9)\n", kind, name="victim.py")
        assert process.stdout.readline() == "ready\n"
        time.sleep(rng.uniform(0, longest))
        assert process.poll() is None
        kill(process)
    assert json.dumps(run(tmp_path, SCRIPT, kind)) == json.dumps(expected)
