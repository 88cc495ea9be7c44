import json
import random
import socket
import subprocess
from itertools import count
from pathlib import Path

import fsspec
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.cli.main import main
from snapshot.errors import NotFoundError, SnapshotWarning, UsageError


def shell(_):
    return subprocess.call(["true", "hunter2"])


def test_a_note_names_the_line_and_is_repeated_once_until_it_is_trusted(root, capsys):
    def make(**options):
        return SnapshotDataset([1, 2], root, preprocess=shell, **options)

    note = f"subprocess: runs `true` at test_blind_spots.py:{shell.__code__.co_firstlineno + 1}"
    with pytest.warns(SnapshotWarning, match=note.partition(": ")[2] + r".*inputs=.*trust=\["):
        make().materialize()
    assert make().explain().blind_spots == (note,)
    assert note in str(make().explain())
    for use in (list, SnapshotDataset.materialize, lambda d: d[0], lambda d: next(d.iterate(shuffle=True))):
        learned.warned.clear()
        use(make(trust=["subprocess"]))
        with pytest.warns(SnapshotWarning, match="may be stale") as caught:
            use(make(trust="network"))
            use(make())
        assert len(caught) == 1
    assert make(trust=["subprocess"]).explain().blind_spots == ()
    main(["show", str(root)])
    assert note in capsys.readouterr().out
    assert not [path for path in root.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_note_comes_along_with_reused_results(root):
    SnapshotDataset([1, 2], root, preprocess=shell, trust=["subprocess"]).materialize()
    with pytest.warns(SnapshotWarning, match="runs `true`"):
        assert list(SnapshotDataset([2], root, preprocess=shell)) == [0]


@pytest.mark.parametrize("is_warm", [False, True])
def test_what_an_upstream_trusts_is_not_reported_downstream(root, is_warm):
    first = SnapshotDataset([1], root, preprocess=shell, trust=["subprocess"])
    assert list(SnapshotDataset(first.materialize() if is_warm else first, root, preprocess=str)) == ["0"]


@pytest.mark.parametrize("trust", ["all", ["network", "net"], [3], True])
def test_an_unknown_kind_is_refused(trust):
    with pytest.raises(UsageError, match="trust must hold any of 'network'"):
        SnapshotDataset([1], trust=trust)


def test_what_the_consumer_does_is_no_blind_spot(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for _ in SnapshotDataset(range(3), root, preprocess=str):
            socket.create_connection(server.getsockname()).close()
            shell(random.random())


@pytest.mark.parametrize("ending", ["", "/*/*.txt", "/day/a.txt"])
def test_a_reason_names_the_object_that_changed(s3, ending):
    folder = f"s3://{s3.bucket}/data"
    s3.fs.pipe_file(f"{folder}/day/a.txt", b"old")
    dataset = SnapshotDataset([1], s3.url, inputs=[folder + ending], storage_options=s3.options).materialize()
    s3.fs.pipe_file(f"{folder}/day/a.txt", b"new")
    assert dataset.explain().reasons == (f"{folder}/day/a.txt changed",)


def test_a_load_from_its_own_bucket_is_reported(s3):
    url, options = s3.url, s3.options
    SnapshotDataset([1, 2], url, name="first", storage_options=options).materialize()
    second = SnapshotDataset(
        lambda: snapshot.load(url, name="first", storage_options=options), url, storage_options=options
    )
    with pytest.warns(SnapshotWarning, match="loads a snapshot from its own store at .*test_blind_spots.py"):
        assert list(second) == [1, 2]
    assert second.complete and len(second.explain().blind_spots) == 1


def test_its_own_bucket_and_watched_urls_are_no_blind_spot(s3):
    options, urls = s3.options, [f"s3://{s3.bucket}/data/{n}" for n in range(2)]
    for url in urls:
        s3.fs.pipe(url, b"old")

    def fetch(url):
        return fsspec.filesystem("s3", **options).cat(url)

    first = SnapshotDataset(urls, s3.url, preprocess=fetch, storage_options=options)
    second = SnapshotDataset(first, s3.url, preprocess=bytes.upper, storage_options=options)
    assert list(second) == [b"OLD", b"OLD"]
    s3.fs.pipe(urls[1], b"new")
    assert list(second) == [b"OLD", b"NEW"]
    with pytest.warns(SnapshotWarning, match=f"connects to s3://{s3.bucket}"):
        list(
            SnapshotDataset([urls[0][::-1]], s3.url, preprocess=lambda text: fetch(text[::-1]), storage_options=options)
        )


@pytest.mark.parametrize("elements", [1, 3])
def test_a_spot_check_finds_what_changed_unseen(root, log, elements):
    outside = {"wrong": None}

    def work(i):
        log.add(i)
        for j in range(elements * (i % 2)):
            yield {"i": i, "j": -1 if i == outside["wrong"] else j}

    dataset = SnapshotDataset(range(40), root, preprocess=work, ignore=[outside]).materialize()
    files = sorted(root.rglob("*.*"))
    log.take()
    assert (dataset.spot_check(), len(log.take())) == ([], 8)
    outside["wrong"] = 7
    assert dataset.spot_check(100) == [f"item 7 (7), element {3 * elements}['j']: stored 0, computed -1"]
    assert sorted(root.rglob("*.*")) == files


def test_a_spot_check_of_many_items_and_of_a_bare_generator(root):
    assert (
        SnapshotDataset(range(50_000), root, preprocess=lambda i: (i for _ in range(i % 3)))
        .materialize()
        .spot_check(99)
        == []
    )
    ids = count()
    dataset = SnapshotDataset(lambda: [5, next(ids)], root, ignore=[ids]).materialize()
    assert dataset.spot_check() == ["element 1: stored 0, computed 1"]


def test_a_spot_check_needs_code_and_a_snapshot(root):
    dataset = SnapshotDataset([1], root)
    with pytest.raises(NotFoundError, match="materialize"):
        dataset.spot_check()
    with pytest.raises(UsageError, match="no code"):
        snapshot.load(dataset.materialize().path).spot_check()


def test_without_the_extension_a_reader_in_c_is_a_blind_spot(root, without_extension):
    def pipeline():
        import h5py

        yield h5py.is_hdf5(json.loads(Path("name").read_text()))

    Path("name").write_text('"x"')
    with pytest.warns(SnapshotWarning, match=r"uses h5py.*native"):
        list(SnapshotDataset(pipeline, root))
