"""What a long history, a large source and a large element cost, and what reuse does to replay."""

import os
import pickle
import random
from collections import deque
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import snapshot
from benchmarks.measure import Peak, apart, medians, seconds, table
from snapshot.cli.main import main

ELEMENT_BYTES = 300_000_000


def _tokens(seed):
    return np.random.default_rng(seed).integers(0, 50_000, 4096, dtype=np.int32)


def _number(row):
    return row["id"]


def _made(items, root, preprocess=_tokens):
    return snapshot.SnapshotDataset(items, root, preprocess=preprocess).materialize()


def _bytes_in_replay(dataset):
    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    deque(dataset, 0)
    return so_far() - before


def _on_disk(root):
    return sum(path.stat().st_size for path in Path(root).rglob("*") if path.is_file())


def _scattering(scratch):
    rng, items = random.Random(0), list(range(3000))
    fresh, size = _bytes_in_replay(_made(items, f"{scratch}/order")), _on_disk(f"{scratch}/order")
    rows = [["In another order", _bytes_in_replay(_made(rng.sample(items, 3000), f"{scratch}/order")) / fresh]]
    for edit in range(51):
        for place in rng.sample(range(3000), 150):
            items[place] = 3000 * (edit + 1) + place
        dataset = _made(list(items), f"{scratch}/edits")
    rows.append(["After 50 edits of 5%", _bytes_in_replay(dataset) / fresh])
    for row, name in zip(rows, ("order", "edits")):
        with open(os.devnull, "w") as sink, redirect_stdout(sink):
            main(["gc", f"{scratch}/{name}", "--keep-last", "1"])
        row.append(_on_disk(f"{scratch}/{name}") / size)
    table("Reuse, to a fresh snapshot", ["Bytes read in replay", "Size after `gc`"], rows)


def _history(scratch):
    starts = iter(range(0, 10**6, 200))

    def build(root):
        start = next(starts)
        return seconds(lambda: _made(list(range(start, start + 200)), root, abs))

    for root, count in (("short", 3), ("long", 229)):
        for _ in range(count):
            build(f"{scratch}/{root}")
    found = medians(5, short=lambda: build(f"{scratch}/short"), long=lambda: build(f"{scratch}/long"))
    table("A build of 200 items", ["Seconds"], [["After 3 others", found["short"]], ["After 229", found["long"]]])


def _large_source(root):
    rows = [{"id": i, "text": f"the text of row {i}"} for i in range(10**6)]
    peak = Peak()
    return seconds(lambda: _made(rows, root, _number) if root else pickle.dumps(rows)), peak.megabytes


def _one_element():
    yield np.random.default_rng(0).integers(0, 256, ELEMENT_BYTES, dtype=np.uint8)


def _large_element(root):
    peak = Peak()
    return seconds(snapshot.SnapshotDataset(_one_element, root).materialize), peak.megabytes


def run(scratch, options):
    _scattering(scratch)
    _history(scratch)
    rows = [
        ["A source of a million dicts, cold", *apart(_large_source, f"{scratch}/rows")],
        ["The same, warm", *apart(_large_source, f"{scratch}/rows")],
        ["`pickle.dumps` of that list", *apart(_large_source, "")],
        ["Making and writing one element of 300 MB", *apart(_large_element, f"{scratch}/element")],
    ]
    table("Large jobs", ["Seconds", "Peak MB"], rows)
