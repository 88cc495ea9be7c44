"""First pass, replay, shuffled batches, size and memory: every contender on every workload."""

import gc
import os
import pickle
import shutil
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as read_bytes

from benchmarks import workloads
from benchmarks.contenders import BATCH, CONTENDERS, DECOMPRESSION, LIMITS, OURS, PICKLE, RAW, size_on_disk
from benchmarks.measure import Peak, apart, medians, process, seconds, table

TIME_LIMIT = 1.0  # A slower pass is cut off, and counted by what it has delivered.


def replay_rate(contender, is_counts=False):
    started, count, elements = time.perf_counter(), 0, contender.replay()
    if is_counts:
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


_held = {}  # In a contender's own process: the contender, and the elements that it is to write.


def _load(name, scratch, workload):
    elements = pickle.loads(Path(scratch, workload).read_bytes())
    gc.freeze()  # The input list is no part of any contender's work.
    _held.update(contender=CONTENDERS[name](workload, f"{scratch}/{os.getpid()}"), elements=elements, slow=None)
    _write(elements[:300])  # Takes the imports.


def _write(elements):
    shutil.rmtree(_held["contender"].folder, ignore_errors=True)
    os.makedirs(_held["contender"].folder)
    return seconds(lambda: _held["contender"].write(elements))


def _first_pass(name):
    taken = _held["slow"] or _write(_held["elements"])
    os.sync()
    if taken > 2 * TIME_LIMIT and name not in (OURS, PICKLE):
        _held["slow"] = taken
    return len(_held["elements"]) / taken


def _size_and_memory(name):
    contender, elements = _held["contender"], _held.pop("elements")
    if name in LIMITS:
        return {}
    _check(contender, elements)
    del elements
    peak = Peak()
    replay_rate(contender)
    return {"size": size_on_disk(contender.folder) / 1e6, "memory": peak.megabytes}


def _replay(name):
    return replay_rate(_held["contender"], name == DECOMPRESSION)


def _batches(name):
    return batch_rate(_held["contender"])


def _measure(processes, scratch, workload, runs):
    """The contenders take turns, each in a process of its own, so that a noisy moment falls on all alike."""

    def call(function, name, *arguments):
        return processes[name].submit(function, name, *arguments).result()

    def in_turns(function, names, runs):
        return medians(runs, **{name: partial(call, function, name) for name in names})

    for name in processes:
        call(_load, name, scratch, workload)
    in_turns(_first_pass, processes.keys() & LIMITS, 1)
    found = {"first pass": in_turns(_first_pass, [name for name in processes if name not in LIMITS], runs)}
    results = {name: call(_size_and_memory, name) for name in processes}
    found["replay"] = in_turns(_replay, processes, 2 * runs - 1)
    found["batches"] = in_turns(_batches, [name for name in processes if CONTENDERS[name].batches], 2 * runs - 1)
    for metric, figures in found.items():
        for name, figure in figures.items():
            results[name][metric] = figure
    return results


def _prepare(scratch, chosen):
    for workload in chosen:
        Path(scratch, workload).write_bytes(pickle.dumps(workloads.MAKERS[workload](workloads.COUNTS[workload]), 5))


def run(scratch, options):
    chosen = options.workloads
    apart(_prepare, scratch, chosen)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(process()) for name in options.contenders}
        by_workload = {workload: _measure(processes, scratch, workload, options.runs) for workload in chosen}
    results = {name: {workload: by_workload[workload][name] for workload in chosen} for name in options.contenders}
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
    peaks = [[name, max(found[w]["memory"] for w in chosen)] for name, found in results.items() if name not in LIMITS]
    table("Peak memory in replay", ["MB"], peaks)

    def ratios(metric, ours, peers):
        figures = [[results[peer][w][metric] for peer in peers if metric in results[peer][w]] for w in chosen]
        return [
            results[ours][w][metric] / max(best) if best and ours in results else None
            for w, best in zip(chosen, figures)
        ]

    peers = [name for name in results if name not in (OURS, RAW, *LIMITS)]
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
    rows += [[f"{limit.capitalize()} to the best peer", *ratios("replay", limit, peers)] for limit in LIMITS]
    table("Ratios", chosen, rows)
    if options.chart:
        from benchmarks.chart import draw

        draw(results, chosen, options.chart)
