import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from snapshot.integrations.torch import SnapshotLoader


def test_going_back_from_a_loaded_position_warns(root):
    first, resumed = (SnapshotLoader(SnapshotDataset(range(4), root)) for _ in "12")
    list(first)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    with pytest.warns(SnapshotWarning, match="within epoch 1"):
        resumed.set_epoch(0)
    assert list(resumed) == [0, 1, 2, 3]
