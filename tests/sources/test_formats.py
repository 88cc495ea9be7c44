"""What `records` makes of files, as people save them."""

import bz2
import codecs
import csv
import datetime
import gzip
import io
import json
import lzma
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from snapshot import SnapshotDataset, records
from snapshot.errors import NotFoundError, UsageError
from snapshot.sources import files, lines
from snapshot.sources import records as reading
from tests.support import assert_same

ROWS = [{"id": "007", "text": "NA"}, {"id": "8", "text": 'a, "b"; c\nd\u2028é'}, {"id": "", "text": " x "}]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


def table(rows=ROWS, **options):
    writer = csv.DictWriter(out := io.StringIO(), rows[0], **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue().encode()


def archive(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as packed:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            packed.addfile(member, io.BytesIO(data))
    return out.getvalue()


def parquet(rows=ROWS, **options):
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), out := io.BytesIO(), **options)
    return out.getvalue()


def read(name, data, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return list(records(name, **options))


CLEAN = {
    "a.jsonl": JSONL,
    "a.json": json.dumps(ROWS, indent=1).encode(),
    "lines.json": JSONL,
    "a.csv": table(),
    "a.tsv": table(delimiter="\t"),
    "a.parquet": parquet(row_group_size=2),
}
SAVED = {
    "bom.jsonl": codecs.BOM_UTF8 + JSONL,
    "joined.jsonl": JSONL.replace(b"\n", b"\n" + codecs.BOM_UTF8),
    "crlf.jsonl": JSONL.replace(b"\n", b"\r\n"),
    "cr.jsonl": JSONL.replace(b"\n", b"\r"),
    "blank.jsonl": b"\n \n" + JSONL.replace(b"\n", b"\n\n"),
    "open end.jsonl": JSONL.rstrip(),
    "A.JSONL": JSONL,
    "a[1].ndjson": JSONL,
    "bom.json": codecs.BOM_UTF8 + CLEAN["a.json"].replace(b"\n", b"\r\n") + b"\r\n",
    "bom.csv": codecs.BOM_UTF8 + table(quoting=csv.QUOTE_ALL),
    "crlf.csv": table(lineterminator="\r\n"),
    "cr.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "blank.csv": b"\n" + table(lineterminator="\n \n\n"),
    "open end.CSV": table().rstrip(b"\n"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.csv": table(delimiter="\t"),
    "declared.csv": b"sep=|\r\n" + table(delimiter="|"),
    "empty rows.csv": table() + b",\n,\n",
    "trailing.csv": table(lineterminator=",,\n"),
}


@pytest.mark.parametrize("name", CLEAN | SAVED)
def test_a_file_gives_the_clean_rows(name):
    assert_same(read(name, (CLEAN | SAVED)[name]), ROWS)


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("name", CLEAN)
def test_compressed_files_whole_joined_and_cut(name, ending):
    data, pack = CLEAN[name], PACKERS[ending]
    assert read(f"{name}.{ending.upper()}", pack(data[:20]) + pack(data[20:])) == ROWS
    with pytest.raises(UsageError, match=rf"{name}.{ending}, (line|record) \d+: .*cut short"):
        read(f"{name}.{ending}", pack(data)[:-5])


def test_no_type_is_guessed():
    values = [{"n": 2**70, "day": "2024-01-02", "x": 1}, {"n": "7", "day": None, "x": 1.0}, [1], 12, "text"]
    assert_same(read("a.jsonl", "\n".join(map(json.dumps, values)).encode()), values)
    assert_same(read("a.json", json.dumps(values).encode()), values)
    rows = [{"n": 2**62 + 1, "day": datetime.date(2024, 1, 2)}, {"n": None, "day": None}]
    assert_same(read("a.parquet", parquet(rows)), rows)


def test_text_and_quotes_in_tsv():
    assert read("a.txt", b"\xef\xbb\xbf one \r\n\r\ntwo") == [{"text": " one "}, {"text": "two"}]
    data = b'a\tb\n"Hi" she said\t1\n"open\t2\nx\t3\n'
    assert [row["a"] for row in read("a.tsv", data)] == ['"Hi" she said', '"open', "x"]


def test_spaces_after_each_delimiter():
    assert read("a.csv", b'a, b\n1, "x, y"\n') == [{"a": "1", "b": "x, y"}]


def test_a_long_field_leaves_the_limit_of_csv_alone():
    limit = csv.field_size_limit()
    assert read("a.csv", b"a,b\n1," + b"x" * (2 * limit)) == [{"a": "1", "b": "x" * (2 * limit)}]
    assert csv.field_size_limit() == limit


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.text(st.characters(codec="utf-8", exclude_characters="\0"))] * 2), min_size=1, max_size=6)
)
def test_what_csv_writes_is_read_back(pairs):
    rows = [{"a": a, "b": b} for a, b in [*pairs, "ab"]]
    assert read("a.csv", table(rows, lineterminator="\r\n")) == rows


def test_samples_in_tar():
    members = [("d/1.JPG", b"x"), ("d/._1.jpg", b""), ("d/1.seg.png", b"y"), ("README", b""), ("d/2.jpg", b"z" * 600)]
    expected = [{"__key__": "d/1", "jpg": b"x", "seg.png": b"y"}, {"__key__": "d/2", "jpg": b"z" * 600}]
    assert read("a.tar", archive(members)) == read("a.tgz", gzip.compress(archive(members))) == expected
    for size in range(256, 5120, 256):
        with pytest.raises(UsageError, match="cut short"):
            read("a.tar", archive(members)[:size])


@pytest.mark.parametrize("name", CLEAN)
def test_columns(name):
    assert read(name, CLEAN[name], columns=["text"]) == [{"text": row["text"]} for row in ROWS]
    with pytest.raises(UsageError, match=r"'txet'.*'id', 'text'"):
        read(name, CLEAN[name], columns="txet")


@pytest.mark.parametrize(
    ("name", "data", "message", "options"),
    [
        ("a.csv", b"Report\n\n" + table(), "line 1: .*title.*skip_rows=2", {"skip_rows": 2}),
        ("a.csv", b"Report\nMay\n" + table(delimiter=";"), "line 1: .*skip_rows=2", {"skip_rows": 2}),
        ("a.csv", b"Report,\n" + table(), "line 1: .*skip_rows=1", {"skip_rows": 1}),
        ("a.jsonl", b"Report\n" + JSONL, "line 1: .*skip_rows=", {"skip_rows": 1}),
        ("a.json", b"Report\n" + CLEAN["a.json"], "line 1: .*skip_rows=", {"skip_rows": 1}),
        ("a.csv", table().decode().encode("utf-16"), "line 1: .*encoding=", {"encoding": "utf-16"}),
        ("a.jsonl", JSONL.decode().encode("utf-16-le"), "line 1: .*encoding=", {"encoding": "utf-16-le"}),
        ("a.json", CLEAN["a.json"].decode().encode("utf-16"), "line 1: .*encoding=", {"encoding": "utf-16"}),
        ("a.jsonl", JSONL.decode().encode("gb18030"), "line 2: .*encoding=", {"encoding": "gb18030"}),
        ("a.csv", table().decode().encode("gb18030"), "line 4: .*encoding=", {"encoding": "gb18030"}),
        ("a.data", JSONL, "format=", {"format": "jsonl"}),
        ("a.jsonl", CLEAN["a.json"], 'line 1: .*format="json"', {"format": "json"}),
    ],
)
def test_a_message_names_the_option_that_helps(name, data, message, options):
    with pytest.raises(UsageError, match=f"{name}.* {message}"):
        read(name, data)
    assert read(name, data, **options) == ROWS


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"a,b,a\n1,2,3\n", "line 1: the column name 'a' is repeated"),
        ("a.csv", b"Report\n\n" + table() + b"Source: us\n", "line 1: .*skip_rows=2"),
        ("a.tsv", b"Details\t\tValues\na\tb\tc\n", "line 1: a column has no name.*skip_rows=1"),
        ("a.csv", b"a,b;c\n1,2;3\n", "line 1: .*delimiter=',' or delimiter=';'"),
        ("a.csv", b"a,b\n1,2\n3\n", "line 3: the header has 2 fields, and this has 1"),
        ("a.csv", b'a,b\n1,"2\n', "line 2: its quotes"),
        ("a.jsonl", b'{}\n{"a": 1, "a": 2}\n', "line 2: .*'a' comes twice"),
        ("a.jsonl", b"[" * 100_000, "line 1: .*nested too deeply"),
        ("a.json", b'[\n{"a": 1},\n{"a":', "line 3: .*cut short"),
        ("a.json", b"[1, 2", "line 1: .*cut short"),
        ("a.json", b"[1]\n[2]\n", 'line 2: .*format="jsonl"'),
        ("a.json", b'{\n"data": []\n}', "line 1: .*inside an object"),
        ("a.parquet", parquet()[:-9], "record 1: .*cut short"),
        ("a.jsonl.gz", JSONL, "line 1: .*correct its ending"),
        ("a.tar", archive([("1.a", b""), ("2.a", b""), ("1.b", b"")]), "record 3: .*--sort=name"),
    ],
)
def test_what_cannot_be_read_is_named(name, data, message):
    with pytest.raises(UsageError, match=f"{name}, {message}"):
        read(name, data)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", b"x" * 9000),
        ("a.csv", b'a,b\n"' + b"x\n" * 5000),
        ("a.json", b'["' + b"x" * 9000 + b'"]'),
        ("a.tar", archive([("1.a", b"x" * 9000)])),
        ("a.parquet", parquet([{"a": "x" * 9000}])),
    ],
)
def test_a_record_has_a_limit(name, data, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 1000)
    monkeypatch.setattr(lines, "_CHUNK_BYTES", 100)
    with pytest.raises(UsageError, match="passes the limit"):
        read(name, data)


MIXED = codecs.BOM_UTF8 + '{"a": "é"}\r\n\r\n12\r"€"\n \n[1,\t2]\r\r\n{"b": null}'.encode()


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.json", "a.csv"])
def test_a_split_at_every_byte(name, monkeypatch):
    data = {"a.json": codecs.BOM_UTF8 + '[12.5e1, "é€" ,\r\n{"a": [100]}, 345]'.encode(), "a.csv": SAVED["crlf.csv"]}
    expected = read(name, data := data.get(name, MIXED))
    (file,) = records(name).files()
    rows = list(reading.rows_of(file))
    for size in range(1, len(data) + 1):
        monkeypatch.setattr(lines, "_CHUNK_BYTES", size)
        assert list(reading.rows_of(file)) == rows and list(records(name)) == expected
        for start in range(len(rows)) if reading.has_ranges(file) else ():
            for stop in range(start, len(rows)):
                part = reading.rows_between(file, rows[start].line, rows[start].start, rows[stop].stop)
                assert list(part) == rows[start : stop + 1]


def test_folders_patterns_and_names():
    for name in ("d/b.jsonl", "d/a/z.json", "d/a.jsonl", "d/._a.jsonl", "d/[ab].jsonl", "d/_logs/x.jsonl"):
        read(name, json.dumps(name).encode())
    Path("d/README.md").write_text("# Data")
    everything = ["d/[ab].jsonl", "d/a.jsonl", "d/a/z.json", "d/b.jsonl"]
    assert list(records("d")) == list(records([Path("d/b.jsonl"), "d/*.jsonl", "d/a"])) == everything
    assert list(records("d/[ab].jsonl")) == ["d/[ab].jsonl"] and list(records("d/[b].jsonl")) == ["d/b.jsonl"]
    Path("d/notes.txt").write_text("Hello")
    assert list(records("d", format="jsonl")) == everything
    with pytest.raises(UsageError, match="several formats"):
        list(records("d"))
    for absent in ("d/*.csv", "e.jsonl"):
        with pytest.raises(NotFoundError, match="Check the path"):
            SnapshotDataset(records(["d/a.jsonl", absent])).materialize()


@pytest.mark.parametrize(
    "options", [{"format": "xml"}, {"encoding": "nope"}, {"delimiter": ";;"}, {"skip_rows": -1}, {"columns": []}]
)
def test_bad_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        records("a.csv", **options)


def test_quotes_that_pair_up_across_the_rows_of_a_tsv_are_refused(tmp_path):
    (path := tmp_path / "a.tsv").write_text('text\tlabel\n"It was late.\t0\nplain\t1\nSo he said."\t0\n')
    with pytest.raises(UsageError, match=r'line 2: .*closed on line 4.*format="text".*format="csv"'):
        list(records(path))
    assert len(list(records(path, format="csv"))) == 1


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(
    "broken", ['1,"first\nsecond, half\nthird "x" y"', '1,"first\nsecond, half\nthird",2,3', '1,"open']
)
def test_the_lines_of_a_broken_field_are_no_rows(root, tmp_path, broken):
    (path := tmp_path / "a.csv").write_text(f'a,b\n{broken}\n2,ok\n3,"ok, too"\n')
    dataset = SnapshotDataset(records(path), root, on_error="skip")
    assert [row["a"] for row in dataset] == ["2", "3"] and len(dataset.failures) == 1


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst"])
def test_an_archive_of_no_bytes_is_cut_short(tmp_path, ending):
    (path := tmp_path / f"a.jsonl.{ending}").touch()
    with pytest.raises(UsageError, match="cut short"):
        list(records(path))
