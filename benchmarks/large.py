"""Parts of large elements beside the whole, and images from a filled local copy beside the shards and Hugging Face."""

import os
from collections import deque
from functools import partial

import numpy as np

import snapshot
from benchmarks import workloads
from benchmarks.contenders import BATCH, HuggingFace
from benchmarks.measure import apart, medians, seconds, table
from benchmarks.random_access import COUNTS, rate

VOLUMES, SIDE, CROP = 12, 256, 64


def _volumes():
    rng = np.random.default_rng(0)
    return ({"volume": rng.integers(1000, size=(SIDE,) * 3, dtype=np.int16), "label": i} for i in range(VOLUMES))


def _parts(scratch, runs):
    volumes = snapshot.SnapshotDataset(_volumes, scratch, fingerprint="benchmark", local_cache=f"{scratch}/local")
    labels, rng = volumes.materialize().select_columns("label").materialize(), np.random.default_rng(0)

    def crop(index):
        return volumes.read(index, "volume", tuple(slice(at, at + CROP) for at in rng.integers(SIDE - CROP, size=3)))

    def each(read, rounds):
        return seconds(lambda: deque(map(read, list(range(VOLUMES)) * rounds), 0)) / (VOLUMES * rounds)

    each(volumes.__getitem__, 1)
    found = medians(
        runs,
        whole=partial(each, volumes.__getitem__, 2),
        crop=partial(each, crop, 20),
        label=partial(each, labels.__getitem__, 100),
    )
    names = {"whole": "The whole element", "crop": "A crop of 64³", "label": "The label beside it"}
    return [[title, found[name] * 1e3, f"{found['whole'] / found[name]:.0f}x"] for name, title in names.items()]


def _images(scratch, runs):
    elements = workloads.MAKERS["tinted"](COUNTS["tinted"])
    path = (
        snapshot.SnapshotDataset(lambda: elements, scratch, name="images", fingerprint="benchmark").materialize().path
    )
    peer = HuggingFace("tinted", f"{scratch}/peer")
    os.makedirs(peer.folder)
    peer.write(elements)
    copied, stored = (snapshot.load(path, local_cache=cache) for cache in (f"{scratch}/local", False))
    deque(copied, 0)
    in_order = medians(
        runs, copied=lambda: rate(copied, count=lambda _: 1), stored=lambda: rate(stored, count=lambda _: 1)
    )
    batches = medians(
        runs,
        copied=lambda: rate(copied.iterate(shuffle=True, batch_size=BATCH)),
        stored=lambda: rate(stored.iterate(shuffle=True, batch_size=BATCH)),
        peer=lambda: rate(peer.batches()),
    )
    return [
        ["In order", in_order["copied"] / 1e3, in_order["stored"] / 1e3, None],
        ["Batches with `shuffle=True`", *(batches[name] / 1e3 for name in ("copied", "stored", "peer"))],
    ]


def run(scratch, options):
    table("A volume of 256³ int16", ["Milliseconds", "To the whole"], apart(_parts, scratch, options.runs))
    columns = ["From the local copy", "From the shards", "Hugging Face"]
    table("Images, thousands a second", columns, apart(_images, scratch, options.runs))
