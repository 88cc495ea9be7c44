"""Code that a pipeline gets by a computed name, in a process that outlives an edit of it."""

import importlib
import os
import pkgutil
import sys

import pytest

from snapshot import SnapshotDataset
from tests.support import as_in_a_new_process, read, write


@pytest.fixture
def dataset(root, monkeypatch):
    write({"name.txt": "plugin", "plugin.py": "def apply(x): return x * 2"})
    monkeypatch.syspath_prepend(".")
    yield SnapshotDataset(lambda: [importlib.import_module(read("name.txt")).apply(1)], root)
    sys.modules.pop("plugin", None)


@pytest.mark.parametrize("was_used", [False, True])
def test_a_module_is_edited_after_its_import(dataset, was_used):
    dataset.materialize() if was_used else importlib.import_module("plugin")
    write({"plugin.py": "def apply(x): return x * 30"})
    assert list(dataset) == [2]  # As without the library.
    importlib.reload(sys.modules["plugin"])
    assert not dataset.complete
    assert list(dataset) == [30] and dataset.complete


def test_a_value_is_assigned_to_a_module_between_two_passes(dataset):
    write({"plugin.py": "K = 2\ndef apply(x): return x * K"})
    plugin = importlib.import_module("plugin")
    plugin.K = 3
    assert list(dataset) == [3] and dataset.complete
    plugin.K = 4
    assert "global `K` of the module `plugin` changed" in dataset.explain().reasons
    assert list(dataset) == [4] and dataset.complete


def test_a_module_may_fill_its_own_cache(dataset):
    write({"plugin.py": "K, CACHE = 2, {}\nSEEN = {}\ndef apply(x): return SEEN.setdefault(x, x * K)"})
    assert list(dataset) == [2] and dataset.complete
    del sys.modules["plugin"]
    assert dataset.complete


def test_a_module_that_is_only_touched_is_the_same(dataset):
    dataset.materialize()
    write({"plugin.py": read("plugin.py")})
    assert dataset.complete and as_in_a_new_process(dataset) == [2]


def test_the_bytecode_of_plugins_is_no_input(root, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(".")
    write({"found/first.py": "VALUE = 1", "found/second.py": "VALUE = 2"})

    def values():
        for _ in range(2):
            yield [importlib.import_module(m.name).VALUE for m in pkgutil.iter_modules(["./found"], "found.")]

    assert list(dataset := SnapshotDataset(values, root)) == [[1, 2]] * 2
    assert os.path.isdir("found/__pycache__") and dataset.complete
