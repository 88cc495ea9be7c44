"""A read counts however its name is spelled, wherever its links lead, and wherever the project lies."""

import inspect
import linecache
import os
import shutil
import sys
import traceback
from importlib import util
from pathlib import Path

import numpy as np
import pytest

from snapshot import SnapshotDataset
from tests.support import as_in_a_new_process, read, write


@pytest.mark.parametrize("name", ["test_a.py", "a.pyc", "a.so", "a-journal", "uv.lock", "site-packages/a", "<a>"])
def test_a_test_of_a_path(root, name):
    os.makedirs("code/site-packages")
    dataset = SnapshotDataset(lambda: [os.path.exists(f"CODE/{name}".lower())], root)
    assert list(dataset) == [False] and dataset.complete
    write({f"code/{name}": ""})
    assert list(dataset) == [True] and dataset.complete
    os.remove(f"code/{name}")
    assert list(dataset) == [False]


@pytest.mark.parametrize("name", ["a.py", "a.ipynb", "a.pyc", "a.git"])
def test_all_in_a_declared_folder_counts(root, name):
    write({"corpus/first.txt": ""})
    dataset = SnapshotDataset([1], root, inputs=["corpus"], fingerprint="v1").materialize()
    for text, reason in (("1", "is new"), ("2", "changed")):
        write({f"corpus/{name}": text})
        assert dataset.explain().reasons == (f"corpus/{name} {reason}",)
        dataset.materialize()


def executed(path):
    spec = util.spec_from_file_location("settings", path)
    spec.loader.exec_module(module := util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    "way",
    [
        lambda path: linecache.getline(path, 1),
        lambda path: executed(path).f(),
        lambda path: inspect.getsource(compile("def f(): pass", path, "exec").co_consts[0]),
    ],
    ids=["linecache", "a loader", "getsource"],
)
def test_a_source_file_as_data(root, way, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    dataset = SnapshotDataset(lambda: [way("SETTINGS.V2.PY".lower())], root)
    for number in "12":
        write({"settings.v2.py": f"def f(): return '{number}'\n"})
        linecache.clearcache()
        assert number in as_in_a_new_process(dataset)[0]


def test_a_file_that_a_traceback_quotes_is_no_input(root, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write({"code/quoted.py": "def f(): return len(format_stack())"})
    quoted = executed("code/quoted.py")
    quoted.format_stack = traceback.format_stack
    dataset = SnapshotDataset(lambda: [quoted.f() > 0], root, ignore=[quoted]).materialize()
    write({"code/quoted.py": "# A remark.\ndef f(): return len(format_stack())"})
    assert dataset.complete


def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        return read("value")
    finally:
        os.chdir(before)


def in_open_folder(path):
    folder = os.open(path, os.O_RDONLY)
    try:
        return os.readlink(f"/proc/self/fd/{folder}")[-1]
    finally:
        os.close(folder)


RESOLVERS = {
    "an open folder": in_open_folder,
    "realpath": lambda link: read(os.path.realpath(f"{link}/value")),
    "resolve": lambda link: Path(link, "value").resolve().read_text(),
    "readlink": lambda link: read(os.path.join(os.readlink(link), "value")),
    "its target's name": lambda link: Path(link).resolve().name[-1],
    "upward": lambda link: read(f"{link}/../value"),
    "chdir": inside,
}


@pytest.mark.parametrize("way", RESOLVERS)
def test_a_link_that_moves(root, way):
    resolve = RESOLVERS[way]
    dataset = SnapshotDataset(lambda: [resolve("CURRENT".lower())], root)
    for number in "12":
        write({f"run{number}/value": number, f"run{number}/v{number}/value": number})
    os.symlink("latest", "current")
    for number in "12":
        os.symlink(f"run{number}/v{number}", "next")
        os.replace("next", "latest")
        assert as_in_a_new_process(dataset) == [number] and dataset.complete


@pytest.mark.parametrize("ask", [os.path.islink, lambda path: os.path.basename(os.path.realpath(path))])
def test_a_folder_that_becomes_a_link(root, ask):
    os.mkdir("current")
    dataset = SnapshotDataset(lambda: [ask("CURRENT".lower())], root).materialize()
    os.rename("current", "other")
    os.symlink("other", "current")
    assert list(dataset) == [ask("current")]


HOLDERS = {
    "text": lambda path: str(path),
    "path": lambda path: path,
    "nested": lambda path: {"files": [os.fsencode(path)]},
    "array": lambda path: np.array([str(path)]),
}


@pytest.mark.parametrize(
    ("move", "holder", "workers"), [*((shutil.move, holder, 0) for holder in HOLDERS), (shutil.copytree, "text", 1)]
)
def test_elements_that_hold_the_working_folder(tmp_path, monkeypatch, move, holder, workers):
    hold = HOLDERS[holder]

    def dataset_in(folder):
        monkeypatch.chdir(tmp_path / folder)
        return SnapshotDataset(["a.txt"], "cache", preprocess=lambda name: hold(Path(name).absolute()), workers=workers)

    write({"old/a.txt": ""})
    assert dataset_in("old").materialize().complete
    move(tmp_path / "old", tmp_path / "new")
    assert repr(list(dataset_in("new"))) == repr([hold(tmp_path / "new/a.txt")])


def test_a_copy_that_reads_beside_its_working_folder(tmp_path, monkeypatch):
    def elements_in(folder):
        monkeypatch.chdir(tmp_path / folder / "code")
        return list(SnapshotDataset(lambda: [read(os.path.abspath(os.path.join("..", "VALUE".lower())))], "cache"))

    write({"old/value": "1", "old/code/a": ""})
    assert elements_in("old") == ["1"]
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    write({tmp_path / "new/value": "2"})
    assert elements_in("new") == ["2"]


def test_a_path_that_is_spelled_in_full_does_not_move_along(tmp_path, monkeypatch):
    write({"old/value": "1"})
    path = str(tmp_path / "old/value")
    monkeypatch.chdir("old")
    SnapshotDataset(lambda: [read(path)], "cache").materialize()
    os.rename(tmp_path / "old", tmp_path / "new")
    with pytest.raises(FileNotFoundError):
        list(SnapshotDataset(lambda: [read(path)], "cache"))


@pytest.mark.parametrize("pattern", ["{}.*", "*/{}.txt"])
def test_absolute_paths_replay_from_another_working_folder(tmp_path, monkeypatch, pattern):
    project = tmp_path / "project"
    write({f"project/masks/{folder}{number}.txt": str(number) for number in range(3) for folder in ("", "more/")})
    masks = project / "masks"
    dataset = SnapshotDataset(
        range(3), project / "cache", preprocess=lambda n: next(masks.glob(pattern.format(n))).read_text()
    )
    monkeypatch.chdir(project)
    dataset.materialize()
    monkeypatch.chdir(tmp_path)
    assert dataset.explain().summary == "up to date"
    write({"project/masks/1.txt": "new", "project/masks/more/1.txt": "new"})
    assert not dataset.complete
