"""A `preprocess` whose results take their length from their batch."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning

LENGTHS = [1, 5, 2, 3, 9, 1, 4, 2, 7, 1, 1, 1]


def as_tensors(lengths):
    return pad_sequence([torch.ones(length, 3) for length in lengths], batch_first=True)


def as_tuples(lengths):
    return [(length, np.pad(np.ones(length), (max(lengths) - length, 0))) for length in lengths]


@dataclass
class Row:
    inputs: dict


def as_nested(lengths):
    return [Row({"pair": [row, row]}) for row in as_columns(lengths)["mask"]]


def as_noise(lengths):
    return [np.random.default_rng(length).random(max(lengths)) for length in lengths]


def as_columns(lengths):
    return {"length": lengths, "mask": [[True] * length + [False] * (max(lengths) - length) for length in lengths]}


@pytest.mark.parametrize(
    ("padded", "what"),
    [
        (as_tensors, "its results"),
        (as_noise, "its results"),
        (as_nested, "the field 0"),
        (as_tuples, "the field 1"),
        (as_columns, "the field 'mask'"),
    ],
)
def test_padding_to_the_longest_is_reported(root, padded, what):
    dataset = SnapshotDataset(LENGTHS, root, preprocess=padded, preprocess_batch=4)
    with pytest.warns(SnapshotWarning, match=rf"pads {what} to the longest .* at \S*test_padding.py:\d+.*fixed length"):
        dataset.materialize()
    assert len(dataset) == len(LENGTHS) and len(dataset.explain().blind_spots) == 1
    trusted = SnapshotDataset(LENGTHS, root, preprocess=padded, preprocess_batch=4, trust=["state"])
    assert trusted.complete and not trusted.explain().blind_spots


@pytest.mark.parametrize(
    "result",
    [
        lambda i: np.zeros(i // 4 + 2),
        lambda i: np.full((i // 4 + 2, 2), i),
        lambda i: list(range(i, i + i // 4 + 2)),
        lambda i: [np.zeros(2)] * (i // 4 + 2),
        lambda i: np.zeros((i // 4, 0)),
        lambda i: np.array(["a"] * (i // 4 + 2)),
        lambda i: [1] * i + [0] * (20 - i),
        lambda i: {"a": [0, 0, i]} if i % 3 else None,
    ],
)
def test_sorted_data_is_no_padding(root, result):
    dataset = SnapshotDataset(range(8), root, preprocess=lambda items: list(map(result, items)), preprocess_batch=4)
    assert len(dataset.materialize()) == 8 and not dataset.explain().blind_spots


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_tensor_without_a_shape_is_passed_over(root):
    def nested(lengths):
        return [torch.nested.nested_tensor([torch.zeros(length), torch.zeros(2)]) for length in lengths]

    dataset = SnapshotDataset(LENGTHS, root, preprocess=nested, preprocess_batch=4, allow_pickle=True)
    assert [len(element[0]) for element in dataset] == LENGTHS


@pytest.mark.filterwarnings("ignore:.*to the longest")
def test_padded_results_are_not_reused_in_other_batches(root):
    SnapshotDataset(LENGTHS, root, preprocess=as_columns, preprocess_batch=4).materialize()
    edited = [2, *LENGTHS[:4], *LENGTHS[5:]]
    fresh = SnapshotDataset(edited, root, preprocess=as_columns, preprocess_batch=4, mode="passthrough")
    assert list(SnapshotDataset(edited, root, preprocess=as_columns, preprocess_batch=4)) == list(fresh)
