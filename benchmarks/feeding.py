"""First pass, replay, shuffled batches, size and memory: every contender on every workload."""

import gc
import os
import pickle
import shutil
import statistics
import time
from itertools import islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as read_bytes

from benchmarks import workloads
from benchmarks.contenders import BATCH, CONTENDERS, LIMIT, OURS, PICKLE, RAW, size_on_disk
from benchmarks.measure import Peak, apart, seconds, table

TIME_LIMIT = 1.0  # A slower pass is cut off, and counted by what it has delivered.


def replay_rate(contender, is_limit=False):
    started, count, elements = time.perf_counter(), 0, contender.replay()
    if is_limit:
        return sum(elements) / (time.perf_counter() - started)
    chunk, has_array = (
        256 if contender.workload in workloads.PICTURES else 4096,
        contender.workload not in ("rows", "lists"),
    )
    while time.perf_counter() - started < TIME_LIMIT:
        got = 0
        if has_array:
            for got, element in enumerate(islice(elements, chunk), 1):  # noqa: B007
                read_bytes(element["x"])
        else:
            for got, _ in enumerate(islice(elements, chunk), 1):  # noqa: B007
                pass
        count += got
        if got < chunk:
            break
    return count / (time.perf_counter() - started)


def batch_rate(contender):
    started, count = time.perf_counter(), 0
    for batch in contender.batches():
        for values in batch.values():
            if type(values) is np.ndarray:
                read_bytes(values)
        count += len(batch["id"])
        if time.perf_counter() - started > TIME_LIMIT:
            break
    return count / (time.perf_counter() - started)


def _check(contender, elements):
    """A contender must deliver the values that went in."""
    for found, expected in zip(islice(contender.replay(), 300), elements):
        assert all(np.array_equal(found[key], value) for key, value in expected.items())
        assert type(found.get("x")) is type(expected.get("x"))
    if contender.batches is not None:
        batch = next(iter(contender.batches()))
        expected = contender.collate([elements[i] for i in batch["id"]])
        assert len(batch["id"]) == BATCH
        assert all(np.array_equal(batch[key], values) for key, values in expected.items())


def measure(name, scratch, chosen, runs):
    results = {}
    for workload in chosen:
        elements, folder = pickle.loads(Path(scratch, workload).read_bytes()), f"{scratch}/data"
        gc.freeze()  # The input list is no part of any contender's work.
        contender, times = CONTENDERS[name](workload, folder), []
        for sample in [elements[:300]] + [elements] * runs:  # The first takes the imports.
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder)
            times.append(seconds(lambda: contender.write(sample)))  # noqa: B023
            if len(times) > 1 and times[-1] > TIME_LIMIT and name not in (OURS, PICKLE):
                break
        result = {"first pass": len(elements) / statistics.median(times[1:]), "size": size_on_disk(folder) / 1e6}
        if name != LIMIT:
            _check(contender, elements)
        elements = sample = None
        os.sync()
        peak = Peak()
        result["replay"] = statistics.median(replay_rate(contender, name == LIMIT) for _ in range(runs))
        result["memory"] = peak.megabytes
        if contender.batches is not None:
            result["batches"] = statistics.median(batch_rate(contender) for _ in range(runs))
        results[workload] = {"replay": result["replay"]} if name == LIMIT else result
    return results


def _prepare(scratch, chosen):
    for workload in chosen:
        Path(scratch, workload).write_bytes(pickle.dumps(workloads.MAKERS[workload](workloads.COUNTS[workload]), 5))


def run(scratch, options):
    chosen = options.workloads
    apart(_prepare, scratch, chosen)
    results = {name: apart(measure, name, scratch, chosen, options.runs) for name in options.contenders}
    titles = {
        "replay": ("Replay, thousands a second", 1e3),
        "batches": ("Shuffled batches of 256, thousands a second", 1e3),
        "first pass": ("First pass, thousands a second", 1e3),
        "size": ("Size on disk, MB", 1),
    }
    for metric, (title, unit) in titles.items():
        rows = [
            [name, *(found[w][metric] / unit for w in chosen)]
            for name, found in results.items()
            if metric in found[chosen[0]]
        ]
        table(title, chosen, rows)

    # A later workload reuses the heap of an earlier one, so only the highest figure means anything.
    peaks = [[name, max(found[w]["memory"] for w in chosen)] for name, found in results.items() if name != LIMIT]
    table("Peak memory in replay", ["MB"], peaks)

    def ratios(metric, ours, peers):
        figures = [[results[peer][w][metric] for peer in peers if metric in results[peer][w]] for w in chosen]
        return [
            results[ours][w][metric] / max(best) if best and ours in results else None
            for w, best in zip(chosen, figures)
        ]

    peers = [name for name in results if name not in (OURS, RAW, LIMIT)]
    groups = {
        "the best peer": (OURS, peers),
        "the best peer that compresses": (OURS, [name for name in peers if CONTENDERS[name].compresses]),
        "the best uncompressed peer, uncompressed": (RAW, [name for name in peers if not CONTENDERS[name].compresses]),
    }
    rows = [
        [f"{metric.capitalize()} to {label}", *ratios(metric, *group)]
        for metric in ("replay", "batches")
        for label, group in groups.items()
    ]
    rows += [
        [f"{m.capitalize()} to {PICKLE}", *ratios(m, OURS, {PICKLE} & set(peers))]
        for m in ("replay", "first pass", "size")
    ]
    table("Ratios", chosen, rows)
    if options.chart:
        from benchmarks.chart import draw

        draw(results, chosen, options.chart)
