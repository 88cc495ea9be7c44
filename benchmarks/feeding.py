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
from statistics import median

import numpy as np
from xxhash import xxh3_64_intdigest as read_bytes

from benchmarks import workloads
from benchmarks.contenders import AFTER_A_PAUSE, BATCH, CONTENDERS, LIMITS, OURS, PICKLE, size_on_disk
from benchmarks.measure import Peak, apart, medians, process, seconds, table
from benchmarks.ratios import print_ratios

TIME_LIMIT = 1.0  # Of a turn. A slower pass is cut off, and counted by what it has delivered.


def replay_rate(contender):
    started, count, elements = time.perf_counter(), 0, contender.replay()
    if contender.gives_counts:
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
    if contender.gives_counts:
        return sum(contender.batches()) / (time.perf_counter() - started)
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


def _turn(name, rate):
    """The rates of as many passes as fit. Each opens the data anew."""
    until, rates = time.perf_counter() + 0.8 * TIME_LIMIT, []
    while time.perf_counter() < until:
        rates.append(rate(_held["contender"]))
    return rates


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
    for metric, rate in (("replay", replay_rate), ("batches", batch_rate)):
        names = [name for name in processes if getattr(CONTENDERS[name], metric)]
        rounds = [{name: call(_turn, name, rate) for name in names} for _ in range(2 * runs - 1)]
        found[metric] = {name: median(median(turns[name]) for turns in rounds) for name in names}
        if OURS in names:
            results.setdefault(AFTER_A_PAUSE, {})[metric] = median(turns[OURS][0] for turns in rounds)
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
    names = [name for name in (OURS, AFTER_A_PAUSE, *options.contenders) if name in by_workload[chosen[0]]]
    results = {name: {workload: by_workload[workload][name] for workload in chosen} for name in names}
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
    real = [name for name in results if name not in (AFTER_A_PAUSE, *LIMITS)]
    table("Peak memory in replay", ["MB"], [[name, max(results[name][w]["memory"] for w in chosen)] for name in real])
    print_ratios(results, real, chosen)
    if options.chart:
        from benchmarks.chart import draw

        draw({name: results[name] for name in real}, chosen, options.chart)
