"""A lazy dataset beside the uncached loader and MONAI's cache, and async calls beside a bare event loop."""

import asyncio
import os
import tempfile
import time
from collections import deque
from functools import partial

import numpy as np
from torch.utils.data import DataLoader

import snapshot
from benchmarks.measure import apart, medians, seconds, table

IMAGES, ITEM_SECONDS, BATCH, WORKERS = 2000, 0.01, 32, 2
CALLS, CALL_SECONDS, CONCURRENCY = 2000, 0.2, 100


def decode(path):
    """Keeps a core busy for 10 ms, as the decoding of a photograph does."""
    until = time.thread_time() + ITEM_SECONDS
    image = np.load(path)
    while time.thread_time() < until:
        np.sort(image[:32], axis=None)
    return image


class Uncached:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return decode(self.paths[index])


def _dataset(kind, paths, folder):
    if kind == "uncached":
        return Uncached(paths)
    if kind == "MONAI":
        from monai.data import PersistentDataset
        from monai.transforms import Lambda

        return PersistentDataset(paths, Lambda(decode, track_meta=False), folder)
    options = {"preprocess": decode, "local_cache": f"{folder}/local"}
    dataset = snapshot.SnapshotDataset(paths, folder, lazy=kind == "lazy", **options)
    return dataset if kind == "lazy" else dataset.materialize()


def _epochs(kind, paths, scratch):
    """The seconds to the first batch, of the first epoch, and of the next two."""
    if kind == "MONAI":
        import monai  # noqa: F401
    started = time.perf_counter()
    dataset = _dataset(kind, paths, tempfile.mkdtemp(dir=scratch))
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS, multiprocessing_context="fork")
    batches = iter(loader)
    next(batches)
    first_batch = time.perf_counter() - started
    deque(batches, 0)
    first_epoch = time.perf_counter() - started
    later = [None if kind == "uncached" else seconds(lambda: deque(loader, 0)) for _ in range(2)]
    return [first_batch, first_epoch, *later]


async def ask(item):
    await asyncio.sleep(CALL_SECONDS)
    return {"item": item, "answer": "yes"}


async def _bare():
    limit = asyncio.Semaphore(CONCURRENCY)

    async def one(item):
        async with limit:
            return await ask(item)

    return await asyncio.gather(*map(one, range(CALLS)))


def _calls(kind, scratch):
    if kind == "bare":
        return seconds(lambda: asyncio.run(_bare()))
    folder = tempfile.mkdtemp(dir=scratch)
    return seconds(
        lambda: list(snapshot.SnapshotDataset(range(CALLS), folder, preprocess=ask, concurrency=CONCURRENCY))
    )


def run(scratch, options):
    from benchmarks import workloads

    os.mkdir(f"{scratch}/images")
    paths = [f"{scratch}/images/{number}.npy" for number in range(IMAGES)]
    for path, element in zip(paths, workloads.MAKERS["tinted"](IMAGES)):
        np.save(path, element["x"])
    names = {
        "uncached": "No cache",
        "lazy": "snapshot, `lazy=True`",
        "materialized": "snapshot, `materialize()` first",
        "MONAI": "MONAI's `PersistentDataset`",
    }
    turns = [{kind: apart(_epochs, kind, paths, scratch) for kind in names} for _ in range(options.runs)]
    rows = []
    for kind, name in names.items():
        columns = zip(*(turn[kind] for turn in turns))
        rows.append([name, *(None if None in column else float(np.median(column)) for column in columns)])
    table("A shuffled `DataLoader`, seconds", ["First batch", "First epoch", "Second", "Third"], rows)
    found = medians(options.runs, **{kind: partial(apart, _calls, kind, scratch) for kind in ("bare", "ours")})
    rows = [["A bare `asyncio` loop", found["bare"]], ["snapshot, `concurrency=100`", found["ours"]]]
    table("2,000 calls of 0.2 s", ["Seconds"], rows)
