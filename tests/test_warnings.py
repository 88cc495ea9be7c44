import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning


def test_a_warning_points_at_the_users_line_and_stays_on_one_line(root):
    dataset = SnapshotDataset(["1\n", "x\n"], root, preprocess=int, on_error="skip")
    with pytest.warns(SnapshotWarning, match=r"first item 1 \(x\)") as caught:
        assert list(dataset) == [1]
    assert [warning.filename for warning in caught] == [__file__]
