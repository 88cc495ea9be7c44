"""An open handle counts as its file, also where it is ignored."""

import mmap
import os
import sqlite3
from contextlib import closing

import duckdb
import h5py
import lmdb
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from tests.support import as_in_a_new_process, write


def sqlite(value, name="data"):
    with closing(sqlite3.connect(f"{name}.db")) as connection, connection:
        connection.execute(f"create table t as select {value}")
    return sqlite3.connect(f"{name}.db"), lambda handle: handle.execute("select * from t").fetchone()[0]


def duck(value, name="data"):
    with duckdb.connect(f"{name}.duckdb") as connection:
        connection.execute(f"create table t as select {value}")
    return duckdb.connect(f"{name}.duckdb", read_only=True), lambda handle: handle.execute("from t").fetchone()[0]


def hdf(value, name="data"):
    with h5py.File(f"{name}.h5", "w") as file:
        file["n"] = value
    return h5py.File(f"{name}.h5"), lambda handle: int(handle["n"][()])


def lightning_database(value, name="data"):
    with lmdb.open(f"{name}.mdb", subdir=False, lock=False) as database, database.begin(write=True) as change:
        change.put(b"n", b"%d" % value)
    return lmdb.open(f"{name}.mdb", subdir=False, readonly=True, lock=False), lambda handle: int(
        handle.begin().get(b"n")
    )


def parquet(value, name="data"):
    pyarrow.parquet.write_table(pyarrow.table({"n": [value]}), f"{name}.parquet")
    return pyarrow.parquet.ParquetFile(f"{name}.parquet"), lambda handle: handle.read()["n"][0].as_py()


def sound(value, name="data"):
    soundfile.write(f"{name}.wav", np.int16([value]), 8000)
    return soundfile.SoundFile(f"{name}.wav"), lambda handle: (int(handle.read(dtype="int16")[0]), handle.seek(0))[0]


def text(value, name="data"):
    write({f"{name}.txt": str(value)})
    return open(f"{name}.txt"), lambda handle: (int(handle.read()), handle.seek(0))[0]


class Store:
    def __init__(self, handle):
        self.handles = [handle]


def dataset(root, store, read, log, ignore):
    return SnapshotDataset(
        range(1), root, preprocess=lambda _: log.add("") or read(store.handles[0]), ignore=ignore, trust="native"
    )


@pytest.mark.parametrize(
    ("make", "ignore"),
    [
        *((make, ["store"]) for make in (sqlite, duck, hdf, lightning_database, parquet, sound, text)),
        (hdf, []),
        (sound, []),
    ],
)
def test_a_new_file_is_noticed(root, log, tmp_path, make, ignore):
    for value in (1, 2):
        handle, read = make(value)
        for count in (1, 0):
            assert as_in_a_new_process(dataset(root, Store(handle), read, log, ignore)) == [value]
            assert len(log.take()) == count
        handle.close()
        for path in tmp_path.glob("data.*"):
            path.unlink()


def test_a_handle_of_a_file_that_was_replaced_is_not_trusted(root, log):
    handle, read = text(1)
    write({"new.txt": "2"})
    os.replace("new.txt", "data.txt")
    with handle, pytest.warns(SnapshotWarning, match="data.txt changed"):
        assert list(dataset(root, Store(handle), read, log, ["store"])) == [1]
    with open("data.txt") as handle:
        assert as_in_a_new_process(dataset(root, Store(handle), read, log, ["store"])) == [2]


def test_many_handles_are_all_watched(root):
    write({f"{number}.txt": "old" for number in range(20)})
    for expected in ("old", "new"):
        write({"19.txt": expected})
        files = [open(f"{number}.txt") for number in range(20)]  # noqa: SIM115
        read = lambda _: os.pread(files[19].fileno(), 9, 0).decode()  # noqa: B023, E731
        assert as_in_a_new_process(SnapshotDataset([0], root, preprocess=read)) == [expected]
        for file in files:
            file.close()


def mapped(value):
    write({"data.txt": str(value)})
    with open("data.txt") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), lambda handle: int(handle[:])


def test_a_map_of_a_closed_file_counts(root, log):
    for value in (1, 2):
        handle, read = mapped(value)
        with handle:
            assert as_in_a_new_process(dataset(root, Store(handle), read, log, ["store"])) == [value]


@pytest.mark.parametrize("make", [sqlite, duck, hdf, lightning_database, sound, text])
def test_a_handle_of_another_file_is_noticed(root, log, make):
    stores = []
    for value in (1, 2):
        handle, read = make(value, f"data{value}")
        stores.append(Store(handle))
    for value, store in enumerate(stores, 1):
        assert as_in_a_new_process(dataset(root, store, read, log, ["store"])) == [value]
    for store in stores:
        store.handles[0].close()


def test_handles_that_swap_their_files_are_noticed_and_closed_ones_replay(root):
    write({"a.txt": "a", "b.txt": "b"})
    for names in ("ab", "ba"):
        with open(f"{names[0]}.txt") as first, open(f"{names[1]}.txt") as second:
            texts = SnapshotDataset(lambda: [first.read() + second.read()], root, ignore=[first, second])
            assert as_in_a_new_process(texts) == [names]
        assert list(texts) == [names]


def test_a_commit_that_waits_in_the_log_counts_for_every_item(root):
    with closing(sqlite3.connect("data.db", isolation_level=None)) as writer:
        writer.executescript("pragma journal_mode=wal; create table t(text); insert into t values ('')")
        for text in ("old", "new"):
            writer.execute("update t set text = ?", [text])
            with closing(sqlite3.connect("data.db")) as reader:
                ask = lambda _: reader.execute("select * from t").fetchone()[0]  # noqa: E731
                assert as_in_a_new_process(SnapshotDataset([0, 1], root, preprocess=ask, ignore=[reader])) == [text] * 2
