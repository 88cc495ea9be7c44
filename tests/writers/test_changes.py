"""Values that change while a pass runs."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.errors import SnapshotWarning, UsageError
from tests.support import result, start, wait_for

SCALE = 1


def holders():
    """Each way to hold a scale: a function that reads it, and one that sets it."""
    captured, table, settings, array = 1, {"scale": 1}, SimpleNamespace(scale=1), np.ones(1, int)
    large = np.ones(1000, int)

    def rebind(value):
        nonlocal captured
        captured = value

    return {
        "global": (lambda: SCALE, lambda value: globals().update(SCALE=value)),
        "captured": (lambda: captured, rebind),
        "entry": (lambda: table["scale"], lambda value: table.update(scale=value)),
        "attribute": (lambda: settings.scale, lambda value: setattr(settings, "scale", value)),
        "small array": (lambda: int(array[0]), array.fill),
        "large array": (lambda: int(large[0]), large.fill),  # An edit here that is undone is not noticed.
    }


@pytest.mark.parametrize("shape", ["items", "bare", "upstream"])
@pytest.mark.parametrize(("holder", "is_put_back"), [*product(holders(), (False, True))][:-1])
def test_what_the_consumer_changes_is_never_stored(root, holder, is_put_back, shape):
    read, write = holders()[holder]
    dataset = SnapshotDataset(range(6), root, preprocess=lambda i: i * read())
    if shape != "items":
        dataset = SnapshotDataset(dataset if shape == "upstream" else lambda: (i * read() for i in range(6)), root)
    seen = []
    with pytest.warns(SnapshotWarning, match="in the middle of a pass"):
        for element in dataset:
            seen.append(element)
            if len(seen) == 3:
                write(100)
            elif len(seen) == 4 and is_put_back:
                write(1)
    assert seen == [0, 1, 2, 300, *([4, 5] if is_put_back else [400, 500])]
    write(1)
    learned.earlier_keys.clear()
    assert list(dataset) == list(range(6))


def test_an_edit_in_place_takes_back_the_records_of_an_unfinished_pass(root):
    scale = np.ones(1000, int)
    dataset = SnapshotDataset(range(6), root, preprocess=lambda i: i * int(scale[0]))
    next(elements := iter(dataset))
    scale[0] = 100
    assert next(elements) == 100
    wait_for(lambda: list(root.rglob("*.work")))
    elements.close()
    scale[0] = 1
    assert list(dataset) == list(range(6))


def test_an_equal_value_changes_nothing(root):
    settings = SimpleNamespace(words=["a"])
    dataset = SnapshotDataset(range(3), root, preprocess=lambda _: settings.words[0])
    for _ in dataset:
        settings.words = ["a"]
    assert dataset.complete


def test_state_that_first_changes_late_and_in_place_ends_all_reuse(root):
    def make(items):
        total = np.zeros(1000, int)

        def work(i):
            total[0] += i == 5
            return int(total[0])

        return SnapshotDataset(items, root, preprocess=work, trust=["state"]).materialize()

    assert list(make(range(8))) == [0] * 5 + [1] * 3
    assert list(make([7, 6])) == [0, 0]


def test_ranks_that_materialize_together_hand_out_the_same_labels(tmp_path):
    code = """
        import json, time, snapshot
        labels = {}
        def label(i):
            time.sleep(0.02)
            return labels.setdefault(i // 3, len(labels))
        print(json.dumps(list(snapshot.SnapshotDataset(range(90), "cache", preprocess=label, trust=["state"]).materialize())))
    """  # noqa: E501
    assert [result(process) for process in [start(tmp_path, code) for _ in range(3)]] == [
        [i // 3 for i in range(90)]
    ] * 3


def test_one_loader_workers_share_is_not_the_whole(root):
    @snapshot.cached(root)
    def rows():
        info = get_worker_info()
        yield from range(info.id, 6, info.num_workers) if info else range(6)

    class Rows(IterableDataset):
        def __iter__(self):
            return iter(rows())

    for _ in ("cold", "warm"):
        assert sorted(DataLoader(Rows(), batch_size=None, num_workers=2, timeout=60)) == list(range(6))
    with pytest.raises(UsageError, match="2 datasets"):
        snapshot.load(root)
    assert list(rows()) == list(range(6))
    assert len(list(root.rglob("manifest.index"))) == 3
