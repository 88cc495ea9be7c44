"""Files that change while a pass runs. A later process must get what they hold now."""

import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from snapshot.inputs.checking import stamps
from tests.support import as_in_a_new_process, read, wait_for, write


def after_one_recorded_item(root, count):
    """A dataset whose items all read words.txt, and a pass over it."""
    write({"words.txt": "old"})
    dataset = SnapshotDataset(range(count), root, preprocess=lambda _: read("words.txt"))
    next(elements := iter(dataset))
    wait_for(lambda: list(root.rglob("*.work")), 20)
    return dataset, elements


def test_an_items_file_is_edited_read_again_and_put_back(root):
    paths = [f"d/{i}.txt" for i in range(40)]
    write(dict.fromkeys(paths, "old"))
    dataset = SnapshotDataset([*paths, paths[0]], root, preprocess=read)
    with pytest.warns(SnapshotWarning, match="d/0.txt changed"):
        for i, _ in enumerate(dataset):
            if i >= 39:
                write({paths[0]: "new" if i == 39 else "old"})
    assert as_in_a_new_process(dataset) == ["old"] * 41


@pytest.mark.parametrize("finishes", [False, True])
def test_a_shared_file_is_edited_read_again_and_put_back(root, finishes):
    dataset, elements = after_one_recorded_item(root, 3)
    write({"words.txt": "new"})
    assert next(elements) == "new"
    write({"words.txt": "old"})
    with warnings.catch_warnings(action="ignore"):
        list(elements) if finishes else elements.close()
    assert as_in_a_new_process(dataset) == ["old"] * 3


def test_a_change_of_permissions_during_the_pass_costs_nothing(root):
    dataset, elements = after_one_recorded_item(root, 2)
    os.chmod("words.txt", 0o600)
    assert list(elements) == ["old"]
    assert dataset.complete


@pytest.mark.parametrize("whose", ["own", "shared"])
def test_an_edited_file_that_is_opened_again_is_trusted(root, whose):
    write({"d/a.txt": "old"})
    source, work = (["d/a.txt"], read) if whose == "own" else ([1], lambda _: read("d/a.txt"))
    dataset = SnapshotDataset(source, root, preprocess=work).materialize()
    write({"d/a.txt": "new"})
    assert list(dataset) == ["new"]
    assert dataset.complete


def test_a_file_that_its_item_makes_and_reads_is_an_input(root):
    def fetch(path):
        if not os.path.exists(path):
            write({path: "old"})
        return read(path)

    os.mkdir("d")
    dataset = SnapshotDataset(["d/a.txt"], root, preprocess=fetch).materialize()
    assert dataset.complete
    write({"d/a.txt": "new"})
    assert not dataset.complete


def test_a_file_is_moved_aside_and_back(root):
    dataset, elements = after_one_recorded_item(root, 3)
    os.rename("words.txt", "aside")
    write({"words.txt": "new"})
    assert next(elements) == "new"
    os.rename("aside", "words.txt")
    with pytest.warns(SnapshotWarning, match="words.txt changed"):
        list(elements)
    assert as_in_a_new_process(dataset) == ["old"] * 3


def test_an_items_file_may_be_deleted(root):
    write({"d/a.txt": "old", "d/b.txt": "b"})
    dataset = SnapshotDataset(["d/a.txt"], root, preprocess=lambda p: os.path.exists(p) and read(p)).materialize()
    os.remove("d/a.txt")
    assert list(dataset) == [False]
    assert dataset.complete


@pytest.mark.parametrize("workers", [0, 1])
def test_an_edit_beside_shared_and_scratch_files_costs_one_item(root, log, workers):
    def work(path):
        log.add(path)
        Path("scratch").write_text(read(path))
        return read("scratch") + read("words.txt")

    write({"d/a.txt": "a", "d/b.txt": "b", "words.txt": "!"})
    dataset = SnapshotDataset(["d/a.txt", "d/b.txt"], root, preprocess=work, workers=workers).materialize()
    write({"d/a.txt": "c"})
    log.take()
    assert as_in_a_new_process(dataset) == ["c!", "b!"]
    assert log.take() == ["d/a.txt"]
    assert dataset.complete


def test_an_interrupted_pass_after_an_edit_keeps_its_work(root, log):
    def work(i):
        log.add(i)
        return i and read("words.txt")

    write({"words.txt": "old"})
    dataset = SnapshotDataset(range(3), root, preprocess=work).materialize()
    write({"words.txt": "new"})
    elements = iter(dataset)
    next(elements)
    while not list(root.rglob("*.0.work")):
        time.sleep(0.05)
    assert next(elements) == "new"
    elements.close()
    log.take()
    assert list(dataset) == [0, "new", "new"]
    assert len(log.take()) == 1


def test_two_workers_read_two_versions_of_a_file(root):
    has_read, is_second_done = Event(), Event()

    def source():
        yield "d/a.txt", 0
        has_read.wait(20)
        os.system("printf new > d/a.txt")
        yield "d/a.txt", 1

    def work(item):
        text = read(item[0])
        (is_second_done if item[1] else has_read).set()
        if not item[1] and is_second_done.wait(20):
            time.sleep(0.3)
        return text

    write({"d/a.txt": "old"})
    with ThreadPoolExecutor(2) as pool:
        options = {"workers": pool, "ignore": [has_read, is_second_done], "trust": ["subprocess"]}
        dataset = SnapshotDataset(source, root, preprocess=work, **options)
        with pytest.warns(SnapshotWarning, match="d/a.txt changed"):
            assert list(dataset) == ["old", "new"]
        assert not dataset.complete


def test_a_link_is_turned_to_a_file_of_the_same_size_and_times(root, monkeypatch):
    def in_one_tick(path, *arguments, **options):
        found = stat(path, *arguments, **options)
        times = dict.fromkeys(("st_mtime_ns", "st_ctime_ns"), 10**18 + 1)
        return os.stat_result(tuple(found), times) if str(path).endswith("x.txt") else found

    write({"a/x.txt": "old", "b/x.txt": "new"})
    stat = os.stat
    monkeypatch.setattr(stamps, "plain_stat", in_one_tick)
    os.symlink("a", "now")
    dataset = SnapshotDataset(["now/x.txt"], root, preprocess=read).materialize()
    os.remove("now")
    os.symlink("b", "now")
    assert list(dataset) == ["new"]
