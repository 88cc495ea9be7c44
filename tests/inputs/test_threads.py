"""What a thread or a greenlet reads for the pipeline is an input, on every Python."""

import _thread
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from snapshot import SnapshotDataset
from tests.support import as_in_a_new_process, read, run, write


def on_a_thread(work):
    threading.Thread(target=work).start()


class Subclass(threading.Thread):
    def __init__(self, work):
        super().__init__()
        self.work = work
        self.start()

    def run(self):
        self.work()


STARTS = {
    "thread": on_a_thread,
    "subclass": Subclass,
    "timer": lambda work: threading.Timer(0, work).start(),
    "thread of a thread": lambda work: on_a_thread(lambda: on_a_thread(work)),
    "raw": lambda work: _thread.start_new_thread(work, ()),
    "pool": lambda work: ThreadPoolExecutor(1).submit(work),
}


@pytest.mark.parametrize("has_items", [False, True])
@pytest.mark.parametrize("how", STARTS)
def test_a_thread_that_the_pipeline_starts(root, how, has_items):
    start = STARTS[how]

    def ahead(numbers=range(3)):
        ready = queue.Queue(1)
        start(lambda: [ready.put(read(f"PART{n}".lower())) for n in numbers])
        for _ in numbers:
            yield ready.get()

    write({f"part{n}": "old" for n in range(3)})
    dataset = SnapshotDataset([[0], [1], [2]], root, preprocess=ahead) if has_items else SnapshotDataset(ahead, root)
    assert list(dataset) == ["old"] * 3 and dataset.complete
    write({"part2": "new"})
    assert as_in_a_new_process(dataset) == ["old", "old", "new"]


def test_a_thread_that_the_consumer_starts(root):
    write({"unrelated": "old"})
    dataset = SnapshotDataset(range(3), root, preprocess=abs)
    for _ in dataset:
        thread = threading.Thread(target=read, args=["unrelated"])
        thread.start()
        thread.join()
    write({"unrelated": "new"})
    assert dataset.complete


PATCH, IMPORT = "from gevent import monkey; monkey.patch_all()", "import snapshot"


def test_a_program_under_gevent_ends_quietly():
    pytest.importorskip("gevent")
    code = f"{PATCH}; {IMPORT}; list(snapshot.SnapshotDataset(range(3), 'cache', preprocess=str))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=True)
    assert not done.stderr


@pytest.mark.parametrize("head", [f"{PATCH}; {IMPORT}", f"{IMPORT}; {PATCH}", IMPORT], ids=["first", "later", "never"])
def test_under_gevent(tmp_path, head):
    pytest.importorskip("gevent")
    code = f"""
        {head}
        import gevent, gevent.queue, json, os, warnings
        warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
        def read(n):
            gevent.sleep(0.01)
            return open(f"PART{{n}}".lower()).read() + str(os.path.exists(f"MORE{{n}}".lower()))[0]
        def ahead():
            ready = gevent.queue.Queue()
            gevent.spawn(lambda: [ready.put(read(n)) for n in range(3)])
            yield from (ready.get() for _ in range(3))
        found = []
        for source, work in ((range(3), read), (ahead, None)):
            dataset = snapshot.SnapshotDataset(source, "cache", preprocess=work)
            was_complete = dataset.complete
            found.append([was_complete, [gevent.sleep(0.05) or open("loop").close() or each for each in dataset][-1]])
        print(json.dumps(found))
    """
    write({"part0": "a", "part1": "a", "part2": "a", "loop": ""})
    for edit, expected in (({}, [False, "aF"]), ({"loop": "."}, [True, "aF"]), ({"part2": "b"}, [False, "bF"])):
        write(edit)
        assert run(tmp_path, code) == [expected] * 2
    write({"more2": ""})
    assert run(tmp_path, code) == [[False, "bT"]] * 2
