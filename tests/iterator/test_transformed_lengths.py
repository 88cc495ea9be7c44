"""Batches by length, where the function of `with_transform` decides the lengths."""

import threading
from pathlib import Path

import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning, StateError, UsageError
from snapshot.integrations.torch import SnapshotLoader


@pytest.fixture
def rows(root):
    return SnapshotDataset(range(12), root, preprocess=lambda i: {"i": i, "ids": [1] * (1 + i % 4)})


def test_a_state_is_refused_only_if_the_lengths_have_changed(rows):
    def batches(function):
        return rows.with_transform(function).iterate(max_tokens=8, shuffle=True, collate=lambda b: [r["i"] for r in b])

    next(first := batches(lambda row: row))
    state = first.state_dict()
    (same := batches(lambda row: {**row, "more": 1})).load_state_dict(state)
    assert list(same) == list(first)
    with pytest.raises(StateError, match="other lengths"):
        batches(lambda row: {**row, "ids": row["ids"][:2]}).load_state_dict(state)


def test_a_loader_measures_again_when_what_the_function_reads_has_changed(rows):
    view = rows.with_transform(lambda row: row["ids"] * int(Path("times").read_text()))
    loader = SnapshotLoader(view, max_tokens=12, pad=0)
    for times in "13":
        Path("times").write_text(times)
        assert max(batch.numel() for batch in loader) == 12


def test_an_element_whose_function_raises_can_be_skipped(rows):
    view = rows.with_transform(lambda row: {**row, "share": 1 / row["i"]})
    with pytest.warns(SnapshotWarning, match="Element 0 is left out"):
        batches = list(view.iterate(batch_size=5, bucket_by="ids", on_error="skip"))
    assert sorted(i for batch in batches for i in batch["i"]) == list(range(1, 12))
    with pytest.raises(ZeroDivisionError):
        list(view.iterate(batch_size=5, bucket_by="ids"))


@pytest.mark.filterwarnings("ignore:Element .* is left out")
@pytest.mark.parametrize("options", [{"batch_size": 8}, {"max_tokens": 400}])
def test_elements_that_are_skipped_cost_no_rank_a_step(root, options):
    source = SnapshotDataset([{"i": i, "ids": [0] * (20 + i % 30)} for i in range(2000)], root)
    view = source.with_transform(lambda row: {**row, "share": 1 / (row["i"] % 50)})
    options = {"shuffle": True, "bucket_by": "ids", "pad": 0, "on_error": "skip", "world_size": 4, **options}
    ranks = [list(view.iterate(rank=rank, **options)) for rank in range(4)]
    assert len(set(map(len, ranks))) == 1
    assert sorted(i for own in ranks for batch in own for i in batch["i"]) == [i for i in range(2000) if i % 50]


def test_a_wrong_field_name_is_not_skipped(rows):
    for options in ({}, {"max_tokens": 99}):
        with pytest.raises(UsageError, match="names the field 'typo'"):
            list(rows.with_transform(dict).select_columns("typo").iterate(on_error="skip", **options))


@pytest.mark.parametrize("way", ["iterate", "loader", "rebuilt"])
def test_a_batch_that_a_function_has_made_too_large_is_reported(rows, way):
    from torch.utils.data import DataLoader

    is_measured = threading.Event()
    view = rows.with_transform(lambda row: row["ids"] * (3 if is_measured.is_set() else 1))
    batches = view.iterate(max_tokens=8, pad=0) if way == "iterate" else SnapshotLoader(view, max_tokens=8, pad=0)
    if way == "rebuilt":
        batches = DataLoader(view, batch_sampler=batches.batch_sampler, collate_fn=batches.collate_fn)
    batches = iter(batches)
    next(batches)
    is_measured.set()
    with pytest.warns(SnapshotWarning, match="passes max_tokens=8.*transform=") as caught:
        list(batches)
    assert sum("max_tokens" in str(warning.message) for warning in caught) == 1
