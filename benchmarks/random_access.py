"""Indexes, `DataLoader(shuffle=True)` and full shuffles over 400 MB or more, beside Hugging Face and a memory map."""

import os
import shutil
import time
import warnings
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as read_bytes

import snapshot
from benchmarks import workloads
from benchmarks.contenders import BATCH, Grain, HuggingFace, Lance
from benchmarks.measure import apart, medians, seconds, table

COUNTS = {"rows": 5_600_000, "tokens": 380_000, "vectors": 270_000, "tinted": 8_500}
TURN_SECONDS = 1.0


def rate(steps, count=len):
    """Elements a second in one turn. Every array is read, since a mapped one costs nothing until then."""
    started, total = time.perf_counter(), 0
    for step in steps:
        if "x" in step and type(step["x"]) is not list:
            read_bytes(np.asarray(step["x"]))
        total += count(step["id"])
        if time.perf_counter() - started > TURN_SECONDS:
            break
    return total / (time.perf_counter() - started)


class _Mapped:
    """The limit: one uncompressed array, with no checksum, no copy and no other field. Its rows have one length."""

    def __init__(self, path):
        self.rows = np.asarray(np.load(path, mmap_mode="c"))

    @staticmethod
    def write(path, elements):
        if "x" in elements[0]:
            shape = (256,) if elements[0]["x"].dtype == np.int32 else elements[0]["x"].shape
            np.save(path, np.stack([np.resize(element["x"], shape) for element in elements]))
        else:
            np.save(path, np.array([e["text"].encode() for e in elements], "S72").view(np.uint8).reshape(-1, 72))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return {"id": index, "x": self.rows[index]}


def _hugging_face(folder, workload, singly=False):
    """In its quickest format: lists for single rows of a few hundred numbers, and else NumPy. Images are flat."""
    import datasets

    dataset = datasets.load_from_disk(folder)
    if workload == "rows" or (singly and workload not in workloads.PICTURES):
        return dataset
    return dataset.with_format("numpy", columns=["x"], output_all_columns=True, dtype=None)


def _padded(elements):
    import torch

    runs = [torch.from_numpy(element["x"]) for element in elements]
    return {"id": [element["id"] for element in elements], "x": torch.nn.utils.rnn.pad_sequence(runs, batch_first=True)}


def _forget(folder):
    """Drops its files from the page cache."""
    os.sync()
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure(scratch, workload, runs):
    from torch.utils.data import DataLoader

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")

    elements, local = workloads.MAKERS[workload](COUNTS[workload]), f"{scratch}/local"
    count = len(elements)
    path = snapshot.SnapshotDataset(lambda: elements, f"{scratch}/ours", fingerprint="benchmark").materialize().path
    peers = {"Hugging Face": HuggingFace} | ({"Lance": Lance, "Grain": Grain} if workload == "tinted" else {})
    peers = {name: peer(workload, f"{scratch}/{name}") for name, peer in peers.items()}
    for peer in peers.values():
        os.makedirs(peer.folder)
        peer.write(elements)
    _Mapped.write(array := f"{scratch}/mapped.npy", elements)
    mapped = _Mapped(array)
    elements.clear()
    rng = np.random.default_rng(0)

    def ours():
        return snapshot.SnapshotDataset(
            lambda: elements, f"{scratch}/ours", fingerprint="benchmark", local_cache=local
        ).materialize()

    def indexes(dataset):
        return rate(map(dataset.__getitem__, rng.integers(count, size=min(count, 500_000)).tolist()), lambda _: 1)

    def loader(dataset):
        batches = iter(DataLoader(dataset, 64, shuffle=True, collate_fn=_padded if workload == "tokens" else None))
        next(batches)  # The sampler's permutation is the same work for all.
        return rate(batches)

    def epoch(dataset):
        order = rng.permutation(count)
        return seconds(
            lambda: deque((dataset.__getitems__(order[at : at + 64].tolist()) for at in range(0, count, 64)), 0)
        )

    def first_epoch():
        shutil.rmtree(local, ignore_errors=True)
        return epoch(ours())

    assert ours().path == path
    found = {
        "epoch": medians(
            runs, first=first_epoch, filled=lambda: epoch(ours()), replay=lambda: seconds(lambda: deque(ours(), 0))
        )
    }
    sides = {
        "snapshot": ours(),
        "Hugging Face": _hugging_face(peers["Hugging Face"].folder, workload),
        "np.memmap": mapped,
    }
    epoch(sides["snapshot"])
    singly = partial(_hugging_face, peers["Hugging Face"].folder, workload, singly=True)
    found["indexes"] = medians(
        runs, **{name: partial(indexes, side) for name, side in (sides | {"Hugging Face": singly()}).items()}
    )
    found["loader"] = medians(runs, **{name: partial(loader, side) for name, side in sides.items()})
    batches = {name: peer.batches for name, peer in peers.items()}
    batches["snapshot"] = lambda: ours().iterate(shuffle="full", batch_size=BATCH, pad=0)
    batches["np.memmap"] = lambda: map(mapped.__getitem__, peers["Hugging Face"].order(count))
    found["batches"] = medians(runs, **{name: lambda make=make: rate(make()) for name, make in batches.items()})
    mapped.rows = sides = None  # A mapped page cannot be dropped.

    def cold(make):
        _forget(scratch)
        return indexes(make())

    def cold_loader(make):
        _forget(scratch)
        return loader(make())

    in_batches = partial(_hugging_face, peers["Hugging Face"].folder, workload)
    found["cold loader"] = medians(
        runs, **{"snapshot": partial(cold_loader, ours), "Hugging Face": partial(cold_loader, in_batches)}
    )
    found["cold"] = medians(
        runs,
        **{
            "snapshot": partial(cold, ours),
            "Hugging Face": partial(cold, singly),
            "np.memmap": partial(cold, lambda: _Mapped(array)),
        },
    )
    return found


def run(scratch, options):
    results = {}
    for workload in (name for name in COUNTS if name in options.workloads):
        os.makedirs(folder := f"{scratch}/{workload}")
        results[workload] = apart(_measure, folder, workload, options.runs)
        shutil.rmtree(folder)
    titles = {
        "indexes": "`ds[i]`",
        "cold": "`ds[i]` from a cold page cache",
        "loader": "`DataLoader(ds, 64, shuffle=True)`",
        "cold loader": "That loader from a cold page cache",
        "batches": 'Batches of 256 with `shuffle="full"`',
    }
    for metric, title in titles.items():
        each = [found[metric] for found in results.values()]
        names = sorted({name for rates in each for name in rates}, key=lambda name: (name != "snapshot", name))
        rows = [[name, *(rates[name] / 1e3 if name in rates else None for rates in each)] for name in names]
        best = [max(found for name, found in rates.items() if name not in ("snapshot", "np.memmap")) for rates in each]
        rows.append(["To the best peer", *(f"{rates['snapshot'] / peer:.2f}x" for rates, peer in zip(each, best))])
        table(f"{title}, thousands a second", list(results), rows)
    epochs = [found["epoch"] for found in results.values()]
    rows = [[name, *(times[name] for times in epochs)] for name in ("first", "filled", "replay")]
    rows.append(
        ["Replays that filling costs", *((times["first"] - times["filled"]) / times["replay"] for times in epochs)]
    )
    table("A random epoch and a sequential replay, seconds", list(results), rows)
