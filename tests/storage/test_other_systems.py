"""File systems and operating systems that cannot run here, as far as they can be simulated."""

import fcntl
import ntpath
import os
import types
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import snapshot
from snapshot.cli.main import main
from snapshot.errors import SnapshotWarning, StorageError
from snapshot.inputs.checking import stamps
from snapshot.storage import lease, local
from snapshot.storage.locations import open_store
from tests.support import shards, wait_for, write


def registered(name, **members):
    members = {"protocol": name, "store": {}, "pseudo_dirs": [""], **members}
    strip = classmethod(lambda _, path: MemoryFileSystem._strip_protocol(path.removeprefix(f"{name}:/")))
    fsspec.register_implementation(
        name, cls := type(name, (MemoryFileSystem,), {**members, "_strip_protocol": strip}), True
    )
    return cls


def test_a_rename_that_never_replaces_as_on_hdfs():
    def mv(self, source, target):
        if crashes and source.endswith("checkpoint.next"):
            raise crashes.pop()
        if target not in self.store:
            self.store[target] = self.store.pop(source)

    crashes, saver = [], snapshot.Saver("likehdfs://run", max_to_keep=2)
    fs = registered("likehdfs", mv=mv)
    for step in range(1, 6):
        saver.save({"step": step})
    assert saver.restore() == {"step": 5} and len(fs.store) == 5
    crashes.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        saver.save({"step": 6})
    assert saver.restore() == {"step": 6}
    saver.save({"step": 7})
    assert saver.restore() == {"step": 7}


@pytest.mark.parametrize("mv", [lambda *_: None, fsspec.AbstractFileSystem.cp_file])
def test_a_file_system_that_cannot_rename_is_refused(mv):
    registered("stuck", mv=mv)
    with pytest.raises(StorageError, match=r"this file system .* rename"):
        snapshot.Saver("stuck://run").save({})


def test_the_hubs_ids_spare_the_download(root):
    reads, version = [], ["a"]

    def info(self, path, **_):
        return {"name": path, "size": 9, "type": "file", "blob_id": version[0]}

    registered("likehub", info=info, cat_file=lambda *_, **__: reads.append(1) or b"")
    dataset = snapshot.SnapshotDataset([1], root, inputs="likehub://data.parquet").materialize()
    assert dataset.complete and reads == []
    version[0] = "b"
    assert not dataset.complete


def test_times_under_other_names():
    from snapshot.storage.backends import modified

    assert (
        modified({"modificationTime": 86_400_500}) == 86_400.5 and modified({"modify": "19700102000000.25"}) == 86_400
    )


def blocks():
    return (np.random.default_rng(i).bytes(300_000) for i in range(20))


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_gc_spares_a_live_writer_where_each_machine_has_its_own_locks(root, monkeypatch, is_elsewhere):
    elements = iter(dataset := snapshot.SnapshotDataset(blocks, root, shard_size_bytes=500_000))
    for _ in range(15):
        next(elements)
    wait_for(lambda: shards(root))
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", lambda *_: None)
        if is_elsewhere:
            patch.setattr(lease, "_machine", lambda: b"another")
            patch.setattr(lease, "_has_let_go", lambda *_: True)
        assert main(["gc", str(root)]) == 0
    assert len(list(elements)) == 5 and dataset.complete and list(snapshot.load(root)) == list(blocks())


def test_a_lease_on_a_store_without_times_is_judged_by_its_content():
    store = open_store("memory://timeless")
    lease.Lease(store, "fresh")
    store.write("old", [b"%d" % 10**20])
    assert [lease.abandoned(store, name, store.list()[name]._replace(mtime=0)) for name in ("fresh", "old")] == [
        False,
        True,
    ]


def test_a_writer_whose_shards_were_deleted_publishes_nothing(root):
    elements = iter(dataset := snapshot.SnapshotDataset(blocks, root, shard_size_bytes=500_000))
    for _ in range(15):
        next(elements)
    wait_for(lambda: shards(root))
    shards(root)[0].unlink()
    with pytest.warns(SnapshotWarning, match="shards were removed"):
        assert len(list(elements)) == 5
    assert not dataset.complete and list(dataset) == list(blocks())


def test_a_rename_that_is_refused_once_is_tried_again(root, monkeypatch):
    refused, replace = set(), os.replace

    def refusing(source, target):
        if source not in refused:
            refused.add(source)
            raise PermissionError(13, "denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    snapshot.Saver(root).save({"a": 1})
    assert snapshot.Saver(root).restore() == {"a": 1} and snapshot.SnapshotDataset([1], root).materialize().complete


def test_windows_paths_are_split_at_backslashes(monkeypatch):
    monkeypatch.setattr(local, "os", types.SimpleNamespace(path=ntpath))
    assert local.LocalStore("C:\\cache\\name\\key").at("version").last_names == ("key", "version")


def test_on_windows_an_edit_that_keeps_size_and_time_is_seen(root, monkeypatch, without_extension):
    monkeypatch.setattr(stamps, "sys", types.SimpleNamespace(platform="win32"))
    for module in ("stamps", "verdict"):  # The time of creation never changes.
        monkeypatch.setattr(f"snapshot.inputs.checking.{module}.change_mark", lambda _: 7)
    write({"a.txt": "old"})
    dataset, before = snapshot.SnapshotDataset(lambda: [Path("a.txt").read_text()], root), os.stat("a.txt")
    assert list(dataset) == ["old"] and dataset.complete
    write({"a.txt": "new"})
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(dataset) == ["new"]


def test_macos_is_asked_to_empty_the_drives_cache(root, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    root.mkdir()
    open_store(root).write("file", [b""])
    assert commands == [51, 51]  # The file, and its folder.
