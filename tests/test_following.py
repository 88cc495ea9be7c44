"""Indexes, and `load` inside a pipeline, follow an edit at once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from snapshot import SnapshotDataset
from snapshot.provider import indexing
from tests.support import environment


@pytest.mark.parametrize("use", [len, lambda dataset: dataset[0], lambda dataset: dataset.__getitems__([0])])
@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("edited", ["value", "file", "variable"])
def test_indexes_notice_an_edit_between_two_checks(root, tmp_path, monkeypatch, edited, is_view, use):
    monkeypatch.setattr(indexing, "_FREE_SECONDS", 0.0)
    monkeypatch.setattr(indexing, "_CHECK_SHARE", 1e-9)
    monkeypatch.setenv("OFFSET", "1")
    (path := tmp_path / "number").write_text("1")
    scale = 1
    dataset = SnapshotDataset([path], root, preprocess=lambda p: int(p.read_text()) * scale + int(os.environ["OFFSET"]))
    assert list(dataset) == [2]
    indexed = dataset.select([0]) if is_view else dataset
    for _ in range(20):
        use(indexed)
    if edited == "value":
        scale = 2
    elif edited == "file":
        path.write_text("2")
    else:
        monkeypatch.setenv("OFFSET", "2")
    if is_view:
        assert indexed[0] == 3
    else:
        with pytest.raises(TypeError, match="changed"):
            use(indexed)


STAGES = """
import sys, snapshot
scale = int(sys.argv[1])
snapshot.SnapshotDataset([1, 2], "cache", name="first", preprocess=lambda x: x * scale).materialize()
second = snapshot.SnapshotDataset(lambda: snapshot.load("cache", name="first"), sys.argv[2], name="second")
print(second.complete, list(second))
"""


@pytest.mark.parametrize("second_root", ["cache", "other"])
def test_a_pipeline_that_loads_follows_an_undone_edit(tmp_path, second_root):
    Path(tmp_path, "stages.py").write_text(STAGES)

    def run(scale, folder=tmp_path):
        command = [sys.executable, "stages.py", str(scale), second_root]
        return subprocess.check_output(command, cwd=folder, env=environment(), text=True).strip()

    assert list(map(run, [2, 3, 3, 2, 2])) == [
        "False [2, 4]",
        "False [3, 6]",
        "True [3, 6]",
        "False [2, 4]",
        "True [2, 4]",
    ]
    copy = shutil.copytree(
        tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"), copy_function=shutil.copy
    )
    assert run(2, copy) == "True [2, 4]"
