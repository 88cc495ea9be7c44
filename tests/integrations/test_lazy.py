"""`lazy=True` under data loaders, ranks and kills."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import snapshot
from snapshot import SnapshotDataset
from snapshot.integrations.torch import SnapshotLoader
from tests.support import Log, environment, read, shards, wait_for, write

CALLS = Log("calls.log")


def load(path):
    CALLS.add(f"{path} {os.getpid()}")
    return int(read(path))


def numbers(count=120):
    if not Path("0.txt").exists():
        write({f"{i}.txt": str(i) for i in range(count)})
    return SnapshotDataset([f"{i}.txt" for i in range(count)], "cache", preprocess=load, lazy=True)


def epoch(loader):
    return [number for batch in loader for number in batch.tolist()]


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"multiprocessing_context": "spawn"}])
def test_workers_fill_one_store_and_it_is_published_with_no_further_call(options):
    loader = DataLoader(numbers().with_transform(abs), 8, shuffle=True, num_workers=2, **options)
    assert sorted(epoch(loader)) == list(range(120))
    processes = Counter(entry.split()[1] for entry in CALLS.take())
    assert sum(processes.values()) == 120 and len(processes) == 2 and str(os.getpid()) not in processes
    if "persistent_workers" in options:
        wait_for(lambda: numbers().pending() == 0)
    else:
        assert list(snapshot.load("cache")) == list(range(120))
    if "multiprocessing_context" not in options:
        assert sorted(epoch(loader)) == list(range(120)) and CALLS.take() == []
    assert numbers().complete and len(shards(Path("cache"))) < 12


def test_workers_find_what_their_parent_has_computed():
    (dataset := numbers(24))[:20]
    assert len(epoch(DataLoader(dataset, 4, num_workers=2))) == len(CALLS.take()) == 24


@pytest.mark.parametrize(("context", "epochs"), [("spawn", 2), ("fork", 1), ("fork", 3)])
def test_workers_that_stay_follow_an_edit_in_the_next_epoch(context, epochs):
    loader = DataLoader(
        numbers().select(range(120)), 40, num_workers=1, persistent_workers=True, multiprocessing_context=context
    )
    assert [epoch(loader) for _ in range(epochs)] == [list(range(120))] * epochs
    for edit in (-1, -2):
        write({"0.txt": str(edit)})
        assert epoch(loader)[0] == edit


def test_what_workers_finished_is_kept_when_an_epoch_is_left():
    for step, _ in enumerate(DataLoader(numbers(), 4, shuffle=True, num_workers=2)):
        if step == 3:
            break
    assert 16 <= len(CALLS.take()) == 120 - numbers().pending() <= 36


@pytest.mark.parametrize("persistent", [False, True])
def test_a_snapshot_loader_computes_in_its_workers(persistent):
    def loader():
        options = {"shuffle": "full", "batch_size": 8, "num_workers": 2, "persistent_workers": persistent}
        return SnapshotLoader(numbers(), **options)

    first = loader()
    batches = iter(first)
    seen = next(batches).tolist()
    assert len(first) == 15 and len(CALLS.entries()) <= 48
    state = first.state_dict()
    rest = epoch(batches)
    assert sorted(seen + rest) == list(range(120))
    assert [entry.split()[1] != str(os.getpid()) for entry in CALLS.take()] == [True] * 120
    assert sorted(epoch(first)) == list(range(120))
    wait_for(lambda: first.dataset.complete)
    resumed = loader()
    resumed.load_state_dict(state)
    assert epoch(resumed) == rest


def test_a_loader_that_a_trainer_rebuilds_stays_lazy():
    loader = SnapshotLoader(numbers(), shuffle="full", batch_size=8)
    rebuilt = DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn, num_workers=2
    )
    assert len(rebuilt) == 15 and CALLS.take() == []
    epochs = [epoch(rebuilt) for _ in range(3)]
    assert len(CALLS.take()) == 120
    plain = SnapshotLoader(snapshot.load("cache"), shuffle="full", batch_size=8)
    assert epochs == [epoch(plain) for _ in range(3)]


TRAINING = """
import json, os, sys, time
from pathlib import Path
import snapshot
from snapshot.integrations.torch import SnapshotLoader

def decode(path):
    time.sleep(0.04)
    text = Path(path).read_text()
    with open("calls.log", "a") as log:
        log.write(f"{path} {time.time()}\\n")
    return {"item": int(Path(path).stem), "value": int(text)}

rank, saved = int(sys.argv[1]), Path(f"rank{sys.argv[1]}.json")
ds = snapshot.SnapshotDataset([f"data/{i}.txt" for i in range(480)], "cache", preprocess=decode, lazy=True)
loader = SnapshotLoader(ds, shuffle="full", batch_size=4, num_workers=2, rank=rank, world_size=2, epochs=2)
progress = json.loads(saved.read_text()) if saved.exists() else {"batches": []}
if "state" in progress:
    loader.load_state_dict(progress["state"])
while loader.epoch < 2:
    for batch in loader:
        progress["batches"].append([batch["item"].tolist(), batch["value"].tolist()])
        progress["state"] = loader.state_dict()
        saved.with_suffix(".new").write_text(json.dumps(progress))
        saved.with_suffix(".new").replace(saved)
"""


def test_two_ranks_with_two_workers_each_are_killed_and_resume_after_an_edit():
    def ranks():
        command = [sys.executable, "-W", "error::snapshot.errors.SnapshotWarning", "train.py"]
        return [subprocess.Popen([*command, rank], env=environment(), start_new_session=True) for rank in "01"]

    def batches(rank):
        return json.loads(read(f"rank{rank}.json"))["batches"] if Path(f"rank{rank}.json").exists() else []

    write({"train.py": TRAINING, **{f"data/{i}.txt": str(i) for i in range(480)}})
    running = ranks()
    try:
        wait_for(lambda: min(len(batches(0)), len(batches(1))) >= 35)
    finally:
        for process in running:
            os.killpg(process.pid, signal.SIGKILL)
        killed_at = time.time()
        for process in running:
            process.wait()
    steps, before = [len(batches(0)), len(batches(1))], dict(map(str.split, CALLS.take()))
    edited = batches(0)[0][0][0]
    write({f"data/{edited}.txt": "-1"})
    assert [process.wait(120) for process in ranks()] == [0, 0]

    order = SnapshotDataset(range(480), "plain")
    for rank in (0, 1):
        expected = order.iterate(shuffle="full", batch_size=4, rank=rank, world_size=2, epochs=2)
        for step, (items, found) in enumerate(zip(expected, batches(rank), strict=True)):
            values = [-1 if item == edited and step >= steps[rank] else item for item in items.tolist()]
            assert found == [items.tolist(), values]
    after = Counter(entry.split()[0] for entry in CALLS.take())
    assert f"data/{edited}.txt" in after and len(before | after) == 480
    lost = [path for path in after if path in before and path != f"data/{edited}.txt"]
    assert all(float(before[path]) > killed_at - 3 for path in lost) and len(lost) < len(before)
    assert after.total() - len(after) < 48, "a rank that is an epoch ahead may repeat a few of the other's"
    assert [element["value"] for element in snapshot.load("cache")] == [-1 if i == edited else i for i in range(480)]
