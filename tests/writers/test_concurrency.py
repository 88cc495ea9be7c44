"""`async def` and `concurrency=`."""

import asyncio
import functools
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import torch

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning, UnsupportedValueError, UsageError
from snapshot.writers.building import overlapping
from tests.mock_api import mock_api
from tests.support import assert_same, kill, run, shards, start, wait_for, write

pytestmark = pytest.mark.filterwarnings("ignore:.*a Calls in ignore")


class Calls:
    """Pass it in `ignore`."""

    def __init__(self):
        self.items, self.running, self.most, self.gate = [], 0, 0, threading.Event()

    def take(self):
        items, self.items = sorted(self.items), []
        return items


@pytest.fixture
def calls():
    return Calls()


def dataset(source, work, calls, **options):
    return SnapshotDataset(source, "cache", preprocess=work, name="calls", ignore=[calls], **options)


@pytest.mark.parametrize("mode", ["auto", "passthrough"])
@pytest.mark.parametrize("kind", ["async", "lambda", "threads", "object", "generator"])
def test_elements_keep_their_order(calls, kind, mode):
    async def square(i):
        await asyncio.sleep(i * 7 % 5 / 500)
        return i * i

    class Squarer:
        async def __call__(self, i):
            return await square(i)

    async def generate(i):
        yield await square(i)

    work = {
        "async": square,
        "lambda": lambda i: square(i),
        "threads": lambda i: time.sleep(i * 7 % 5 / 500) or i * i,
        "object": Squarer(),
        "generator": generate,
    }[kind]
    ds = dataset(range(400), work, calls, concurrency=20, mode=mode)
    assert list(ds) == list(ds) == [i * i for i in range(400)]
    assert ds.complete == (mode == "auto")


@pytest.mark.parametrize(("concurrency", "expected"), [(None, 16), (1, 1), (50, 50)])
def test_so_many_calls_are_in_flight(calls, concurrency, expected):
    async def work(i):
        calls.running += 1
        calls.most = max(calls.most, calls.running)
        while calls.most < expected:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.001)
        calls.running -= 1
        return i

    ds = dataset(range(200), work, calls, concurrency=concurrency).materialize()
    assert calls.most == expected
    assert ds.fingerprint == dataset(range(200), work, calls, concurrency=3).fingerprint


def test_a_slow_call_holds_up_no_others_within_a_bound(calls, monkeypatch):
    monkeypatch.setattr(overlapping, "_MOST_WAITING_BYTES", 4 << 20)

    async def work(i):
        calls.items.append(i)
        while i == 0 and (calls.most != len(calls.items) or calls.most < 100):
            calls.most = len(calls.items)
            await asyncio.sleep(0.5)
        return np.full(10_000, i, np.int32)

    assert [int(array[0]) for array in dataset(range(1000), work, calls, concurrency=4)] == list(range(1000))
    assert 100 <= calls.most < 150


def test_a_look_makes_few_calls_and_keeps_them(calls):
    async def work(i):
        await asyncio.sleep(0.02)
        calls.items.append(i)
        return i

    ds = dataset(range(1000), work, calls, concurrency=4)
    assert list(islice(ds, 3)) == [0, 1, 2]
    assert len(calls.items) <= 16
    assert ds.pending() <= 997


def test_a_buffer_that_is_filled_again_is_copied(calls):
    calls.buffer = np.zeros(3)

    async def work(i):
        await asyncio.sleep((10 - i) // 3 / 100)
        calls.buffer[:] = i
        return calls.buffer

    ds = dataset(range(10), work, calls)
    for _ in range(2):
        assert_same(list(ds), [np.full(3, float(i)) for i in range(10)])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("how", [list, SnapshotDataset.materialize])
def test_answers_are_kept_through_an_error(log, how, workers):
    async def work(i):
        await asyncio.sleep(0.01)
        if i == 2 and Path("broken").exists():
            await asyncio.sleep(2)  # Until all the others have begun, on a busy machine too.
            raise ValueError("no answer")
        log.add(i)
        return i

    write({"broken": ""})
    ds = SnapshotDataset(range(30), "cache", preprocess=work, workers=workers, ignore=["./broken"])
    with pytest.raises(ValueError, match="no answer") as caught:
        how(ds)
    assert "source item 2" in caught.value.__notes__[0]
    assert ds.pending() == 1
    Path("broken").unlink()
    assert list(ds) == list(range(30))
    assert len(log.take()) == 30


def test_an_error_before_any_answer_waits_for_the_calls_in_flight(calls):
    async def work(i):
        calls.items.append(i)
        while len(calls.items) < 16:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5 if i else 0)
        return 1 // i

    ds = dataset(range(16), work, calls)
    with pytest.raises(ZeroDivisionError):
        ds.materialize()
    assert ds.pending() == 1


def test_a_session_that_is_made_on_first_use():
    session = None

    async def work(i):
        nonlocal session
        session = session or aiohttp.ClientSession()
        if i == 5:
            await session.close()
        return i

    for count in (3, 6):
        assert list(ds := SnapshotDataset(range(count), preprocess=work)) == list(range(count)) and ds.complete


def test_the_elements_before_an_error_are_yielded(calls):
    async def work(i):
        await asyncio.sleep(0.2 if i == 1 else 0)
        return 1 // (i - 3)

    elements = iter(dataset(range(50), work, calls))
    assert list(islice(elements, 3)) == [-1, -1, -1]
    with pytest.raises(ZeroDivisionError):
        next(elements)


STUCK = """
import asyncio, json, os, sys
import snapshot

async def work(i):
    while i == 0 and os.path.exists("stuck"):
        await asyncio.sleep(0.05)
    with open("calls.log", "a") as log:
        log.write(f"{i}\\n")
    return i

ds = snapshot.SnapshotDataset(range(40), "cache", preprocess=work, workers=int(sys.argv[1]), ignore=["./stuck"])
print(json.dumps(list(ds)))
"""


@pytest.mark.parametrize(("workers", "how"), [(0, "interrupt"), (1, "interrupt"), (0, "kill")])
def test_answers_are_kept_behind_a_call_that_never_ends(tmp_path, workers, how):
    write({"stuck": "", "calls.log": ""})
    process = start(tmp_path, STUCK, str(workers))
    wait_for(lambda: len(Path("calls.log").read_text().split()) == 39)
    if how == "kill":
        time.sleep(4)  # Until the answers are recorded, on a busy machine too.
        kill(process)
    else:
        time.sleep(0.6)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    Path("stuck").unlink()
    assert run(tmp_path, STUCK, str(workers)) == list(range(40))
    assert sorted(map(int, Path("calls.log").read_text().split())) == list(range(40))


@pytest.mark.parametrize("batch", [None, 4])
def test_failed_items_are_skipped_and_retried(calls, batch):
    async def one(i):
        await asyncio.sleep(0.001)
        if i % 10 == 3 and not calls.gate.is_set():
            raise ConnectionError("refused")
        return i

    async def many(items):
        return [await one(i) for i in items]

    ds = dataset(range(40), many if batch else one, calls, on_error="skip", preprocess_batch=batch)
    with pytest.warns(SnapshotWarning, match="4"):
        assert list(ds) == [i for i in range(40) if i % 10 != 3]
    assert [failure.position for failure in ds.failures] == [3, 13, 23, 33]
    calls.gate.set()
    assert list(ds.materialize(retry=True)) == list(range(40))


async def directly(name):
    await asyncio.sleep(0.002)
    text = Path(f"{name}.txt").read_text()
    await asyncio.sleep(0.002)
    return text


async def in_a_subtask(name):
    return (await asyncio.gather(directly(name)))[0]


async def on_a_thread(name):
    return await asyncio.to_thread(Path(f"{name}.txt").read_text)


async def in_c(name):
    await asyncio.sleep(0.002)
    with pa.OSFile(f"{name}.txt") as file:
        await asyncio.sleep(0.002)
        return file.read().decode()


def plainly(name):
    time.sleep(0.002)
    return Path(f"{name}.txt").read_text()


@pytest.mark.parametrize("read", [directly, in_a_subtask, on_a_thread, in_c, plainly])
def test_a_file_belongs_to_the_call_that_read_it(calls, read):
    def work(name):
        calls.items.append(name)
        return read(name)

    write({f"{i}.txt": str(i) for i in range(40)})
    ds = dataset(range(40), work, calls, concurrency=8).materialize()
    assert len(calls.take()) == 40
    write({"17.txt": "other"})
    assert list(ds) == ["other" if i == 17 else str(i) for i in range(40)]
    assert calls.take() == [17]


def test_a_file_that_a_thread_of_c_reads_is_never_stale(calls):
    def work(path):
        calls.items.append(path)
        return pyarrow.dataset.dataset(path).to_table()["x"][0].as_py()

    paths = [f"{i}.parquet" for i in range(60)]
    for i, path in enumerate(paths):
        pyarrow.parquet.write_table(pa.table({"x": [i]}), path)
    ds = dataset(paths, work, calls, concurrency=3).materialize()
    calls.take()
    pyarrow.parquet.write_table(pa.table({"x": [-1, 0]}), paths[30])
    assert list(ds) == [-1 if i == 30 else i for i in range(60)]
    assert len(calls.take()) < 30


@pytest.mark.parametrize("memory", ["global", "lru_cache"])
def test_a_file_that_an_unfinished_call_has_loaded_counts_for_those_that_end_first(calls, memory):
    cached = functools.cache(lambda name: Path(name).read_text())

    async def work(i):
        if memory == "lru_cache":
            prefix = cached("prefix.txt")
        else:
            prefix = calls.prefix = getattr(calls, "prefix", None) or Path("prefix.txt").read_text()
        calls.items.append(i)
        if i == 0 and not calls.gate.is_set():
            while len(calls.items) < 10:
                await asyncio.sleep(0.01)
            await asyncio.sleep(1)
            raise KeyboardInterrupt
        return prefix + str(i)

    write({"prefix.txt": "a"})
    ds = dataset(range(10), work, calls)
    with pytest.raises(KeyboardInterrupt):
        list(ds)
    assert ds.pending() == 1
    write({"prefix.txt": "bb"})
    assert ds.pending() == 10


def test_the_source_s_file_is_no_input_of_the_calls(calls):
    async def lines():
        for line in (await asyncio.to_thread(Path("lines.txt").read_text)).split():
            await asyncio.sleep(0.001)
            yield line

    async def work(line):
        calls.items.append(line)
        await asyncio.sleep(0.01)
        return line.upper()

    write({"lines.txt": "a b c"})
    ds = dataset(lines, work, calls)
    assert list(ds) == list(ds) == ["A", "B", "C"] and len(calls.take()) == 3
    write({"lines.txt": "a b c d"})
    assert list(ds) == ["A", "B", "C", "D"] and calls.take() == ["d"]


def test_async_sources(calls):
    async def generator():
        try:
            async with asyncio.timeout(30):
                for i in range(5):
                    yield i
        finally:
            calls.gate.set()

    async def function():
        return [0, 1, 2, 3, 4]

    class Pages:
        def __aiter__(self):
            return generator()

    assert next(iter(SnapshotDataset(generator, ignore=[calls]))) == 0
    assert calls.gate.wait(10), "a source that is left is closed"
    for source in (generator, function, Pages(), lambda: generator()):
        ds = SnapshotDataset(source, ignore=[calls])
        assert list(ds) == [0, 1, 2, 3, 4] and ds.complete and ds.spot_check() == []


def test_inside_a_running_loop_and_inside_another_async_pipeline(calls):
    async def double(i):
        return 2 * i

    async def total(i):
        return sum(SnapshotDataset(range(i), "inner", preprocess=double))

    async def cell():
        return list(dataset(range(5), total, calls))

    assert asyncio.run(cell()) == [0, 0, 2, 6, 12]


def test_a_semaphore_serves_pass_after_pass(calls):
    limit = asyncio.Semaphore(2)

    async def work(i):
        async with limit:
            await asyncio.sleep(0.001)
        return i

    for count in (20, 40):
        assert list(dataset(range(count), work, calls)) == list(range(count))


def test_a_count_that_calls_keep_is_no_change_by_the_consumer():
    used = {"tokens": 0}
    seen = []

    async def work(i):
        await asyncio.sleep(0.002)
        used["tokens"] += 1
        seen.append(i)
        return i

    ds = SnapshotDataset(range(60), preprocess=work, concurrency=4, trust="state")
    assert [time.sleep(0.003) or i for i in ds] == list(range(60))
    assert ds.complete


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_have_the_settings_of_the_caller_s_thread(calls, is_async):
    def work(i):
        return (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.bfloat16

    async def async_work(i):
        await asyncio.sleep(0)
        return work(i)

    with torch.autocast("cpu"):
        assert list(dataset(range(3), async_work if is_async else work, calls, concurrency=2)) == [True] * 3


def test_a_pool_of_threads_writes_few_shards(calls):
    with ThreadPoolExecutor(20) as pool:
        ds = dataset(range(200), lambda i: time.sleep(0.01) or i, calls, workers=pool)
        assert list(ds) == list(range(200))
    assert len(shards(Path("cache"))) < 10


def test_refusals(calls):
    async def generator():
        yield 1

    async def unstorable(i):
        return threading.Lock() if i == 5 else i

    with pytest.raises(UsageError, match="needs `preprocess`"):
        SnapshotDataset(generator, concurrency=2)
    with pytest.raises(UsageError, match="the async function itself"):
        SnapshotDataset(generator())
    with pytest.raises(UsageError, match="limit of 4,096"):
        SnapshotDataset([1], preprocess=abs, concurrency=5000)
    with ThreadPoolExecutor(1) as pool, pytest.raises(UsageError, match="only one"):
        SnapshotDataset([1], preprocess=abs, concurrency=2, workers=pool)
    with pytest.raises(UnsupportedValueError) as caught:
        dataset(range(9), unstorable, calls).materialize()
    assert "source item 5" in caught.value.__notes__[-1]


CLIENT = """
import json, sys, warnings
import openai, snapshot

warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
client = openai.AsyncOpenAI() if sys.argv[1] == "0" else None  # It cannot be sent to workers.

async def ask(prompt):
    global client
    client = client or openai.AsyncOpenAI()
    reply = await client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])
    return reply.choices[0].message.content

for count in (30, 60):
    prompts = [f"busy {i}" if i % 20 == 7 else f"item {i}" for i in range(count)]
    ds = snapshot.SnapshotDataset(prompts, "cache", preprocess=ask, trust="network", workers=int(sys.argv[1]))
    assert list(ds) == [prompt.upper() for prompt in prompts]
print(json.dumps(ds.complete))
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_real_client_that_retries_is_asked_once_for_each_item(tmp_path, workers):
    with mock_api(tmp_path / "requests.log") as variables:
        for _ in range(2):
            assert run(tmp_path, CLIENT, str(workers), **variables)
    assert len(Path("requests.log").read_text().splitlines()) == 60


def test_asyncio_is_imported_only_for_async_code():
    code = "import snapshot, sys; list(snapshot.SnapshotDataset([1], preprocess=abs, concurrency=2))"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('asyncio' in sys.modules)"], check=True)
