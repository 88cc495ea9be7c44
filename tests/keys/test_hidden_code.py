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


@pytest.mark.parametrize("patch", [scale, property(scale), staticmethod(scale)])
@pytest.mark.parametrize("cls", [pd.DataFrame, pl.Expr, torch.Tensor])
def test_a_patch_counts_if_the_code_names_it(monkeypatch, cls, patch):
    def keys():
        steps = lambda item: (torch, item.scaled), lambda item: (torch, item.other)
        return [SnapshotDataset([], preprocess=step).fingerprint for step in steps]

    monkeypatch.setattr(cls, "scaled", patch, raising=False)
    before = keys()
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert [new == old for new, old in zip(keys(), before)] == [False, True]
