"""Ways in which a reused result could differ from a clean run's."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from threading import Barrier, Event

import numpy as np
import pytest

from snapshot import SnapshotDataset
from snapshot.errors import CorruptError, SnapshotWarning
from snapshot.writers.pipeline.feeding.feed import Feed
from tests.support import flip, shards


@dataclass
class Row:
    cells: list


def refilled(numbers):
    """Yields the same objects every time."""
    item = {"array": np.zeros(2, int), "row": Row([0]), "bytes": bytearray(1)}
    for number in numbers:
        item["n"] = item["array"][1] = item["row"].cells[0] = number
        item["bytes"][0] = number % 256
        yield item


def flatten(item):
    return item["n"], int(item["array"][1]), item["row"].cells[0], item["bytes"][0]


@pytest.mark.parametrize("how", ["workers", "batch", "passthrough", "edit"])
def test_a_source_may_refill_its_item(root, how):
    numbers, options = list(range(2600 if how == "edit" else 50)), {"preprocess": flatten}
    if how == "workers":
        options["workers"] = 2
    elif how == "edit":
        SnapshotDataset(lambda: refilled(numbers), root, name="n", **options).materialize()
        numbers[2300] = numbers[2400] = numbers[2500] = 7
    else:
        options = {"preprocess": lambda items: list(map(flatten, items)), "preprocess_batch": 8}
        options["mode"] = "auto" if how == "batch" else how
    dataset = SnapshotDataset(lambda: refilled(numbers), root, name="n", **options)
    assert list(dataset) == list(dataset) == [(n, n, n, n % 256) for n in numbers]


@pytest.mark.parametrize("name", ["part", "{}.part", "parts/{}"])
def test_a_file_that_the_source_makes_is_part_of_its_item(root, log, name):
    def unpacked():
        os.makedirs("parts", exist_ok=True)
        for number, word in enumerate(Path("archive").read_text().split()):
            Path(name.format(number)).write_text(word)
            yield name.format(number)
            os.remove(name.format(number))

    def work(path):
        log.add(word := Path(path).read_text())
        return word

    dataset = SnapshotDataset(unpacked, root, preprocess=work)
    Path("archive").write_text("a b c")
    assert list(dataset) == log.take() == ["a", "b", "c"]
    Path("archive").write_text("a xx c")
    assert list(dataset) == list(dataset) == ["a", "xx", "c"]
    assert log.take() == ["xx"]


def test_a_file_that_an_item_names_may_appear_later(root, log):
    def work(path):
        log.add(path)
        return os.path.exists(path)

    os.mkdir("data")
    dataset = SnapshotDataset(lambda: (f"{'DATA'.lower()}/{i}.txt" for i in range(3)), root, preprocess=work)
    assert list(dataset) == [False] * 3
    log.take()
    Path("data/1.txt").touch()
    assert list(dataset) == list(dataset) == [False, True, False]
    assert log.take() == ["data/1.txt"]


@pytest.mark.parametrize("reader", ["source", "unfinished item", "failed item"])
def test_a_file_kept_in_memory_by_an_interrupted_pass_is_still_an_input(root, reader):
    load, fails = lru_cache(lambda: Path("WORDS".lower()).read_text()), [reader == "failed item"]

    def source():
        yield from load() if reader == "source" else "12"

    def work(item):
        yield item if reader == "source" else load()[int(item) - 1] * (1 // (not fails[0]))

    Path("words").write_text("ab")
    dataset = SnapshotDataset(source, root, preprocess=work, ignore=[fails])
    with suppress(ZeroDivisionError):
        list(islice(dataset, 1))
    fails[0] = False
    assert list(dataset) == ["a", "b"]
    Path("words").write_text("xyz"[: 2 + (reader == "source")])
    load.cache_clear()
    assert list(dataset)[:2] == ["x", "y"]


def test_a_file_loaded_by_another_worker_thread_is_an_input(root):
    load, loaded, done = lru_cache(lambda: Path("WORDS".lower()).read_text()), Event(), Event()

    def work(i):
        if i == 0:
            loaded.wait(20)
            return load()
        load()
        loaded.set()
        done.wait(20)
        return load()

    Path("words").write_text("old")
    with ThreadPoolExecutor(2) as pool:
        dataset = SnapshotDataset(range(2), root, preprocess=work, workers=pool, ignore=[loaded, done])
        assert list(islice(dataset, 1)) == ["old"]
        done.set()
        list(pool.map(Barrier(2).wait, [20, 20]))  # Or the abandoned item might fill the cache again.
        Path("words").write_text("newer")
        load.cache_clear()
        assert list(dataset) == ["newer"] * 2


def test_a_file_that_one_worker_thread_digests_is_no_input_of_another(root, log):
    started, delivered = Event(), Event()

    def work(name):
        log.add(name)
        if is_second := name.upper() == "B":  # Without the extension, a file that the code names is every item's.
            started.set()
        (delivered if is_second else started).wait(20)
        return len(Path(name).read_bytes())

    for name in "ab":
        Path(name).write_bytes(bytes(1 << 20))
    with ThreadPoolExecutor(2) as pool:
        dataset = SnapshotDataset(["a", "b"], root, preprocess=work, workers=pool, ignore=[started, delivered])
        for _ in dataset:
            delivered.set()
        log.take()
        Path("a").write_bytes(b".")
        assert list(dataset) == [1, 1 << 20]
    assert log.take() == ["a"]


def test_what_an_earlier_worker_thread_loaded_was_not_held_before_the_pass(root, log):
    load, loaded, joined = lru_cache(lambda: Path("WORDS".lower()).read_text()), Event(), Event()

    def work(i):
        log.add(i)
        words = load()
        (joined if i else loaded).set()
        joined.wait(20)
        return words

    Path("words").write_text("old")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(loaded.wait, 20)  # So that one thread joins late.
        dataset = SnapshotDataset(range(2), root, preprocess=work, workers=pool, ignore=[loaded, joined])
        assert list(dataset) == ["old"] * 2
        log.take()
        load.cache_clear()
        assert list(dataset) == ["old"] * 2
    assert log.take() == []


def test_results_from_before_a_rewrite_are_not_reused(root, log):
    outside = ["old"]

    def make(items, mode="auto"):
        def work(i):
            log.add(i)
            return outside[0]

        return SnapshotDataset(items, root, preprocess=work, ignore=[outside], mode=mode)

    make([1, 2, 3]).materialize()
    make([8, 9]).materialize()
    outside[0] = "new"
    make([1, 2], "write").materialize()
    log.take()
    assert list(make([3, 2, 1])) == ["new"] * 3
    assert list(make([9, 8])) == ["old"] * 2
    assert log.take() == ["3"]


@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_a_damaged_manifest_does_not_bring_back_the_version_before_it(root, damage):
    outside = ["old"]

    def make(mode="auto"):
        return SnapshotDataset(lambda: [outside[0] + Path("in.txt").read_text()], root, ignore=[outside], mode=mode)

    Path("in.txt").write_text("")
    make().materialize()
    outside[0] = "new"
    make("write").materialize()
    damage(Path(make().path, "manifest.index"))
    with pytest.warns(SnapshotWarning, match="manifest.index"):
        assert list(make()) == ["new"]
    Path("in.txt").write_text("er")
    assert list(make()) == ["newer"]  # The damage is behind us, and is not reported again.


def test_a_failed_repair_does_not_bring_back_the_version_before(root):
    def make(mode="auto"):
        options = {"shard_size_bytes": 8000, "mode": mode, "trust": ["random"]}
        return SnapshotDataset(lambda: (os.urandom(500) for _ in range(100)), root, **options)

    replaced = list(make())
    make("write").materialize()
    flip(shards(make().path)[2])
    with pytest.warns(SnapshotWarning), pytest.raises(CorruptError):
        list(make())
    assert list(make()) == list(make()) != replaced


def test_a_repair_does_not_turn_to_a_version_with_the_same_damage(root):
    Path("count").write_text("3")
    dataset = SnapshotDataset(lambda: range(int(Path("count").read_text())), root, preprocess=str).materialize()
    provider = dataset._provider
    earlier = provider.finished()
    Path("count").write_text("3 ")
    dataset.materialize()
    flip(*shards(root))
    with pytest.raises(CorruptError) as damage:
        list(earlier.runs(1, 2))
    with pytest.warns(SnapshotWarning):
        rebuilt = provider.rebuilt(earlier, damage.value)
    assert rebuilt.element(1) == "1"


def test_repeated_items_are_matched_in_linear_time(root, monkeypatch):
    labels = np.random.default_rng(0).integers(0, 3, 20_000).tolist()
    SnapshotDataset(labels, root, preprocess=abs).materialize()
    steps, step = iter(range(10 * len(labels))), Feed.next
    monkeypatch.setattr(Feed, "next", lambda feed: (next(steps), step(feed))[1])
    labels.insert(18_000, -7)
    assert list(SnapshotDataset(labels, root, preprocess=abs)) == list(map(abs, labels))
