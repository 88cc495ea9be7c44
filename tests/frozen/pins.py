"""The values that each version's `pins.json` records."""

import inspect
from pathlib import PurePosixPath

import numpy as np
from xxhash import xxh3_64_hexdigest

import snapshot
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.cli.main import _parser
from snapshot.integrations import tfdata
from snapshot.integrations.torch import SnapshotLoader
from snapshot.iterator.order import Shuffle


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
    return [*(f"{cls.__name__}({base.__name__})" for cls in errors for base in cls.__bases__), *options(_parser(), [])]


def signatures():
    """Each public callable's parameters, and None for each property."""
    public = {name: getattr(snapshot, name) for name in snapshot.__all__ if name != "errors"}
    public |= {f"tfdata.{name}": getattr(tfdata, name) for name in ("read", "write")}
    public |= {"SnapshotLoader": SnapshotLoader, "Checkpoint.read": Checkpoint.read, "Checkpoint.spec": Checkpoint.spec}
    for owner, cls in list(public.items()):
        if isinstance(cls, type):
            public |= {f"{owner}.{name}": member for name, member in vars(cls).items() if not name.startswith("_")}
    del public["SnapshotIterator"]  # Only `iterate` makes one.

    def parameters(function):
        found = inspect.signature(function.__init__ if isinstance(function, type) else function).parameters.values()
        return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in found if p.name != "self"]

    return {name: parameters(value) if callable(value) else None for name, value in public.items()}
