"""`pack` loses no field and no boundary, whichever element comes first."""

import numpy as np
import pytest
import torch

from snapshot import SnapshotDataset, concat
from snapshot.errors import SnapshotWarning, UsageError


@pytest.mark.parametrize("first", [{}, {"labels": None}, {"labels": []}])
@pytest.mark.parametrize("has_transform", [False, True])
def test_a_field_that_only_later_elements_have_is_not_dropped(root, first, has_transform):
    code = SnapshotDataset([{"ids": [1, 2], **first}], root, name="code")
    chat = SnapshotDataset([{"ids": [3, 4], "labels": [-100, 4]}], root, name="chat")
    both = concat([code, chat]).with_transform(dict) if has_transform else concat([code, chat])
    with pytest.raises(UsageError, match="element 1 has a sequence in 'labels'"):
        list(both.pack(4))
    assert list(both.pack(4, fields=["ids"])) == [{"ids": [1, 2, 3, 4], "position_ids": [0, 1, 0, 1]}]


def test_a_list_of_numpy_numbers_is_a_sequence(root):
    rows = SnapshotDataset([{"ids": [1, 2], "labels": [-100, np.int64(2)]}], root)
    assert list(rows.pack(4)) == [{"ids": [1, 2], "labels": [-100, 2], "position_ids": [0, 1]}]


def test_a_large_whole_number_is_not_rounded_to_a_float(root):
    with pytest.raises(UsageError, match="would change"):
        list(SnapshotDataset([[2**60 + 1, 0.5]], root).pack(4))


@pytest.mark.parametrize("whole", [False, True])
def test_packing_packs_keeps_their_boundaries(root, whole):
    rows = SnapshotDataset([{"ids": [i] * 2} for i in range(3)], root)
    packs = list(concat([rows.select([0]), rows.pack(4)]).pack(8, whole=whole))
    assert packs == [{"ids": [0, 0, 0, 0, 1, 1, 2, 2], "position_ids": [0, 1] * 4}]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_positions_are_the_same_on_every_way_of_reading(root, kind):
    lengths = np.random.default_rng(0).integers(1, 40, 300).tolist()
    parts = [
        SnapshotDataset([{"ids": kind(list(range(n)))} for n in lengths[side::2]], root, name=f"{side}")
        for side in (0, 1)
    ]
    packs = concat([part.pack(64, whole=True) for part in parts]).materialize()
    for pack in [*packs, *packs[::7], *packs.iterate(shuffle=True), *packs.iterate(shuffle="full")]:
        assert type(pack["position_ids"]) is type(pack["ids"]) and list(pack["position_ids"]) == list(pack["ids"])
    for batch in packs.iterate(shuffle=True, batch_size=16, pad=-1):
        assert (batch["position_ids"] == batch["ids"]).all()
    table = packs.to_arrow().read_all()
    assert table["position_ids"].to_pylist() == table["ids"].to_pylist() and len(table) == len(packs)


def test_a_returned_list_of_rows_is_explained(root):
    with pytest.raises(UsageError, match="yield each"):
        len(SnapshotDataset([1], root, preprocess=lambda i: [{"ids": [i]}]).pack(4))


def test_a_large_whole_number_in_a_later_element_is_not_rounded(root):
    with pytest.raises(UsageError, match="would change values"):
        list(SnapshotDataset([[0.5], [2**53 + 1]], root).pack(4))


@pytest.mark.parametrize("labels", [(1, 2), [None, 2], ["a", "b"]])
def test_a_sequence_that_cannot_be_packed_is_not_dropped_in_silence(root, labels):
    dataset = SnapshotDataset([{"ids": [1, 2], "labels": labels}], root)
    with pytest.warns(SnapshotWarning, match="leaves out the field 'labels'"):
        assert list(dataset.pack(4)) == list(dataset.pack(4, fields=["ids"]))


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
@pytest.mark.filterwarnings("ignore:.*changes")
def test_a_function_may_return_the_same_buffer_again(root, make):
    result = {"ids": make([0, 0]), "position_ids": make([0, 0])}

    def fill(i):
        result["ids"][0], result["ids"][1], result["position_ids"][1] = i, -i, i % 2
        return result

    view = SnapshotDataset(range(3), root).with_transform(fill)
    (packed,) = view.pack(6)
    assert list(packed["ids"]) == [0, 0, 1, -1, 2, -2] and list(packed["position_ids"]) == [0, 0, 0, 1, 0, 0]
    assert view.to_arrow().read_all()["ids"].to_pylist() == [[0, 0], [1, -1], [2, -2]]
