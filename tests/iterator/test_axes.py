"""`max_tokens` and `bucket_by` find a sequence along whichever axis it lies."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from snapshot import SnapshotDataset
from snapshot.integrations.torch import SnapshotLoader
from tests.frozen import pins

SIZES = np.random.default_rng(0).integers(100, 1000, 60).tolist()
LIMIT = 4000


@pytest.mark.parametrize("has_transform", [False, True])
@pytest.mark.parametrize("bucket_by", ["x", None])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.zeros((1, n)),
        lambda n: np.zeros((2, n)),
        lambda n: np.zeros((n, 8)),
        lambda n: torch.zeros(1, 3, n),
        lambda n: [[0] * n],
    ],
)
def test_the_batches_are_those_of_flat_sequences(root, make, bucket_by, has_transform):
    def batches(make, name):
        dataset = SnapshotDataset([{"n": n, "x": make(n)} for n in SIZES], root, name=name)
        view = dataset.with_transform(dict) if has_transform else dataset
        options = {"max_tokens": LIMIT, "bucket_by": bucket_by, "collate": lambda rows: [row["n"] for row in rows]}
        return list(view.iterate(shuffle=True, **options))

    assert batches(make, "shaped") == batches(np.zeros, "flat")


def test_a_tokenizers_tensors_of_one_length_count(root):
    dataset = SnapshotDataset([{"x": torch.zeros(1, 500)}] * 20, root)
    assert [len(batch["x"]) for batch in dataset.iterate(max_tokens=LIMIT, bucket_by="x")] == [8, 8, 4]


def test_a_second_long_field_counts_and_one_of_a_fixed_size_does_not(root):
    rows = [{"source": [1] * (1 + n % 7), "target": [2] * n, "vector": np.zeros(2 * LIMIT)} for n in SIZES]
    batches = list(SnapshotDataset(rows, root).iterate(max_tokens=LIMIT, bucket_by="source", pad=0))
    assert LIMIT * 0.9 < max(batch["target"].size for batch in batches) <= LIMIT
    assert sum(len(batch["target"]) for batch in batches) == len(rows)


def test_an_epoch_that_was_begun_by_the_first_axis_ends_by_it(root):
    frozen = json.loads((Path(pins.__file__).parent / "v3" / "first_axis.json").read_text())
    resumed, again, fresh = (pins.two_fields(root) for _ in range(3))
    resumed.load_state_dict(frozen["state of 0.2.0"])
    first = next(resumed)
    again.load_state_dict(resumed.state_dict())
    rest = list(resumed)
    assert [first, *rest][: len(frozen["rest of its epoch"])] == frozen["rest of its epoch"] and list(again) == rest
    second_epoch = rest[len(frozen["rest of its epoch"]) - 1 :]
    assert second_epoch == list(fresh)[-len(second_epoch) :] and sum(map(len, second_epoch)) == 30


def test_epochs_are_equally_long_when_another_field_is_the_longer(root):
    rows = [{"source": [1] * (1 + n % 3), "target": [2] * (n % 50)} for n in SIZES * 10]
    loader = SnapshotLoader(SnapshotDataset(rows, root), shuffle=True, max_tokens=150, bucket_by="source", pad=0)
    assert {len(list(loader)) for _ in range(6)} == {len(loader)}
