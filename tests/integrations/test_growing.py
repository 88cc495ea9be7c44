"""A loader whose data grows."""

from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from snapshot import SnapshotDataset
from snapshot.errors import StateError
from snapshot.integrations.torch import SnapshotLoader


def words():
    yield from Path("words.txt").read_text().split()


@pytest.fixture
def dataset(root):
    Path("words.txt").write_text("a b c d")
    return SnapshotDataset(words, root)


def test_the_length_is_that_of_the_next_epoch(dataset):
    loader = SnapshotLoader(dataset, batch_size=1)
    assert len(loader) == len(list(loader)) == 4
    Path("words.txt").write_text("a b c d e f")
    assert len(loader) == len(list(loader)) == 6


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rebuilt_loader_does_not_finish_an_epoch_on_other_data(dataset, shuffle):
    first, resumed = (SnapshotLoader(dataset, batch_size=2, shuffle=shuffle) for _ in "12")
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    Path("words.txt").write_text("z a b c d e")
    dataset.materialize()
    with pytest.raises(StateError):
        list(DataLoader(dataset, batch_sampler=resumed.batch_sampler, collate_fn=resumed.collate_fn))
