"""`gc` beside kills and damage, in this process."""

import json
import os
import shutil
import warnings

import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.cli.main import main
from tests.checkpoint.killing import killed_at_each_step
from tests.support import shards


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return run


def numbers(scale=1, **options):
    return SnapshotDataset(lambda: (i * scale for i in range(3)), "cache", name="n", **options)


@pytest.mark.parametrize("start", ["plain", "preprocess", "reused", "crashed"])
def test_a_killed_gc_leaves_no_damage(command, start):
    def dataset(items=(1, 2)):
        return SnapshotDataset(items, "cache", name="n", preprocess=None if start in ("plain", "crashed") else abs)

    if start == "reused":
        dataset((1, 2, 3)).materialize()
    *_, key, run = (path := dataset().materialize().path).split("/")
    if start == "crashed":
        os.remove(f"{path}/manifest.index")
        os.makedirs(f"cache/n/_work/{key}", exist_ok=True)
        with open(f"cache/n/_work/{key}/{run}.lease", "w") as lease:
            lease.write("locked")
    shutil.copytree("cache", "before")

    def prepare():
        shutil.rmtree("cache")
        shutil.copytree("before", "cache")

    for _ in killed_at_each_step(prepare, lambda: main(["gc", "cache", "--older-than", "0s"])):
        assert "damaged" not in [row["state"] for row in command("ls", "cache")]
        with warnings.catch_warnings(action="error"):
            assert list(dataset()) == [1, 2]
        command("gc", "cache", "--older-than", "0s")
        assert not [files for _, _, files in os.walk("cache") if files]


def test_a_lost_index_is_damage_and_no_orphan(command):
    os.rename(index := f"{numbers().materialize().path}/manifest.index", "index")
    assert [row["state"] for row in command("ls", "cache")] == ["damaged"]
    assert "manifest.index is missing" in command("verify", "cache", status=1)[0]["problems"][0]
    command("gc", "cache")
    os.rename("index", index)
    assert list(snapshot.load("cache")) == [0, 1, 2]


def test_a_damaged_version_does_not_evict_a_whole_one(command):
    oldest, whole, damaged = (numbers(scale).materialize().path for scale in (1, 2, 3))
    os.remove(shards(damaged)[0])
    assert [row["path"] for row in command("gc", "cache", "--keep-last", 1)["removed"]] == [oldest]
    assert list(snapshot.load(whole)) == [0, 2, 4]


def test_max_size_counts_only_what_is_below_the_path(command):
    key, _ = (os.path.dirname(numbers(scale).materialize().path) for scale in (1, 2))
    assert command("gc", key, "--max-size", command("ls", key)[0]["size"] + 10)["removed"] == []


def test_odd_requests_give_no_traceback(command):
    numbers().materialize()
    assert command("head", "cache", "-n", 10**30) == [0, 1, 2]
    assert command("gc", "cache", "--max-size", "9" * 400)["removed"] == []
    path = SnapshotDataset([1 << 20_000], "huge").materialize().path
    assert command("head", path, status=1).count("\n") == 1
