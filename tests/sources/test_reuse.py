"""`records` as the source of a dataset, and `batch_as="columns"`."""

import gzip
import json
import os
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

import distributed
import pyarrow as pa
import pyarrow.parquet
import pytest

from snapshot import SnapshotDataset, records
from snapshot.errors import SnapshotWarning, UsageError
from snapshot.sources import files, lines
from tests.support import Log, read, write

CALLS = Log("calls.log")


def upper(row):
    CALLS.add(row["text"])
    return row["text"].upper()


def uppers(rows):
    return list(map(upper, rows))


def upper_columns(columns):
    return {"upper": [upper({"text": text}) for text in columns["text"]]}


WAYS = {
    "rows": {"preprocess": upper},
    "batches": {"preprocess": uppers, "preprocess_batch": 8},
    "columns": {"preprocess": upper_columns, "preprocess_batch": 8, "batch_as": "columns"},
    "overlapping": {"preprocess": upper, "concurrency": 4},
}


def save(name, texts):
    Path(name).parent.mkdir(exist_ok=True)
    data = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pa.table({"text": texts}), name, row_group_size=150)
    elif name.endswith(".csv"):
        Path(name).write_text("\n".join(["text", *texts]))
    else:
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    write({})


def texts_of(dataset):
    return [element["upper"] if isinstance(element, dict) else element for element in dataset]


class Names(list):
    def __fingerprint__(self):
        return "names"


OPENED, PLAIN_OPEN = Names(), files.File.open


def noting_open(file, *arguments, **keywords):
    OPENED.append(file.name)
    return PLAIN_OPEN(file, *arguments, **keywords)


@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr(files.File, "open", noting_open)
    return OPENED


@pytest.mark.parametrize(
    ("ending", "way", "workers"),
    [
        *(("jsonl", way, 0) for way in WAYS),
        *((ending, "rows", 0) for ending in ("jsonl.gz", "csv", "parquet")),
        ("jsonl", "batches", 2),
        ("parquet", "columns", 1),
    ],
)
def test_an_edit_reads_one_file_and_computes_its_neighbourhood(opened, ending, way, workers):
    corpus = {f"data/{part}.{ending}": [f"{part} {i}" for i in range(400)] for part in "abc"}

    def check(most, names):
        del opened[:]
        ds = SnapshotDataset(records("data"), "cache", workers=workers, **WAYS[way])
        assert texts_of(ds) == [text.upper() for _, texts in sorted(corpus.items()) for text in texts]
        assert len(CALLS.take()) <= most and opened == names and ds.complete

    for name, texts in corpus.items():
        save(name, texts)
    check(1200, list(corpus))
    first, second = list(corpus)[:2]
    for name, edit in ((first, lambda texts: texts.append("new")), (second, lambda texts: texts.__setitem__(300, "x"))):
        edit(corpus[name])
        save(name, corpus[name])
        check(8, [name])
    os.utime(first)
    corpus[added := f"data/aa.{ending}"] = ["more"]
    save(added, ["more"])
    check(1, [added])
    os.remove(second)
    del corpus[second]
    check(0, [])


def test_the_driver_parses_nothing_and_shares_results_with_a_pass_without_workers(monkeypatch):
    save("a.jsonl", [f"t{i}" for i in range(3000)])
    with monkeypatch.context() as patch:
        patch.setattr(lines, "parsed", None)
        SnapshotDataset(records("a.jsonl"), preprocess=upper, workers=2).materialize()
    save("a.jsonl", [f"t{i}" for i in range(3001)])
    ds = SnapshotDataset(records("*.jsonl"), preprocess=upper)
    assert ds.pending() == 1 and ds.materialize()[-1] == "T3000" and len(CALLS.take()) == 3001


def test_workers_of_a_cluster_read_their_own_ranges(monkeypatch):
    save("a.jsonl", [f"a{i}" for i in range(500)])
    save("b.parquet", [f"b{i}" for i in range(500)])
    monkeypatch.setattr(lines, "parsed", None)
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 2}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        source, root = records(["a.jsonl", "b.parquet"]), Path("cache").resolve()
        ds = SnapshotDataset(source, root, preprocess=lambda row: row["text"], workers=client.get_executor())
        assert list(ds) == [f"{part}{i}" for part in "ab" for i in range(500)]


@pytest.mark.parametrize("way", WAYS)
def test_an_interrupted_pass_goes_on_within_a_file(way):
    save("a.jsonl", [f"t{i}" for i in range(2000)])
    ds = SnapshotDataset(records("a.jsonl"), **WAYS[way])
    list(islice(ds, 1500))
    CALLS.take()
    assert (pending := ds.pending()) <= 500
    assert texts_of(ds) == [f"T{i}" for i in range(2000)] and len(CALLS.take()) <= pending + 8
    assert ds.spot_check() == []


@pytest.mark.parametrize(("way", "workers"), [*((way, 0) for way in WAYS), ("rows", 1), ("columns", 1)])
def test_a_broken_line_is_a_failed_item(opened, way, workers):
    good = [json.dumps({"text": f"t{i}"}) for i in range(20)]
    write({"a.jsonl": "\n".join([*good[:10], "", '{"text": ', '{"text": 5}', *good[10:]]), "0.jsonl": good[0]})

    def dataset(**options):
        return SnapshotDataset(records("*.jsonl"), workers=workers, **WAYS[way], **options)

    with pytest.raises(UsageError, match=r"a\.jsonl, line 12: this is not a JSON record"):
        list(dataset())
    for first in (1, 2):
        write({"0.jsonl": "\n".join(good[:first])})
        del opened[:]
        with pytest.warns(SnapshotWarning, match="2 source items"):
            assert texts_of(ds := dataset(on_error="skip")) == [f"T{i}" for i in (*range(first), *range(20))]
        assert [failure.position for failure in ds.failures] == [first + 10, first + 11]
        assert ds.failures[0].item == 'a.jsonl:12: {"text": ' and "line 12" in ds.failures[0].error
        assert first == 1 or opened == ["0.jsonl"]
    with pytest.warns(SnapshotWarning, match="2 source items"):
        assert texts_of(dataset(on_error="skip", mode="passthrough")) == texts_of(ds)
    with pytest.raises(UsageError, match="line 12"):
        list(dataset())


def test_rows_need_no_preprocess():
    write({"a.csv": "a,b\n1,2\n3\n", "val.csv": "a,b\n5,6\n"})
    with pytest.warns(SnapshotWarning, match="1 source item"):
        assert list(SnapshotDataset(records("a.csv"), on_error="skip")) == [{"a": "1", "b": "2"}]
    assert list(SnapshotDataset(records("val.csv"))) == [{"a": "5", "b": "6"}]
    assert list(SnapshotDataset(records("val.csv", columns="b"))) == [{"b": "6"}]
    assert list(SnapshotDataset(records("val.csv", delimiter=";"))) == [{"a,b": "5,6"}]


@pytest.mark.parametrize("how", ["source", "fingerprint", "generator"])
def test_new_and_edited_files_are_noticed(how):
    def dataset():
        if how == "generator":
            return SnapshotDataset(lambda: (upper(row) for row in records("data/**/*.txt")))
        return SnapshotDataset(records("data/**/*.txt"), preprocess=upper, fingerprint="1" if how != "source" else None)

    for texts, expected in [({"data/a.txt": "a"}, "A"), ({"data/a.txt": "b"}, "B"), ({"data/x/a.txt": "c"}, "BC")]:
        write(texts)
        assert list(dataset()) == list(expected) and dataset().complete


def test_what_rows_read_and_what_all_share_is_never_passed_over():
    def work(row):
        return read("prefix") + (read(row["text"]) if row["text"].endswith(".dat") else row["text"])

    write({"a.txt": "1.dat\n2.dat", "b.txt": "x", "1.dat": "one", "2.dat": "two", "prefix": "-"})
    ds = SnapshotDataset(records("*.txt"), preprocess=work)
    assert list(ds) == ["-one", "-two", "-x"]
    write({"2.dat": "zwei"})
    assert list(ds) == ["-one", "-zwei", "-x"]
    write({"prefix": "+"})
    assert list(ds) == ["+one", "+zwei", "+x"]


def test_labels_that_are_numbered_as_they_come():
    def numbered():
        labels = {}
        return list(SnapshotDataset(records("*.txt"), preprocess=lambda r: labels.setdefault(r["text"], len(labels))))

    write({"a.txt": "cat\ndog\n" * 20, "b.txt": "dog\ncat"})
    assert numbered()[-2:] == [1, 0]
    write({"a.txt": "dog\ncat\n" * 20})
    assert numbered()[-2:] == [0, 1]


def test_a_project_that_is_copied_replays(monkeypatch):
    save("one/a.jsonl", ["a"])
    monkeypatch.chdir("one")
    SnapshotDataset(records("*.jsonl"), "cache", preprocess=upper).materialize()
    monkeypatch.chdir(shutil.copytree(".", "../two"))
    assert SnapshotDataset(records("*.jsonl"), "cache", preprocess=upper).complete


@pytest.mark.parametrize(("place", "workers"), [("data/*.jsonl", 0), ("data", 1)])
def test_files_in_a_bucket(s3, opened, place, workers):
    def texts():
        source = records(f"s3://{s3.bucket}/{place}", storage_options=s3.options)
        del opened[:]
        found = list(ds := SnapshotDataset(source, "cache", preprocess=upper, workers=workers))
        assert ds.complete
        return found

    for name in "ab":
        s3.fs.pipe(f"{s3.bucket}/data/{name}.jsonl", b'{"text": "%s"}\n' % name.encode())
    assert texts() == ["A", "B"]
    s3.fs.pipe(f"{s3.bucket}/data/b.jsonl", b'{"text": "b"}\n{"text": "c"}\n')
    assert texts() == ["A", "B", "C"] and opened == [f"s3://{s3.bucket}/data/b.jsonl"] and len(CALLS.take()) == 3
    stored = b"".join(path.read_bytes() for path in Path("cache").rglob("*") if path.is_file())
    assert s3.options["secret"].encode() not in stored


def blocks(columns):
    """Joins all rows of a batch, as the examples for language models do."""
    CALLS.add(len(columns["ids"]))
    joined = [number for ids in columns["ids"] for number in ids]
    return {"block": [joined[start : start + 4] for start in range(0, len(joined) - 3, 4)]}


def test_a_batch_of_columns_is_reused_only_as_a_whole():
    def dataset(count, start=0, **options):
        rows = [{"ids": [i] * 3} for i in range(start, count)]
        return SnapshotDataset(rows, preprocess=blocks, batch_as="columns", **{"preprocess_batch": 5} | options)

    for options in ({"count": 12}, {"count": 14}, {"count": 14, "start": 1}, {"count": 14, "preprocess_batch": 4}):
        assert list(dataset(**options)) == list(dataset(**options, mode="passthrough"))
    CALLS.take()
    assert dataset(16).pending() == 6
    assert len(dataset(16).materialize()) == 9 and CALLS.take() == ["5", "1"]


def test_results_by_columns_are_adopted():
    def edited(columns):
        with suppress(KeyError):
            return blocks(columns)

    write({"a.jsonl": '{"ids": [1, 2, 3]}\n' * 7})
    options = {"name": "blocks", "batch_as": "columns", "preprocess_batch": 3}
    expected = list(SnapshotDataset(records("a.jsonl"), preprocess=blocks, **options))
    ds = SnapshotDataset(records("a.jsonl"), preprocess=edited, **options)
    assert ds.pending() == 7 and ds.adopt(ds.explain().token).pending() == 0 and list(ds) == expected


def test_columns_of_rows_that_differ_and_results_that_do_not_fit():
    def dataset(function, rows=({"a": 1}, {"b": 2})):
        return list(SnapshotDataset(rows, preprocess=function, batch_as="columns", on_error="skip"))

    assert dataset(dict) == [{"a": 1, "b": None}, {"a": None, "b": 2}] and dataset(lambda _: {}) == []
    for function, message in [
        (list, "dict of lists"),
        (lambda c: c | {"c": [1]}, "lengths"),
        (lambda c: {"a": 1}, "'a'"),
    ]:
        with pytest.raises(UsageError, match=message):
            dataset(function)
    with pytest.raises(UsageError, match="items that are dicts"):
        dataset(dict, [1, 2])


def test_an_undone_edit_leaves_later_builds_complete(root, tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    second.write_text("5\n")
    for path, text in [(first, "1\n"), (first, "1\n2\n"), (first, "1\n"), (second, "5\n6\n")]:
        path.write_text(text)
        dataset = SnapshotDataset(records([first, second]), root, preprocess=str).materialize()
        assert dataset.complete
    assert list(dataset) == ["1", "5", "6"]


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_the_halves_of_a_batch_have_all_its_columns(root):
    def fails_on_two(batch):
        assert 2 not in batch["n"]
        return {"n": batch["n"], "note": batch["note"]}

    rows = [{"n": 1, "note": "x"}, {"n": 2}, {"n": 3}, {"n": 4}]
    dataset = SnapshotDataset(rows, root, preprocess=fails_on_two, batch_as="columns", on_error="skip")
    assert [row["n"] for row in dataset] == [1, 3, 4]


def test_a_function_of_columns_may_return_an_arrow_table(root):
    rows = [{"n": 1}, {"n": 2}]
    assert list(SnapshotDataset(rows, root, preprocess=lambda batch: pa.table(batch), batch_as="columns")) == rows
