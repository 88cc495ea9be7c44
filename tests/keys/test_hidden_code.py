"""The user's code counts where only a library holds it: in a pickle, or on one of its classes."""

import pickle

import pandas as pd
import polars as pl
import pytest
import torch

import snapshot
from snapshot import SnapshotDataset

FACTOR = 2
FRAME = pl.DataFrame({"n": [1.0]})


def scale(value):
    return value * FACTOR


def key(value):
    return snapshot.cached(lambda value: [])(value).fingerprint


EXPRESSIONS = {
    "elements": lambda: pl.col("n").map_elements(scale, return_dtype=pl.Float64),
    "batches": lambda: pl.col("n").map_batches(scale),
    "names": lambda: pl.col("n").name.map(scale),
    "structs": lambda: pl.col("n").map_elements(lambda n: {"a": [scale(n)]}, pl.Struct({"a": pl.List(pl.Float64)})),
}


@pytest.mark.filterwarnings("ignore::polars.exceptions.PolarsInefficientMapWarning")
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_function_that_polars_holds(monkeypatch, name):
    expression, dumps = EXPRESSIONS[name](), pickle.dumps
    plan = FRAME.lazy().select(expression)
    before = key(expression), key(plan)
    assert FRAME.select(expression).equals(plan.collect())
    assert (key(expression), key(plan)) == before
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert {key(expression), key(plan)}.isdisjoint(before)
    assert pickle.dumps is dumps


def test_numbers_that_json_lacks():
    fillers = [float("inf"), float("-inf"), float("nan")] * 2
    assert len({key(FRAME.lazy().fill_null(filler)) for filler in fillers}) == 3
    assert len({key(pl.col("n").map_batches(scale).fill_null(filler)) for filler in fillers}) == 3


@pytest.mark.parametrize("patch", [lambda _: scale(1), property(lambda _: scale(1)), staticmethod(lambda: scale(1))])
@pytest.mark.parametrize("value", [pd.DataFrame(), pl.lit(1), torch.ones(1)], ids=["pandas", "Polars", "torch"])
def test_a_patch_counts_if_the_code_uses_it(root, monkeypatch, value, patch):
    def used(item):
        return item.scaled() if callable(item.scaled) else item.scaled

    monkeypatch.setattr(type(value), "scaled", patch, raising=False)
    datasets = [SnapshotDataset([value], root, preprocess=step).materialize() for step in (used, lambda item: 1)]
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert [dataset.complete for dataset in datasets] == [False, True]
    assert list(datasets[0]) == [3]
