"""The contract of `snapshot/storage/base.py`, and a dataset and a `Saver` on top of it, on every kind of store."""

import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import snapshot
from snapshot.cli.main import main
from snapshot.errors import StorageError
from snapshot.storage.locations import open_store
from tests.support import assert_same


def stores(place):
    return open_store(place.url, place.options), open_store(place.other_url, place.other_options)


def noise(i):
    return np.random.default_rng(i).bytes(100_000)


def test_what_another_client_does_shows_at_once(place):
    store, other = stores(place)
    assert (store.list(), store.list("a/b"), store.exists("a/b/f")) == ({}, {}, False)
    for name in ("f", "odd [1]* 100%41"):
        for content in (b"one", b"two", b"longer", b""):
            other.write(path := f"a/b/{name}", [content])
            assert (store.read(path, 99), store.size(path), store.at("a").size(f"b/{name}")) == (
                content,
                *[len(content)] * 2,
            )
            assert {found: entry.size for found, entry in store.list("a/b").items()} == {name: len(content)}
            assert abs(store.list("a/b")[name].mtime - time.time()) < 10 and store.list("a")["b"].is_dir
        assert not store.exists("a/b")
        other.remove(path)
        assert (store.list("a/b"), store.exists(path)) == ({}, False)
        with pytest.raises(FileNotFoundError):
            store.read(path, 99)


def test_many_threads_read_ranges(place):
    store, other = stores(place)
    other.write("file", [data := b"".join(map(noise, range(20)))])
    ranges = [(start, 70_000) for start in range(0, len(data) + 100_000, 50_021)]
    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(lambda pair: bytes(store.read_range("file", *pair)), ranges))
    assert found == [data[start : start + size] for start, size in ranges]


def test_files_are_replaced_renamed_and_linked_by_their_exact_names(writable, monkeypatch):
    monkeypatch.setattr("snapshot.storage.remote._BUFFERED_BYTES", 250_000)
    store, other = stores(writable)
    for name in ("a[1]", "a1", "new/b"):
        store.write(name, [name.encode()])
    store.rename("a[1]", "new/b")
    store.link("new/b", "a1")
    store.write("large", map(noise, range(4)))
    upload = store.create("dropped")
    upload.write(b"".join(map(noise, range(4))))
    upload.abort()
    assert sorted(other.list()) == ["a1", "large", "new"] and other.read("new/b", 9) == other.read("a1", 9) == b"a[1]"
    assert other.read("large", 10**6) == b"".join(map(noise, range(4)))


def test_a_dataset_that_another_machine_wrote_replays(place, log):
    def make(url, options, count):
        work = {"preprocess": lambda i: log.add(i) or noise(i), "name": "noise 1%", "shard_size_bytes": 1 << 20}
        return snapshot.SnapshotDataset(range(count), url, storage_options=options, local_cache=False, **work)

    for count, computed in ((30, 30), (32, 2)):
        assert not make(*place[:2], count).complete
        make(*place[2:], count).materialize()
        dataset, expected = make(*place[:2], count), list(map(noise, range(count)))
        assert list(dataset) == list(snapshot.load(place.url, storage_options=place.options)) == expected
        assert snapshot.load(dataset.path, storage_options=place.options)[-1] == expected[-1]
        assert sorted(dataset.iterate(shuffle=True, buffer_bytes=1 << 20)) == sorted(expected)
        assert len(log.take()) == computed


def test_a_dataset_is_written_verified_and_collected(writable, capsys):
    import json

    flags = [
        f"--storage-option={name}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in (writable.options or {}).items()
    ]
    for count in (20, 21):
        dataset = snapshot.SnapshotDataset(
            range(count), writable.url, preprocess=noise, storage_options=writable.options
        )
        assert list(dataset) == list(map(noise, range(count))) and dataset.complete
    assert len(dataset.filter(lambda element: element[0] < 256)) == 21
    assert [main([*words, writable.url, *flags]) for words in (["gc", "--keep-last=1"], ["verify"])] == [0, 0]
    assert "not among the last 1" in capsys.readouterr().out
    assert list(snapshot.load(writable.other_url, storage_options=writable.other_options)) == list(
        map(noise, range(21))
    )


@pytest.mark.parametrize("sharded", [False, True])
def test_a_saver_always_restores_the_newest(place, sharded):
    ours = snapshot.Saver(place.url, storage_options=place.options, max_to_keep=2, sharded=sharded)
    theirs = snapshot.Saver(place.other_url, storage_options=place.other_options, max_to_keep=2, sharded=sharded)
    assert ours.latest is None
    for turn, step in enumerate([1, 2, 2, 3, 4]):
        state = {"turn": turn, "a": np.full(9, turn), "b": np.ones(9)}
        (theirs if turn % 2 or place.url.startswith("http") else ours).save(state, step)
        assert_same([ours.restore(), theirs.restore()], [state] * 2)
    assert {name.partition(".")[0] for name in stores(place)[0].list()} == {"checkpoint", "ckpt-3", "ckpt-4"}


@pytest.mark.parametrize("place", ["http"], indirect=True)
def test_http_refuses_to_be_written(place):
    with pytest.raises(StorageError, match="HTTP can only be read"):
        snapshot.Saver(place.url).save({})


@pytest.mark.parametrize("writable", ["s3", "azure", "ftp"], indirect=True)
@pytest.mark.parametrize("pattern", ["/*/*.txt", "/day=*/x.txt", "/**/*.txt", "/day=1/x.txt", ""])
def test_no_listing_cache_hides_an_edit_of_an_input(writable, pattern):
    def texts(url, options):
        fs, path = fsspec.core.url_to_fs(url, **options)
        fs.find(path.partition("/day")[0].partition("/*")[0])
        for name in fs.glob(path) if pattern else fs.find(path):
            with fs.open(name) as file:
                yield file.read()

    url, other = writable.url + pattern, stores(writable)[1]
    make = snapshot.cached("cache", inputs=[url], storage_options=writable.options, trust="network")(texts)
    for content in (b"old", b"new", b"longer"):
        other.write("day=1/x.txt", [content])
        assert list(make(url, writable.options or {})) == [content]
        assert make(url, writable.options or {}).explain().reasons == ()
    other.write("day=2/x.txt", [b"added"])
    assert (b"added" in list(make(url, writable.options or {}))) == ("day=1" not in pattern)
