import os
from collections import Counter

import pytest

from snapshot import SnapshotDataset
from snapshot.formats.manifest import Work
from snapshot.storage.locations import open_store
from tests.reliability.pipelines import SQUARES, arguments, callers, squares
from tests.support import kill, result, run, start, wait_for


@pytest.fixture(params=["disk", "s3"])
def place(request):
    return request.getfixturevalue("s3") if request.param == "s3" else None


def recorded(place):
    """How many items the records of each build cover."""
    store, counts = open_store(place.url, place.options) if place else open_store("cache"), Counter()
    for key in store.list("square/_work"):
        for name in store.list(folder := f"square/_work/{key}"):
            if name.endswith(".work"):
                units = Work.from_bytes(name, store.read(f"{folder}/{name}", 1 << 20)).units
                counts[name.partition(".")[0]] += sum(unit.items for unit in units)
    return counts


def test_a_kill_costs_only_what_was_not_yet_recorded(tmp_path, log, place):
    process = start(tmp_path, SQUARES, arguments(80, 0.01, place, stop_at=60))
    wait_for(lambda: recorded(place).total() == 60)  # While the pipeline is stuck in an item.
    kill(process)
    log.take()
    assert run(tmp_path, SQUARES, arguments(80, 0.01, place)) == squares(80)
    assert [int(entry.split()[1]) for entry in log.entries()] == list(range(60, 80))


def test_eight_racing_processes_with_the_writer_killed(tmp_path, log, place):
    count = 8 if place is None else 4
    processes = [start(tmp_path, SQUARES, arguments(120, 0.05, place, together=count)) for _ in range(count)]
    wait_for(lambda: recorded(place).total() >= 20)
    writer = next(process for process in processes if process.pid == callers(log)[-1])
    kill(writer)
    kept = recorded(place).total()
    assert all(result(process) == squares(120) for process in processes if process is not writer)
    times_computed = Counter(entry.split()[1] for entry in log.entries())
    assert sum(times == 1 for times in times_computed.values()) >= kept
    assert sum(pid != writer.pid for pid in callers(log)) <= 120


@pytest.mark.parametrize("options", [{"how": "bare"}, {"no_locks": True}], ids=str)
def test_racing_processes_compute_once(tmp_path, log, options):
    processes = [start(tmp_path, SQUARES, arguments(40, 0.05, together=3, **options)) for _ in range(3)]
    assert [result(process) for process in processes] == [squares(40)] * 3
    assert len(log.entries()) < 50


def test_ranks_with_slow_steps_compute_about_once(tmp_path, log):
    processes = [start(tmp_path, SQUARES, arguments(70, 0.01, how="train", together=3)) for _ in range(3)]
    assert [result(process) for process in processes] == [squares(70)] * 3
    assert len(log.entries()) < 100


def test_ranks_that_materialize_share_the_items(tmp_path, log):
    processes = [start(tmp_path, SQUARES, arguments(180, 0.05, how="materialize", together=3)) for _ in range(3)]
    assert [result(process) for process in processes] == [squares(180)] * 3
    assert len(log.entries()) < 200
    assert len(set(callers(log))) == 3


def test_an_idle_writer_blocks_nobody(tmp_path, log):
    idle = start(tmp_path, SQUARES, arguments(20, 0, how="idle"))
    try:
        wait_for(log.entries)
        assert run(tmp_path, SQUARES, arguments(20, 0)) == squares(20)
        assert idle.poll() is None
    finally:
        kill(idle)


def in_child(check):
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize("preprocess", [None, bytes])
@pytest.mark.parametrize("begin", [iter, SnapshotDataset.iterate])
def test_iterators_survive_fork(root, preprocess, begin):
    dataset = SnapshotDataset(lambda: (b"%9d" % i * 1000 for i in range(3000)), root, preprocess=preprocess)
    expected = [b"%9d" % i * 1000 for i in range(1, 3000)]
    for _ in ("cold", "warm"):
        elements = begin(dataset)
        next(elements)
        assert in_child(lambda: list(elements) == expected)  # noqa: B023
        assert list(elements) == expected
        assert dataset.complete


def test_a_reader_is_not_disturbed_by_a_rewrite(root):
    def make(mode):
        options = {"mode": mode, "shard_size_bytes": 1 << 22, "trust": ["random"]}
        return SnapshotDataset(lambda: [os.urandom(8) * 2000] * 3000, root, **options)

    reading = iter(make("auto").materialize())
    first = next(reading)
    assert make("write").materialize()[0] != first
    assert set(reading) == {first}


def test_replay_needs_no_write_access(root, monkeypatch):
    dataset = SnapshotDataset(range(9), root, preprocess=str).materialize()
    monkeypatch.setattr(
        "snapshot.storage.local._LocalUpload.__init__", lambda *_: (_ for _ in ()).throw(PermissionError())
    )
    assert "".join(dataset) == "012345678"
