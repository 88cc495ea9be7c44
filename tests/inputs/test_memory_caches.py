"""Files that change behind a cache in memory. A later process must get what they hold now."""

import inspect
import os
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.errors import SnapshotWarning
from tests.support import as_in_a_new_process, read, write


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("whose", ["own", "shared"])
def test_a_file_is_edited_behind_a_cache_between_passes(root, whose, threads):
    load = cache(read)
    write({"d/a.txt": "old"})
    source, work = (["d/a.txt"], lambda path: load(path)) if whose == "own" else ([1], lambda _: load("d/a.txt"))
    with ThreadPoolExecutor(1) as pool:
        dataset = SnapshotDataset(source, root, preprocess=work, workers=pool if threads else 0).materialize()
        write({"d/a.txt": "new"})
        with warnings.catch_warnings(action="ignore"):
            assert list(dataset) == list(dataset) == ["old"]  # As without the library.
        load.cache_clear()
        assert as_in_a_new_process(dataset) == ["new"]


def test_a_file_is_edited_behind_a_cache_during_a_pass(root):
    load = cache(read)
    write({"words.txt": "old"})
    dataset = SnapshotDataset(range(2), root, preprocess=lambda _: load("words.txt"))
    with pytest.warns(SnapshotWarning, match="words.txt changed"):
        for _ in dataset:
            write({"words.txt": "new"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        list(dataset)
    load.cache_clear()
    assert as_in_a_new_process(dataset) == ["new"] * 2


def test_reusing_a_result_does_not_vouch_for_a_cache(root):
    load = cache(read)

    def dataset(count):
        return SnapshotDataset(range(count), root, preprocess=lambda _: load("words.txt"))

    for text in ("b", "a"):
        write({"words.txt": text})
        load.cache_clear()
        as_in_a_new_process(dataset(1))
    write({"words.txt": "b"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        assert list(dataset(2)) == ["a", "a"]  # As without the library.
    load.cache_clear()
    assert as_in_a_new_process(dataset(2)) == ["b", "b"]


def test_an_items_file_that_the_source_left_in_a_cache(root):
    load = cache(read)
    write({"d/a.txt": "old"})
    dataset = SnapshotDataset(lambda: filter(load, ["d/a.txt"]), root, preprocess=lambda p: load(p)).materialize()
    write({"d/a.txt": "new"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        list(dataset)
    load.cache_clear()
    assert as_in_a_new_process(dataset) == ["new"]


def test_a_file_behind_a_cache_may_be_touched(root):
    load, items = cache(read), [("d/a.txt", 0)]
    write({"d/a.txt": "old"})
    dataset = SnapshotDataset(items, root, preprocess=lambda item: load(item[0])).materialize()
    os.utime("d/a.txt", (1, 1))
    items.append(("d/a.txt", 1))
    assert dataset.materialize().complete


def dict_cache(function):
    """One that the key cannot see into, as a library's would be."""
    results = {}

    def load(path):
        if path not in results:
            results[path] = function(path)
        return results[path]

    return load


@pytest.mark.parametrize("has_items", [False, True])
def test_a_pass_that_is_still_open_has_filled_a_cache(root, has_items):
    load = dict_cache(read)

    def work(_):
        yield load("words.txt")

    write({"words.txt": "old"})
    source, preprocess = ([0, 1], work) if has_items else (lambda: work(0), None)
    dataset = SnapshotDataset(source, root, preprocess=preprocess, ignore=["results"])
    next(peeked := iter(dataset))
    write({"words.txt": "new"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        list(dataset)
    assert not dataset.complete
    peeked.close()


def read_or_none(path):
    with suppress(FileNotFoundError):
        return read(path)


@pytest.mark.parametrize("wrap", [cache, dict_cache])
@pytest.mark.parametrize(("look", "path"), [(os.listdir, "d"), (os.path.exists, "d/a"), (read_or_none, "d/a")])
def test_a_file_is_added_behind_a_cached_listing_or_absence(root, wrap, look, path):
    load = wrap(lambda path: look(path))
    os.mkdir("d")
    dataset = SnapshotDataset(lambda: [load(path)], root, ignore=["results"] * (wrap is dict_cache)).materialize()
    write({"d/a": "new"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        list(dataset)
    assert not dataset.complete


def test_another_pipeline_has_filled_the_cache(root):
    load = cache(lambda: read("words" + chr(46) + "txt"))
    words = snapshot.cached(root)(lambda count: [load()] * count)
    write({"words.txt": "old"})
    words(1).materialize()
    os.utime("words.txt", (1, 1))
    assert words(2).materialize().complete
    write({"words.txt": "new"})
    assert not words(2).complete
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        assert list(words(3)) == ["old"] * 3
    load.cache_clear()
    assert list(words(3)) == ["new"] * 3
    assert words(3).complete


def test_a_cache_with_an_entry_for_each_split_keeps_them_apart(root):
    load = cache(read)
    split = snapshot.cached(root)(lambda name: [load(name)])
    write({"train": "a", "test": "b"})
    split("train").materialize()
    split("test").materialize()
    write({"train": "edited"})
    assert split("test").complete


def test_a_label_of_one_split_is_nothing_to_the_other(root):
    def split(name):
        return SnapshotDataset([Path(name, "a.png")], root, preprocess=lambda p: read(p.with_suffix(".json")))

    write({f"{name}/a.{ending}": name for name in ("train", "test") for ending in ("png", "json")})
    split("train").materialize()
    split("test").materialize()
    write({"train/a.json": "edited"})
    assert split("test").complete


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", ["all files", "the first file"])
def test_the_first_item_loads_its_own_file_for_all(root, kind, workers):
    total = dict_cache(lambda folder: "".join(read(path) for path in sorted(Path(folder).iterdir())))
    first = cache(lambda: read(os.sep.join("da")))
    work = (lambda path: read(path) + total("d")) if kind == "all files" else (lambda path: read(path) + first())

    def outcome():
        first.cache_clear()
        inspect.getclosurevars(total).nonlocals["results"].clear()
        options = {"preprocess": work, "workers": workers, "ignore": ["results"] * (kind == "all files")}
        return as_in_a_new_process(SnapshotDataset(["d/a", "d/b"], root, **options))[1]

    write({"d/a": "a", "d/b": "b"})
    outcome()
    write({"d/a": "A"})
    assert outcome() == ("bAb" if kind == "all files" else "bA")


@pytest.mark.parametrize("asks", [False, True])
def test_a_cache_that_fetches_its_file_serves_another_pipeline(root, asks):
    @cache
    def load():
        if not (os.path.exists("words.txt") if asks else read_or_none("words.txt")):
            write({"words.txt": "fetched"})
        return read("words.txt")

    words = snapshot.cached(root)(lambda count: [load()] * count)
    assert words(1).materialize().complete
    assert words(2).materialize().complete


def test_a_cache_with_several_results_may_have_given_any(root):
    load = cache(read)
    words = snapshot.cached(root)(lambda language, count: [load(f"{language}.txt")] * count)
    write({"en.txt": "old", "de.txt": "alt"})
    for language in ("en", "de"):
        words(language, 1).materialize()
    write({"en.txt": "new"})
    with pytest.warns(SnapshotWarning, match="cache in memory"):
        list(words("en", 2))
    assert not words("en", 2).complete


@pytest.mark.parametrize("is_method", [False, True])
def test_a_value_is_changed_behind_a_cache(root, is_method):
    class Scaler:
        factor = 2

        @cache  # noqa: B019
        def scaled(self, x):
            return x * self.factor

    scaler = Scaler()
    scaler.factor = 2
    scaled = scaler.scaled if is_method else cache(lambda x: x * scaler.factor)
    dataset = SnapshotDataset(lambda: [scaled(1)], root).materialize()
    scaler.factor = 3
    assert list(dataset) == [2]  # As without the library.
    scaled.cache_clear()
    assert as_in_a_new_process(dataset) == [3]


def test_a_blind_spot_behind_a_cache_is_reported_for_each_pipeline(root):
    count = cache(lambda path: int(subprocess.check_output(["wc", "-c", path]).split()[0]))
    split = snapshot.cached(root)(lambda times: [count("words" + chr(46) + "txt")] * times)
    write({"words.txt": "old"})
    for times in (1, 2):
        with pytest.warns(SnapshotWarning, match="runs `wc`"):
            assert list(split(times)) == [3] * times
    write({"words.txt": "longer"})
    assert not split(2).complete


def test_a_dataset_is_stored_under_the_key_that_the_next_process_has(root):
    loaded, log = {}, Path("computed.log")

    def rows():
        with log.open("a") as file:
            file.write(".")
        yield loaded.setdefault("word", "a")

    dataset = SnapshotDataset(rows, root, trust=["state"])
    loaded["word"] = "a"  # As another dataset's pass leaves it.
    dataset.materialize()
    for _ in range(2):
        loaded.clear()
        learned.earlier_keys.clear()
        assert as_in_a_new_process(dataset) == ["a"]
    assert read(log) == ".."
