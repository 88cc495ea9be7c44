"""Somebody else fills a cache that the pipeline uses, once the pass has begun. Its files must still count."""

import functools

import pytest

import snapshot
from snapshot import _extension
from tests.support import read, run, write

PROGRAM = """
import functools, json, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import pyarrow, snapshot
from snapshot._process import held

gate = threading.Event()

def wait_for(condition):
    while not condition():
        time.sleep(0.01)

@functools.lru_cache(2)
def in_python(number):
    if number and threading.current_thread().name == "snapshot call":
        with open("waiting", "w"):
            gate.wait()
    return Path(f"{{number}}.txt").read_text()

@functools.cache
def in_c(number):
    with pyarrow.OSFile(f"{{number}}.txt") as file:
        return file.read().decode()

class Tables:
    @functools.cached_property
    def second(self):
        return Path(f"{{1}}.txt").read_text()

tables = Tables()

def by_property(number):
    return tables.second if number else "first"

load = {load}

def work(i):
    with open("calls.log", "a") as log:
        log.write(".")
    return load(i // 2)

ds = snapshot.SnapshotDataset(range(4), "cache", preprocess=work, ignore=[gate], {options})
if sys.argv[1] == "shared":
    {sharing}
gate.set()
print(json.dumps(list(ds)))
"""
IN_THE_LOOP = "for _ in ds: load(1)"
WHILE_IDLE = "ds[0], wait_for(lambda: not held.recorders), load(1), ds[1], ds[2], ds[3]"
SHARINGS = {
    "the loop": ("in_python", "", IN_THE_LOOP),
    "the loop, in C": ("in_c", "", IN_THE_LOOP),
    "the loop, with a property": ("by_property", "", IN_THE_LOOP),
    "the loop, before it leaves": ("in_python", "", "for _ in ds: load(1); break"),
    "a thread of the loop": ("in_python", "", "for _ in ds: ThreadPoolExecutor(1).submit(load, 1).result()"),
    "between lazy reads": ("in_python", "lazy=True", "ds[0], load(1), ds[1], ds[2], ds[3]"),
    "beside an idle lazy dataset": ("in_python", "lazy=True", WHILE_IDLE),
    "beside an idle lazy dataset, with a property": ("by_property", "lazy=True", WHILE_IDLE),
    "a call that outlives its pass": (
        "in_python",
        "concurrency=4",
        """
    from snapshot.inputs.files.caches import Caches
    remember = Caches.remember
    def late(caches):
        gate.set()
        wait_for(lambda: load.cache_info().currsize == 2)
        remember(caches)
    Caches.remember = late
    elements = iter(ds)
    next(elements), next(elements), wait_for(Path("waiting").exists), elements.close()
""",
    ),
}


def outcome(folder, case, how):
    load, options, sharing = SHARINGS[case]
    program = PROGRAM.format(load=load, options=options, sharing=sharing)
    return run(folder, program, how)


@pytest.mark.parametrize("case", SHARINGS)
def test_an_edit_of_what_the_cache_read_is_seen(tmp_path, case):
    write({"0.txt": "first", "1.txt": "old"})
    assert outcome(tmp_path, case, "shared") == ["first", "first", "old", "old"]
    write({"1.txt": "newer"})
    assert outcome(tmp_path, case, "alone") == ["first", "first", "newer", "newer"]


@pytest.mark.parametrize("case", [case for case in SHARINGS if "idle" not in case and "outlives" not in case])
def test_without_an_edit_the_results_are_replayed(tmp_path, case):
    if "in C" in case and _extension.libc is None:
        pytest.skip("without the extension that read is a blind spot")
    write({"0.txt": "first", "1.txt": "old"})
    assert outcome(tmp_path, case, "shared") == outcome(tmp_path, case, "alone")
    assert read("calls.log") == "...."


def test_two_passes_at_once_keep_their_own_entries_apart(root):
    load = functools.cache(read)
    split = snapshot.cached(root)(lambda name: (load(f"{name}{i}.txt") for i in range(2)))
    write({"train0.txt": "a", "train1.txt": "b", "test0.txt": "c", "test1.txt": "d"})
    assert list(zip(split("train"), split("test"), strict=True)) == [("a", "c"), ("b", "d")]
    write({"train1.txt": "newer"})
    assert split("test").complete and not split("train").complete
