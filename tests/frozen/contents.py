"""What the files in `v1/` hold. They were written by the first release, and must open in every later one.

Never rewrite them. A new format version gets a folder of its own, written by `write`.
"""

import collections
import datetime
import decimal
import json
from itertools import islice

import numpy as np

import snapshot
from tests.frozen import rare

OPTIONS = {"shuffle": True, "seed": 7, "epochs": 2, "batch_size": 4, "buffer_bytes": 1500}


def element(i):
    if i % 10 == 9:
        return [2**70, {1.5, "\ud800"}, datetime.date(2020, 1, i // 2), decimal.Decimal("1.10"), np.array([i, None])]
    return {
        "i": i,
        "text": "é" * (i % 3) or None,
        "ids": list(range(i % 4)),
        "pair": (np.float32(i), collections.OrderedDict(words=["a", "b"], flag=i % 2 == 0)),
        "image": np.full((2, i % 3), i, ">i2"),
    }


def dataset(root, **options):
    return snapshot.SnapshotDataset(range(30), root, name="mixed", preprocess=element, fingerprint="v1", **options)


def numbers(root, **options):
    return snapshot.SnapshotDataset(range(300), root, name="numbers", fingerprint="v1", compression=None, **options)


def gaps(root, preprocess=int, items="1x3"):
    options = {"name": "gaps", "preprocess": preprocess, "fingerprint": "v1", "on_error": "skip"}
    return snapshot.SnapshotDataset(list(items), root, **options)


def state(batches):
    return {"data": batches, "w": np.arange(6.0).reshape(2, 3), "more": [np.int8(1), ("x", None), {3: b"\0"}]}


def write(folder):
    dataset(f"{folder}/cache", shard_size_bytes=2000).materialize()
    snapshot.SnapshotDataset(rare.values, f"{folder}/cache", name="rare", fingerprint="v1").materialize()
    gaps(f"{folder}/cache").materialize()
    snapshot.SnapshotDataset(rare.sparse, f"{folder}/cache", name="sparse", fingerprint="v1").materialize()
    snapshot.SnapshotDataset(rare.models, f"{folder}/cache", name="models", fingerprint="v1").materialize()
    states = {}
    for name, options in {"first pass": {"batch_size": 4}, "shuffled": OPTIONS}.items():
        with numbers(f"{folder}/cache").iterate(**options) as batches:
            list(islice(batches, 5))
            states[name] = batches.state_dict()
    snapshot.Saver(f"{folder}/checkpoints").save(state(batches), step=5)
    with open(f"{folder}/states.json", "w") as file:
        json.dump(states, file, indent=1)


def lines(preprocess):
    """Of `lines.jsonl` in the working folder, whose second line is broken."""
    options = {"batch_as": "columns", "preprocess_batch": 2, "on_error": "skip", "fingerprint": "v3"}
    return snapshot.SnapshotDataset(
        snapshot.records("lines.jsonl"), "cache", name="lines", preprocess=preprocess, **options
    )
