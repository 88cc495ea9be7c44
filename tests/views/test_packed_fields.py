"""`pack` loses no field and no boundary, whichever element comes first."""

import numpy as np
import pytest
import torch

from snapshot import SnapshotDataset, concat
from snapshot.errors import SnapshotWarning, UsageError
from tests.support import assert_same


@pytest.mark.parametrize("first", [{}, {"labels": None}, {"labels": []}])
@pytest.mark.parametrize("has_transform", [False, True])
def test_a_field_that_only_later_elements_have_is_not_dropped(root, first, has_transform):
    code = SnapshotDataset([{"ids": [1, 2], **first}], root, name="code")
    chat = SnapshotDataset([{"ids": [3, 4], "labels": [-100, 4]}], root, name="chat")
    both = concat([code, chat]).with_transform(dict) if has_transform else concat([code, chat])
    with pytest.raises(UsageError, match="element 1 has a sequence in 'labels'"):
        list(both.pack(4))
    assert list(both.pack(4, fields=["ids"])) == [{"ids": [1, 2, 3, 4], "position_ids": [0, 1, 0, 1]}]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    "sequences",
    [
        [[-100, np.int64(2)]],
        [[2**60 + 1, 0.5]],
        [[0.5], [2**53 + 1], [2**70]],
        [[True], [], [1, 0]],
        [[], [1], [2**40]],
        [[np.float32(0.5)], [1.5]],
    ],
)
def test_the_items_of_lists_keep_their_types(root, sequences, whole):
    (pack,) = SnapshotDataset([{"x": items} for items in sequences], root).pack(9, whole=whole)
    assert_same(pack["x"], [item for items in sequences for item in items])


@pytest.mark.parametrize(
    "sequences",
    [[[1], np.uint8([2])], [np.uint8([1]), [2]], [np.int32([1]), np.int64([2])], [np.int64([1]), torch.tensor([2])]],
)
def test_sequences_that_one_pack_cannot_hold_are_refused(root, sequences):
    with pytest.raises(UsageError, match=r"would change the type.*Give them one type"):
        list(SnapshotDataset(sequences, root).pack(9))


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
@pytest.mark.parametrize("fields", [None, ["input_ids"]])
def test_a_mask_is_left_out_and_so_is_the_padding_that_it_marks(root, kind, fields):
    pairs = [([3, 4], [1, 1]), ([5, 0, 0], [1, 0, 0]), ([0], [0]), ([0, 6, 7], [0, 1, 1])]
    rows = SnapshotDataset([{"input_ids": kind(ids), "attention_mask": kind(mask)} for ids, mask in pairs], root)
    (pack,) = rows.pack(9, fields=fields)
    assert {name: list(items) for name, items in pack.items()} == {
        "input_ids": [3, 4, 5, 6, 7],
        "position_ids": [0, 1, 0, 0, 1],
    }
    (named,) = rows.pack(9, fields=["input_ids", "attention_mask"])
    assert list(named["attention_mask"]) == [bit for _, mask in pairs for bit in mask]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("kind", [list, np.array])
def test_an_append_stores_only_the_new_packs(root, whole, kind):
    rng = np.random.default_rng(0)
    rows = [{"ids": kind(rng.integers(50_000, size=length).tolist())} for length in rng.integers(1, 32, 20_200)]

    def packs(count, place):
        return SnapshotDataset(rows[:count], place, fingerprint="1").pack(32, whole=whole).materialize()

    def stored_bytes():
        return sum(path.stat().st_size for path in root.glob("*.pack-view-*/**/*.arrows*"))

    packs(20_000, root)
    before = stored_bytes()
    grown = packs(20_200, root)
    assert 0 < stored_bytes() - before < before / 4
    assert_same(grown[:], packs(20_200, "afresh")[:])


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


def test_packs_keep_the_byte_order(root):
    rows = SnapshotDataset([np.arange(3, dtype=">i4")] * 2, root).with_transform(np.copy)
    assert_same(list(rows.pack(6)), [np.array([0, 1, 2, 0, 1, 2], ">i4")])
