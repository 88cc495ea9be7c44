import datetime
import json
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from snapshot import SnapshotDataset
from snapshot.errors import UsageError
from tests.support import flip

NOON = datetime.datetime(2020, 1, 1, 12)


def rows():
    for i in range(6):
        row = {
            "id": i,
            "text": f"<b>{i}" if i else None,
            "ids": [2**40 if i == 4 else i] * (i % 3),
            "vector": np.full(2, i, "f4"),
            "image": np.full((1, 2), i, "u1"),
            "ragged": np.ones((i % 2, 2), ">i2"),
            "meta": {"day": datetime.date(2020, 1, 1 + i), "brain": torch.tensor([i], dtype=torch.bfloat16)},
        }
        yield dict(reversed(row.items())) if i == 5 else row


def test_natural_types_in_arrow_duckdb_polars_and_datasets(root):
    data = SnapshotDataset(rows, root, shard_size_bytes=100)
    table = data.to_arrow().read_all()
    table.validate(full=True)
    assert dict(zip(table.column_names, table.schema.types)) == {
        "id": pa.int64(),
        "text": pa.string(),
        "ids": pa.list_(pa.int64()),
        "vector": pa.list_(pa.float32(), 2),
        "image": pa.fixed_shape_tensor(pa.uint8(), [1, 2]),
        "ragged": pa.list_(pa.list_(pa.int16())),
        "meta": pa.struct([("day", pa.date32()), ("brain", pa.list_(pa.float32(), 1))]),
    }
    assert table["ragged"].to_pylist() == [[], [[1, 1]]] * 3
    assert duckdb.sql(
        "select sum(id), count(text), max(ids[1]), max(meta.day), sum(vector[2]) from data"
    ).fetchall() == [(15, 5, 2**40, datetime.date(2020, 1, 6), 15)]
    assert pl.DataFrame(data).filter(pl.col("id") == 5)["ids"].to_list() == [[5, 5]]
    assert datasets.Dataset(table.drop_columns("image"))[2]["vector"] == [2, 2]


@pytest.mark.parametrize(
    ("elements", "expected"), [([1, 2.5], {"value": [1, 2.5]}), ([(1, "a")], {"0": [1], "1": ["a"]}), ([], {})]
)
def test_elements_that_are_not_dicts(elements, expected):
    assert pa.table(SnapshotDataset(elements)).to_pydict() == expected


@pytest.mark.parametrize("elements", [[{"a": 1}, {"b": 1}], [1, "a"], [1j], [[1, "a"]]])
def test_no_common_table_shape(elements):
    with pytest.raises(UsageError, match="element"):
        SnapshotDataset(elements).to_arrow()


def test_repr_and_notebook_table(root):
    dataset = SnapshotDataset(rows, root)
    assert "not finished" in repr(dataset)
    assert "6 elements, {'id': int, 'text': str" in repr(dataset.materialize())
    page = dataset._repr_html_()
    assert ("<th>vector</th>" in page, "&lt;b&gt;1" in page, "<b>" in page) == (True, True, False)


@pytest.mark.parametrize("shard_size", [1, 1 << 20])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.ones(2), None], [[1, 1], None]),
        ([np.float32(0.5), 0.1, np.uint8(3)], [0.5, 0.1, 3]),
        ([np.ones(2), [0.5]], [[1, 1], [0.5]]),
        ([{"v": np.ones((1, 2))}, None], [{"v": [[1, 1]]}, None]),
        ([np.float16([0.5]), np.float16([2, 3])], [[0.5], [2, 3]]),
        ([[{"a": 1}], None, [{"b": "x", "a": 0.5}]], [[{"a": 1, "b": None}], None, [{"a": 0.5, "b": "x"}]]),
    ],
)
def test_irregular_columns_in_any_layout(values, expected, shard_size):
    data = SnapshotDataset([{"x": value} for value in values], shard_size_bytes=shard_size)
    assert pa.table(data)["x"].to_pylist() == expected
    assert [x for (x,) in duckdb.sql("select x from data").fetchall()] == expected


@pytest.mark.parametrize(
    "elements", [[2**60 + 1, 0.5], [{1: 0, "1": 0}], [NOON.date(), NOON], [NOON, NOON.replace(tzinfo=datetime.UTC)]]
)
def test_what_a_table_would_alter_is_refused(elements):
    with pytest.raises(UsageError, match="element"):
        SnapshotDataset(elements).to_arrow().read_all()


@pytest.mark.parametrize("unit", ["Y", "D", "h", "s", "ns"])
def test_numpy_dates_and_durations(root, unit):
    times = np.array(["2024-01-01", "NaT"], f"M8[{unit}]")
    rows = [{"one": time, "many": times, "span": np.timedelta64(2, "D"), "inside": [{"at": time}]} for time in times]
    table = SnapshotDataset(rows, root).to_arrow().read_all()
    first = datetime.date(2024, 1, 1) if unit in "YD" else datetime.datetime(2024, 1, 1)
    expected = {"many": [first, None], "span": datetime.timedelta(2)}
    assert table.to_pylist() == [{"one": time, **expected, "inside": [{"at": time}]} for time in (first, None)]


def test_hugging_face_gets_a_mapped_table_whose_fingerprint_follows_the_elements(root, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "tables")

    def make(count):
        def row(i):
            return {
                "i": i,
                "image": np.full((2, 3, 1), i, np.uint8),
                "mel": np.ones((2, i + 1)),
                "in": {"m": np.eye(2)},
            }

        return SnapshotDataset(range(count), root, preprocess=row)

    table = make(3).to_huggingface()
    assert table.features["image"].shape == (2, 3, 1) and np.array_equal(table[2]["image"], make(3)[2]["image"])
    assert (table[1]["mel"], table[0]["in"]) == ([[1, 1], [1, 1]], {"m": [[1, 0], [0, 1]]})
    assert type(table.data).__name__ == "MemoryMappedTable" and list(table.map(lambda r: {"j": r["i"] + 1})["j"]) == [
        1,
        2,
        3,
    ]
    flip(Path(table.cache_files[0]["filename"]))
    again, others = make(3).to_huggingface(), [make(4), make(3).select([2, 1, 0])]
    others += [make(3).with_transform(lambda row, n=n: {"i": n}) for n in (1, 2)]
    assert again._fingerprint == table._fingerprint and list(again["i"]) == [0, 1, 2]
    assert len({again._fingerprint, *(other.to_huggingface()._fingerprint for other in others)}) == 5
    assert len(make(0).to_huggingface()) == 0


def exported(values, root):
    dataset = SnapshotDataset(lambda: ({"x": x} for x in values), root, fingerprint="v", allow_pickle=True)
    return dataset.to_arrow().read_all()["x"].to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        [pd.Timestamp(NOON), pd.Timestamp(NOON) + pd.Timedelta(1, "ns")],
        [[{"at": pd.Timestamp(1, tz="UTC")}], [{"at": pd.Timestamp(2000, tz="UTC")}]],
        [[pd.Timedelta(999, "ns"), datetime.timedelta(1)]],
        [[np.float32(1), 16777217], [np.int8(1), 300, 0.1]],
    ],
)
def test_values_are_exported_exactly(root, values):
    assert exported(values, root) == values


def test_a_missing_time_is_null(root):
    assert exported([pd.Timestamp(NOON), pd.NaT], root) == [NOON, None]


@pytest.mark.parametrize(
    "value",
    [
        [NOON.date(), 5],
        [NOON, 5],
        [datetime.timedelta(1), 5],
        [NOON.time(), 5],
        ["a", b"b"],
        [1.5, True],
        [{"a": 1.5}, {"a": np.True_}],
        [[1.5], np.array([True])],
        [torch.eye(2).to_sparse()],
    ],
    ids=lambda value: repr(value)[:40],
)
def test_values_that_arrow_would_change_are_refused(root, value):
    with pytest.raises(UsageError, match=r"Column 'x' has no Arrow type.*(among|sparse)"):
        exported([value], root)


def test_an_attribute_of_hugging_face_leads_to_its_dataset(root):
    pytest.importorskip("datasets")
    dataset = SnapshotDataset([{"a": 1}], root)
    with pytest.raises(AttributeError, match=r"to_huggingface\(\)"):
        _ = dataset.column_names
    assert dataset.to_huggingface().column_names == ["a"]


def chats(*arguments):
    return [{"messages": [{"role": "user"}, {"role": "tool", "calls": [{"with": each}]}], "n": 1} for each in arguments]


@pytest.mark.parametrize(
    "rows",
    [
        chats({"city": "Paris"}, {"n": 3}, {"n": 2.5}, {}),
        chats({"id": "a"}, {"id": 3}) + [{"messages": None, "n": 2}],
        [{"x": [{"a": 1, "b": 2}, {"b": 3, "a": 4}]}],
        [{"x": [{"a": "even"}], "y": [1]}],
    ],
)
def test_hugging_face_gives_dicts_in_lists_back_as_they_were(root, rows):
    table = SnapshotDataset(rows, root).to_huggingface()
    assert repr(list(table)) == repr(list(table.map(dict))) == repr(rows)


def test_what_hugging_face_would_change_in_such_a_dict_is_refused(root):
    with pytest.raises(UsageError, match=r"'messages'.*same keys"):
        SnapshotDataset(chats({"a": b"bytes"}, {"b": 1}), root).to_huggingface()


def calls(*values):
    return [{"messages": [{"role": "assistant", "tool_calls": [{"arguments": {"x": value}}]}]} for value in values]


@pytest.mark.parametrize("values", [(20, 20.5), (20.5, 20), ([1, 2], [1.5]), ([1, 2.5],)])
def test_a_whole_number_in_a_chat_stays_one(root, values):
    assert repr(list(SnapshotDataset(calls(*values), root).to_huggingface())) == repr(calls(*values))


def test_a_float_that_hugging_face_would_round_is_named(root, monkeypatch):
    monkeypatch.setattr(datasets.Json, "decode_example", lambda self, text: json.loads(text.replace("0.7", "0.75")))
    with pytest.raises(UsageError, match=r"turn 0\.7 into 0\.75"):
        SnapshotDataset(calls(1, 0.7), root).to_huggingface()


def test_elements_with_other_keys_are_told_the_remedy(root):
    with pytest.raises(UsageError, match=r"element 1 has the keys \['a', 'tools'\].*with None"):
        SnapshotDataset([{"a": 1}, {"a": 1, "tools": "some"}], root).to_huggingface()
