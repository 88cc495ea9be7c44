"""While we look at the program, another thread may change it, and a signal may cut the look short."""

import fractions
import signal
import string

import pytest

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning
from snapshot.inputs.checking.memory import library_values
from tests.support import read, run, write

BUSY_PROCESS = """
import fractions, gc, itertools, json, sys, types, warnings
import snapshot

warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
numbers = itertools.count()

def meanwhile(phase, _):
    '''The collector may run wherever memory is allocated, and with it any other thread.'''
    if phase == "start" and len(vars(fractions)) < 5000:
        name = f"_late_{next(numbers)}"
        sys.modules[name] = types.ModuleType(name)
        setattr(fractions, name, 0)
        setattr(fractions.Fraction, name, 0)

def halve(i):
    return str(fractions.Fraction(i, 2))

dataset = snapshot.SnapshotDataset(range(3), "cache", preprocess=halve)
was_complete = dataset.complete
gc.callbacks.append(meanwhile)
gc.set_threshold(int(sys.argv[1]), 10**6, 10**6)
print(json.dumps([was_complete, list(dataset), dataset.complete]))
"""


@pytest.mark.parametrize("allocations", [100, 700])
def test_modules_and_classes_may_grow_while_they_are_gone_through(tmp_path, allocations):
    assert run(tmp_path, BUSY_PROCESS, allocations) == [False, ["0", "1/2", "1"], True]
    assert run(tmp_path, BUSY_PROCESS, allocations) == [True, ["0", "1/2", "1"], True]


BESIDE_A_FINALIZER = """
import gc, json, os, shlex, threading
import snapshot

shlex.quote = str if os.environ["IS_PATCHED"] else shlex.quote
gate = threading.Barrier(2)

class Garbage:
    def __del__(self):
        gate.wait()
        gate.wait()

def collect():
    gate.wait()
    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    gc.collect()

def as_command(words):
    gate.wait()
    gate.wait()
    text = shlex.join(words)
    gate.wait()
    return text

threading.Thread(target=collect, daemon=True).start()
print(json.dumps(list(snapshot.SnapshotDataset([["a b"]], "cache", preprocess=as_command, ignore=[gate]))))
"""


def test_code_that_runs_while_another_thread_collects_garbage_is_seen(tmp_path):
    assert run(tmp_path, BESIDE_A_FINALIZER, IS_PATCHED="") == ["'a b'"]
    assert run(tmp_path, BESIDE_A_FINALIZER, IS_PATCHED="yes") == ["a b"]


IMPORTS_AT_ONCE = """
import json, sys, time, warnings
import snapshot

warnings.simplefilter("error", snapshot.errors.SnapshotWarning)

def look_up(i):
    with open("calls.log", "a") as log:
        print(i, file=log)
    if i == 0:
        import slow
        return slow.TEXT
    time.sleep(0.05)
    import quick
    return quick.TEXT

dataset = snapshot.SnapshotDataset(range(int(sys.argv[1])), "cache", preprocess=look_up, concurrency=2)
print(json.dumps(list(dataset)))
"""


def test_a_module_that_one_call_is_still_importing_is_no_change_to_the_others(tmp_path):
    text = "import pathlib, time\ntime.sleep({})\nTEXT = pathlib.Path(__name__ + '.txt').read_text()"
    write({"slow.py": text.format(0.5), "quick.py": text.format(0), "slow.txt": "a", "quick.txt": "b"})
    assert run(tmp_path, IMPORTS_AT_ONCE, 40) == ["a"] + ["b"] * 39
    assert run(tmp_path, IMPORTS_AT_ONCE, 41) == ["a"] + ["b"] * 40
    assert sorted(map(int, read("calls.log").split())) == list(range(41))
    write({"quick.txt": "cc"})
    assert run(tmp_path, IMPORTS_AT_ONCE, 41) == ["a"] + ["cc"] * 40


def cut_short(patch, name, interrupt):
    """Has the first look at a library's value of that name call `interrupt`."""
    real, armed = library_values.read, [interrupt]

    def look(holder, member):
        if member == name and armed:
            armed.pop()()
        return real(holder, member)

    patch.setattr(library_values, "read", look)


def raising(error):
    def interrupt(*_):
        raise error

    return interrupt


def test_a_look_that_fails_does_not_end_the_pass(root, monkeypatch):
    cut_short(monkeypatch, "_RATIONAL_FORMAT", raising(RecursionError()))
    dataset = SnapshotDataset(["1/2"], root, preprocess=lambda text: float(fractions.Fraction(text)))
    with pytest.warns(SnapshotWarning, match=r"could be recorded \(RecursionError\)"):
        assert list(dataset) == [0.5]
    assert list(dataset) == [0.5] and dataset.complete


def test_an_interrupt_during_a_look_comes_out_as_it_is(root, monkeypatch):
    cut_short(monkeypatch, "_RATIONAL_FORMAT", raising(KeyboardInterrupt()))
    dataset = SnapshotDataset(["1/2"], root, preprocess=lambda text: float(fractions.Fraction(text)))
    with pytest.raises(KeyboardInterrupt):
        list(dataset)
    assert list(dataset) == [0.5] and dataset.complete


def test_what_a_time_limit_kept_us_from_seeing_is_not_replayed(root, monkeypatch):
    template = string.Template("$name")

    def fill_in(name):
        try:
            return template.substitute(name=name)
        except TimeoutError:
            return template.substitute(name=name)

    cut_short(monkeypatch, "_sentinel_dict", lambda: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, raising(TimeoutError()))
    dataset = SnapshotDataset(["a"], root, preprocess=fill_in)
    try:
        with pytest.warns(SnapshotWarning, match=r"could be recorded \(interrupted by TimeoutError\)"):
            assert list(dataset) == ["a"]
    finally:
        signal.signal(signal.SIGUSR1, before)

    assert not dataset.complete
    assert list(dataset) == ["a"] and dataset.complete
