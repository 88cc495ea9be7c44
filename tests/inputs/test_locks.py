"""Watching a file must not release the locks that the program holds on it."""

import fcntl
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from snapshot import SnapshotDataset
from snapshot.inputs.checking.contents import content


def elsewhere(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode


def rows(path):
    with closing(sqlite3.connect(path)) as connection:
        return [n for (n,) in connection.execute("select n from t order by n")]


def test_a_database_in_use_loses_no_row_and_replays(root):
    with closing(sqlite3.connect("db", isolation_level=None)) as ours:
        ours.executescript("pragma journal_mode=wal; create table t (n); insert into t values (1)")
        time.sleep(0.05)
        dataset = SnapshotDataset(lambda: rows("db"), root)
        assert list(dataset) == [1]
        assert dataset.complete
        other = "import sqlite3; c = sqlite3.connect('db', isolation_level=None); c.execute('{}'); c.close()"
        assert not elsewhere(other.format("select * from t"))
        ours.execute("insert into t values (2)")
        assert not elsewhere(other.format("insert into t values (3)"))
    assert rows("db") == list(dataset) == [1, 2, 3]


def test_any_locked_file_stays_locked(root):
    Path("store").write_text("data")
    with open("store", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        SnapshotDataset([1], root, inputs=["store"]).materialize()
        assert elsewhere("import fcntl; fcntl.lockf(open('store', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)")
    assert not elsewhere("import fcntl; fcntl.lockf(open('store', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)")


def test_few_descriptors_stay_open_and_each_reads_from_the_start():
    before = len(os.listdir("/proc/self/fd"))
    for number in range(200):
        Path(f"{number}.db").write_bytes(b"SQLite format 3\0" + bytes([number]))
    first, again = ([content(f"{n}.db") for n in range(200) for _ in range(2)] for _ in range(2))
    assert first == again
    assert len(set(first)) == 200
    assert len(os.listdir("/proc/self/fd")) <= before + 32
