"""`save(wait=False)`, and savers that meet in one folder."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from snapshot import Saver
from snapshot.checkpoint import writing
from snapshot.errors import CheckpointError, StorageError
from tests.support import assert_same, environment, run


@pytest.fixture
def gate(monkeypatch):
    """Holds every save back, after it has its turn, until it is set."""
    opened, write = threading.Event(), writing.write_data
    opened.reached = threading.Event()

    def held_back(*arguments):
        opened.reached.set()
        opened.wait()
        return write(*arguments)

    monkeypatch.setattr(writing, "write_data", held_back)
    yield opened
    opened.set()


def test_it_saves_the_state_as_it_was_at_the_call(gate):
    saver, model = Saver("run"), torch.nn.Linear(600, 600)
    state = {"model": model, "array": np.zeros(300_000), "small": torch.zeros(2, dtype=torch.bfloat16), "list": [0]}
    for step in (1, 2):
        expected = model.weight.detach().clone()
        gate.clear()
        prefix = saver.save(state, wait=False)
        assert not Path(f"{prefix}.index").exists()
        model.weight.data += 1
        state["array"] += 1
        state["small"] += 1
        state["list"][0] += 1
        threading.Timer(0.05, gate.set).start()
        found = Saver("run").restore()
        assert saver.latest == prefix and torch.equal(found["model"]["weight"], expected)
        assert {*found["array"], *found["small"].tolist(), *found["list"]} == {step - 1}


@pytest.mark.parametrize("call", [Saver.wait, Saver.restore, lambda s: s.latest, lambda s: s.save({}, wait=False)])
def test_a_failure_is_raised_once_by_the_next_call(call):
    Path("file").touch()
    saver = Saver("file/run")
    saver.save({"a": np.ones(2)}, wait=False)
    with pytest.raises(StorageError):
        call(saver)
    saver.wait()


EXITING = """
import atexit, multiprocessing, sys, time
import numpy as np, snapshot
from snapshot.checkpoint import writing

def train(folder):
    write = writing.write_data
    writing.write_data = lambda *arguments: time.sleep(0.3) or write(*arguments)
    snapshot.Saver(folder, sharded=True).save({"a": np.ones(2)}, wait=False)

log = open("log", "w")
log.write("kept")
atexit.register(log.write, " too")
if sys.argv[2] == "main":
    train(sys.argv[1])
    sys.exit(0)
child = multiprocessing.get_context("fork").Process(target=train, args=[sys.argv[1]])
child.start(), child.join(), log.flush()
sys.exit(child.exitcode)
"""


@pytest.mark.parametrize("process", ["main", "child"])
def test_the_exit_waits_and_tells_of_a_failure(process):
    def ended(folder):
        command = [sys.executable, "-c", EXITING, folder, process]
        return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)

    assert ended("run").returncode == 0
    assert_same(Saver("run").restore(), {"a": np.ones(2)})
    failed = ended("log/run")
    assert failed.returncode == 1 and "StorageError" in failed.stderr and Path("log").read_text().endswith("kept too")


def race(barrier, folder, options, number, rounds):
    saver = Saver(folder, max_to_keep=1, storage_options=options)
    for step in range(rounds):
        barrier.wait(60)
        saver.save({"w": np.full(50_000, 2 * step + number)}, step)
        barrier.wait(60)


def races(folder, options, rounds):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(3)
    savers = [context.Process(target=race, args=(barrier, folder, options, n, rounds), daemon=True) for n in range(2)]
    for process in savers:
        process.start()
    for step in range(rounds):
        barrier.wait(60), barrier.wait(60)
        assert set(Saver(folder, storage_options=options).restore()["w"]) in ({2 * step}, {2 * step + 1})
    for process in savers:
        process.join()


def test_two_savers_in_one_folder_take_turns():
    races(os.path.abspath("run"), None, rounds=40)
    assert len(os.listdir("run")) == 3


def test_two_savers_in_one_bucket_take_turns(s3):
    races(s3.url, s3.options, rounds=6)


def test_a_saver_that_gets_no_turn_says_so(gate, monkeypatch):
    monkeypatch.setattr("snapshot.checkpoint.saving.turns.PATIENCE_SECONDS", 0.1)
    (first := threading.Thread(target=Saver("run").save, args=[1])).start()
    gate.reached.wait()
    with pytest.raises(CheckpointError, match=r"Another Saver.*collective=True"):
        Saver("run").save(2)
    gate.set(), first.join()
    assert Saver("run").restore() == 1


def test_a_last_save_at_exit_is_written(tmp_path):
    run(tmp_path, "import atexit, snapshot; atexit.register(snapshot.Saver('run').save, 7, wait=False)")
    assert Saver("run").restore() == 7


def test_a_signal_handler_saves_in_the_middle_of_a_save(monkeypatch):
    def preempted(*_):
        monkeypatch.setattr(writing, "write_data", write)
        Saver("run").save(99, 99)
        sys.exit()

    write, before = writing.write_data, signal.signal(signal.SIGUSR1, preempted)
    monkeypatch.setattr(writing, "write_data", lambda *_: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(SystemExit):
        Saver("run").save(1, 1)
    signal.signal(signal.SIGUSR1, before)
    assert Saver("run").restore() == 99
