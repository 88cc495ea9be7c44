"""Seeded mutations of stored files, under a memory and a time cap. `make stress` runs 10,000."""

import pytest

from tests.support import STRESS, run

SCRIPT = """
    import json, random, resource, signal, sys, warnings
    from pathlib import Path
    import numpy as np, pyarrow, snapshot
    warnings.simplefilter("ignore")
    def rows():
        for i in range(300):
            yield {"i": i, "t": "x" * (i % 9), "a": np.arange(i % 5)} if i % 50 else (i, {i})
    dataset = snapshot.SnapshotDataset(rows, "cache", shard_size_bytes=4000, compression=json.loads(sys.argv[1]))
    expected = repr(list(dataset))
    files = sorted(path for path in Path(dataset.path).iterdir())
    files += [path for path in files if path.name.startswith("manifest")] * 2
    used = int(open("/proc/self/statm").read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
    counts = {"right": 0, "error": 0}
    for seed in range(int(sys.argv[2])):
        rng = random.Random(seed)
        path = rng.choice(files)
        original = path.read_bytes()
        data, at = bytearray(original), rng.randrange(len(original))
        kind = seed % 5
        if kind == 0: data[at] ^= 1 << rng.randrange(8)
        if kind == 1: del data[at:]
        if kind == 2: data[at : at + 8] = b"\\xff" * 7 + b"\\x7f"
        if kind == 3: data[at:at] = rng.randbytes(rng.randrange(1, 40))
        if kind == 4: data[at : at + 64] = bytes(64)
        path.write_bytes(data)
        signal.alarm(10)
        try:
            assert repr(list(snapshot.load("cache"))) == expected, seed
            counts["right"] += 1
        except snapshot.errors.CorruptError as error:
            assert "manifest" in str(error) or path.name in str(error), error
            counts["error"] += 1
        path.write_bytes(original)
    print(json.dumps(counts))
"""


@pytest.mark.parametrize("compression", ['"zstd"', "null"])
def test_every_mutation_ends_in_right_data_or_an_error(tmp_path, compression):
    count = 5000 if STRESS else 400
    counts = run(tmp_path, SCRIPT, compression, count)
    print(counts)
    assert counts["right"] + counts["error"] == count
    assert counts["error"] > 0.9 * count
