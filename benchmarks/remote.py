"""Replay from MinIO on loopback, with and without 20 ms added to each request, and with a local copy."""

import asyncio
from collections import deque

import numpy as np

import snapshot
from benchmarks.measure import apart, medians, seconds, table
from tests.minio import find_minio, running_minio


def _noise():
    rng = np.random.default_rng(0)
    return ({"id": i, "x": rng.integers(0, 32, (128, 128, 3), np.uint8)} for i in range(20_000))


def _measure(scratch, options, runs):
    import s3fs

    s3fs.S3FileSystem(**options).mkdir("bench")
    dataset = snapshot.SnapshotDataset(_noise, "s3://bench/cache", storage_options=options).materialize()
    call, delay, received = s3fs.S3FileSystem._call_s3, [0.0], []

    async def delayed(*arguments, **keywords):
        await asyncio.sleep(delay[0])
        response = await call(*arguments, **keywords)
        if "Body" in response and ".arrows" in keywords["Key"]:
            received.append(response["ContentLength"])
        return response

    def megabytes_of_an_epoch():
        received.clear()
        copied = snapshot.load(dataset.path, storage_options=options, local_cache=f"{scratch}/local")
        deque(copied.iterate(shuffle=True, batch_size=256), 0)
        return sum(received) / 1e6

    def rate(added):
        delay[0] = added
        return 20_000 / seconds(lambda: deque(dataset, 0)) / 1e3

    s3fs.S3FileSystem._call_s3 = delayed
    rates = medians(runs, plain=lambda: rate(0.0), delayed=lambda: rate(0.02))
    return rates | {"epochs": [megabytes_of_an_epoch() for _ in range(2)]}


def run(scratch, options):
    if find_minio() is None:
        print("\nNo `minio` server is installed, so replay from S3 is not measured.")
        return
    with running_minio(f"{scratch}/minio") as credentials:
        found = apart(_measure, scratch, credentials, options.runs)
    row = ["1 GB of image-sized arrays", found["plain"], found["delayed"], f"{found['delayed'] / found['plain']:.0%}"]
    table("Replay from MinIO, thousands a second", ["No delay", "20 ms a request", "Kept"], [row])
    table("With `local_cache=`", ["First epoch", "Second epoch"], [["MB of shards downloaded", *found["epochs"]]])
