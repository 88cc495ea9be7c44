"""Files that readers written in C open, and settings that only look like inputs."""

import argparse
import dataclasses
import importlib
import os
from pathlib import Path

import h5py
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from snapshot import SnapshotDataset
from tests.support import run

READERS = {
    "pandas": lambda path: pd.read_parquet(path)["n"].tolist(),
    "pyarrow": lambda path: pq.ParquetFile(path).read()["n"].to_pylist(),
    "folder": lambda path: pq.read_table(Path(path).parent)["n"].to_pylist(),
    "polars": lambda path: pl.read_parquet(path)["n"].to_list(),
    "pattern": lambda path: pl.scan_parquet(path.replace("one", "*")).collect()["n"].to_list(),
}


def put(path, number):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file["n"] = number
    else:
        pq.write_table(pa.table({"n": [number]}), path)


def read_h5(path):
    with h5py.File(path) as file:
        return int(file["n"][()])


@pytest.mark.parametrize("reader", READERS)
def test_a_path_that_only_another_file_names(root, reader):
    read, expanduser = READERS[reader], os.path.expanduser
    put("parts/one.parquet", 1)
    Path("list").write_text("parts/one.parquet")
    dataset = SnapshotDataset(lambda: read(Path("list").read_text()), root)
    assert (list(dataset), dataset.complete, os.path.expanduser) == ([1], True, expanduser)
    put("parts/one.parquet", 2)
    assert list(dataset) == [2]


@pytest.mark.parametrize("opener", ["OSFile", "memory_map"])
def test_pyarrows_own_files_without_the_extension(tmp_path, opener):
    program = (
        "import json, pyarrow, snapshot\n"
        f"read = lambda i: pyarrow.{opener}(str(i) + '.txt').read().decode()\n"
        "print(json.dumps(list(snapshot.SnapshotDataset(range(1), 'cache', preprocess=read))))"
    )
    for text in ("old", "newer"):
        Path("0.txt").write_text(text)
        assert run(tmp_path, program, SNAPSHOT_NO_EXTENSION="1") == [text]


def test_what_pyarrow_writes_is_no_input(root):
    def pipeline():
        table = pa.table({"n": [1]})
        pq.write_table(table, "a.parquet")
        pyarrow.csv.write_csv(table, "a.csv")
        with pa.output_stream("a.bin") as file:
            file.write(b"new")
        yield 1

    for name in ("a.parquet", "a.csv", "a.bin"):
        Path(name).write_text("old")
    assert SnapshotDataset(pipeline, root).materialize().complete


@pytest.mark.parametrize("how", ["value", "literal", "item"])
def test_a_name_that_is_given_its_ending_in_code(root, how):
    split = "train0"
    dataset = {
        "value": SnapshotDataset(lambda: [read_h5(f"{split}.h5")], root),
        "literal": SnapshotDataset(lambda: [read_h5(f"train{i}.h5") for i in range(1)], root),
        "item": SnapshotDataset([split], root, preprocess=lambda name: read_h5(name + ".h5")),
    }[how]
    for number in (1, 2):
        put("train0.h5", number)
        assert (list(dataset), dataset.complete) == ([number], True)


def test_a_file_beside_the_code(root, tmp_path, monkeypatch):
    put("project/n.h5", 1)
    Path("project/beside.py").write_text("import pathlib\ndef path(): return pathlib.Path(__file__).parent / 'n.h5'")
    monkeypatch.syspath_prepend(tmp_path / "project")
    path = importlib.import_module("beside").path
    dataset = SnapshotDataset(lambda: [read_h5(path())], root).materialize()
    put("project/n.h5", 2)
    assert list(dataset) == [2]


def test_a_captured_query_watches_its_files(root):
    put("n.parquet", 1)
    query = pl.scan_parquet("n.parquet")
    dataset = SnapshotDataset(lambda: query.collect()["n"].to_list(), root).materialize()
    put("n.parquet", 2)
    assert list(dataset) == [2]


@dataclasses.dataclass
class Settings:
    size: int = 1
    output_dir: str = "runs"


@pytest.mark.parametrize("settings", [Settings(), argparse.Namespace(size=1, output_dir="runs")])
def test_an_output_folder_in_the_settings_counts_only_where_it_is_read(root, settings):
    put("runs/n.h5", 1)
    apart = SnapshotDataset(lambda: [settings.size], root).materialize()
    reading = SnapshotDataset(lambda: [read_h5(os.path.join(settings.output_dir, "n.h5"))], root).materialize()
    put("runs/n.h5", 2)
    assert (apart.complete, list(reading)) == (True, [2])


def test_keys_are_not_folders(root):
    put("logs/n.h5", 1)
    dataset = SnapshotDataset([{"a": 1}], root, preprocess=lambda row: {"logs": row["a"], "b": {1: 2}.get(1)})
    dataset.materialize()
    put("logs/n.h5", 2)
    assert dataset.complete
