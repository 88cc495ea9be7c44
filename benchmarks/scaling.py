"""Workers beside a bare pool and Hugging Face, and what each item costs the driver."""

import multiprocessing
import tempfile
import time
from itertools import count

import snapshot
from benchmarks.measure import Peak, apart, medians, seconds, table

ITEMS = 1000


def work(item):
    return {"item": item, "sum": sum(i * i % 7 for i in range(300_000))}


def _pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return list(pool.imap(work, range(ITEMS), 4))


def _compare(scratch, runs):
    import datasets

    datasets.disable_progress_bars()
    fresh, source = (f"{scratch}/workers{n}" for n in count()), datasets.Dataset.from_dict({"item": range(ITEMS)})
    actions = {
        "A plain loop": lambda: list(map(work, range(ITEMS))),
        "snapshot, `workers=2`": lambda: list(
            snapshot.SnapshotDataset(range(ITEMS), next(fresh), preprocess=work, workers=2)
        ),
        "`multiprocessing.Pool(2)`, forked, storing nothing": _pool,
        "Hugging Face `map(num_proc=2)`": lambda: source.map(work, input_columns="item", num_proc=2),
    }
    return medians(runs, **{name: lambda action=action: seconds(action) for name, action in actions.items()})


def _first_element(scratch):
    """In a process that has not yet started a worker."""
    dataset = snapshot.SnapshotDataset(range(ITEMS), tempfile.mkdtemp(dir=scratch), preprocess=abs, workers=4)
    elements = iter(dataset)
    return seconds(lambda: next(elements))


def _driver(scratch, items):
    def dataset(source):
        return snapshot.SnapshotDataset(
            source, f"{scratch}/driver{len(source)}", preprocess=lambda i: {"i": i}, workers=2
        )

    dataset(range(10)).materialize()  # Takes the imports.
    peak, before = Peak(), time.process_time()
    dataset(range(items)).materialize()
    return [f"{items:,} items", (time.process_time() - before) / items * 1e6, peak.megabytes]


def run(scratch, options):
    times = apart(_compare, scratch, options.runs)
    table(
        "CPU-bound preprocessing",
        ["Seconds", "Speed-up"],
        [[name, t, times["A plain loop"] / t] for name, t in times.items()],
    )
    first = medians(options.runs, ours=lambda: apart(_first_element, scratch))["ours"]
    table("Starting workers", ["Seconds"], [["To the first element, with `workers=4`", first]])
    table("The driver", ["CPU µs an item", "Peak MB"], [apart(_driver, scratch, 10**n) for n in (4, 5, 6)])
