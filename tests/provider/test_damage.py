import errno
import os
import warnings
from pathlib import Path

import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import CorruptError, SnapshotWarning, StorageError
from snapshot.storage import local
from snapshot.storage.remote import RemoteStore
from tests.support import flip, our_threads, shards

EXPECTED = [str(i) * 100 for i in range(200)]
DAMAGE = {"flipped": flip, "header": lambda p: flip(p, 12), "cut": lambda p: os.truncate(p, 50), "missing": Path.unlink}


def make(root, log, bare=False, **options):
    def work(i):
        log.add(i)
        return str(i) * 100

    if bare:
        return SnapshotDataset(lambda: map(work, range(200)), root, shard_size_bytes=8000, **options)
    return SnapshotDataset(range(200), root, preprocess=work, shard_size_bytes=8000, **options)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("how", ["iter", "index", "shuffle"])
def test_a_damaged_shard_is_rebuilt(root, log, damage, bare, how):
    dataset = make(root, log, bare).materialize()
    order = list(dataset.iterate(shuffle=True))
    log.take()
    shard = shards(root)[2]
    DAMAGE[damage](shard)
    for stuck in (snapshot.load(root), make(root, log, bare, mode="read")):
        with pytest.raises(CorruptError, match=rf"{shard.name}.*offset 0"):
            list(stuck)
    with pytest.warns(SnapshotWarning, match=shard.name):
        found = {
            "iter": list,
            "index": lambda d: [d[i] for i in range(200)],
            "shuffle": lambda d: list(d.iterate(shuffle=True)),
        }[how](dataset)
    assert found == (order if how == "shuffle" else EXPECTED)
    assert len(log.take()) == 200 if bare else 0 < len(log.take()) < 45
    assert list(dataset) == list(snapshot.load(root)) == EXPECTED
    assert not log.take()


@pytest.mark.parametrize("name", ["manifest.index", "manifest.data-00000-of-00001"])
def test_a_damaged_manifest_is_rebuilt_from_the_records(root, log, name):
    flip(Path(make(root, log).materialize().path, name))
    log.take()
    with pytest.warns(SnapshotWarning, match=name):
        assert list(make(root, log)) == EXPECTED
    assert (list(snapshot.load(root)), log.take()) == (EXPECTED, [])


def test_a_generator_that_no_longer_agrees_is_an_error(root):
    options = {"shard_size_bytes": 8000, "trust": ["random"]}
    dataset = SnapshotDataset(lambda: (os.urandom(500) for _ in range(100)), root, **options).materialize()
    flip(shard := shards(root)[2])
    with pytest.warns(SnapshotWarning), pytest.raises(CorruptError, match=rf"{shard.name}.*offset 0.*no longer"):
        list(dataset)
    assert list(dataset) == list(dataset)


class Faults:
    """Fails the storage operation of a given number, and with `lasting` all later ones too."""

    def __init__(self, monkeypatch, targets, error):
        self.count, self.at, self.lasting = 0, -1, False
        for owner, name in targets:
            monkeypatch.setattr(owner, name, self._wrap(getattr(owner, name), error))

    def _wrap(self, original, error):
        def operation(*arguments, **options):
            self.count += 1
            if self.count == self.at or (self.lasting and self.count > self.at > 0):
                raise error
            return original(*arguments, **options)

        return operation


@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize(("store", "bare"), [("disk", False), ("disk", True), ("s3", False)])
def test_a_fault_at_every_storage_operation(request, monkeypatch, log, lasting, bare, store):
    if store == "disk":
        targets = [(local._LocalUpload, "__init__"), (local._LocalUpload, "write"), (os, "fsync"), (os, "replace")]
        targets += [(local.LocalStore, name) for name in ("list", "remove", "read_pieces")]
        root, options, error = "cache", {}, OSError(errno.ENOSPC, "No space left on device")
    else:
        s3 = request.getfixturevalue("s3")
        monkeypatch.setattr("snapshot.storage.remote._PAUSES", (0, 0, 0))
        targets, root, options, error = (
            [(RemoteStore, "call")],
            s3.url,
            {"storage_options": s3.options},
            StorageError("503"),
        )
    faults, number = Faults(monkeypatch, targets, error), 0

    def dataset(name):
        source = (lambda: ["x" * 900] * 3) if bare else ["x" * 900] * 3
        return SnapshotDataset(
            source, root, name=name, preprocess=None if bare else str, shard_size_bytes=1000, **options
        )

    while faults.count >= number:
        number += 1
        faults.count, faults.at, faults.lasting = 0, number, lasting
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert list(dataset(f"n{number}")) == ["x" * 900] * 3
        reached, faults.at = faults.count, -1
        warned = [w for w in caught if w.category is SnapshotWarning]
        assert len(warned) == 1 or (not warned and dataset(f"n{number}").complete)
        assert list(dataset(f"n{number}")) == list(dataset(f"n{number}")) == ["x" * 900] * 3
        faults.count = reached
    print(f"{number} operations")
    assert number > 10
    assert not our_threads()


def test_materialize_raises_on_a_full_disk(root, log, monkeypatch):
    faults = Faults(monkeypatch, [(os, "fsync")], OSError(errno.ENOSPC, "No space left on device"))
    faults.at, faults.lasting = 1, True
    with pytest.raises(StorageError, match="No space left"):
        make(root, log).materialize()


def test_every_file_is_synced_before_it_gets_its_name(root, log, monkeypatch):
    synced, published, fsync, replace = set(), [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(os, "replace", lambda a, b: published.append((b, os.stat(a).st_ino in synced)) or replace(a, b))
    make(root, log).materialize()
    durable = [(name, was_synced) for name, was_synced in published if ".lease" not in name and ".claim" not in name]
    assert all(was_synced for _, was_synced in durable)
    assert durable[-1][0].endswith("manifest.index")


def test_passing_remote_errors_are_retried(log, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    faults = Faults(
        monkeypatch, [(MemoryFileSystem, "pipe_file"), (MemoryFileSystem, "cat_file")], ConnectionResetError()
    )
    faults.at = 4
    dataset = make("memory://flaky", log).materialize()
    faults.count = 0
    assert list(dataset) == EXPECTED


def test_s3_repairs_opens_in_few_requests_and_stores_no_credentials(s3, log, monkeypatch):
    dataset = make(s3.url, log, storage_options=s3.options).materialize()
    shard = s3.fs.glob(f"{s3.bucket}/**/*.zst")[1]
    s3.fs.pipe(shard, s3.fs.cat(shard)[:-1])
    log.take()
    with pytest.warns(SnapshotWarning, match="damaged"):
        assert list(dataset) == EXPECTED
    assert len(log.take()) < 60
    assert not any(s3.options["secret"].encode() in s3.fs.cat(path) for path in s3.fs.find(s3.bucket))
    requests = Faults(monkeypatch, [(type(s3.fs), "_call_s3")], None)
    assert len(make(s3.url, log, storage_options=s3.options)) == 200
    assert 0 < requests.count <= 5
    assert list(snapshot.load(s3.url, storage_options=s3.options)) == EXPECTED
