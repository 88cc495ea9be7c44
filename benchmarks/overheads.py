"""What the library costs beside the work itself: import, opening, fingerprints, tracking, and growth with size."""

import json
import os
import re
import subprocess
import sys
import time
from collections import deque
from itertools import count
from pathlib import Path

import numpy as np

import snapshot
from benchmarks.measure import Peak, apart, medians, seconds, table
from snapshot.formats.spans import SpanTable
from snapshot.inputs.checking.contents import content
from snapshot.storage import layout

ITEMS = 10_000
PATTERN = re.compile(r"\w+")
VOCABULARY = {f"word{i}": i for i in range(30_000)}


def clean(text):
    return [VOCABULARY.get(word, 0) for word in PATTERN.findall(text.lower())]


def typical(folder):
    for path in sorted(Path(folder).glob("*.json")):
        yield {"ids": np.array(clean(json.loads(path.read_text())["text"]))}


def spin(item):
    """One millisecond of work."""
    until = time.perf_counter() + 0.001
    while time.perf_counter() < until:
        pass
    return {"item": item, "x": np.zeros(64, np.float32)}


def spin_on_file(path):
    return spin(Path(path).read_text())


def spin_and_digest(path):
    """The least that tracking needs: a file's times before it is read and after, and a digest of its content."""
    before, element = os.stat(path), spin_on_file(path)
    return element, before, content(path, before.st_size), os.stat(path)


def _python(code):
    timed = f"import time\n{code}\nprint(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", timed], capture_output=True, check=True).stdout)


def _fingerprint():
    dataset = snapshot.cached(typical)("corpus")
    return seconds(lambda: dataset.fingerprint)


def _vectors(count):
    rng = np.random.default_rng(0)
    for start in range(0, count, 1000):
        yield from ({"id": start + i, "x": row} for i, row in enumerate(rng.standard_normal((1000, 384), np.float32)))


def _at_size(scratch, elements):
    dataset = snapshot.cached(f"{scratch}/sizes")(_vectors)(elements).materialize()
    peak = Peak()
    replay = medians(3, x=lambda: seconds(lambda: deque(dataset, 0)))["x"]
    memory, peak = peak.megabytes, Peak()
    shuffled = seconds(lambda: deque(dataset.iterate(shuffle=True, batch_size=256, buffer_bytes=64 << 20), 0))
    return [
        f"{elements * 1544 / 1e6:,.0f} MB",
        replay / elements * 1e6,
        memory,
        shuffled / elements * 1e6,
        peak.megabytes,
    ]


def _make_terabyte(scratch):
    """The manifest of two million blocks, which are all one real block."""
    version = snapshot.cached(f"{scratch}/terabyte")(_vectors)(1000).materialize()._indexed().version
    spans = version.manifest.spans
    blocks = 10**12 // spans[0].weight + 1
    version.manifest.spans = SpanTable(
        spans.shards, {n: column[:1].repeat(blocks) for n, column in spans.columns.items()}
    )
    for name, data in zip((layout.INDEX, layout.DATA), version.manifest.to_bundle(version.home)):
        version.store.write(f"{version.home}/{name}", [data])


def _open_terabyte(scratch):
    peak = Peak()
    return seconds(
        lambda: next(snapshot.load(f"{scratch}/terabyte").iterate(shuffle=True, batch_size=256))
    ), peak.megabytes


def _first_passes(scratch, paths, runs):
    fresh = (f"{scratch}/cold{n}" for n in count())

    def overheads(function, items, **more):
        ways = {
            "plain": lambda: map(function, items),
            "generator": lambda: snapshot.SnapshotDataset(lambda: map(function, items), next(fresh)),
            "preprocess": lambda: snapshot.SnapshotDataset(items, next(fresh), preprocess=function),
            **more,
        }
        plain, *others = medians(
            runs, **{n: lambda w=w: seconds(lambda: deque(w(), 0)) for n, w in ways.items()}
        ).values()
        return [f"{other / plain - 1:+.1%}" for other in others]

    rows = [
        ["No file", *overheads(spin, range(ITEMS)), None],
        ["A file for each element", *overheads(spin_on_file, paths, calls=lambda: map(spin_and_digest, paths))],
    ]
    table("First pass at 1 ms an element", ["A generator", "`preprocess`", "The system calls alone"], rows)


def run(scratch, options):
    runs = options.runs
    start = "start = time.perf_counter()\n"
    opening = f"d = snapshot.cached('{scratch}/warm')(lambda: ({{'i': i, 't': 'text'}} for i in range(10**5)))()\n"
    _python(f"import snapshot\n{start}{opening}d.materialize()")
    command = [Path(sys.executable).with_name("snapshot"), "--help"]
    starts = medians(
        5 * runs,
        ours=lambda: _python(start + "import snapshot"),
        base=lambda: _python(start + "import numpy, pyarrow"),
        opening=lambda: _python(f"import snapshot\n{start}{opening}next(iter(d))"),
        help=lambda: seconds(lambda: subprocess.run(command, capture_output=True, check=True)),
    )
    os.mkdir(f"{scratch}/files")
    paths = [f"{scratch}/files/{n}" for n in range(100_000)]
    for path in paths:
        Path(path).write_text(path)
    watching = snapshot.SnapshotDataset(lambda: [1], f"{scratch}/watch", inputs=[f"{scratch}/files"]).materialize()
    big = np.ones(1 << 27, np.float32)
    found = medians(
        runs,
        check=lambda: seconds(lambda: watching.complete),
        stat=lambda: seconds(lambda: deque(map(os.stat, paths), 0)),
        hashing=lambda: seconds(lambda: snapshot.SnapshotDataset(big).fingerprint),
        copying=lambda: seconds(big.copy),
    )
    _make_terabyte(scratch)
    terabyte = apart(_open_terabyte, scratch)
    rows = [
        ["`import snapshot`, to NumPy and pyarrow", f"{starts['ours'] / starts['base']:.2f}x"],
        ["`snapshot --help`", f"{starts['help']:.2f} s"],
        ["Warm open to the first element, in a new process", f"{starts['opening'] * 1e3:.0f} ms"],
        ["First fingerprint of a typical pipeline", f"{apart(_fingerprint) * 1e3:.0f} ms"],
        [
            "Hashing a 512 MiB array",
            f"{big.nbytes / found['hashing'] / 1e9:.1f} GB/s (copying: {big.nbytes / found['copying'] / 1e9:.1f})",
        ],
        ["Checking 100,000 files, to an `os.stat` loop", f"{found['check'] / found['stat']:.2f}x"],
        ["A 1 TB manifest, to the first shuffled batch", f"{terabyte[0]:.2f} s, {terabyte[1]:.0f} MB"],
    ]
    table("Overheads", ["Measured"], rows)
    _first_passes(scratch, paths[:ITEMS], 2 * runs - 1)
    head = ["Replay, µs each", "Peak MB", "Shuffled (64 MiB buffer), µs each", "Peak MB"]
    table("Vectors", head, [apart(_at_size, scratch, elements) for elements in (60_000, 600_000)])
