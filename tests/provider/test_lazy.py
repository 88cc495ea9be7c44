"""`lazy=True` in one process."""

import asyncio
import gc
import os
import pickle
import random
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import held
from snapshot.errors import SnapshotWarning, StateError, UnsupportedValueError, UsageError
from snapshot.writers.building import on_demand
from tests.support import Log, assert_same, flip, our_threads, read, shards, wait_for, write

CALLS = Log("calls.log")
SIZE = 2


@pytest.fixture(autouse=True)
def no_build_is_left():
    yield
    for provider in list(held.fillers):
        provider.put_away()


def calls():
    return sorted(CALLS.take())


def load(path):
    CALLS.add(path)
    return read(path) * SIZE


def square(i):
    CALLS.add(i)
    return {"i": i, "x": np.full(3, i * i)}


def files(count=12, **options):
    if not Path("0.txt").exists():
        write({f"{i}.txt": f"t{i}" for i in range(count)})
    return SnapshotDataset([f"{i}.txt" for i in range(count)], "cache", preprocess=load, **{"lazy": True} | options)


def squares(count=40, **options):
    return SnapshotDataset(range(count), "cache", preprocess=square, **{"lazy": True} | options)


def test_only_what_is_asked_for_is_computed_and_only_once():
    ds = files()
    assert len(ds) == 12 and not ds.complete and calls() == []
    assert [ds[3], ds[-1], ds[3], ds[[5, 3, 5]], ds[3]] == ["t3t3", "t11t11", "t3t3", ["t5t5", "t3t3", "t5t5"], "t3t3"]
    assert calls() == ["11.txt", "3.txt", "5.txt"]
    assert files()[5] == "t5t5" and calls() == []
    assert ds.pending() == 9
    with pytest.raises(IndexError):
        ds[12]


def test_the_snapshot_is_published_with_the_last_item_and_in_order():
    ds, order = squares(300), random.Random(0).sample(range(300), 300)
    for i in order:
        assert ds[i]["i"] == i
    assert len(calls()) == 300
    assert_same(list(snapshot.load("cache")), [square(i) for i in range(300)])
    assert ds.fingerprint == squares(300, lazy=False).fingerprint and squares(300, lazy=False).complete
    assert len(shards(Path(ds.path))) == 1 and len(shards(Path("cache"))) < 10
    assert not held.recorders and not our_threads()


@pytest.mark.parametrize("count", [40, 5000])
def test_an_ordinary_pass_and_indexes_share_their_results(count):
    """Of 5,000 quick items, most are stored in groups."""
    list(islice(squares(count, lazy=False), count - 10))
    calls()
    ds = squares(count)
    for i in random.Random(0).sample(range(count - 10), 30):
        assert_same(ds[i], {"i": i, "x": np.full(3, i * i)})
    assert calls() == []
    ds[count - 2], ds[count - 5]
    calls()
    assert [element["i"] for element in squares(count, lazy=False)] == list(range(count))
    assert len(calls()) == 8


def test_an_edited_file_is_computed_again_at_once():
    ds = files()
    iterator = ds.select([1, 2, 1, 1, 2]).iterate()  # It asks for no check of the whole dataset.
    assert [next(iterator), next(iterator)] == ["t1t1", "t2t2"]
    write({"1.txt": "a", "2.txt": "b"})
    assert list(iterator) == ["aa", "aa", "bb"]
    assert calls() == ["1.txt", "1.txt", "2.txt", "2.txt"]
    assert ds[:] == [read(f"{i}.txt") * 2 for i in range(12)] and ds.complete
    calls()
    write({"7.txt": "c"})
    assert [ds[6], ds[7]] == ["t6t6", "cc"] and calls() == ["7.txt"] and ds.complete


def test_edits_of_what_all_items_share(monkeypatch):
    def work(i):
        return read("prefix.txt") + os.environ.get("MIDDLE", "") + table["deep"][0]["end"] + str(i * SIZE)

    table = {"deep": [{"end": "."}]}
    write({"prefix.txt": "a"})
    ds = SnapshotDataset(range(9), preprocess=work, lazy=True)
    edits = [
        lambda: write({"prefix.txt": "b"}),
        lambda: monkeypatch.setenv("MIDDLE", "-"),
        lambda: table["deep"][0].update(end="!"),
        lambda: monkeypatch.setitem(globals(), "SIZE", 3),
    ]
    for edit in [lambda: None, *edits]:
        edit()
        assert ds[[1, 2]] == [work(1), work(2)]
    assert list(SnapshotDataset(range(9), preprocess=work)) == list(map(work, range(9)))


def test_results_after_an_unseen_edit_are_not_stored_under_the_old_key():
    table = np.zeros(100_000)

    def work(i):
        return float(table[i])

    iterator = SnapshotDataset(range(50), preprocess=work, lazy=True).iterate()
    assert list(islice(iterator, 20)) == [0] * 20
    table[:] = 1
    list(islice(iterator, 3))
    SnapshotDataset(range(50), preprocess=work).pending()
    table[:] = 0
    assert list(SnapshotDataset(range(50), preprocess=work)) == [0] * 50


@pytest.mark.parametrize("first", [0, 3])
def test_a_setting_that_holds_for_a_moment_spoils_nothing(monkeypatch, first):
    def work(i):
        return str((torch.ones(1, 1) @ torch.ones(1, 1)).dtype) + os.environ.get("SUFFIX", "")

    elements = SnapshotDataset(range(12), preprocess=work, lazy=True).iterate()
    list(islice(elements, first))
    with torch.autocast("cpu"):
        assert next(elements) == "torch.bfloat16"
    assert next(elements) == "torch.float32"
    with monkeypatch.context() as patch:
        patch.setenv("SUFFIX", "!")
        assert next(elements) == "torch.float32!"
    assert set(elements) == set(SnapshotDataset(range(12), preprocess=work)) == {"torch.float32"}


def test_a_growing_list():
    items = [1, 2]
    ds = SnapshotDataset(items, preprocess=square, lazy=True)
    assert ds[0]["i"] == 1
    items.append(3)
    assert len(ds) == 3 and ds[0]["i"] == 1 and ds[2]["i"] == 3
    assert calls() == ["1", "3"]


class Photos:
    def __init__(self, count):
        self.rows = [{"path": f"{i}.txt"} for i in range(count)]
        self.classes, self.model = ["a", "b"], None

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if self.model is None:
            self.model = {"scale": 3}
        return load(self.rows[index]["path"]), self.model["scale"]


def test_a_dataset_class_that_loads_something_on_first_use():
    files()
    ds = SnapshotDataset(Photos(12), "cache", lazy=True)
    assert len(ds) == 12 and ds.classes == ["a", "b"]
    assert [ds[4], ds[9], ds[4]] == [("t4t4", 3), ("t9t9", 3), ("t4t4", 3)]
    assert SnapshotDataset(Photos(12), "cache", lazy=True)[9] == ("t9t9", 3)
    assert len(ds[:]) == 12 and ds.complete
    assert len(list(SnapshotDataset(Photos(12), "cache"))) == len(calls()) == 12


def test_labels_that_are_numbered_as_they_come_are_never_published_in_another_order():
    labels = {}

    def work(name):
        return labels.setdefault(name[0], len(labels))

    ds = SnapshotDataset(["a1", "b1", "c1", "a2", "b2", "c2"], preprocess=work, lazy=True)
    with pytest.warns(SnapshotWarning, match="may depend on the order"):
        found = [ds[i] for i in (2, 1, 0, 3, 4, 5)]
    assert found == [0, 1, 2, 2, 1, 0]
    assert ds[:] == [2, 1, 0, 2, 1, 0] and not ds.complete


def test_elements_are_the_caller_s_own():
    buffer = np.zeros(2)

    def work(row):
        row["seen"] = buffer[:] = row["i"]
        return buffer

    ds = SnapshotDataset([{"i": i} for i in range(5)], preprocess=work, lazy=True, ignore=[buffer])
    first = ds[[1, 2, 2]]
    first[1][:] = 9
    assert_same([first[0], first[2], ds[2]], [np.full(2, 1.0), np.full(2, 2.0), np.full(2, 2.0)])


def test_views_stay_lazy():
    ds, other = squares(), files()
    sides = ds.split({"train": 0.9, "val": 0.1})
    views = [
        sides["val"],
        ds.select([7, 3]).select_columns("i"),
        ds.select([30]).with_transform(lambda element: element["i"]),
        snapshot.concat([ds, other]).select([39, 40]),
        snapshot.mix([ds, other], [1, 1], size=4),
    ]
    assert [len(view) for view in views] == [4, 2, 1, 2, 4] and calls() == []
    found = [[view[0], list(view), list(view.iterate(shuffle="full"))] for view in views]
    assert len(calls()) <= 13 and not ds.complete
    ds.materialize(), other.materialize()
    assert_same(found, [[view[0], list(view), list(view.iterate(shuffle="full"))] for view in views])


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: len(ds.filter(lambda element: element["i"] % 2)),
        lambda ds: len(ds.split({"a": 0.5, "b": 0.5}, by="i")["a"]),
        lambda ds: len(ds.pack(6)),
        lambda ds: next(ds.iterate(shuffle=True)),
        lambda ds: next(ds.iterate(batch_size=2, bucket_by="x")),
        lambda ds: ds.select([1]).to_arrow(),
        lambda ds: list(SnapshotDataset(lambda: (ds[i] for i in range(2)))),
    ],
)
def test_what_needs_every_element_finishes_the_snapshot_and_says_so(use):
    ds = squares()
    ds[5]
    with pytest.warns(SnapshotWarning, match="needs every element"):
        use(ds)
    assert ds.complete and len(calls()) == 40


def test_one_lazy_dataset_as_the_source_of_another():
    first = files()
    second = SnapshotDataset(first, "cache", preprocess=str.upper, name="upper", lazy=True)
    assert second[3] == "T3T3" and calls() == ["3.txt"]
    assert len(second[:]) == 12 and second.complete
    write({"3.txt": "x"})
    assert second[3] == "XX"


@pytest.mark.parametrize(
    "options",
    [{"shuffle": "full"}, {"shuffle": "full", "batch_size": 3, "rank": 1, "world_size": 2}, {}, {"shuffle": "parts"}],
)
def test_iterators_resume_before_and_after_the_snapshot_is_finished(options):
    def batches(root, lazy=True):
        ds = SnapshotDataset(range(13), root, preprocess=square, lazy=lazy)
        return (snapshot.mix({"a": ds}, {"a": 1}) if "parts" in options.values() else ds).iterate(epochs=3, **options)

    expected = list(batches("plain", lazy=False))
    calls()
    iterator, states = batches("lazy"), []
    for step, wanted in enumerate(expected):
        states.append(iterator.state_dict())
        assert_same(next(iterator), wanted)
        assert step or len(calls()) == options.get("batch_size", 1)
    for step in (0, 2, len(expected) // 2, len(expected) - 1):
        for root in ("lazy", f"cold{step}"):
            resumed = batches(root)
            resumed.load_state_dict(states[step])
            assert_same(list(resumed), expected[step:])


def test_a_state_passes_between_a_lazy_and_an_ordinary_dataset_but_to_no_other_pipeline():
    expected = list(files(lazy=False).iterate(shuffle="full"))
    for is_lazy in (True, False):
        saving, loading = (files(lazy=lazy).iterate(shuffle="full") for lazy in (is_lazy, not is_lazy))
        next(saving)
        loading.load_state_dict(saving.state_dict())
        assert list(loading) == expected[1:]
    state = files().iterate().state_dict()
    with pytest.raises(StateError, match="another pipeline"):
        squares(12).iterate().load_state_dict(state)
    with pytest.raises(StateError, match="12 elements, here 13"):
        squares(13).iterate().load_state_dict(state)


@pytest.mark.parametrize("batch", [None, 2])
def test_the_calls_of_a_request_overlap(batch):
    async def work(value):
        CALLS.add("begun")
        while len(CALLS.entries()) < 6 // (batch or 1):
            await asyncio.sleep(0.01)
        return value

    ds = SnapshotDataset(range(9), preprocess=work, preprocess_batch=batch, lazy=True, ignore=["./calls.log"])
    assert ds[2:8] == [2, 3, 4, 5, 6, 7] and ds.pending() == 3


def test_an_error_costs_only_its_item():
    ds = SnapshotDataset([1, 0, 2, -1], preprocess=lambda i: 2 // i if i >= 0 else time, lazy=True)
    with pytest.raises(ZeroDivisionError):
        ds[[0, 1]]
    with pytest.raises(UnsupportedValueError):
        ds[3]
    assert ds[2] == 1 and ds.pending() == 2


def test_a_damaged_result_is_computed_again():
    ds = squares()
    ds[3]
    ds.explain()
    flip(*shards(Path("cache")))
    with pytest.warns(SnapshotWarning, match="computed again"):
        assert squares()[3]["i"] == 3
    assert calls() == ["3", "3"]


def test_a_draw_is_a_blind_spot_and_one_of_the_consumer_is_none():
    ds = squares()
    for i in range(5):
        ds[i], random.random(), np.random.rand()
    with pytest.warns(SnapshotWarning, match="random"):
        SnapshotDataset(range(3), preprocess=lambda i: np.random.rand(), lazy=True)[1]


def test_an_idle_dataset_observes_nothing_and_a_dropped_one_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(on_demand, "_IDLE_SECONDS", 0.1)
    ds = files()
    ds[0]
    wait_for(lambda: not held.recorders)
    ds[1]
    del ds
    gc.collect()
    wait_for(lambda: not our_threads())
    write({"1.txt": "new"})
    assert files()[:2] == ["t0t0", "newnew"] and calls() == ["0.txt", "1.txt", "1.txt"]


def test_modes_and_pickling():
    assert files(mode="passthrough")[3] == "t3t3" and not Path("cache").exists()
    with pytest.raises(TypeError, match='mode="read" found none'):
        len(files(mode="read"))
    assert pickle.loads(pickle.dumps(files()))[2] == "t2t2"
    assert SnapshotDataset([], preprocess=abs, lazy=True)[:] == []


def several(i):
    yield i
    yield i


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (lambda: [1], {"preprocess": abs}, "no length and indexes"),
        (iter([1]), {"preprocess": abs}, "no length and indexes"),
        ({1: 2}, {"preprocess": abs}, "no length and indexes"),
        (pd.Series([1], index=[5]), {"preprocess": abs}, "no length and indexes"),
        ([1], {}, "no work for each item"),
        ([1], {"preprocess": several}, "`preprocess` yields"),
        ([1], {"preprocess": lambda i: several(i)}, "one element for each item"),
        ([1], {"preprocess": abs, "on_error": "skip"}, "leaves items out"),
        ([1], {"preprocess": abs, "mode": "write"}, "computes everything again"),
    ],
)
def test_what_cannot_be_lazy_is_refused(source, options, reason):
    with pytest.raises(UsageError, match=reason):
        SnapshotDataset(source, lazy=True, **options)[0]
