"""The values that each version's `pins.json` records."""

import inspect
from pathlib import PurePosixPath

import numpy as np
from xxhash import xxh3_64_hexdigest

import snapshot
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.cli.parser import parser
from snapshot.integrations import tfdata
from snapshot.integrations.torch import SnapshotLoader, collate_packs
from snapshot.iterator.order import FullShuffle, Shuffle


def orders(root):
    numbers = snapshot.SnapshotDataset(range(20), root)
    ways = {
        "fits": {},
        "windows": {"buffer_bytes": 50},
        "rank 1 of 3": {"buffer_bytes": 50, "rank": 1, "world_size": 3},
        "transform": {"transform": lambda _, rng: int(rng.bit_generator.random_raw()) % 100},
    }
    found = {
        name: " ".join(map(str, numbers.iterate(shuffle=True, seed=1, epochs=2, **way))) for name, way in ways.items()
    }
    for weight in (100 << 20, 10 << 30):
        order = np.concatenate(list(Shuffle(100_000, weight, 5, 1, weight // 9, 2).windows([(0, 100_000)])))
        found[f"{weight} bytes"] = xxh3_64_hexdigest(order.astype("<i8").tobytes())
    return found


def _planned(root):
    """A mix of a split and of a dataset that repeats, and the options of its frozen states."""
    rows = snapshot.SnapshotDataset([{"i": i, "ids": [i] * (1 + i * i % 7)} for i in range(40)], root)
    mixed = snapshot.mix(
        [rows.split({"a": 0.7, "b": 0.3}, seed=2)["a"], rows.select([3, 1, 2])], [3, 1], size=34, seed=4
    )
    ways = {
        "windows": {"shuffle": True, "buffer_bytes": 200, "batch_size": 5},
        "full": {"shuffle": "full", "batch_size": 5},
        "buckets": {"shuffle": True, "batch_size": 4, "bucket_by": "ids", "rank": 1, "world_size": 2},
        "tokens": {"max_tokens": 9},
        "shuffled tokens": {"shuffle": "full", "max_tokens": 12, "bucket_by": "ids", "rank": 2, "world_size": 3},
    }
    return rows, mixed, {name: {**way, "seed": 1, "epochs": 2} for name, way in ways.items()}


def view_iterators(root):
    _, mixed, ways = _planned(root)
    return {name: mixed.iterate(**way, collate=lambda rows: [row["i"] for row in rows]) for name, way in ways.items()}


def view_orders(root):
    rows, mixed, _ = _planned(root)
    views = {"mix": mixed, "by a field": rows.split({"a": 0.5, "b": 0.5}, by="ids", seed=3)["b"]}
    views["by text"] = rows.split({"a": 0.5, "b": 0.5}, by=lambda row: (str(row["i"]), 0.5))["a"]
    found = {name: [row["i"] for row in view] for name, view in views.items()}
    found |= {name: list(batches) for name, batches in view_iterators(root).items()}
    found["whole packs"] = [list(dict.fromkeys(pack["ids"])) for pack in rows.pack(8, whole=True)]
    found["a billion"] = next(FullShuffle(10**9, 5, 1, 8).windows([(10**8, 10**9)])).tolist()
    return {name: str(order) for name, order in found.items()}


def two_fields(root):
    """Batches of which the field that is not sorted by is the longer."""
    rows = [{"i": i, "a": [0] * (1 + i % 3), "b": [0] * (1 + i * i % 11)} for i in range(30)]
    options = {"max_tokens": 12, "bucket_by": "a", "collate": lambda rows: [row["i"] for row in rows]}
    return snapshot.SnapshotDataset(rows, root).iterate(shuffle=True, epochs=2, **options)


def by_parts(root, weights):
    sizes = {"web": 1000, "code": 7, "books": 300}
    parts = {
        name: snapshot.SnapshotDataset([f"{name} {i}" for i in range(sizes[name])], root, name=name) for name in weights
    }
    return snapshot.mix(parts, weights).iterate(shuffle="parts", seed=3, epochs=None)


def keys(root):
    values = {"plain": {"a": [1, 2.0, None], "b": {"x", b"y"}}, "path": PurePosixPath("a/b"), "range": range(3)}
    found = {
        name: snapshot.cached(root, fingerprint="v1")(lambda x: [])(value).fingerprint for name, value in values.items()
    }
    scope = {"__name__": "pipeline", "SCALE": 2}
    exec("def numbers(n=3):\n    for i in range(n):\n        yield i * SCALE", scope)
    return found | {"code, on Python 3.11": snapshot.SnapshotDataset(scope["numbers"], root).fingerprint}


def names():
    """The errors with their bases, and the command's options."""

    def options(parser, words):
        for action in parser._actions:
            yield from (" ".join([*words, option]) for option in action.option_strings if option != "-h")
            for word, command in action.choices.items() if isinstance(action.choices, dict) else ():
                yield from options(command, [*words, word])

    errors = [getattr(snapshot.errors, name) for name in snapshot.errors.__all__]
    return [*(f"{cls.__name__}({base.__name__})" for cls in errors for base in cls.__bases__), *options(parser(), [])]


def lazy_batches(root):
    dataset = snapshot.SnapshotDataset(range(10), root, preprocess=abs, fingerprint="v3", lazy=True)
    return dataset.iterate(shuffle="full", batch_size=3, epochs=2)


def signatures():
    """Each public callable's parameters, and None for each property."""
    public = {name: getattr(snapshot, name) for name in snapshot.__all__ if name != "errors"}
    public |= {f"tfdata.{name}": getattr(tfdata, name) for name in ("read", "write")}
    public |= {"SnapshotLoader": SnapshotLoader, "Checkpoint.read": Checkpoint.read, "Checkpoint.spec": Checkpoint.spec}
    public["collate_packs"] = collate_packs
    for owner, cls in list(public.items()):
        if isinstance(cls, type):
            public |= {f"{owner}.{name}": member for name, member in vars(cls).items() if not name.startswith("_")}
    del public["SnapshotIterator"]  # Only `iterate` makes one.

    def parameters(function):
        found = inspect.signature(function.__init__ if isinstance(function, type) else function).parameters.values()
        return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in found if p.name != "self"]

    return {name: parameters(value) if callable(value) else None for name, value in public.items()}
