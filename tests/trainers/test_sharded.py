"""Collective checkpoints, from real processes."""

import json
import random
from contextlib import chdir
from pathlib import Path

import pytest

import snapshot
from snapshot.errors import SnapshotWarning
from tests.support import REPOSITORY, STRESS, kill, result, run
from tests.trainers import exits, sharded
from tests.trainers.launch import by_hand, torchrun

pytestmark = pytest.mark.xdist_group("sharded")


def results(name, *arguments, processes=2):
    assert torchrun(sharded.__name__, name, *arguments, processes=processes).wait() == 0
    return [json.loads(Path(f"{name}.{rank}.json").read_text()) for rank in range(processes)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sharded")


@pytest.fixture(scope="module")
def seen(folder, minio):
    import s3fs

    s3fs.S3FileSystem(**minio).mkdir("collective")
    with chdir(folder):
        ranks = results("everything", "s3://collective/run", json.dumps(minio))
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


def test_each_plan_restores_under_each_on_a_disk_and_on_s3(seen):
    assert seen["plans"] == [{plan: [True] * 3 for plan in ("fsdp", "tp", "ddp")}] * 2


def test_what_is_equal_is_written_once_and_what_differs_is_kept(seen, folder):
    assert seen["own"] == [[[rank] * 2, [3, 3], [rank] * 2, True, True] for rank in range(2)]
    with pytest.warns(SnapshotWarning) as said:
        assert snapshot.Saver(folder / "own").restore()["own"].tolist() == [0, 0]
    assert "'only on 1'" in str(said[0].message) and "different values in 2 tensors" in str(said[1].message)


def test_a_failure_on_one_rank_is_raised_on_all(seen):
    first, second = seen["failures"]
    assert "Rank 1 failed with ZeroDivisionError" in first["raises"] and second["raises"].startswith("ZeroDivision")
    for rank in (first, second):
        assert "same step" in rank["steps"] and "the same folder" in rank["apart"]
        assert all(
            "DTensor" in rank[name] and "collective=True" in rank[name] for name in ("save alone", "restore alone")
        )
        assert rank["damaged"].startswith("CorruptError") and rank["untouched"] and rank["listed"] == 1
        assert "the target has none there" in rank["no template"]


def test_a_rank_that_dies_in_a_save_is_noticed_at_once():
    first, second = by_hand(sharded.__name__, "abandoned")
    error, total = result(first)
    second.communicate()
    assert "Another rank has ended" in error and total == 9


def test_an_exit_or_a_fork_after_a_save_meets_no_thread_of_gloo():
    ranks = by_hand(exits.__name__, "in_order")
    assert [result(rank) for rank in ranks] == [{"had threads": True, "child": 0, "threads left": 0}] * 2


def test_an_interrupted_rank_ends_without_waiting_for_the_other():
    first, second = by_hand(exits.__name__, "interrupted")
    try:
        first.communicate(timeout=90)
        assert first.returncode == 3
    finally:
        kill(second)


def test_the_first_ranks_generators_are_not_given_to_all(seen):
    first, second = seen["first"]
    assert first["shared"] == second["shared"] and (first["warnings"], second["warnings"]) == (0, 3)
    assert len({*first["own"], *second["own"], first["python"], second["python"]}) == 6


def test_a_run_that_is_killed_resumes_with_the_same_losses(seen):
    for seed in range(12 if STRESS else 1):
        moments = random.Random(seed)
        for victim, moment in ((0, moments.randrange(14, 40)), (1, moments.randrange(2, 8))):
            assert torchrun(sharded.__name__, "train", f"run{seed}", victim, moment).wait() != 0
        assert results("train", f"run{seed}") == seen["whole"]


def test_it_restores_on_three_ranks_and_in_a_plain_process(seen, folder):
    expected, ranks = seen["whole"][0]["numbers"], results("on_other_ranks", folder / "whole", processes=3)
    assert [rank["numbers"] for rank in ranks] == [expected] * 3 and len({rank["draw"] for rank in ranks}) == 3
    state = snapshot.Saver(folder / "whole").restore(sharded.training(None, seed=4))
    assert sharded.numbers(state) == expected and len(state["losses"]) == sharded.STEPS


def test_tensorflow_reads_the_merged_files(tmp_path, seen, folder):
    code = """
        import sys, tensorflow as tf
        reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(sys.argv[1]))
        tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
        print(tensors["model/0..weight/.ATTRIBUTES/VARIABLE_VALUE"].tolist())
    """
    assert run(tmp_path, code, folder / "whole") == seen["whole"][0]["numbers"][0]


def test_a_frozen_checkpoint_of_two_ranks_opens():
    """Each rank had a slice, and an array, full of its number."""
    with pytest.warns(SnapshotWarning, match="different values"):
        found = snapshot.Saver(REPOSITORY / "tests/frozen/v3/collective").restore()
    assert found["sliced"].tolist() == [0, 0, 1, 1] and found["own"].tolist() == [0, 0]
    assert found["tagged"].rate == 8 and found["weak"].weak_type and float(found["weak"]) == 2
