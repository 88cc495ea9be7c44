import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from multiprocessing import current_process, get_context
from pathlib import Path

import cv2
import distributed
import numpy as np
import pytest

from snapshot import SnapshotDataset, _extension
from snapshot.errors import SnapshotError, UnsupportedValueError, UsageError
from snapshot.writers.workers import dispatcher
from tests.reliability.pipelines import SQUARES, arguments, callers, squares
from tests.support import assert_same, environment, kill, our_threads, run, shards, start, wait_for


@pytest.fixture(params=["own", "threads", "processes"])
def workers(request):
    if request.param == "own":
        yield 2
    else:
        with (
            ThreadPoolExecutor(2)
            if request.param == "threads"
            else ProcessPoolExecutor(2, get_context("spawn")) as executor
        ):
            yield executor


@pytest.mark.parametrize("batch", [None, 7])
def test_the_result_equals_a_serial_run(tmp_path, workers, batch):
    table = np.arange(100_000)

    def one(i):
        return {"i": i, "x": table[i : i + i % 3].copy()} if i % 100 else str(i)

    function = (lambda items: [one(i) for i in items]) if batch else one
    serial, parallel = (
        SnapshotDataset(range(6000), tmp_path / str(bool(w)), preprocess=function, preprocess_batch=batch, workers=w)
        for w in (0, workers)
    )
    assert_same(list(parallel), list(serial))
    assert_same(list(parallel), list(serial))
    assert parallel.fingerprint == serial.fingerprint
    assert not our_threads()


def test_a_cold_pass_streams_with_bounded_work_in_flight(root, log, monkeypatch):
    def slow_at_first(i):
        time.sleep(2 * (i == 0))  # Meanwhile the other worker gets as far ahead as it may.
        return str(i)

    monkeypatch.setattr(dispatcher, "_MAX_TASK_ITEMS", 10)  # Else the size of a task depends on the machine's speed.
    dataset = SnapshotDataset(
        lambda: (log.add(i) or i for i in range(10**9)), root, preprocess=slow_at_first, workers=2
    )
    assert list(islice(dataset, 3)) == ["0", "1", "2"]
    assert len(log.entries()) <= 3 + (2 * 8 + 1) * 10  # Eight tasks for each worker, and one that is being filled.


def test_an_iterator_may_be_collected_on_a_thread_of_its_own_pool(root):
    held = [iter(SnapshotDataset(range(10**9), root, preprocess=str, workers=1))]
    next(held[0])
    manager = next(thread for thread in threading.enumerate() if thread.name == "ExecutorManagerThread")
    manager.executor_reference().submit(time.sleep, 0.2).add_done_callback(lambda _: held.clear())
    wait_for(lambda: not list(root.rglob("*.lease")), 30)
    wait_for(lambda: not our_threads())


def test_a_source_that_slows_down_does_not_hold_up_the_pass(root, log):
    def source():
        yield from range(3000)
        for i in range(3000, 3400):
            log.add(i)
            time.sleep(0.02)
            yield i

    with ThreadPoolExecutor(2) as pool:
        elements = iter(SnapshotDataset(source, root, preprocess=abs, workers=pool))
        assert list(islice(elements, 3001)) == list(range(3001))
        elements.close()
    assert len(log.entries()) < 400


def test_an_item_that_kills_workers_is_found_among_many_tiny_ones(root):
    def dying(i):
        return os.kill(os.getpid(), signal.SIGKILL) if i == 1500 else i

    with pytest.raises(SnapshotError, match=r"died .* source item 1500 "):
        SnapshotDataset(range(9000), root, preprocess=dying, workers=1).materialize()
    assert len(shards(root)) < 100


def test_an_error_shows_the_item_and_the_traceback_and_keeps_finished_work(root, log, workers):
    def fragile(name):
        log.add(name)
        return 1 // (name != "item 30")

    items = [f"item {i}" for i in range(40)]
    with pytest.raises(ZeroDivisionError) as caught:
        list(SnapshotDataset(items, root, preprocess=fragile, workers=workers))
    shown = "".join(traceback.format_exception(caught.value))
    assert "source item 30 ('item 30')" in shown
    assert "in fragile" in shown
    log.take()
    assert list(SnapshotDataset(items[:30], root, preprocess=fragile)) == [1] * 30
    assert not set(log.take()) & set(items[:30])
    element = "an element" if isinstance(workers, ThreadPoolExecutor) else "element 5"  # Threads end in any order.
    with pytest.raises(UnsupportedValueError, match=rf'(?s){element}, \["f"\].*item 5'):
        list(SnapshotDataset(range(9), root, preprocess=lambda i: {"f": len if i == 5 else i}, workers=workers))


def test_a_killed_worker_is_replaced_but_not_for_ever(root):
    def dying(i):
        if i == 99 or (i == 5 and not os.path.exists(marker := "died" + str(i)) and not open(marker, "w").close()):
            os.kill(os.getpid(), signal.SIGKILL)
        return i

    assert list(SnapshotDataset(range(20), root, preprocess=dying, workers=2)) == list(range(20))
    with pytest.raises(SnapshotError, match=r"died .* source item 1 \(99\)"):
        list(SnapshotDataset([98, 99, 100], root, preprocess=dying, workers=2))


def test_workers_run_the_code_and_values_of_this_process(tmp_path):
    (tmp_path / "lib.py").write_text("import random\nrandom.seed(0)\nSCALE = 1\ndef scaled(i): return i * SCALE\n")
    code = """
        import dataclasses, functools, json, threading, time, warnings, lib, snapshot
        from random import random
        warnings.simplefilter("ignore")
        lib.SCALE, LOCK = 10, threading.Lock()
        with open("lib.py", "a") as file:
            file.write("def scaled(i): return -1")
        @dataclasses.dataclass
        class Row:
            values: list
        @functools.cache
        def twice(i): return 2 * i
        def work(i):
            from lib import scaled
            time.sleep(0.1)
            with LOCK:
                return Row([twice(i), scaled(i), lib.scaled(i), lib.SCALE, random(), lib.random.random()])
        print(json.dumps([row.values for row in snapshot.SnapshotDataset(range(8), "cache", preprocess=work, workers=2) if type(row) is Row]))
    """  # noqa: E501
    rows = run(tmp_path, code)
    assert [row[:4] for row in rows] == [[2 * i, 10 * i, 10 * i, 10] for i in range(8)]
    assert len({draw for row in rows for draw in row[4:]}) == 16


def test_workers_follow_the_default_dtype_of_torch(root):
    torch = pytest.importorskip("torch")
    torch.set_default_dtype(torch.float64)
    try:
        (element,) = SnapshotDataset([1.0], root, preprocess=lambda x: torch.tensor(x), workers=1)
    finally:
        torch.set_default_dtype(torch.float32)
    assert element.dtype == torch.float64


def test_a_daemon_process_computes_by_itself(root, monkeypatch):
    monkeypatch.setitem(current_process()._config, "daemon", True)
    assert list(SnapshotDataset(range(3), root, preprocess=lambda _: os.getpid(), workers=2)) == [os.getpid()] * 3


class Heavy:
    """Notes each time that it arrives in a process."""

    def __init__(self):
        self.weights = random.Random(0).randbytes(1 << 20)

    def __setstate__(self, state):
        vars(self).update(state)
        with open("arrivals", "a") as file:
            file.write(".")


def test_a_large_model_is_sent_to_each_worker_once(root):
    model = Heavy()
    SnapshotDataset(range(3000), root, preprocess=lambda i: model.weights[i], workers=2).materialize()
    assert len(Path("arrivals").read_text()) <= 2


def is_running(pid):
    return Path(f"/proc/{pid}/status").exists() and "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_driver_takes_its_workers_along_and_keeps_their_work(tmp_path, log, number):
    driver = start(tmp_path, SQUARES, arguments(160, 0.05, workers=2))
    wait_for(lambda: len(log.entries()) > 120)
    driver.send_signal(number)
    driver.communicate(timeout=20)
    wait_for(lambda: not any(map(is_running, set(callers(log)))), 10)
    log.take()
    assert run(tmp_path, SQUARES, arguments(160, 0.05, workers=2)) == squares(160)
    assert len(log.entries()) < 130


def test_a_batch_function_must_return_one_element_for_each_item(root):
    with pytest.raises(UsageError, match="for 3 items it returned 2"):
        list(SnapshotDataset(range(3), root, preprocess=lambda items: items[1:], preprocess_batch=4))


@pytest.fixture
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": True,
        "n_workers": 2,
        "threads_per_worker": 1,
    }
    with distributed.LocalCluster(**options) as local, distributed.Client(local) as client:
        yield client


@pytest.mark.skipif(_extension.libc is None, reason="the extension is not built")
def test_dask_workers_see_what_c_opens(cluster, root):
    def mask(path):
        return int(cv2.imread(path.replace("image", "mask"), 0)[0, 0]), os.urandom(8)

    for name in ("mask0", "mask1", "mask2"):
        cv2.imwrite(f"{name}.png", np.ones((1, 1), np.uint8))
    items = [os.path.abspath(f"image{n}.png") for n in range(3)]
    first = list(dataset := SnapshotDataset(items, root, preprocess=mask, workers=cluster.get_executor()))
    cv2.imwrite("mask1.png", np.full((1, 1), 9, np.uint8))
    second = list(dataset)
    assert (second[0], second[1][0], second[2]) == (first[0], 9, first[2])


def test_dask_writes_to_s3_through_a_killed_worker_and_a_killed_driver(tmp_path, cluster, s3, log):
    options = arguments(240, 0.05, s3, how="dask", workers=cluster.scheduler.address)
    driver = start(tmp_path, SQUARES, options)
    wait_for(lambda: len(log.entries()) > 30)
    workers = cluster.run(os.getpid).values()
    assert set(callers(log)) <= set(workers)
    os.kill(callers(log)[-1], signal.SIGKILL)
    wait_for(lambda: len(log.entries()) > 200)
    kill(driver)
    time.sleep(1)
    log.take()
    assert run(tmp_path, SQUARES, options) == squares(240)
    assert len(log.entries()) < 200
    with pytest.raises(UsageError, match="workers cannot see memory://"):
        list(SnapshotDataset([1], "memory://private", preprocess=str, workers=cluster.get_executor()))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread of the worker has to end it")
def test_a_worker_that_is_stuck_in_c_ends_with_its_driver(tmp_path, log):
    code = """
        import os, re, snapshot
        def stuck(text):
            with open("calls.log", "a") as log: log.write(f"{os.getpid()}\\n")
            return bool(re.match("(a+)+$", text))
        snapshot.SnapshotDataset(["a" * 60 + "!"], "cache", preprocess=stuck, workers=1).materialize()
    """
    driver = start(tmp_path, code)
    wait_for(log.entries)
    worker = int(log.entries()[0])

    def has_ended():
        with suppress(OSError):
            return Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
        return True

    driver.kill()
    try:
        wait_for(has_ended, 30)
    finally:
        if not has_ended():
            os.kill(worker, signal.SIGKILL)
        driver.communicate()


def test_workers_outlive_the_thread_that_began_the_pass(root):
    elements = iter(SnapshotDataset(range(30), root, preprocess=lambda _: time.sleep(0.02) or os.getpid(), workers=1))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, elements).result()
    assert set(elements) == {first}


LACKING = """
import importlib, sys, snapshot, step
{assignment}
name = "pets"
def preprocess(x): return {module}.apply(x)
print(list(snapshot.SnapshotDataset([1, 2], "cache", preprocess=preprocess, workers=int(sys.argv[1]))))
"""


@pytest.mark.parametrize("module", ["importlib.import_module(name[::-1])", "__import__(name[::-1])"])
@pytest.mark.parametrize("assignment", ["step.K = 10", "step.Scale.factor = 10"])
def test_workers_that_lack_a_value_of_the_script_are_refused(module, assignment):
    Path("step.py").write_text("K = 1\nclass Scale: factor = 1\ndef apply(x): return x * K * Scale.factor")
    Path("main.py").write_text(LACKING.format(assignment=assignment, module=module))
    refused, serial = (
        subprocess.run([sys.executable, "main.py", workers], env=environment(), capture_output=True, text=True)
        for workers in ("1", "0")
    )
    assert not refused.stdout and "UsageError: The pipeline has workers that lack" in refused.stderr
    assert serial.stdout == "[10, 20]\n"
