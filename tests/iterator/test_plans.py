"""`bucket_by`, `max_tokens`, `pad_to`, `collate` and `on_error`."""

from itertools import islice

import numpy as np
import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning, StateError, UsageError
from tests.support import assert_same

LENGTHS = np.random.default_rng(0).lognormal(3, 0.8, 3001).astype(int).clip(0, 200).tolist()
WAYS = [
    {"bucket_by": "ids", "batch_size": 4},
    {"bucket_by": "ids", "max_tokens": 200},
    {"max_tokens": 256, "pad_to": 8},
]


@pytest.fixture
def dataset(root):
    return SnapshotDataset(
        range(len(LENGTHS)), root, preprocess=lambda i: {"i": i, "ids": [1] * LENGTHS[i]}, fingerprint="1"
    )


def numbers(batches):
    return [batch["i"].tolist() for batch in batches]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shuffle", [True, "full"])
def test_little_padding_in_a_random_order(dataset, way, shuffle):
    batches = list(dataset.iterate(shuffle=shuffle, pad=0, buffer_bytes=50_000, **way))
    assert sorted(i for batch in numbers(batches) for i in batch) == list(range(len(LENGTHS)))
    assert all(batch["ids"].sum(1).tolist() == [LENGTHS[i] for i in batch["i"]] for batch in batches)
    assert sum(LENGTHS) / sum(batch["ids"].size for batch in batches) > (0.85 if "pad_to" in way else 0.95)
    assert max(batch["ids"].size for batch in batches) <= way.get("max_tokens", 800)
    widths = [batch["ids"].shape[1] for batch in batches]
    assert abs(np.corrcoef(widths[:-1], widths[1:])[0, 1]) < 0.2 and not any(w % way.get("pad_to", 1) for w in widths)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_take_equal_steps_and_resume_on_any_number(dataset, way, shuffle):
    seen, state = [], None
    for world, steps in ((3, 7), (1, 5), (5, None)):
        ranks = [dataset.iterate(shuffle=shuffle, pad=0, rank=rank, world_size=world, **way) for rank in range(world)]
        for rank in ranks if state else ():
            rank.load_state_dict(state)
        each = [numbers(islice(rank, steps)) for rank in ranks]
        assert len(set(map(len, each))) == 1
        seen += [i for batches in each for batch in batches for i in batch]
        state = ranks[-1].state_dict()
    assert sorted(seen) == list(range(len(LENGTHS)))


def test_a_resume_in_a_later_epoch_and_one_under_other_options(dataset):
    options = {"shuffle": True, "epochs": 3, "pad": 0, "bucket_by": "ids"}
    batches = dataset.iterate(**options, max_tokens=900)
    list(islice(batches, 150))
    resumed = dataset.iterate(**options, max_tokens=900)
    resumed.load_state_dict(state := batches.state_dict())
    assert state["epoch"] == 1 and numbers(resumed) == numbers(batches)
    for other in (dataset.iterate(**options, max_tokens=800), dataset.iterate(shuffle=True, batch_size=4)):
        with pytest.raises(StateError, match="max_tokens=900"):
            other.load_state_dict(state)


def test_every_epoch_has_as_many_steps(dataset, monkeypatch):
    monkeypatch.setattr("snapshot.iterator.dealing.plan._POOL_BATCHES", 100)
    batches = dataset.iterate(shuffle=True, epochs=6, bucket_by="ids", max_tokens=200)
    assert len(set(np.bincount([batches.epoch for _ in batches]))) == 1


def test_drop_last_leaves_only_full_batches_and_tiny_data_still_serves_all_ranks(dataset):
    options = {"bucket_by": "ids", "batch_size": 7, "shuffle": True, "world_size": 3}
    assert {len(batch) for batch in numbers(dataset.iterate(**options, drop_last=True))} == {7}
    assert [len(numbers(dataset.select([1, 2]).iterate(**options, rank=rank))) for rank in range(3)] == [1, 1, 1]
    assert list(dataset.select([]).iterate(**options)) == []


@pytest.mark.parametrize("transform", [None, lambda element, _: element])
def test_pad_to(root, transform):
    source = [
        {"same": np.ones(3, "i1"), "ids": [1] * n, "mel": np.ones((2, n)), "image": np.ones((3, 3))} for n in (1, 5)
    ]
    (batch,) = SnapshotDataset(source, root).materialize().iterate(batch_size=2, pad=-1, pad_to=4, transform=transform)
    assert {name: value.shape[1:] for name, value in batch.items()} == {
        "same": (4,),
        "ids": (8,),
        "mel": (2, 8),
        "image": (3, 3),
    }
    assert_same(batch["same"], np.int8([[1, 1, 1, -1]] * 2))


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_pad_key_that_matches_nothing_warns(dataset, is_warm):
    with pytest.warns(SnapshotWarning, match=r"\['input_ids'\].*\['i', 'ids'\]") as caught:
        list((dataset.materialize() if is_warm else dataset).iterate(batch_size=99, pad={"input_ids": 0, "ids": 0}))
    assert len(caught) == 1


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(("size", "expected"), [(None, [1, 1, 1]), (2, [[1], [1, 1]])])
def test_skipping_and_going_on_after_an_error(root, is_warm, size, expected):
    def make(**options):
        dataset = SnapshotDataset([1, 0, 0, 0, 1, 1], root, name=str(options)[:9])
        batching = {"batch_size": size, "collate": list} if size else {}
        return (dataset.materialize() if is_warm else dataset).iterate(
            transform=lambda x, _: 1 // x, **batching, **options
        )

    with pytest.warns(SnapshotWarning, match="Element [123] is left out.*ZeroDivisionError"):
        assert list(make(on_error="skip")) == expected
    steps, seen = make(), []
    while len(seen) < (3 if size else 6):
        before = steps.state_dict()
        try:
            seen.append(next(steps))
        except ZeroDivisionError:
            if "bad" not in seen:
                assert steps.state_dict() == before
            seen.append("bad")
    assert seen == (["bad", "bad", [1, 1]] if size else [1, "bad", "bad", "bad", 1, 1]) and list(steps) == []


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"bucket_by": "ids"}, "batch_size"),
        ({"max_tokens": 9, "batch_size": 2}, "only one"),
        ({"max_tokens": 99}, "max_tokens to 200"),
        ({"batch_size": 2, "bucket_by": "idz"}, "'idz'"),
        ({"batch_size": 2, "bucket_by": "i"}, "with a length"),
        ({"batch_size": 2, "pad_to": 8}, "Pass pad"),
        ({"batch_size": 2, "pad": 0, "collate": list}, "no effect"),
        ({"on_error": "ignore"}, "'ignore'"),
    ],
)
def test_bad_options(dataset, options, shown):
    with pytest.raises(UsageError, match=shown):
        next(dataset.iterate(**options))


def test_without_equal_ranks_no_batch_comes_twice(root):
    dataset = SnapshotDataset([[i] * 6 for i in range(10)], root)
    assert len(list(dataset.iterate(max_tokens=8, equal_ranks=False, world_size=2))) == 5
    with pytest.raises(UsageError, match=r"3 ranks cannot divide the 10 batches.*equal_ranks=True"):
        list(dataset.iterate(max_tokens=8, equal_ranks=False, world_size=3))


def test_max_tokens_over_plain_text_warns(root):
    with pytest.warns(SnapshotWarning, match="no element has any"):
        list(SnapshotDataset(["some text"] * 3, root).iterate(max_tokens=8))


def test_a_pad_key_under_the_wrong_parent_warns(root):
    dataset = SnapshotDataset([{"a": {"ids": [1] * n}, "b": {"mask": [1] * n}} for n in (1, 2)], root)
    with pytest.warns(SnapshotWarning, match=r"\['a.mask'\] of pad= match no field"):
        list(dataset.iterate(batch_size=2, pad={"a": {"ids": 0, "mask": 0}}))
    (batch,) = dataset.iterate(batch_size=2, pad={"a": {"ids": 0}, "mask": 7})
    assert batch["b"]["mask"].tolist() == [[1, 7], [1, 1]]
