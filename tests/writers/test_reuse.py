"""Resuming, and computing only what changed."""

import os
import time
from functools import lru_cache
from itertools import islice
from pathlib import Path

import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snapshot import SnapshotDataset
from snapshot._threads import on_our_thread
from snapshot.writers.pipeline import drafts
from tests.support import read


@pytest.mark.parametrize("stop", [None, ValueError, KeyboardInterrupt])
def test_an_interruption_costs_only_the_item_in_flight(root, log, stop):
    armed = [stop]

    def work(i):
        log.add(i)
        yield i
        if i == 3000 and armed[0]:
            raise armed[0]
        yield -i

    dataset = SnapshotDataset(range(5000), root, preprocess=work, ignore=[armed])
    if stop is None:
        list(islice(dataset, 6001))
    else:
        with pytest.raises(stop):
            list(dataset)
    armed[0] = None
    assert len(log.take()) == 3001
    assert list(dataset) == list(dataset) == [x for i in range(5000) for x in (i, -i)]
    assert log.take() == [str(i) for i in range(3000, 5000)]


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 12), max_size=10), min_size=2, max_size=4), st.sampled_from([None, 3]))
def test_any_edit_of_the_items_computes_only_new_ones(root, log, versions, batch):
    def work(item):
        log.add(item)
        return {"n": item, "text": "x" * item} if item % 5 else item

    name, seen = os.urandom(4).hex(), set()
    function = (lambda items: list(map(work, items))) if batch else work
    for items in versions:
        expected = list(map(work, items))
        log.take()
        dataset = SnapshotDataset(items, root, name=name, preprocess=function, preprocess_batch=batch)
        assert list(dataset) == list(dataset) == expected
        assert set(map(int, log.take())) == set(items) - seen
        seen.update(items)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("style", ["path", "name in a folder", "folder", "read in C"])
def test_only_the_item_whose_file_changed_is_computed(root, log, style, workers):
    def write(name, number):
        Path("data", name).mkdir(parents=True, exist_ok=True)
        Path("data", name, "f.csv").write_text(f"n\n{number}\n")

    vocabulary = lru_cache(lambda: read("vocab" + chr(46) + "txt"))
    item, load = {
        "path": (lambda n: Path("data", n, "f.csv"), read),
        "name in a folder": (lambda n: f"{n}/f.csv", lambda item: read(Path("data") / item)),
        "folder": (lambda n: {"folder": f"data/{n}"}, lambda item: read(next(Path(item["folder"]).iterdir()))),
        "read in C": (lambda n: f"data/{n}/f.csv", lambda item: f"n\n{pyarrow.csv.read_csv(item)['n'][0]}\n"),
    }[style]

    def work(item):
        log.add("call")
        return vocabulary() + load(item)[2:-1]

    def outcome():
        dataset = SnapshotDataset(lambda: map(item, sorted(os.listdir("data"))), root, preprocess=work, workers=workers)
        return list(dataset), len(log.take())

    Path("vocab.txt").write_text("v")
    for name in "abc":
        write(name, 1)
    assert outcome() == (["v1", "v1", "v1"], 3)
    write("b", 2)
    write("aa", 3)
    assert outcome() == (["v1", "v3", "v2", "v1"], 2)
    Path("vocab.txt").write_text("w")
    vocabulary.cache_clear()
    assert outcome() == (["w1", "w3", "w2", "w1"], 4)


def test_tiny_items_are_grouped_and_slow_ones_are_not(root, log):
    def work(i):
        log.add(i)
        time.sleep(0.05 * (abs(i) in (40_000, 40_001)))
        return i

    items = list(range(50_000))
    SnapshotDataset(items, root, preprocess=work).materialize()
    assert sum(path.stat().st_size for path in root.rglob("*.work")) < 400_000
    log.take()
    items[40_000] *= -1
    assert list(SnapshotDataset(items, root, preprocess=work)) == items
    assert log.take() == ["-40000"]
    items.insert(30_000, -1)
    assert list(SnapshotDataset(items, root, preprocess=work)) == items
    assert len(log.take()) < 300


class Stream:
    def __init__(self, log):
        self.log, self.position = log, 0

    def __iter__(self):
        while self.position < 100:
            self.log.add(self.position)
            self.position += 1
            yield self.position

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


@pytest.mark.parametrize(("preprocess", "batch"), [(None, None), (abs, None), (list, 10)])
def test_a_stateful_source_is_continued(root, log, preprocess, batch):
    dataset = SnapshotDataset(lambda: Stream(log), root, preprocess=preprocess, preprocess_batch=batch)
    for count in (30, 70):
        assert list(islice(dataset, count)) == list(range(1, count + 1))
    assert list(dataset) == list(dataset) == list(range(1, 101))
    assert log.take() == list(map(str, range(100)))


def test_two_runs_of_a_bare_generator_are_never_spliced(root):
    dataset = SnapshotDataset(lambda: [os.urandom(4) * 1000] * 1000, root, trust=["random"])
    list(islice(dataset, 900))
    assert len(set(dataset)) == len(set(dataset)) == 1


@pytest.mark.parametrize("at", [5, 300, 301])
def test_an_interrupt_while_items_are_grouped_gives_no_item_anothers_rows(root, monkeypatch, at):
    def interrupted(position, *fields, **named):
        if position >= at and not on_our_thread():
            monkeypatch.setattr(drafts, "Draft", draft)
            raise KeyboardInterrupt
        return draft(position, *fields, **named)

    draft, dataset = drafts.Draft, SnapshotDataset(range(1000), root, preprocess=lambda i: (n for n in [i] * (i % 3)))
    monkeypatch.setattr(drafts, "Draft", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(dataset)
    assert list(dataset) == list(dataset) == [i for i in range(1000) for _ in range(i % 3)]
