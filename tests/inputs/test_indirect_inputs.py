"""Inputs that the pipeline does not simply open: tested paths, a database's log, those of an unfinished upstream."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from itertools import islice
from os.path import exists
from pathlib import Path

import duckdb
import h5py
import pandas
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from snapshot.inputs.checking.inspector import Inspector
from tests.support import as_in_a_new_process, read, write

TESTS = [
    lambda path: exists(path),
    lambda path: os.path.isfile(path),
    lambda path: Path(path).exists(),
    lambda path: Path(path).is_file(),
]


def read_in_c(path):
    try:
        with h5py.File(path) as file:
            return int(file["n"][()])
    except FileNotFoundError:
        return None


def write_in_c(path, number):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["n"] = number


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("test", TESTS)
def test_a_tested_path_comes_and_goes(root, test, workers):
    os.mkdir("d")
    dataset = SnapshotDataset(
        ["a", "b"], root, preprocess=lambda n: test(os.sep.join("D".lower() + n)), workers=workers
    )
    assert list(dataset) == [False, False]
    write({"d/b": ""})
    assert dataset.explain().reasons == ("d/b is new",)
    assert list(dataset) == [False, True]
    write({"d/b": "its content was never asked for"})
    assert dataset.complete
    os.remove("d/b")
    assert list(dataset) == [False, False]


@pytest.mark.parametrize("make", [os.mkdir, lambda path: subprocess.run(["mkdir", path], check=True)])
def test_a_path_that_is_made_where_it_is_missing_is_no_input(root, make):
    def pipeline():
        if not exists("made"):
            make("made")
        yield 1
        Path("made", "log").write_text("done")

    dataset = SnapshotDataset(pipeline, root, trust=["subprocess"]).materialize()
    assert dataset.complete
    SnapshotDataset(pipeline, root, mode="write", trust=["subprocess"]).materialize()
    shutil.rmtree("made")
    assert dataset.complete


def test_the_wrapped_stat_behaves_as_the_real_one(root):
    def pipeline():
        holder = type("Holder", (), {"stat": os.stat})()
        shutil.copy2("link", "copy", follow_symlinks=False)
        yield holder.stat(path="a").st_size, os.readlink("copy")

    real = os.stat
    write({"a": "abc"})
    os.symlink("a", "link")
    assert list(SnapshotDataset(pipeline, root)) == [(3, "a")]
    assert os.stat is real


@pytest.mark.parametrize("inputs", ["d", "d/*.h5"])
def test_a_new_file_in_a_declared_folder(root, log, inputs):
    def work(path):
        log.add(path)
        return read_in_c(path[:-3] + "_mask.h5"), read_in_c(os.path.dirname(path) + "/all.hdf")

    def outcome():
        items = sorted(str(path) for path in Path("d").glob("?.h5"))
        return list(SnapshotDataset(items, root, preprocess=work, inputs=[inputs])), log.take()

    for name in "ab":
        write_in_c(f"d/{name}.h5", 0)
    outcome()
    write_in_c("d/b_mask.h5", 1)
    assert outcome() == ([(None, None), (1, None)], ["d/b.h5"])
    write_in_c("d/c.h5", 0)
    write_in_c("d/c_mask.h5", 2)
    assert outcome() == ([(None, None), (1, None), (2, None)], ["d/c.h5"])
    if inputs == "d":
        write_in_c("d/all.hdf", 3)
        assert outcome()[0] == [(None, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize("folder_exists", [False, True])
def test_a_file_that_is_fetched_and_then_read_in_c(root, folder_exists):
    def work(path):
        if not os.access(path, os.R_OK):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copy("origin/a.h5", path)
        return read_in_c(path)

    write_in_c("origin/a.h5", 1)
    if folder_exists:
        os.mkdir("d")
    dataset = SnapshotDataset(["d/a.h5"], root, preprocess=work).materialize()
    assert dataset.complete
    for number in (2, 3):
        write_in_c("d/a.h5", number)
        assert list(dataset) == [number]
        assert dataset.complete


@pytest.mark.parametrize("kind", ["sqlite, opened", "sqlite, declared", "duckdb"])
def test_a_commit_that_is_only_in_the_log(root, kind):
    def connect(path="labels.db"):
        return duckdb.connect(path) if kind == "duckdb" else sqlite3.connect(path, isolation_level=None)

    def labels():
        with closing(connect()) as connection:
            return connection.execute("select label from labels").fetchall()

    with closing(connect()) as writer:
        if kind != "duckdb":
            writer.execute("pragma journal_mode=wal")
        writer.execute("create table labels as select 'cat' as label")
    options = {"fingerprint": "v1", "inputs": ["labels.db"]} if kind == "sqlite, declared" else {}
    dataset = SnapshotDataset(labels, root, **options).materialize()
    with closing(connect()) as writer:
        writer.execute("select * from labels").fetchall()
        assert dataset.complete
        writer.execute("update labels set label = 'dog'")
        assert list(dataset) == [("dog",)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("is_warm", [False, True])
def test_an_upstream_that_is_not_read_to_its_end(root, workers, is_warm):
    write({f"d/{name}": name for name in "abc"})
    inner = SnapshotDataset(["d/a", "d/b", "d/c"], root, preprocess=read, workers=workers)
    if is_warm:
        inner.materialize()
    head = snapshot.cached(root)(lambda dataset: islice(dataset, 2))(inner).materialize()
    write({"d/a": "A"})
    assert as_in_a_new_process(head) == ["A", "b"]
    write({"d/b": "B"})
    assert as_in_a_new_process(head) == ["A", "B"]
    assert head.complete


def test_a_file_that_another_thread_adds_is_no_output(root):
    has_listed, has_added = threading.Event(), threading.Event()

    def pipeline():
        names = sorted(os.listdir("d"))
        has_listed.set()
        has_added.wait(20)
        return names

    write({"d/a": ""})
    adder = threading.Thread(target=lambda: (has_listed.wait(20), write({"d/b": ""}), has_added.set()))
    adder.start()
    dataset = SnapshotDataset(pipeline, root, ignore=[has_listed, has_added], trust=["native"])
    with pytest.warns(SnapshotWarning, match="d changed"):
        assert list(dataset) == ["a"]
    adder.join()
    assert list(dataset) == ["a", "b"]


def test_outputs_count_when_another_thread_goes_on_with_the_pass(root):
    def pipeline():
        yield os.listdir("d")
        Path("d/log").write_text("")

    os.mkdir("d")
    go = threading.Event()
    helper = threading.Thread(target=lambda: (go.wait(20), list(elements)))
    helper.start()
    dataset = SnapshotDataset(pipeline, root)
    next(elements := iter(dataset))
    go.set()
    helper.join()
    assert dataset.complete


@pytest.mark.parametrize("has_items", [False, True])
def test_an_optional_file_that_appears_costs_one_pass(root, has_items):
    def work(_):
        return read("words.txt") if exists("words.txt") else ""

    source, preprocess = ([0], work) if has_items else (lambda: [work(0)], None)
    dataset = SnapshotDataset(source, root, preprocess=preprocess).materialize()
    write({"words.txt": "new"})
    assert list(dataset) == ["new"]
    assert dataset.complete


def test_a_test_that_is_handed_to_a_library(root):
    def pipeline():
        return pandas.Series([os.sep.join("D".lower() + "a")]).apply(os.path.exists).tolist()

    dataset = SnapshotDataset(pipeline, root).materialize()
    write({"d/a": ""})
    assert list(dataset) == [True]


def test_a_log_lies_beside_the_file_that_a_link_points_to(root):
    def count():
        with closing(sqlite3.connect("link")) as connection:
            return connection.execute("select count(*) from rows").fetchone()

    with closing(sqlite3.connect("real")) as writer:
        writer.executescript("pragma journal_mode=wal; create table rows (n)")
    os.symlink("real", "link")
    dataset = SnapshotDataset(count, root).materialize()
    with closing(sqlite3.connect("real")) as writer:
        writer.executescript("insert into rows values (1)")
        assert list(dataset) == [1]


def test_nothing_in_a_temporary_folder_is_an_input(root):
    def pipeline():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run("mkdir -p a/b && echo 1 > a/b/c", shell=True, cwd=folder, check=True)
            yield [path.read_text() for path in Path(folder).glob("*/*/c") if path.is_file()]
            for statement in ("pragma journal_mode=wal; create table t (n)", "insert into t values (1)"):
                with closing(sqlite3.connect(f"{folder}/seen.db")) as connection:
                    connection.executescript(statement)

    assert SnapshotDataset(pipeline, root, trust=["subprocess"]).materialize().complete


def test_an_item_that_names_a_folder_and_a_file_in_it(root, log):
    def work(item):
        log.add(item["file"])
        return read_in_c(item["folder"] + os.sep + "V.H5".lower())

    write({"d/a.json": "", "d/b.json": ""})
    write_in_c("d/v.h5", 1)
    items = [{"folder": "d", "file": f"d/{name}.json"} for name in "ab"]
    dataset = SnapshotDataset(items, root, preprocess=work).materialize()
    write_in_c("d/v.h5", 2)
    assert list(dataset) == [2, 2]
    log.take()
    write({"d/b.json": "edited"})
    dataset.materialize()
    assert log.take() == ["d/b.json"]


def test_an_item_that_is_a_glob(root):
    write({"d/a.csv": "n\n1\n"})
    dataset = SnapshotDataset(["d/*.csv"], root, preprocess=lambda files: len(duckdb.read_csv(files))).materialize()
    write({"d/b.csv": "n\n2\n"})
    assert list(dataset) == [2]


def test_text_that_looks_like_a_deep_glob_starts_no_crawl(root, monkeypatch):
    os.makedirs("d/e")
    monkeypatch.setattr(Inspector, "matches", None)
    assert list(SnapshotDataset(["d/**/*.h", "/**/*.h", "d/*/*.h", "d/**"], root, preprocess=len)) == [8, 7, 7, 4]


def test_pictures_of_two_kinds_in_a_named_split_stay_apart(root, log):
    write({"train/a.png": "", "train/b.JPG": "", "train/run.log": ""})
    items = [{"split": "train", "file": f"train/{name}"} for name in ("a.png", "b.JPG")]
    dataset = SnapshotDataset(items, root, preprocess=lambda item: log.add(item["file"])).materialize()
    log.take()
    write({"train/b.JPG": "edited", "train/run.log": "more"})
    dataset.materialize()
    assert log.take() == ["train/b.JPG"]


def test_text_that_is_tested_as_if_it_were_a_path(root):
    texts = ["a\0b", "../\0", "word " * 10_000, "", "\udcff"]
    dataset = SnapshotDataset(lambda: [exists(text) or text[:9] in os.environ for text in texts], root).materialize()
    assert dataset.complete
    assert list(dataset) == [False] * 5
    assert sum(path.stat().st_size for path in root.rglob("manifest.data*")) < 10_000
