"""Nothing of ours ends a result that the program is fetching from DuckDB's default connection."""

import duckdb
import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning


@pytest.fixture(autouse=True)
def default_connection():
    with duckdb.connect() as connection:
        duckdb.set_default_connection(connection)
        duckdb.execute("create temp table t as select 1 as n").fetchall()
        yield


def streamed():
    cursor = duckdb.execute("select range * n from range(10000), t")
    while rows := cursor.fetchmany(100):
        yield from rows


def total():
    yield duckdb.sql("select sum(n) from t").fetchall()[0][0]


@pytest.mark.parametrize("preprocess", [None, sum])
def test_a_source_that_streams(root, preprocess):
    dataset = SnapshotDataset(streamed, root, preprocess=preprocess)
    assert len(list(dataset)) == 10000 and dataset.complete
    duckdb.execute("update t set n = 2").fetchall()
    assert dataset.explain().reasons == ("DuckDB's default connection changed",)


def test_a_result_of_the_scripts_outlasts_every_question(root):
    dataset = SnapshotDataset(total, root).materialize()
    key, cursor = dataset.fingerprint, duckdb.execute("from range(10000)")
    cursor.fetchmany(10)
    assert (dataset.fingerprint, dataset.complete, dataset.explain().complete) == (key, False, False)
    assert len(cursor.fetchall()) == 9990 and dataset.complete


def test_a_pass_that_starts_inside_a_transaction_is_not_replayed(root):
    duckdb.execute("begin").fetchall()
    with pytest.warns(SnapshotWarning, match="was in use"):
        assert list(SnapshotDataset(total, root)) == [1]
    duckdb.execute("update t set n = 2; commit").fetchall()
    assert list(SnapshotDataset(total, root)) == [2]


def test_a_table_that_the_consumer_changes_in_mid_pass(root):
    dataset = SnapshotDataset(lambda: (next(total()) for _ in range(3)), root)
    with pytest.warns(SnapshotWarning, match="changed in the middle"):
        for _ in dataset:
            duckdb.execute("update t set n = n + 1").fetchall()
    duckdb.execute("update t set n = 1").fetchall()
    assert list(dataset) == [1, 1, 1]


def test_a_table_that_the_pipeline_makes_is_state(root):
    def source():
        duckdb.execute("create or replace table own as select 7").fetchall()
        yield from duckdb.sql("from own").fetchall()

    dataset = SnapshotDataset(source, root)
    with pytest.warns(SnapshotWarning, match="changes DuckDB's default connection"):
        assert list(dataset) == [(7,)]
    assert dataset.complete
