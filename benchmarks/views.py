"""Shuffled batches from a split and a mix, packing beside TRL's, and the padding that bucketing leaves."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import numpy as np

import snapshot
from benchmarks import workloads
from benchmarks.contenders import BATCH
from benchmarks.measure import apart, medians, seconds, table

LENGTH = 2048


def _stored(scratch, name, elements):
    return snapshot.SnapshotDataset(lambda: elements, scratch, name=name, fingerprint="benchmark").materialize()


def _batches(scratch, workload, runs):
    elements = workloads.MAKERS[workload](3 * workloads.COUNTS[workload])
    third = len(elements) // 3
    whole = _stored(scratch, workload, elements)
    parts = [_stored(scratch, f"{workload} {n}", elements[n * third : (n + 1) * third]) for n in range(3)]
    views = {
        "plain": lambda: whole,
        "98% split": lambda: whole.split({"train": 0.98, "val": 0.02})["train"],
        "mix of three": lambda: snapshot.mix(parts, [0.4, 0.35, 0.25], size=len(elements)),
    }

    def rate(make, shuffle=True):
        """Of one epoch, with the making of the view."""
        counts = []
        taken = seconds(
            lambda: counts.extend(len(b["id"]) for b in make().iterate(shuffle=shuffle, batch_size=BATCH, pad=0))
        )
        return sum(counts) / taken

    ways = {name: partial(rate, make) for name, make in views.items()}
    ways |= {shuffle: partial(rate, views["mix of three"], shuffle) for shuffle in ("full", "parts")}
    return medians(2 * runs + 1, **ways)


def _packing(scratch, runs):
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    runs_of_tokens = [element["x"] for element in workloads.tokens(300_000)]
    tokens = sum(map(len, runs_of_tokens))
    ours = _stored(f"{scratch}/packing", "tokens", [{"input_ids": run.tolist()} for run in runs_of_tokens])
    datasets.Dataset(pa.table({"input_ids": runs_of_tokens}), fingerprint="benchmark").save_to_disk(f"{scratch}/theirs")
    lengths, turns = {}, itertools.count()

    def pack(whole):
        for folder in Path(scratch, "packing").glob("*-view-*"):
            shutil.rmtree(folder)
        return tokens / seconds(lambda: lengths.update({whole: len(ours.pack(LENGTH, whole=whole))}))

    def pack_with_trl(strategy):
        theirs, options = (
            datasets.load_from_disk(f"{scratch}/theirs"),
            {"cache_file_name": f"{scratch}/{next(turns)}.arrow"},
        )
        return tokens / seconds(
            lambda: lengths.update({strategy: len(pack_dataset(theirs, LENGTH, strategy, options))})
        )

    rates = medians(
        runs,
        cut=partial(pack, False),
        wrapped=partial(pack_with_trl, "wrapped"),
        whole=partial(pack, True),
        bfd=partial(pack_with_trl, "bfd"),
    )
    fills = {name: f"{tokens / (LENGTH * count):.1%}" for name, count in lengths.items()}
    return [
        ["Cut every 2,048", rates["cut"] / 1e6, rates["wrapped"] / 1e6, fills[False], fills["wrapped"]],
        ["`whole=True`", rates["whole"] / 1e6, rates["bfd"] / 1e6, fills[True], fills["bfd"]],
    ]


def _padding(scratch):
    """The words and signs of each paragraph of the standard library's source, up to 2,048."""
    paragraphs = (part for text in workloads.sources() for part in text.split("\n\n"))
    lengths = [min(length, LENGTH) for part in paragraphs if (length := len(workloads.WORD.findall(part)))]
    dataset = _stored(scratch, "paragraphs", [{"x": np.ones(length, np.int32)} for length in lengths])
    ways = {
        "`batch_size=32`": {"batch_size": 32},
        "With `bucket_by`": {"batch_size": 32, "bucket_by": "x"},
        "With `max_tokens=8192`": {"max_tokens": 8192, "bucket_by": "x"},
    }
    sizes = {
        name: sum(batch["x"].size for batch in dataset.iterate(shuffle=True, pad=0, **way))
        for name, way in ways.items()
    }
    return [[name, f"{1 - sum(lengths) / size:.1%}"] for name, size in sizes.items()]


def run(scratch, options):
    chosen = [name for name in ("rows", "tokens", "vectors") if name in options.workloads]
    rates = [apart(_batches, scratch, workload, options.runs) for workload in chosen]
    rows = [
        [name, *(f"{found[name] / found['plain']:.0%}" for found in rates)] for name in ("98% split", "mix of three")
    ]
    table("Shuffled batches, to the plain rate", chosen, rows)
    by_parts = [f"{found['parts'] / found['full']:.0%}" for found in rates]
    table('A mix of three, to the rate of `shuffle="full"`', chosen, [['`shuffle="parts"`', *by_parts]])
    table(
        "Packing, millions of tokens a second",
        ["snapshot", "TRL", "Filled", "Filled by TRL"],
        apart(_packing, scratch, options.runs),
    )
    table("Padding on real text", ["Of all positions"], apart(_padding, scratch))
