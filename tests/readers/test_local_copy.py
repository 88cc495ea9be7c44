"""Indexes into data that is too large for memory go through a copy on the local disk."""

import errno
import json
import os
import pickle
import shutil
import stat
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import snapshot
from snapshot._process import held
from snapshot.cli.main import main
from snapshot.errors import SnapshotWarning, UsageError
from snapshot.formats.values.encoder import encode
from snapshot.readers.sources import StoreBlocks
from snapshot.storage import local_cache
from tests.frozen import contents, rare
from tests.support import assert_same, flip, kill, result, shards, start, wait_for

COUNT = 1500
ORDER = np.random.default_rng(0).permutation(COUNT).tolist()


def row(i, salt=0):
    return {"i": i, "text": "é" * (i % 5), "x": np.random.default_rng([i, salt]).integers(0, 99, 900 + i % 7)}


def made(root, salt=0, count=COUNT, **options):
    options = {"local_cache": "local", "fingerprint": str(salt), **options}
    return snapshot.SnapshotDataset(range(count), root, preprocess=lambda i: row(i, salt), **options).materialize()


def check(dataset, salt=0, order=ORDER):
    assert_same([dataset[i] for i in order[:300]], [row(i, salt) for i in order[:300]])
    assert_same(dataset.__getitems__(order), [row(i, salt) for i in order])


def copies(folder="local"):
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in (".entries", ".blocks"))


def size(folder="local"):
    return sum(path.stat().st_size for path in copies(folder))


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("snapshot.readers.local_copy.memory_copy.ALLOWANCE_BYTES", 0)
    monkeypatch.setattr("snapshot.readers.elements._CACHE_BYTES", 0)
    monkeypatch.setattr("snapshot.readers.windows._BLOCK_ALLOWANCE_BYTES", 0)


@pytest.fixture
def reads(monkeypatch):
    """The blocks that are read from the store."""
    found, stored = [], StoreBlocks.stored
    monkeypatch.setattr(
        StoreBlocks, "stored", lambda self, run: found.extend(s.block for s in run) or stored(self, run)
    )
    return found


def test_each_block_is_unpacked_once_for_all_later_readers(root, reads):
    check(dataset := made(root))
    assert len(reads) == len(set(reads)) > 10
    reads.clear()
    for later in (made(root), snapshot.load(root, local_cache="local"), pickle.loads(pickle.dumps(dataset))):
        check(later)
        batches = later.iterate(shuffle="full", batch_size=64, pad=-1, buffer_bytes=1 << 20)
        for batch in batches:
            assert all(np.array_equal(x[x >= 0], row(i)["x"]) for i, x in zip(batch["i"], batch["x"]))
    assert reads == []


def test_a_longer_version_shares_the_copy(root, reads):
    check(made(root, count=4 * COUNT), order=list(range(0, 4 * COUNT, 20)))
    blocks = len(reads)
    longer = made(root, count=4 * COUNT + 1)
    reads.clear()
    check(longer, order=list(range(0, 4 * COUNT + 1, 20)))
    assert len(reads) < blocks / 4


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("small", [0, 1 << 30])
def test_every_kind_of_value_comes_back_as_in_a_replay(root, monkeypatch, small):
    import torch

    monkeypatch.setattr("snapshot.readers.local_copy.memory_copy.ALLOWANCE_BYTES", small)
    leaves = [
        None, True, -0.0, 2**62, "", "a\0é", b"\0", [], [1], [2**40], [0.5], [True], ["a", ""],
        np.float16(1), np.array(3),
        np.bool_(1), np.zeros((0, 3)), np.ones((2, 3), ">i2"), np.array(["ab"]), np.array(["2020"], "M8[D]"), {1, 2},
        np.ones(3, np.clongdouble), torch.ones(2, 2, dtype=torch.bfloat16), torch.tensor(3), torch.ones(0), (), {},
    ]  # fmt: skip
    sources = [leaves, [tuple(leaves), (None,) * len(leaves)], list(map(contents.element, range(30)))]
    for number, source in enumerate([*sources, *([leaf, leaf] for leaf in leaves)]):
        dataset = snapshot.SnapshotDataset(source, root, name=str(number), local_cache="local").materialize()
        assert_same(dataset[:], source)
        options = {"shuffle": "full", "transform": lambda element, _: [element]}
        assert_same(list(dataset.iterate(**options, buffer_bytes=1)), list(dataset.iterate(**options)))
    dataset = snapshot.SnapshotDataset(rare.values, root, fingerprint="1", local_cache="local").materialize()
    assert list(map(encode, dataset[:])) == list(map(encode, dataset))
    assert bool(copies()) == (not small)


def test_arrays_are_the_callers_own(root):
    dataset = made(root)
    first, second = dataset.__getitems__([7, 7])
    first["x"][:] = dataset[7]["x"][:] = -1
    assert_same([second, dataset[7]], [row(7)] * 2)
    assert first["x"].flags.aligned


def scribble(path):
    for offset in range(0, path.stat().st_size, 70_001):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(b"\xff" * 9)


def shift(path):
    path.write_bytes(path.read_bytes()[7300:])


@pytest.mark.parametrize("harm", [flip, scribble, shift, lambda path: os.truncate(path, 1000), Path.unlink])
def test_harm_to_the_copy_costs_only_a_refill(root, harm, reads):
    check(dataset := made(root))
    for reader in (dataset, made(root)):
        for path in copies():
            harm(path)
        check(reader)
    for path in copies():
        harm(path)
    found = list(dataset.iterate(shuffle="full", buffer_bytes=1 << 20))
    assert_same(sorted(found, key=lambda element: element["i"]), list(map(row, range(COUNT))))
    check(made(root))
    reads.clear()
    check(made(root))
    assert reads == []


def test_the_folder_may_be_deleted_under_readers_on_threads(root):
    dataset, failures = made(root), []

    def read():
        try:
            check(dataset, order=ORDER[:200])
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=read) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        shutil.rmtree("local", ignore_errors=True)
        held.cache_files.clear()
        time.sleep(0.1)
    assert failures == []


def test_a_full_disk_is_one_warning(root, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    dataset = made(root)
    monkeypatch.setattr(os, "pwrite", refuse)
    with pytest.warns(SnapshotWarning, match="No space left.*local_cache=") as caught:
        check(dataset, order=ORDER[:100])
    assert len(caught) == 1


def test_data_that_does_not_fit_is_one_warning_and_stays_within_the_limit(root):
    dataset = made(root, local_cache_bytes=8 << 20)
    with pytest.warns(SnapshotWarning, match="does not fit.*local_cache_bytes") as caught:
        check(dataset, order=ORDER[:100])
        assert sorted(e["i"] for e in dataset.iterate(shuffle="full", buffer_bytes=2 << 20)) == sorted(ORDER)
    assert len(caught) == 1
    assert 0 < size() <= 8 << 20


def test_older_copies_are_evicted(root, reads):
    for salt in range(3):
        check(made(root, salt, local_cache_bytes=15 << 20), salt)
        assert size() <= 15 << 20
    reads.clear()
    check(made(root, 2, local_cache_bytes=15 << 20), 2)
    assert reads == []


def test_where_it_lies_and_who_may_read_it(root, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(local_cache, "_is_memory", lambda _: False)
    check(made(root, local_cache=False), order=ORDER[:20])
    list(made(root, local_cache=None).iterate(shuffle=True, buffer_bytes=1 << 20))
    assert copies(tmp_path) == []
    made(root, local_cache=None)[0]
    (copy,) = copies("temporary")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (copy, copy.parent)] == [0o600, 0o700]
    monkeypatch.setenv("SNAPSHOT_LOCAL_CACHE", "chosen")
    made(root, local_cache=None)[0]
    assert len(copies("chosen")) == 1


def test_a_planted_link_is_not_followed(root):
    os.makedirs("local")
    os.makedirs("elsewhere")
    os.symlink("../elsewhere", f"local/dataset-snapshot-{os.getuid()}")
    with pytest.warns(SnapshotWarning, match="is a link"):
        check(made(root), order=ORDER[:20])
    assert os.listdir("elsewhere") == []


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="there is no folder in memory")
def test_a_temporary_folder_in_memory_is_avoided_or_used_sparingly(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert local_cache.LocalCache().folder.startswith("/var/tmp/") or local_cache._is_memory("/var/tmp")
    assert local_cache.LocalCache("/dev/shm").capacity([]) <= shutil.disk_usage("/dev/shm").total / 8


def test_the_command_shows_and_clears_it(root, capsys):
    check(dataset := made(root))
    Path(copies()[0].parent, "not ours").touch()
    assert main(["local-cache", "local", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"] == len(copies()) > 0
    assert main(["local-cache", "local", "--clear"]) == 0
    assert copies() == [] and list(Path("local").rglob("not ours"))
    check(dataset)


def test_damage_in_the_store_is_still_repaired(root):
    dataset = made(root)
    flip(shards(root)[0])
    with pytest.warns(SnapshotWarning, match="being rebuilt"):
        check(dataset)


@pytest.mark.parametrize("options", [{"local_cache": "s3://a/b"}, {"local_cache": 3}, {"local_cache_bytes": "1GB"}])
def test_bad_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        snapshot.SnapshotDataset([1], **options)


READER = """
    import json, os, sys, time, numpy as np, snapshot, snapshot.readers.local_copy.memory_copy as memory
    from snapshot.readers.sources import StoreBlocks
    memory.ALLOWANCE_BYTES, blocks, stored, write = 0, [], StoreBlocks.stored, os.pwrite
    StoreBlocks.stored = lambda self, run: blocks.extend(span.checksum for span in run) or stored(self, run)
    if sys.argv[3] == "stall":
        os.pwrite = lambda file, data, at: (write(file, data[:100_000], at), open("stalled", "w"), time.sleep(99))
    dataset = snapshot.load(sys.argv[1], storage_options=json.loads(sys.argv[2]), local_cache="local")
    elements = dataset[:] if sys.argv[3] == "stall" else dataset
    print(json.dumps([sum(int(element["x"].sum()) for element in elements), blocks]))
"""


def test_a_kill_in_the_middle_of_a_fill(tmp_path, root):
    dataset = made(root)
    process = start(tmp_path, READER, root, "{}", "stall")
    wait_for(Path("stalled").exists)
    kill(process)
    assert copies()
    check(dataset)


def test_a_bucket_is_downloaded_once_by_all_processes_and_in_every_order(tmp_path, s3, reads):
    dataset = made(s3.url, storage_options=s3.options)
    processes = [start(tmp_path, READER, s3.url, json.dumps(s3.options), "replay") for _ in range(3)]
    totals, blocks = zip(*map(result, processes))
    assert set(totals) == {sum(int(row(i)["x"].sum()) for i in range(COUNT))}
    assert len(downloaded := [block for each in blocks for block in each]) == len(set(downloaded)) > 10
    for shuffle in (False, True, "full"):
        found = dataset.iterate(shuffle=shuffle, batch_size=50, buffer_bytes=2 << 20)
        assert sorted(i for batch in found for i in batch["i"]) == sorted(ORDER)
    check(dataset)
    assert reads == []
    for path in copies():
        scribble(path)
    assert_same(list(dataset), list(map(row, range(COUNT))))


TRY_LOCK = """
    import fcntl, os, sys
    try:
        fcntl.lockf(os.open(sys.argv[1], os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        print('"free"')
    except (BlockingIOError, PermissionError):
        print('"taken"')
"""


def test_a_download_stays_locked_when_another_reader_lets_go_of_the_file(tmp_path):
    cache = local_cache.LocalCache(str(tmp_path))
    path = os.path.join(cache.folder, "0" * 32 + ".blocks")
    other, file = cache.open(path, 100, ()), cache.open(path, 100, ())
    with file.locked(0, 10):
        del other
        assert result(start(tmp_path, TRY_LOCK, path)) == "taken"
    assert result(start(tmp_path, TRY_LOCK, path)) == "free"


def test_a_shuffled_epoch_downloads_ahead_and_nothing_twice(s3, reads):
    dataset = made(s3.url, storage_options=s3.options, count=4 * COUNT)
    with dataset.iterate(shuffle=True, buffer_bytes=12 << 20) as elements:
        next(elements)
        wait_for(lambda: len(reads) > 0.4 * len(dataset._indexed().opened.spans))  # One window has a quarter.
        assert sum(1 for _ in elements) == 4 * COUNT - 1
    assert len(reads) == len(set(reads))


def test_batches_of_images_are_right_and_their_own(root):
    def image(i):
        return {"i": i, "x": np.full((64, 64, 3), i, np.uint8) if i != 150 else bytes(12288)}

    dataset = snapshot.SnapshotDataset(range(200), root, preprocess=image, local_cache="local").materialize()
    for _ in range(2):
        batches = list(dataset.iterate(shuffle="full", batch_size=7, buffer_bytes=1 << 19, epochs=2))
        for batch in batches:
            assert_same(list(batch["x"]), [image(i)["x"] for i in batch["i"].tolist()])
        assert sum(len(batch["i"]) for batch in batches) == 400
        for path in copies():
            scribble(path)
