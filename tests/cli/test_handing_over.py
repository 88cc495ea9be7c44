"""`copy`, `pin`, and the commands that show what a colleague has got."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.cli import units
from snapshot.cli.main import main
from snapshot.errors import CorruptError, UsageError
from snapshot.integrations.torch import SnapshotLoader
from tests.frozen import contents
from tests.support import REPOSITORY, Log, assert_same, flip, shards

CALLS = Log("calls.log")


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in words else output.out + output.err

    return run


def square(number):
    CALLS.add(number)
    return {"n": number, "square": [number * number] * 100}


def squares(count, root="cache", **options):
    return SnapshotDataset(range(count), root, preprocess=square, **options)


def appended():
    """Its shards lie in two folders."""
    squares(200).materialize()
    return squares(201).materialize()


def test_a_copy_stands_alone_replays_and_is_built_upon(command):
    original = appended()
    expected, path = list(original), command("copy", original.path, "theirs", "--json")["path"]
    shutil.rmtree("cache")
    CALLS.take()
    command("gc", "theirs")
    assert list(snapshot.load(shutil.copytree(path, "alone"))) == list(squares(201, "theirs")) == expected
    assert len(squares(202, "theirs").materialize()) == 202 and CALLS.take() == ["201"]
    command("copy", "alone", "third", "--as", "square")
    assert squares(201, "third").complete
    assert "already" in command("copy", path, "theirs", status=2)


def test_a_copy_goes_on_where_it_stopped_and_names_a_damaged_original(command):
    path = appended().path
    first = command("copy", path, "theirs", "--json")
    Path(first["path"], "manifest.index").unlink()
    small, _ = sorted(shards(Path("theirs")), key=lambda shard: shard.stat().st_size)
    flip(small)
    assert command("copy", path, "theirs", "--json")["transferred"] == small.stat().st_size < first["transferred"]
    command("verify", "theirs")
    flip(*shards(Path(path)))
    assert path in command("copy", path, "other", status=1) and not list(Path("other").rglob("manifest.index"))


def test_a_copy_to_a_bucket_and_back(command, s3):
    options = [
        f"--storage-option={name}={json.dumps(v) if isinstance(v, dict) else v}" for name, v in s3.options.items()
    ]
    command("copy", appended().path, s3.url, *options)
    assert squares(201, s3.url, storage_options=s3.options).complete
    command("copy", s3.url, "back", *options)
    assert list(snapshot.load("back")) == list(squares(201))


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_copy_of_an_old_snapshot(command, release):
    command("copy", shutil.copytree(REPOSITORY / "tests/frozen" / release / "cache", "old"), "new", "--name", "mixed")
    assert_same(list(snapshot.load("new")), list(map(contents.element, range(30))))
    assert contents.dataset(Path("new")).complete


def test_a_partial_copy_by_hand_names_the_command():
    path = Path(appended().path)
    with pytest.raises(CorruptError, match=r"lacks 1 of its shards.*snapshot copy"):
        snapshot.load(shutil.copytree(path, "alone"))
    with pytest.raises(CorruptError, match=r"is missing.*snapshot copy"):
        list(snapshot.load(shutil.copytree(path, Path("theirs", *path.parts[-3:]))))


@pytest.mark.parametrize("reader", [lambda ds: ds.iterate(), lambda ds: SnapshotLoader(ds.filter(bool))])
def test_a_checkpoint_names_its_data_and_a_pin_keeps_that(command, reader):
    old = squares(200).materialize()
    next(iter(batches := reader(old)))
    snapshot.Saver("run").save({"data": batches})
    path = old.path
    (listed,) = (row for row in command("ls", "cache", "--json") if row["name"] == "square")
    (data,) = command("show", "run", "--json")["data"]
    assert data == {"entry": "data"} | {name: listed[name] for name in ("name", "key", "version", "elements", "path")}
    assert path in command("show", "run") and command("pin", "run", "--json") == {"pinned": [path]}
    squares(201).materialize()
    assert "pinned" in command("ls", "cache") and "snapshot unpin" in command("rm", "cache/square", status=2)
    command("gc", "cache", "--keep-last", "0", "--older-than", "0s", "--max-size", "0")
    snapshot.Saver("run").restore({"data": reader(snapshot.load(path))})
    assert len(list(snapshot.load(path))) == 200
    command("unpin", path)
    command("gc", "cache", "--keep-last", "0")
    assert not Path(path).exists()


def test_the_total_counts_each_file_once_and_the_local_copy(command, monkeypatch):
    monkeypatch.setenv("SNAPSHOT_LOCAL_CACHE", "local")
    appended()
    stored = sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file())
    assert command("ls", "cache").endswith(f"Total on disk: {units.show_size(stored)}\n")
    SnapshotDataset(range(70), "other", preprocess=lambda i: bytes(1 << 20)).materialize()[0]
    copied = command("local-cache", "--json")["bytes"]
    assert copied and f"Total on disk: {units.show_size(stored + copied)}." in command("ls", "cache")


@pytest.mark.parametrize(
    ("after", "counts", "shown"),
    [
        ("abcdefX", (1, 0, 0), "added 6: {'v': 'X'}"),
        ("bcdef", (0, 1, 0), "removed 0: {'v': 'a'}"),
        ("XabYdf", (1, 1, 1), "changed 3['v']: was 'c', now 'Y'"),
        ("abccdef", (1, 0, 0), "added 3"),
        ("fedcba", (0, 0, 0), "another order"),
    ],
)
def test_diff_counts_elements(command, after, counts, shown):
    paths = [SnapshotDataset([{"v": v} for v in text], "cache").materialize().path for text in ("abcdef", after)]
    found = command("diff", *paths, "--json", status=1)
    assert (found["added"], found["removed"], found["changed"]) == counts
    assert shown in command("diff", *paths, status=1)


def test_head_takes_indexes_and_columns(command):
    squares(9).materialize()
    assert command("head", "cache", "-i", "3,1", "-1", "-c", "n", "--json") == [{"n": 3}, {"n": 1}, {"n": 8}]
    assert "no element 9" in command("head", "cache", "--index", "9", status=2)
    assert "'square'" in command("head", "cache", "--columns", "sq", status=2)


def test_export_to_json_lines(command):
    rows = [{"n": 2**70, "text": "é\ud800\n", "x": np.float32([1.5]), "day": datetime.date(2024, 1, 2)}]
    command("export", SnapshotDataset(rows, "cache").materialize().path, "out.JSONL")
    assert list(snapshot.records("out.JSONL")) == [rows[0] | {"x": [1.5], "day": "2024-01-02"}]
    assert ".csv cannot be written" in command("export", "cache", "out.csv", status=2)
    with_bytes = SnapshotDataset([1, b"x"], "other").materialize().path
    assert "Element 1" in command("export", with_bytes, "bytes.jsonl", status=2)
    with_like_keys = SnapshotDataset([{"x": {1: "a", "1": "b"}}], "other").materialize().path
    assert "are both '1'" in command("export", with_like_keys, "keys.jsonl", status=2)
    assert sorted(path.name for path in Path().glob("*.*")) == ["out.JSONL"]


def test_load_lists_the_datasets_of_one_name():
    paths = [SnapshotDataset([number], "cache", name="numbers").materialize().path for number in (1, 2)]
    with pytest.raises(UsageError, match="holds 2 datasets") as caught:
        snapshot.load("cache", name="numbers")
    assert "name=" not in str(caught.value) and all(path in str(caught.value) for path in paths)
