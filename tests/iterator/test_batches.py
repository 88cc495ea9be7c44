import collections
import uuid

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from snapshot import SnapshotDataset
from snapshot.errors import UsageError
from tests.support import assert_same

Pair = collections.namedtuple("Pair", "x y")


def batch(elements, **options):
    """The same from a first pass, from columns, and element by element."""
    dataset = SnapshotDataset(lambda: elements, fingerprint="v", name=uuid.uuid4().hex)
    ways = [{}, {}, {"transform": lambda element, _: element}]
    (cold,), (warm,), (plain,) = (list(dataset.iterate(batch_size=len(elements), **options, **way)) for way in ways)
    assert_same(cold, warm)
    assert_same(warm, plain)
    return warm


def test_structure_is_kept_and_leaves_are_stacked_or_listed():
    def element(i):
        return {
            "n": i,
            "p": Pair(i / 2, (i == 0, np.float32(i))),
            "a": np.full(2, i, "u1"),
            "t": torch.tensor([i]),
            "s": "é" * i,
            "ragged": np.arange(i),
            "l": [i],
            "maybe": i or None,
            "ids": {7: i},
        }

    expected = {
        "n": np.array([0, 1]),
        "p": Pair(np.array([0, 0.5]), (np.array([True, False]), np.array([0, 1], "f4"))),
        "a": np.array([[0, 0], [1, 1]], "u1"),
        "t": torch.tensor([[0], [1]]),
        "s": ["", "é"],
        "ragged": [np.arange(0), np.arange(1)],
        "l": [[0], [1]],
        "maybe": [None, 1],
        "ids": {7: np.array([0, 1])},
    }
    assert_same(batch([element(0), element(1)]), expected)


def test_padding():
    elements = [
        {"ids": [5] * n, "labels": np.ones(n, "i2"), "m": np.ones((n, 3 - n), "f4"), "free": [1] * n} for n in (1, 2)
    ]
    expected = {
        "ids": np.array([[5, 0], [5, 5]]),
        "labels": np.array([[1, -100], [1, 1]], "i2"),
        "m": np.array([[[1, 1], [9, 9]], [[1, 9], [1, 9]]], "f4"),
        "free": [[1], [1, 1]],
    }
    assert_same(batch(elements, pad={"ids": 0, "labels": -100, "m": 9}), expected)
    assert_same(batch([torch.ones(1), torch.ones(2)], pad=0), torch.tensor([[1.0, 0], [1, 1]]))
    with pytest.raises(UsageError, match="does not fit the uint8"):
        batch([np.ones(1, "u1"), np.ones(2, "u1")], pad=-1)


leaves = st.sampled_from(
    [st.integers(), st.floats(), st.booleans(), st.text(max_size=3), st.binary(max_size=400), st.none(),
     st.lists(st.integers(0, 2**40), max_size=3), st.lists(st.floats(), max_size=3), st.lists(st.text(), max_size=2),
     *(arrays.arrays(dtype, arrays.array_shapes(min_dims=n, max_dims=n, min_side=0, max_side=2))
       for n in (0, 1, 2) for dtype in ("?", ">f4", "i8"))]
)  # fmt: skip


@settings(max_examples=150)
@given(st.data(), leaves, leaves, st.sampled_from([None, 1]))
def test_gathering_by_column_equals_collating_elements(data, a, b, pad):
    elements = data.draw(st.lists(st.fixed_dictionaries({"a": a, "b": b | st.none()}), min_size=1, max_size=5))
    assert len(batch(elements, pad=pad)["a"]) == len(elements)


@settings(max_examples=150)
@given(st.data(), leaves, st.sampled_from([None, 0, 1]), st.integers(1, 3), st.booleans())
def test_a_batch_does_not_depend_on_those_gathered_with_it(data, leaf, pad, size, with_none):
    elements = data.draw(st.lists(leaf | st.none() if with_none else leaf, min_size=2, max_size=9))
    dataset = SnapshotDataset(lambda: elements, fingerprint="v", name=uuid.uuid4().hex)
    one_by_one = list(dataset.iterate(batch_size=size, pad=pad))
    assert_same(list(dataset.iterate(batch_size=size, pad=pad)), one_by_one)


def test_a_row_of_another_structure_changes_only_its_own_batch():
    elements = [{"a": 0.5 if i == 5 else i} for i in range(8)]
    expected = [{"a": np.array(pair)} for pair in ([0, 1], [2, 3], [4, 0.5], [6, 7])]
    assert_same(list(SnapshotDataset(elements).materialize().iterate(batch_size=2)), expected)


def test_a_pad_that_does_not_fit_is_refused_only_by_the_batch_that_needs_it():
    dataset = SnapshotDataset([np.ones(n, "u1") for n in (1, 1, 2, 2, 1, 2)]).materialize()
    batches = dataset.iterate(batch_size=2, pad=-1)
    assert [next(batches).shape, next(batches).shape] == [(2, 1), (2, 2)]
    with pytest.raises(UsageError, match="does not fit the uint8 values of the element"):
        next(batches)


@pytest.mark.parametrize("pad", [0, -7])
def test_wide_rows_are_gathered_exactly(pad):
    def element(i):
        return {"i": i, "fixed": np.full((70, 70), i, "i4"), "ragged": np.full(1 + i * 997 % 40_000, i + 1, "i2")}

    batches = list(SnapshotDataset(range(90), preprocess=element).iterate(shuffle=True, batch_size=4, pad=pad))
    for found in batches:
        expected = list(map(element, found["i"].tolist()))
        assert_same(found["fixed"], np.stack([row["fixed"] for row in expected]))
        width = max(len(row["ragged"]) for row in expected)
        rows = [np.pad(row["ragged"], (0, width - len(row["ragged"])), constant_values=pad) for row in expected]
        assert_same(found["ragged"], np.stack(rows))
    assert sorted(i for found in batches for i in found["i"]) == list(range(90))


@pytest.mark.parametrize("odd", ["", "a\0b"])
def test_many_short_rows_are_gathered_exactly(odd):
    def element(i):
        return {
            "i": i,
            "text": None if i % 11 == 0 else odd + "é☃x"[i % 3] * (i % 67),
            "x": np.arange(i % 9, dtype="u1"),
        }

    dataset = SnapshotDataset(range(3000), preprocess=element).materialize()
    for found in dataset.iterate(shuffle=True, batch_size=7, pad={"x": 9}):
        expected = list(map(element, found["i"].tolist()))
        assert found["text"] == [row["text"] for row in expected]
        assert [[n for n in row if n != 9] for row in found["x"].tolist()] == [row["x"].tolist() for row in expected]
    assert_same(sorted(dataset.iterate(shuffle=True), key=lambda row: row["i"]), list(map(element, range(3000))))


def test_elements_that_do_not_go_together_are_both_shown():
    with pytest.raises(UsageError, match=r"(?s)element 0: \{'a': 1\}.*element 2: \{'b': 3\}"):
        batch([{"a": 1}, {"a": 2}, {"b": 3}])


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [2, 2, 1] * 2), (True, [2, 2] * 2)])
def test_batches_do_not_span_epochs(drop_last, sizes):
    assert list(map(len, SnapshotDataset(range(5)).iterate(batch_size=2, epochs=2, drop_last=drop_last))) == sizes


def test_mixed_number_types_are_stacked_where_no_value_changes():
    assert_same(batch([np.float32(0.5), 0.1, 3]), np.array([0.5, 0.1, 3]))
    assert_same(batch([np.ones(1, "i4"), np.full(1, 2**40)]), np.array([[1], [2**40]]))
    assert_same(batch([np.array([1, 2]), np.array([])], pad=0), np.array([[1, 2], [0, 0]]))
    assert_same(batch([torch.tensor([]), torch.tensor([1, 2])], pad=0), torch.tensor([[0, 0], [1, 2]]))
    assert_same(batch([[np.int32(1), 2], [3]], pad=0), np.array([[1, 2], [3, 0]]))
    for inexact in ([np.array([2**60 + 1]), np.array([0.5])], [torch.tensor([2**24 + 1]), torch.tensor([0.5])]):
        assert_same(batch(inexact), inexact)
    with pytest.raises(UsageError, match="does not fit the int64"):
        batch([[1], [1, 2]], pad=2**70)


def test_a_batch_keeps_each_tensors_own_attributes(root):
    import torch
    from monai.data import MetaTensor

    def sound(rate):
        tensor = torch.zeros(2)
        tensor.rate = rate
        return tensor

    def element(i):
        return MetaTensor(torch.zeros(1, 2, 2), affine=torch.eye(3) * i), sound(i), sound(8)

    dataset = SnapshotDataset([1, 2], root, preprocess=element, allow_pickle=True)
    for _ in range(2):
        ((scans, differing, alike),) = dataset.iterate(batch_size=2)
        assert [float(scan.affine[0, 0]) for scan in scans] == [tensor.rate for tensor in differing] == [1, 2]
        assert (alike.shape, alike.rate) == ((2, 2), 8)


def test_rows_of_a_memory_map_are_stacked(root):
    np.save("rows.npy", table := np.arange(6).reshape(3, 2))
    dataset = SnapshotDataset(lambda: np.load("rows.npy", mmap_mode="r"), root)
    for _ in range(2):
        assert_same(list(dataset.iterate(batch_size=3)), [table])


def test_lists_are_padded_among_arrays_and_tensors():
    rows = [[1, 2], np.array([3], np.int32), []]
    assert_same(batch(rows, pad=-1), np.array([[1, 2], [3, -1], [-1, -1]]))
    assert_same(batch([*rows, torch.tensor([4])], pad=0), torch.tensor([[1, 2], [3, 0], [0, 0], [4, 0]]))
    for unchanged in ([[2**60 + 1], np.ones(2)], [["a"], np.ones(2)], [[True], torch.ones(2)]):
        assert_same(batch(unchanged, pad=0), unchanged)
