"""Replay from MinIO on loopback, with and without 20 ms added to each request."""

import asyncio
from collections import deque

import numpy as np

import snapshot
from benchmarks.measure import apart, medians, seconds, table
from tests.minio import find_minio, running_minio


def _noise():
    rng = np.random.default_rng(0)
    return ({"id": i, "x": rng.integers(0, 32, (128, 128, 3), np.uint8)} for i in range(20_000))


def _measure(options, runs):
    import s3fs

    s3fs.S3FileSystem(**options).mkdir("bench")
    dataset = snapshot.SnapshotDataset(_noise, "s3://bench/cache", storage_options=options).materialize()
    call, delay = s3fs.S3FileSystem._call_s3, [0.0]

    async def delayed(*arguments, **keywords):
        await asyncio.sleep(delay[0])
        return await call(*arguments, **keywords)

    def rate(added):
        delay[0] = added
        return 20_000 / seconds(lambda: deque(dataset, 0)) / 1e3

    s3fs.S3FileSystem._call_s3 = delayed
    return medians(runs, plain=lambda: rate(0.0), delayed=lambda: rate(0.02))


def run(scratch, options):
    if find_minio() is None:
        print("\nNo `minio` server is installed, so replay from S3 is not measured.")
        return
    with running_minio(f"{scratch}/minio") as credentials:
        found = apart(_measure, credentials, options.runs)
    row = ["1 GB of image-sized arrays", found["plain"], found["delayed"], f"{found['delayed'] / found['plain']:.0%}"]
    table("Replay from MinIO, thousands a second", ["No delay", "20 ms a request", "Kept"], [row])
