import pytest

from snapshot import SnapshotDataset, concat, mix
from snapshot.errors import SnapshotWarning

FRACTIONS = {"train": 0.7, "val": 0.3}


def rows(root, count, first=0):
    return SnapshotDataset([{"ids": [i], "user": 1} for i in range(first, first + count)], root, name=f"from-{first}")


@pytest.mark.parametrize(("count", "by"), [(1, None), (50, "user")])
def test_an_empty_side_is_named_whichever_side_is_used(root, count, by):
    sides = rows(root, count).split(FRACTIONS, by=by)
    with pytest.warns(SnapshotWarning, match="of 'from-0' leaves .* empty") as said:
        sizes = {name: len(side) for name, side in sides.items()}
    assert len(said) == 1 and repr(min(sizes, key=sizes.get)) in str(said[0].message)


def test_a_side_with_no_share_may_be_empty(root):
    assert len(rows(root, 5).split({"train": 1, "val": 0})["val"]) == 0


@pytest.mark.parametrize(
    "repeated",
    [
        lambda few, many: mix([few, many], [1, 1]),
        lambda few, many: mix([few, many], [1, 1]).select_columns("ids").filter(bool),
        lambda few, many: mix([few, many], [1, 1]).pack(1),
        lambda few, many: concat([many, many]),
    ],
)
def test_repeats_on_both_sides(root, repeated):
    with pytest.warns(SnapshotWarning, match="repeats.*Split each dataset first"):
        len(repeated(rows(root, 3), rows(root, 40, first=3)).split(FRACTIONS)["train"])


def test_repeats_that_stay_together_and_a_mix_without_any_give_no_warning(root):
    few, many = rows(root, 10), rows(root, 40, first=10)
    assert len(mix([few, many], [1, 4]).split(FRACTIONS)["train"]) == 35
    train, val = mix([few, many], [1, 1]).split(FRACTIONS, by="ids").values()
    assert {row["ids"][0] for row in train}.isdisjoint(row["ids"][0] for row in val)
