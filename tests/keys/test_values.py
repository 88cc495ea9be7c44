import importlib
import random
import sqlite3
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import FingerprintError, SnapshotWarning

DB = None


def key(value, **options):
    return snapshot.cached(**options)(lambda value: [value])(value).fingerprint


def linear(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())


def cyclic():
    (items := [1]).append(items)
    return items


MAKERS = [
    lambda: 1,
    lambda: 1.0,
    lambda: True,
    lambda: "1",
    lambda: b"1",
    lambda: [1],
    lambda: (1,),
    lambda: {1},
    cyclic,
    lambda: 0.0,
    lambda: -0.0,
    lambda: {"a": 1, "b": 2},
    lambda: {"b": 2, "a": 1},
    lambda: [[1], 2],
    lambda: [[1, 2]],
    lambda: np.zeros(4),
    lambda: np.zeros((2, 2)),
    lambda: np.zeros(4, "i8"),
    lambda: np.arange(4.0)[::-1],
    lambda: np.ma.array([1, 2], mask=[0, 1]),
    lambda: np.ma.array([1, 2], mask=[1, 0]),
    lambda: np.array(["a", 1], object),
    lambda: torch.zeros(4),
    lambda: torch.zeros(4, dtype=torch.bfloat16),
    linear,
    lambda: linear(1),
    lambda: linear().eval(),
    lambda: pd.DataFrame({"a": ["x", "y"]}),
    lambda: pd.DataFrame({"a": ["x", "z"]}),
    lambda: pd.DataFrame({"b": ["x", "y"]}),
    lambda: np.random.default_rng(0),
    lambda: np.random.default_rng(1),
    lambda: torch.Generator().manual_seed(1),
    lambda: datasets.Dataset.from_dict({"a": [1, 2, 3]}),
    lambda: datasets.Dataset.from_dict({"a": [1, 2, 4]}),
    lambda: datasets.Dataset.from_dict({"a": [1, 2, 3]}).select([2, 0]),
    lambda: datasets.Dataset.from_dict({"a": [1, 2, 3]}).with_format("numpy"),
    lambda: np.add,
    lambda: np.subtract,
    lambda: "a".join,
    lambda: "b".join,
    lambda: torch.no_grad()(linear),
]


def test_equal_values_have_one_key_and_all_others_differ():
    keys = [key(make()) for make in MAKERS]
    assert keys == [key(make()) for make in MAKERS]
    assert len(set(keys)) == len(keys)


def test_storing_a_masked_array_does_not_change_its_key(root):
    dataset = SnapshotDataset([np.ma.array([1, 2], mask=[0, 1])], root)
    before = dataset.fingerprint
    assert dataset.materialize().fingerprint == before


def test_the_key_is_taken_when_a_pass_starts(root):
    model = linear().eval()
    dataset = SnapshotDataset([1], root, preprocess=lambda _: model(torch.ones(2)).detach()).materialize()
    model(torch.ones(2)).sum().backward()
    assert dataset.complete
    torch.optim.SGD(model.parameters(), 1).step()
    assert not dataset.complete


def test_the_running_code_counts_and_not_its_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited.py").write_text("def f(): return [1]")
    module = importlib.import_module("edited")
    before = SnapshotDataset(module.f).fingerprint
    (tmp_path / "edited.py").write_text("def f(): return [22]")
    assert SnapshotDataset(module.f).fingerprint == before
    assert SnapshotDataset(importlib.reload(module).f).fingerprint != before


def tokenize(item):
    return DB.execute("select ?", (item,)).fetchone()


def test_an_unhashable_object_is_named_with_its_route_and_remedies(monkeypatch):
    monkeypatch.setitem(globals(), "DB", sqlite3.connect(":memory:"))
    with pytest.raises(
        FingerprintError, match=r"tokenize -> global DB -> sqlite3\.Connection.*__fingerprint__.*ignore=.*fingerprint="
    ):
        list(SnapshotDataset([1], preprocess=tokenize))
    for options in ({"ignore": ["DB"]}, {"ignore": [DB]}, {"fingerprint": "v1"}):
        assert list(SnapshotDataset([1], preprocess=tokenize, **options)) == [(1,)]
    assert list(SnapshotDataset([2], preprocess=tokenize, fingerprint="v1")) == [(2,)]


def test_arguments_count_beside_a_given_fingerprint_unless_ignored():
    assert key(1, fingerprint="v") != key(2, fingerprint="v")
    assert key(1, ignore=["value"]) == key(2, ignore=["value"])


def test_a_generator_that_counts_its_own_calls(root):
    calls = []

    def numbers():
        calls.append(1)
        yield 1

    before = SnapshotDataset(numbers, root).fingerprint
    with pytest.warns(SnapshotWarning, match="`calls`"):
        list(SnapshotDataset(numbers, root))
    assert (list(SnapshotDataset(numbers, root)), calls, SnapshotDataset(numbers, root).fingerprint) == (
        [1],
        [1],
        before,
    )


def test_an_edit_made_while_an_iterator_lay_unused_is_not_forgiven(root):
    settings = {"scale": 2}
    dataset = SnapshotDataset(range(3), root, preprocess=lambda i: (i + 1) * settings["scale"])
    held = iter(dataset)
    assert next(held) == 2
    settings["scale"] = 10
    del held
    assert list(dataset) == [10, 20, 30]


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand(), lambda: torch.rand(()).item()])
def test_global_draws_warn_and_are_not_disturbed(root, draw):
    def seed():
        for seeding in (random.seed, np.random.seed, torch.manual_seed):
            seeding(0)

    seed()
    expected = [draw() for _ in range(4)]
    seed()
    with pytest.warns(SnapshotWarning, match="frozen"):
        found = list(SnapshotDataset(lambda: (draw() for _ in range(3)), root))
    assert [*found, draw()] == expected
    assert [draw() > -1 for _ in SnapshotDataset(range(50), root, preprocess=str)] == [True] * 50  # The loop may draw.


def test_preprocess_may_not_advance_a_captured_generator(root):
    rng = np.random.default_rng(0)
    with pytest.raises(FingerprintError, match=r"`rng`.*seed for each item.*transform"):
        list(SnapshotDataset([1], root, preprocess=lambda i: rng.random()))
