import gc
import linecache
import logging
import os
import pkgutil
import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import fsspec
import pyarrow.csv
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import NotFoundError, SnapshotWarning
from snapshot.inputs.checking import stamps
from snapshot.inputs.files import named


def hidden(name):
    """Reads a file whose name is in no value."""
    return Path(name + chr(46) + "txt").read_text()


def test_a_file_edited_during_the_pass_is_not_trusted(root):
    Path("a.txt").write_text("old")
    dataset = SnapshotDataset(lambda: (hidden("a") for _ in range(2)), root)
    with pytest.warns(SnapshotWarning, match="a.txt changed while"):
        for _ in dataset:
            Path("a.txt").write_text("new")
    assert not dataset.complete
    assert list(dataset) == ["new", "new"]


def test_a_touched_file_is_read_once(root, monkeypatch):
    Path("a.txt").write_text("a")
    dataset = SnapshotDataset(lambda: [hidden("a")], root).materialize()
    os.utime("a.txt", (1, 1))
    monkeypatch.setattr(stamps, "_TICK_NS", 0)
    assert dataset.complete
    monkeypatch.setattr(stamps, "content", None)
    assert dataset.complete


def test_outputs_scratch_and_the_root_inside_a_named_folder_are_left_out(tmp_path):
    def pipeline(folder):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "t").write_text("t")
            yield Path(scratch, "t").read_text()
        with open(folder / "progress.log", "a") as log:
            log.write("more")
        yield sorted(name for name in os.listdir(folder) if name.endswith(".txt"))

    for root in (tmp_path / "deep" / "cache", tmp_path):
        dataset = snapshot.cached(root)(pipeline)(tmp_path).materialize()
        SnapshotDataset([1], root).materialize()
        (tmp_path / "progress.log").write_text("edited")
        assert dataset.complete, dataset.explain()
        (tmp_path / "new.txt").write_text("")
        assert not dataset.complete
        (tmp_path / "new.txt").unlink()


@pytest.mark.parametrize(
    "read",
    [lambda: pyarrow.csv.read_csv(Path("data") / "part-0.csv"), lambda n=0: pyarrow.csv.read_csv(f"data/part-{n}.csv"),
     lambda: pyarrow.csv.read_csv("data/part-{}.csv".format(0))],  # noqa: UP032
)  # fmt: skip
def test_paths_built_from_literals_cover_readers_in_c(root, read):
    os.mkdir("data")
    Path("data/part-0.csv").write_text("n\n1\n")
    dataset = SnapshotDataset(lambda: read().to_pylist(), root).materialize()
    Path("data/part-0.csv").write_text("n\n2\n")
    assert list(dataset) == [{"n": 2}]


def test_a_huge_folder_is_not_crawled(root, monkeypatch, without_extension):
    monkeypatch.setattr(named, "MAX_ENTRIES", 3)
    os.mkdir("many")
    for i in range(5):
        Path("many", str(i)).write_text("")
    for folder in ("/", "many"):
        with pytest.warns(SnapshotWarning, match="inputs="):
            snapshot.cached(root)(lambda folder: [1])(folder).materialize()
    declared = SnapshotDataset(lambda: [1], root, inputs=["many"]).materialize()
    Path("many/4").write_text("edited")
    assert not declared.complete
    with pytest.raises(NotFoundError, match="typo"):
        list(SnapshotDataset([1], root, inputs=["typo"]))


def test_a_named_url_is_watched(root):
    fs = fsspec.filesystem("memory")
    fs.pipe("/watched/a", b"1")
    dataset = snapshot.cached(root)(lambda url: [fsspec.open(url + "/a").open().read()])(
        "memory://watched"
    ).materialize()
    assert dataset.complete
    fs.pipe("/watched/a", b"2")
    assert "memory://watched/a changed" in str(dataset.explain())


def test_a_pool_that_works_ahead_between_elements_is_followed(root):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        for name in "ab":
            Path(f"{name}.txt").write_text(name)
        dataset = SnapshotDataset(lambda: pool.map(hidden, "ab"), root)
        for _ in dataset:
            pool.submit(int).result()
    Path("b.txt").write_text("edited")
    assert not dataset.complete


def test_a_copied_project_whose_paths_were_resolved(tmp_path, monkeypatch):
    def make():
        return SnapshotDataset(lambda: [Path("a" + chr(46) + "txt").resolve().read_text()], "cache")

    os.mkdir("one")
    monkeypatch.chdir("one")
    Path("a.txt").write_text("one")
    make().materialize()
    monkeypatch.chdir(shutil.copytree(tmp_path / "one", tmp_path / "two"))
    assert make().complete
    Path("a.txt").write_text("two")
    assert list(make()) == ["two"]


def test_a_file_that_an_earlier_pass_left_in_a_cache_stays_an_input(root):
    vocabulary = lru_cache(hidden)
    for name in ("v", "a"):
        Path(f"{name}.txt").write_text(name)
    dataset = SnapshotDataset(lambda: [vocabulary("v"), hidden("a")], root).materialize()
    Path("a.txt").write_text("edited")
    dataset.materialize()
    Path("v.txt").write_text("edited")
    assert not dataset.complete


@pytest.mark.parametrize(
    "read",
    [lambda name: linecache.getline(name + "/data", 1).strip(), lambda name: pkgutil.get_data(name, "data").decode()],
)
def test_data_that_is_read_through_import_machinery(root, tmp_path, monkeypatch, read):
    name = f"with_{read.__code__.co_names[0]}"
    os.mkdir(name)
    Path(name, "__init__.py").touch()
    Path("name").write_text(name)
    monkeypatch.syspath_prepend(tmp_path)
    for word in ("one", "two"):
        Path(name, "data").write_text(word)
        linecache.clearcache()
        assert list(SnapshotDataset(lambda: [read(Path("name").read_text())], root)) == [word]


def test_a_log_in_a_named_folder_is_no_input(root, tmp_path, monkeypatch):
    logger = logging.getLogger("pipeline")
    with closing(logging.FileHandler("run.log")) as handler:
        monkeypatch.setattr(logger, "handlers", [handler])
        assert snapshot.cached(root)(lambda folder: [logger.error("step")])(tmp_path).materialize().complete


def test_directory_entries_as_source_items(root):
    os.mkdir("data")
    for word in ("one", "two"):
        Path("data/a").write_text(word)
        entries = list(os.scandir("data"))
        assert list(SnapshotDataset(entries, root, preprocess=lambda entry: Path(entry).read_text())) == [word]


def test_tracking_keeps_none_of_the_pipelines_values_alive(root):
    def load():
        big = set()
        hidden("a"), os.listdir(), os.path.exists("b"), os.getenv("C")
        return weakref.ref(big)

    Path("a.txt").write_text("a")
    gc.disable()
    try:
        assert list(SnapshotDataset(lambda: [load()() is None], root)) == [True]
    finally:
        gc.enable()
