"""The program that we run inside keeps its signals, its collector, its exit and its other tools."""

import errno
import gc
import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import thread as pools

import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from snapshot.inputs.checking import stamps
from snapshot.inputs.files import reads
from tests.support import environment, our_threads, read, run, wait_for, write


@pytest.mark.parametrize("kind", [TimeoutError, ValueError, OSError])
@pytest.mark.parametrize("is_one_shot", [False, True])
@pytest.mark.parametrize("place", [(stamps, "plain_stat"), (reads.Reads, "note")], ids=["a system call", "a report"])
def test_what_a_signal_handler_raises_inside_our_hook_gets_through(root, monkeypatch, place, is_one_shot, kind):
    real, armed = getattr(*place), []

    def interrupted(*arguments):
        if armed and threading.current_thread() is threading.main_thread():
            signal.raise_signal(armed.pop())
        return real(*arguments)

    def handler(*_):
        if is_one_shot:
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise kind("time is up")

    def limited(_):
        armed.append(signal.SIGUSR1)
        try:
            return read("a")
        except kind as error:
            return str(error)

    write({"a": "read"})
    monkeypatch.setattr(*place, interrupted)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        assert list(SnapshotDataset([0], root, preprocess=limited, ignore=[armed])) == ["time is up"]
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_pass_whose_recording_fails_goes_on_and_is_not_replayed(root, monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error", "a secret")

    write({"a": "1"})
    dataset = SnapshotDataset([0], root, preprocess=lambda _: read("A".lower()))
    with monkeypatch.context() as patch, pytest.warns(SnapshotWarning, match="not replayed, because not all"):
        patch.setattr(reads.Reads, "_file", failing)
        assert list(dataset) == ["1"]
    reason = "not all that the pipeline read could be recorded (OSError: Input/output error)"
    assert dataset.explain().reasons == (reason,)
    write({"a": "2"})
    assert list(dataset) == ["2"] and dataset.complete


def test_calls_that_are_odd_or_wrong_are_no_failure(root):
    import ctypes
    import glob
    import sqlite3

    def odd():
        folder = os.open(".", os.O_RDONLY)
        yield len(os.listdir(folder)) >= 0 and bool(ctypes.CDLL(None)) and not glob.glob(b"*.none")
        os.close(folder)
        for wrong in (lambda: open("a\0"), lambda: sqlite3.connect(3), lambda: os.mkdir("x" * 5000)):  # noqa: SIM115
            with pytest.raises((ValueError, TypeError, OSError)):
                wrong()

    dataset = SnapshotDataset(odd, root)
    assert list(dataset) == [True] and dataset.complete


@pytest.mark.parametrize("kind", ["cold", "workers", "warm"])
def test_an_iterator_that_is_collected_waits_for_nothing(root, log, kind):
    """The collector may run wherever memory is allocated, such as under these locks."""
    options = {"preprocess": lambda i: log.add(i) or bytes(100_000), "workers": int(kind == "workers")}
    dataset = SnapshotDataset(range(100), root, **options)
    cycle = [iter(dataset.materialize() if kind == "warm" else dataset)]
    cycle.append(cycle)
    next(cycle[0])
    gc.disable()
    try:
        del cycle
        with pools._global_shutdown_lock, threading._active_limbo_lock:
            gc.collect()
    finally:
        gc.enable()
    wait_for(lambda: not our_threads())
    assert len(list(dataset)) == 100 and log.entries().count("0") == 1


def test_unfinished_iterators_end_in_silence_after_the_modules_are_gone(tmp_path):
    pytest.importorskip("torch")
    code = """
        import sys, snapshot
        from snapshot.integrations.torch import SnapshotLoader
        class Counter:
            n = 0
            def __iter__(self): return self
            def __next__(self):
                self.n += 1
                return self.n
            def state_dict(self): return self.n
            def load_state_dict(self, n): self.n = n
        def cold(name, source=range(100), **options):
            return snapshot.SnapshotDataset(source, "cache", name=name, mode="write", **options)
        warm = snapshot.SnapshotDataset(range(100_000), "cache").materialize()
        passes = [
            warm, warm.iterate(shuffle=True), warm.select(range(9)), SnapshotLoader(warm, shuffle=True, batch_size=4),
            SnapshotLoader(warm, batch_size=4, num_workers=1), cold("a"), cold("b").iterate(batch_size=2),
            SnapshotLoader(cold("c"), batch_size=2), cold("d", Counter()), cold("e", cold("f"), preprocess=abs),
        ]
        sys.kept = list(map(iter, passes)), list(sys.modules.values())
        for iterator in sys.kept[0]:
            next(iterator)
    """
    run(tmp_path, code)
    done = subprocess.run([sys.executable, "main.py"], env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("is_in_the_pipeline", [False, True])
def test_torch_compiles_a_whole_graph_during_a_pass(root, is_in_the_pipeline):
    torch = pytest.importorskip("torch")

    @torch.compile(fullgraph=True, backend="eager")
    def step(x):
        is_alone = not torch.distributed.is_initialized()
        return x + is_alone + ("USE_FAST" in os.environ) + len(os.getenv("USE_FAST", ""))

    torch._dynamo.reset()
    with warnings.catch_warnings(action="ignore"):
        dataset = SnapshotDataset(range(3), root, preprocess=lambda i: torch.tensor(i))
        elements = SnapshotDataset(dataset, root, preprocess=step) if is_in_the_pipeline else map(step, dataset)
        assert [int(element) for element in elements] == [1, 2, 3]


def test_under_pyfakefs(tmp_path):
    pytest.importorskip("pyfakefs")
    code = """
        import json, pathlib, snapshot
        from pyfakefs.fake_filesystem_unittest import Patcher
        with Patcher():
            found = []
            for text in ("old", "newer"):
                pathlib.Path("a").write_text(text)
                found += snapshot.SnapshotDataset([0], "cache", preprocess=lambda _: open("A".lower()).read())
        print(json.dumps(found))
    """
    assert run(tmp_path, code) == ["old", "newer"]


def test_a_warning_at_import_still_names_the_importer(root, monkeypatch):
    write({"aged.py": "import warnings\nwarnings.warn('aged', FutureWarning, stacklevel=2)"})
    monkeypatch.syspath_prepend(".")

    def source():
        import aged

        yield aged.__name__

    with pytest.warns(FutureWarning) as caught:
        list(SnapshotDataset(source, root))
    del sys.modules["aged"]
    assert [warning.filename for warning in caught] == [__file__]
