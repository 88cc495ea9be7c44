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
    with pytest.warns(SnapshotWarning, match='has given a table.*trust=."native"'):
        assert len(list(dataset)) == 10000 and dataset.complete


def test_a_result_of_the_scripts_outlasts_every_question(root):
    dataset = SnapshotDataset(total, root, trust=["native"]).materialize()
    key, cursor = dataset.fingerprint, duckdb.execute("from range(10000)")
    cursor.fetchmany(10)
    assert (dataset.fingerprint, dataset.complete, dataset.explain().complete) == (key, True, True)
    assert len(cursor.fetchall()) == 9990


def test_a_pass_that_starts_inside_a_transaction_is_a_blind_spot(root):
    duckdb.execute("begin").fetchall()
    with pytest.warns(SnapshotWarning, match="is in use"):
        assert list(SnapshotDataset(total, root)) == [1]


def test_a_table_that_the_pipeline_makes_is_no_blind_spot(root):
    def source():
        duckdb.execute("create or replace table own as select 7").fetchall()
        yield from duckdb.sql("from own").fetchall()

    duckdb.execute("drop table t").fetchall()
    dataset = SnapshotDataset(source, root)
    assert list(dataset) == [(7,)]
    duckdb.execute("drop table own").fetchall()  # As in a new process.
    assert dataset.complete


def test_a_query_over_files_is_exact_until_the_script_adds_something(root):
    def source():
        yield from duckdb.sql("select 7 / 2").fetchall()

    duckdb.execute("drop table t").fetchall()
    dataset = SnapshotDataset(source, root)
    assert list(dataset) == [(3.5,)] and dataset.complete
    duckdb.execute("set integer_division = true").fetchall()
    with pytest.warns(SnapshotWarning, match="has given a setting"):
        assert list(dataset) == [(3,)]
