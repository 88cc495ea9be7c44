"""All that goes into a cached result counts, whoever asks for it first. What that caller does beside it does not."""

import pyarrow.csv
import pyarrow.feather
import pytest

from snapshot import _extension
from tests.support import read, run, write

PROGRAM = """
import functools, json, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import plugin, pyarrow, snapshot

def is_edited(name):
    if not name:
        raise ValueError("no name")
    return {asks}

def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

@functools.cache
def by_cache(name):
    return is_edited(name)

class Tables:
    @functools.cached_property
    @decorated
    def edited(self):
        return is_edited("table")

tables, gate = Tables(), threading.Event()

def by_property(name):
    return tables.edited

load = {load}

def work(i):
    with open("calls.log", "a") as log:
        log.write(".")
    return i and gate.wait() and load("table")

def source():
    {in_source}
    yield from range(3)

@decorated
def look_for_a_checkpoint():
    return os.path.exists("checkpoint")

ds = snapshot.SnapshotDataset(source, "cache", preprocess=work, ignore=[gate], {options})
values = []
for value in ds:
    values.append(value)
    look_for_a_checkpoint()
    load("table")
    try:
        by_cache("")
    except ValueError:
        look_for_a_checkpoint()
    gate.set()
print(json.dumps(values[1:]))
"""
ASKS = {
    "existence": 'os.path.exists(name + ".flag")',
    "environment": '"EDITED_" + name in os.environ',
    "pool": 'ThreadPoolExecutor(1).submit(Path(name + ".txt").read_text).result() == "newer"',
    "plugin": 'vars(sys.modules["plug" + "in"])["of_" + name]()',
    "C": 'pyarrow.OSFile(name + ".txt").size() > 3',
}
ASKERS = {
    "loop": {"in_source": "", "options": ""},
    "loop beside calls": {"in_source": "", "options": "concurrency=3"},
    "source": {"in_source": 'load("table")', "options": ""},
}


@pytest.mark.parametrize("asker", ASKERS)
@pytest.mark.parametrize("load", ["by_cache", "by_property"])
@pytest.mark.parametrize("asks", ASKS)
def test_only_what_went_into_the_result_counts(tmp_path, monkeypatch, asks, load, asker):
    if asks == "C" and _extension.libc is None:
        pytest.skip("without the extension that read is a blind spot")
    program = PROGRAM.format(asks=ASKS[asks], load=load, **ASKERS[asker])
    write({"table.txt": "old", "plugin.py": "def of_table(): return False"})
    assert run(tmp_path, program) == [False, False]

    write({"checkpoint": ""})
    assert run(tmp_path, program) == [False, False]
    assert read("calls.log") == "..."

    write({"table.txt": "newer", "table.flag": "", "plugin.py": "def of_table(): return True"})
    monkeypatch.setenv("EDITED_table", "1")
    assert run(tmp_path, program) == [True, True]


OVERTAKEN = """
import functools, json, os, threading, snapshot

asked, answered = threading.Event(), threading.Event()

@functools.cache
def has(name):
    return os.path.exists(name + ".flag")

def work(i):
    if i == 2:
        answered.set()
        return None
    if i == 1:
        asked.wait()
    found = has("table")
    asked.set()
    if i == 0:
        answered.wait()
    return found

if os.path.exists("table.flag"):
    asked.set(), answered.set()
ds = snapshot.SnapshotDataset(range(3), "cache", preprocess=work, concurrency=2, ignore=[asked, answered])
print(json.dumps(list(ds)))
"""


def test_a_call_that_ends_before_the_one_that_filled_the_cache(tmp_path):
    assert run(tmp_path, OVERTAKEN) == [False, False, None]
    write({"table.flag": ""})
    assert run(tmp_path, OVERTAKEN) == [True, True, None]


WARMING = """
import functools, json, threading, snapshot
from pathlib import Path

has_read, may_finish = threading.Event(), threading.Event()

def read_slowly():
    text = Path("table" + ".txt".strip()).read_text()
    has_read.set()
    may_finish.wait()
    return text

@functools.cache
def by_cache():
    return read_slowly()

class Tables:
    @functools.cached_property
    def text(self):
        return read_slowly()

tables = Tables()

def by_property():
    return tables.text

load = {load}
warming = threading.Thread(target=load)
warming.start()
has_read.wait()
ds = snapshot.SnapshotDataset(range(3), "cache", preprocess=lambda i: i and load(), ignore=[has_read, may_finish])
values = []
for value in ds:
    values.append(value)
    may_finish.set()
    warming.join()
print(json.dumps(values))
"""


@pytest.mark.parametrize("load", ["by_cache", "by_property"])
def test_a_result_that_another_thread_began_before_the_pass(tmp_path, load):
    for text in ("old", "newer"):
        write({"table.txt": text})
        assert run(tmp_path, WARMING.format(load=load)) == [0, text, text]


SHAPES = """
import functools, json, os, snapshot
import english, german

def from_disk(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments, os.path.exists("german" + ".flag".strip()))
    return wrapper

class Tables:
    @functools.cached_property
    @from_disk
    def decorated(self, found):
        return found

@functools.cache
@from_disk
def decorated(found):
    return found

@functools.cache
class Flag:
    def __init__(self):
        self.found = os.path.exists("german" + ".flag".strip())

tables = Tables()

def work(i):
    return i and {value}

values = []
for value in snapshot.SnapshotDataset(range(3), "cache", preprocess=work):
    values.append(value)
    work(1)
print(json.dumps(values[1:]))
"""
TWIN = "import functools, os\n@functools.cache\ndef found(): return os.path.exists(__name__ + '.flag')"


@pytest.mark.parametrize(
    "value", ["tables.decorated", "decorated()", "Flag().found", "english.found() | german.found()"]
)
def test_decorators_classes_and_equal_code(tmp_path, value):
    write({"english.py": TWIN, "german.py": TWIN})
    assert run(tmp_path, SHAPES.format(value=value)) == [False, False]
    write({"german.flag": ""})
    assert run(tmp_path, SHAPES.format(value=value)) == [True, True]


TIME_LIMITS = """
import functools, itertools, os, signal, snapshot

@functools.lru_cache(8)
def same(number):
    return number

def work(i):
    with open("calls.log", "a") as log:
        log.write(".")
    return same(i)

class Late(Exception):
    pass

def alarm(*_):
    raise Late

signal.signal(signal.SIGALRM, alarm)
for _ in snapshot.SnapshotDataset(range(3), "cache", preprocess=work):
    for _ in range(30):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for number in itertools.count():
                same(number)
        except Late:
            pass
    os.path.exists("checkpoint")
"""


def test_a_time_limit_in_the_loop_ends_the_result(tmp_path):
    run(tmp_path, TIME_LIMITS)
    write({"checkpoint": ""})
    run(tmp_path, TIME_LIMITS)
    assert read("calls.log") == "..."


OF_A_LIBRARY = """
import functools, json, snapshot, pyarrow.csv, pyarrow.feather

load = functools.cache({function})

def work(i):
    return i and load("table" + ".data".strip())["n"][0].as_py()

{before}
values = []
for value in snapshot.SnapshotDataset(range(3), "cache", preprocess=work):
    values.append(value)
    work(1)
print(json.dumps(values[1:]))
"""


@pytest.mark.parametrize("before", ["", "work(1)"])
@pytest.mark.parametrize(
    ("function", "save"),
    [
        ("pyarrow.csv.read_csv", pyarrow.csv.write_csv),
        ("pyarrow.feather.read_table", pyarrow.feather.write_feather),
        ("functools.partial(pyarrow.feather.read_table)", pyarrow.feather.write_feather),
    ],
)
def test_a_cache_around_a_librarys_function(tmp_path, function, save, before):
    for number in (1, 22):
        save(pyarrow.table({"n": [number]}), "table.data")
        assert run(tmp_path, OF_A_LIBRARY.format(function=function, before=before)) == [number, number]
