"""What two real processes get under each parallel plan."""

import json
from contextlib import chdir

import pytest

import snapshot
from tests.trainers.launch import torchrun

COUNT = 11
pytestmark = pytest.mark.xdist_group("plans")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each plan, what each rank wrote down."""
    with chdir(folder := tmp_path_factory.mktemp("plans")):
        assert torchrun("tests.trainers.plans").wait() == 0
    ranks = [json.loads((folder / f"plans.{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


def expected(root, **options):
    batches = snapshot.SnapshotDataset(range(COUNT), root).iterate(shuffle=True, batch_size=2, **options)
    return [batch.tolist() for batch in batches]


def flat(ranks):
    return [number for batches in ranks for batch in batches for number in batch]


def test_ranks_that_hold_one_model_get_the_same_batches(root, seen):
    whole = expected(root)
    assert seen["Lightning tp"] == seen["Fabric tp"] == [whole, whole]
    assert all(found == whole for name in ("Accelerate tp", "Accelerate cp") for rank in seen[name] for found in rank)
    assert seen["own mesh"] == [["refused", whole]] * 2


def test_data_parallel_ranks_get_their_shares(root, seen):
    shares = [expected(root, rank=rank, world_size=2) for rank in range(2)]
    assert seen["Lightning dp"] == seen["given ranks"] == shares
    assert seen["by parts"] == [True, True]


def test_given_ranks_are_not_divided_again(seen):
    for name in ("given ranks, split", "given ranks, dispatched"):
        assert set(flat(seen[name])) == set(range(COUNT)), name


def test_without_even_batches_each_element_comes_once(seen):
    assert sorted(flat(seen["uneven"])) == sorted(flat(seen["unequal"])) == list(range(COUNT))


def test_metrics_are_gathered_once_and_in_order(seen):
    found = {name: ranks[0] for name, ranks in seen.items() if name.startswith("gathered")}
    ordered = {name: sorted(numbers) if name.endswith("True") else numbers for name, numbers in found.items()}
    assert len(found) == 18 and ordered == {name: list(range(COUNT)) for name in found}


def test_every_trainer_resumes_and_gives_the_loaders_own_batches(seen):
    found = {name: ranks for name, ranks in seen.items() if name.startswith("resumes")}
    assert len(found) == 7 and found == {name: [[[], True]] * 2 for name in found}
    assert seen["stateful and dispatched"][0] == []  # Accelerate fills up the other's last batch as it likes.


def test_lightning_predicts_each_element_once(seen):
    assert [number for number, _ in flat(seen["predicted"])] == list(range(COUNT))
