"""on_error="skip": what is left out, what is said of it, and when it runs again."""

import json
import warnings
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.cli.main import main
from snapshot.errors import SnapshotWarning, UsageError
from tests.support import Log, write

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped because")
LOG, BAD = Log("calls.log"), (3, 17, 18)
OUTAGES = set()
GOOD = [n for n in range(40) if n not in BAD]


def number(path):
    LOG.add(path)
    return int(Path(path).read_text())


def numbers(paths):
    return [number(paths.pop(0)) for _ in range(len(paths))]


def in_two_steps(path):
    buffer = np.array([-1])
    yield buffer
    buffer[0] = number(path)
    yield buffer


def flaky(n):
    LOG.add(n)
    if n in OUTAGES:
        raise TimeoutError("try later")
    return n


WAYS = {
    "serially": {"preprocess": number},
    "workers": {"preprocess": number, "workers": 2},
    "batches": {"preprocess": numbers, "preprocess_batch": 8},
    "batches in workers": {"preprocess": numbers, "preprocess_batch": 8, "workers": 2},
}


@pytest.fixture
def files():
    texts = {f"data/{n}.txt": "corrupt" if n in BAD else str(n) for n in range(40)}
    write(texts)
    return list(texts)


@pytest.mark.parametrize("way", WAYS)
def test_bad_items_are_named_and_a_mended_one_runs_alone(root, files, way):
    dataset = snapshot.SnapshotDataset(files, root, on_error="skip", **WAYS[way])
    assert dataset.failures == []
    assert list(dataset) == GOOD
    assert [(f.position, f.item) for f in dataset.failures] == [(n, f"data/{n}.txt") for n in BAD]
    assert all(f.error.startswith("ValueError") and "corrupt" in f.error for f in dataset.failures)
    LOG.take()
    assert (list(dataset), len(dataset), LOG.take()) == (GOOD, len(GOOD), [])
    write({"data/17.txt": "17"})
    assert (list(dataset), LOG.take()) == (sorted([*GOOD, 17]), ["data/17.txt"])
    assert [f.position for f in snapshot.load(dataset.path).failures] == [3, 18]


@pytest.mark.parametrize("way", WAYS)
def test_raising_never_replays_gaps_and_names_the_item(root, files, way):
    snapshot.SnapshotDataset(files, root, on_error="skip", **WAYS[way]).materialize()
    strict = snapshot.SnapshotDataset(files, root, **WAYS[way])
    assert not strict.complete and "skipped" in str(strict.explain())
    with pytest.raises(ValueError, match="corrupt") as raised:
        list(strict)
    assert "data/3.txt" in "".join(raised.value.__notes__)


@pytest.mark.parametrize("mode", ["auto", "passthrough"])
def test_a_generator_that_fails_midway_leaves_nothing(root, files, mode):
    dataset = snapshot.SnapshotDataset(files, root, preprocess=in_two_steps, on_error="skip", mode=mode)
    for _ in range(2):
        assert [int(array[0]) for array in dataset] == [value for n in GOOD for value in (-1, n)]


def test_positions_follow_the_source(root, files):
    snapshot.SnapshotDataset(files, root, preprocess=number, on_error="skip").materialize()
    LOG.take()
    shifted = snapshot.SnapshotDataset(files[2:], root, preprocess=number, on_error="skip").materialize()
    assert ([f.position for f in shifted.failures], LOG.take()) == ([1, 15, 16], [])


def test_retry_runs_only_the_failed_and_reaches_downstream(root):
    options = {"preprocess": flaky, "on_error": "skip", "ignore": [OUTAGES]}
    OUTAGES.add(2)
    dataset = snapshot.SnapshotDataset(range(5), root, **options)
    negated = snapshot.SnapshotDataset(lambda: (-n for n in dataset), root, name="negated")
    assert list(negated) == [0, -1, -3, -4] and negated.complete
    OUTAGES.clear()
    assert list(dataset.materialize()) == [0, 1, 3, 4]
    assert list(dataset.materialize(retry=True)) == [0, 1, 2, 3, 4]
    assert (dataset.failures, LOG.entries()) == ([], list("012342"))
    assert list(negated) == [0, -1, -2, -3, -4]
    assert list(snapshot.SnapshotDataset(range(6), root, **options)) == list(range(6))


def test_each_process_is_warned_once_and_show_lists_them(root, files, capsys):
    dataset = snapshot.SnapshotDataset(files, root, preprocess=number, on_error="skip")
    for _ in range(2):
        learned.warned.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            list(dataset), list(dataset.materialize()), dataset[0]
        assert [(w.category, "3 source items were skipped" in str(w.message)) for w in caught] == [
            (SnapshotWarning, True)
        ]
    main(["show", dataset.path])
    assert "data/17.txt" in capsys.readouterr().out
    main(["show", dataset.path, "--json"])
    assert [failure["position"] for failure in json.loads(capsys.readouterr().out)["failures"]] == list(BAD)


@pytest.mark.parametrize("options", [*WAYS.values(), {"preprocess": number, "mode": "passthrough"}])
def test_it_stops_if_the_first_hundred_fail(root, options):
    dataset = snapshot.SnapshotDataset([f"absent{n}.txt" for n in range(300)], root, on_error="skip", **options)
    for _ in range(2):
        with pytest.raises(FileNotFoundError) as raised:
            list(dataset)
        assert "first 100" in "".join(raised.value.__notes__)


def test_misuse_is_not_skipped(root):
    with pytest.raises(UsageError, match="one element for each"):
        list(snapshot.SnapshotDataset(range(4), root, preprocess=lambda b: b[1:], preprocess_batch=2, on_error="skip"))
    with pytest.raises(UsageError, match="needs `preprocess`"):
        snapshot.SnapshotDataset(range(4), root, on_error="skip")
    with pytest.raises(UsageError, match="on_error must be"):
        snapshot.SnapshotDataset(range(4), root, preprocess=str, on_error="ignore")


def test_a_batch_may_return_columns(root):
    dataset = snapshot.SnapshotDataset(
        range(3), root, preprocess=lambda b: {"n": b, "text": list(map(str, b))}, preprocess_batch=2
    )
    assert list(dataset) == list(dataset) == [{"n": n, "text": str(n)} for n in range(3)]
    with pytest.raises(UsageError, match="column 'short'"):
        list(snapshot.SnapshotDataset(range(3), root, preprocess=lambda b: {"short": b[1:]}, preprocess_batch=2))


@pytest.mark.parametrize(
    ("make", "meant"),
    [
        (lambda: pd.DataFrame({"a": [1]}), "to_dict"),
        (lambda: pyarrow.table({"a": [1]}), "to_pylist"),
        (lambda: pyarrow.record_batch({"a": [1]}), "to_pylist"),
        (lambda: polars.DataFrame({"a": [1]}), "to_dicts"),
        (lambda: polars.LazyFrame({"a": [1]}), "collect"),
        (lambda: datasets.DatasetDict(test=datasets.Dataset.from_dict({"a": [1]})), r'data\["test"\]'),
    ],
)
def test_a_source_that_would_give_its_names_is_refused(root, make, meant):
    with pytest.raises(UsageError, match=meant):
        SnapshotDataset(make(), root)
    with pytest.raises(UsageError, match=f"{meant}.*`yield` in place of `return`"):
        list(SnapshotDataset(make, root))


def test_a_function_that_returns_a_dict_is_refused_unless_its_keys_are_items(root):
    with pytest.raises(UsageError, match=r"only its keys.*\.items\(\)"):
        list(snapshot.cached(root)(lambda: {"train": [1]})())
    assert list(SnapshotDataset(lambda: {"train": [1]}, root, preprocess=len)) == [5]
