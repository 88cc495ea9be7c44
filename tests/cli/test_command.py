"""The command, as a subprocess."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow.parquet
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.cli import units
from tests.reliability.pipelines import SQUARES, arguments, squares
from tests.support import assert_same, flip, kill, result, shards, start, wait_for

HOSTILE = "\x1b[31m[bold]red\x9b\n"


def command(*words, status=0):
    done = subprocess.run(
        [Path(sys.executable).with_name("snapshot"), *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert all(line.isprintable() for line in (done.stdout + done.stderr).split("\n"))
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


def make(split="train", scale=1, root="cache", **options):
    def rows(split):
        return ({"n": i * scale, HOSTILE: HOSTILE + split, "v": np.zeros(3, "f4")} for i in range(4))

    return snapshot.cached(root, name="rows", **options)(rows)(split).materialize()


def test_looking():
    a, b = make().path, make(scale=2).path
    newest, _ = command("ls", "cache", "--json")
    assert (newest["name"], newest["state"], newest["elements"], newest["path"]) == ("rows", "complete", 4, b)
    assert "LAST USE" in command("ls", "cache")
    assert all(text in command("show", a) for text in ("float32[3]", "argument `split`", r"\x1b[31m[bold]"))
    assert command("head", "cache", "-n", 2, "--json")[1] == {"n": 2, HOSTILE: HOSTILE + "train", "v": [0, 0, 0]}
    assert command("head", a).count("\n") == 4
    assert "variable `scale`" in command("diff", a, b, status=1)
    no_elements = {"added": 0, "removed": 0, "changed": 0, "examples": []}
    assert command("diff", a, a, "--json") == {"changes": [], "same_elements": True, **no_elements}
    assert command("verify", "cache").count("ok ") == 2
    flip(shard := shards(a)[0])
    assert shard.name in command("verify", "cache", status=1)


def test_show_lists_files_first_and_once():
    Path("rows.jsonl").write_text('{"a": 1}\n')
    dataset = SnapshotDataset(snapshot.records("rows.jsonl"), "cache", preprocess=lambda row: os.path.exists("x"))
    assert "1 element," in repr(dataset.materialize())
    done = subprocess.run([sys.executable, "-m", "snapshot", "show", "cache", "--json"], capture_output=True)
    paths = [item["path"] for item in json.loads(done.stdout)["inputs"]]
    assert paths[:2] == ["rows.jsonl", "x"] and len(set(paths)) == len(paths)


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["nonsense"],
        ["ls", "absent"],
        ["show", "."],
        ["verify", "absent"],
        ["gc", ".", "--max-size", "lots"],
        ["rm", "."],
        ["ls", "no://x"],
    ],
)
def test_misuse_is_one_line(words):
    assert command(*words, status=2).count("\n") == 1


def test_sizes_and_durations():
    assert list(map(units.size, ["50GB", "50 GiB", "1.5k", "1,000 mb", "7"])) == [5 * 10**10, 50 << 30, 1500, 10**9, 7]
    assert list(map(units.duration, ["2w", "30 days", "1h30m", "5 Min", "0s"])) == [1209600, 2592000, 5400, 300, 0]
    for text in ("30", "1,5h", "-1d", "3 ms"):
        with pytest.raises(Exception, match="not a duration"):
            units.duration(text)


def paths():
    return {row["path"]: row["state"] for row in command("ls", "cache", "--json")}


def test_gc_limits():
    validation, old, new = make("validation").path, make().path, make(scale=2).path
    Path(old, "notes.txt").write_text("mine")
    before = sorted(Path().rglob("*"))
    assert [row["path"] for row in command("gc", "cache", "--keep-last", 1, "--dry-run", "--json")["removed"]] == [old]
    assert sorted(Path().rglob("*")) == before
    command("gc", "cache", "--keep-last", 1)
    assert (set(paths()), os.listdir(old)) == ({validation, new}, ["notes.txt"])
    other = make("test").path
    list(snapshot.load(validation))
    size = sum(row["size"] for row in command("ls", "cache", "--json"))
    command("gc", "cache", "--max-size", size - 1)
    assert set(paths()) == {validation, other}
    for path in Path(other).iterdir():
        os.utime(path, (time.time() - 86400 * 20,) * 2)
    command("gc", "cache", "--older-than", "2w")
    assert set(paths()) == {validation}
    command("rm", "cache", status=2)
    command("rm", validation)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["notes.txt"]


def test_shared_shards_and_resumable_work_stay(log):
    def dataset(items):
        return SnapshotDataset(items, "cache", name="n", preprocess=lambda i: log.add(i) or i, shard_size_bytes=1)

    first = dataset([1, 2, 3]).materialize().path
    second = dataset([1, 2, 4]).materialize().path
    list(islice(dataset([7, 8, 9]), 2))
    Path(second, "0123456789ab-00000.arrows.zst").write_text("orphan")
    command("rm", first)
    command("gc", "cache", "--keep-last", 1)
    assert (len(shards("cache")), sorted(paths().values())) == (5, ["complete", "unfinished"])
    log.take()
    assert (list(snapshot.load(second)), list(dataset([2, 3, 8])), log.take()) == ([1, 2, 4], [2, 3, 8], ["3"])
    command("gc", "cache", "--older-than", "0s")
    assert not os.listdir("cache")


def test_gc_racing_a_writer_and_a_reader(tmp_path, log):
    crashed = start(tmp_path, SQUARES, arguments(10_000, 0.001, how="bare", shard_size_bytes=100))
    wait_for(lambda: shards("cache"))
    assert "writing" in paths().values()
    command("rm", "cache", "--all", status=1)
    kill(crashed)
    command("gc", "cache")
    assert not shards("cache")
    for count in (30, 60, 90):
        make(scale=-count)  # For `gc` to remove from beside the one that is being read.
        kept = make(scale=count).path
        sweeps = [["cache", "--keep-last", 1]] + [["cache", "--name", "square", "--keep-last", 0]] * (count == 60)
        writer = start(tmp_path, SQUARES, arguments(count, 0.03, shard_size_bytes=100))
        while writer.poll() is None:
            with ThreadPoolExecutor(1) as pool:
                sweep = pool.submit(lambda: [command("gc", *words) for words in sweeps])  # noqa: B023
                while not sweep.done():
                    assert [row["n"] for row in snapshot.load(kept)] == [0, count, 2 * count, 3 * count]
                    time.sleep(0.002)
                sweep.result()
        assert result(writer) == squares(count)
        for path in (path for path, state in paths().items() if state != "unfinished" and "/rows/" not in path):
            assert list(snapshot.load(path)) in (squares(30), squares(60), squares(90))
    assert list(snapshot.load("cache", name="square")) == squares(90)


def test_export_and_import():
    path = make().path
    command("export", path, "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet")["n"].to_pylist() == [0, 1, 2, 3]
    command("export", path, "out.parquet", status=2)
    command("export", path, "tf", "--format", "tfdata")
    imported = snapshot.load(command("import", "tf", "back", "--json")["path"])
    assert_same(imported[3], {HOSTILE: (HOSTILE + "train").encode(), "n": np.int64(3), "v": np.zeros(3, "f4")})


def test_checkpoints():
    tensors = {"a": np.arange(3), "file": np.array([b"x\0", b""], object), "h": np.ones(2, ml_dtypes.bfloat16)}
    command(
        "checkpoint", "merge", *(snapshot.write_checkpoint(key, {key: value}) for key, value in tensors.items()), "m"
    )
    command("checkpoint", "convert", "m", "m.npz")
    assert np.load("m.npz")["a"].tolist() == [0, 1, 2]
    command("checkpoint", "convert", "m.npz", "back")
    assert_same(dict(snapshot.read_checkpoint("back")), tensors)
    assert "bfloat16" in command("checkpoint", "convert", "back", "v1", "--to", "v1", status=1)
    prefix = snapshot.Saver("run").save({"model": {"w": np.zeros((2, 3))}, "step": 4})
    command("checkpoint", "convert", prefix, "v1", "--to", "v1")
    assert command("show", "v1", "--json")["tree"] == {"model": {"w": "float64[2, 3]"}, "step": "4"}
    assert "Object tree" in command("show", "run")
    command("verify", "run")
    flip(Path(prefix + ".data-00000-of-00001"))
    assert not command("verify", "run", "--json", status=1)[0]["ok"]


def test_on_s3(s3):
    options = [word for name, value in s3.options.items() for word in ("--storage-option", f"{name}={value}")]
    for scale in (1, 2):
        path = make(scale=scale, root=s3.url, storage_options=s3.options).path
    command("gc", s3.url, "--keep-last", 1, *options)
    assert [row["path"] for row in command("verify", s3.url, "--json", *options)] == [path]
