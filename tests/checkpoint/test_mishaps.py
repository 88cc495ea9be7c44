"""Savers that are killed or race a reader, and folders that people have edited."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import snapshot
from snapshot.checkpoint import files
from snapshot.errors import CheckpointError, CorruptError
from tests.support import kill, start, wait_for

KILLED = """
    import os, sys, numpy as np, snapshot
    left = int(sys.argv[1])
    def dying(original):
        def call(*arguments):
            global left
            if not (left := left - 1):
                os.kill(os.getpid(), 9)
            original(*arguments)
        return call
    os.replace, os.remove = dying(os.replace), dying(os.remove)
    snapshot.Saver("run", max_to_keep=1, sharded=sys.argv[2] == "True").save({"a": np.ones(9), "b": np.ones(9)}, 2)
"""


@pytest.mark.parametrize("sharded", [False, True])
def test_the_next_save_removes_what_a_killed_one_left_and_nothing_else(tmp_path, sharded):
    for moment in range(1, 99, 1 + 2 * sharded):
        shutil.rmtree("run", ignore_errors=True)
        saver = snapshot.Saver("run", max_to_keep=1)
        snapshot.write_checkpoint("run/ckpt-9", {"mine": 1})
        Path("run/notes.00000000.tmp").touch()
        saver.save({}, 1)
        (process := start(tmp_path, KILLED, moment, sharded)).communicate()
        saver.save({}, 3)
        assert sorted(name.partition(".")[0] for name in os.listdir("run")) == [
            "checkpoint", "ckpt-3", "ckpt-3", "ckpt-9", "ckpt-9", "notes",
        ]  # fmt: skip
        if process.returncode == 0:
            break
    assert 5 < moment < 90


@pytest.mark.parametrize("is_open", [False, True])
def test_restore_moves_on_when_its_checkpoint_is_replaced(monkeypatch, is_open):
    saver, read, saves = snapshot.Saver("run", max_to_keep=1), files.read_checkpoint, [3, 2]
    saver.save({"step": np.array(1)})

    def racing(prefix, **options):
        opened = read(prefix, **options) if is_open else None
        if saves:
            saver.save({"step": np.array(saves.pop())})
        return opened if opened is not None else read(prefix, **options)

    monkeypatch.setattr(files, "read_checkpoint", racing)
    assert saver.restore() == {"step": 3}
    saves += [0] * 200
    with pytest.raises(CheckpointError, match="max_to_keep"):
        saver.restore()


def test_restore_beside_a_real_saver(tmp_path):
    code = """
        import itertools, numpy as np, snapshot
        saver = snapshot.Saver("run", max_to_keep=1)
        for step in itertools.count():
            saver.save({"w": np.full(50_000, step)})
    """
    process, saver, steps = start(tmp_path, code), snapshot.Saver("run"), [0]
    try:
        wait_for(lambda: saver.latest)
        while steps[-1] < 60:
            (step,) = set(saver.restore()["w"])
            steps.append(step)
    finally:
        kill(process)
    assert steps == sorted(steps)


@pytest.fixture
def state_file():
    snapshot.Saver("run").save({"a": np.ones(99)}, 2)
    return Path("run/checkpoint")


@pytest.mark.parametrize(
    "path", [r'"C:\\Users\\O\'Brien\\ckpt-2"', r""""C:\Users\O'Brien\new\ckpt-2" """, r"'D:\\it\'s\\ckpt-2'"]
)
def test_an_apostrophe_in_a_windows_path(state_file, path):
    state_file.write_text(f"model_checkpoint_path: {path}\n")
    assert snapshot.Saver("run").restore()["a"].sum() == 99


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (b"ckpt-2.index", r"ending \.index"),
        (rb"runs\Users\ckpt-2", "backslashes"),
        (rb"runs\best", "backslashes"),
        (b"caf\xe9/ckpt-2", "not UTF-8"),
    ],
)
def test_an_edited_state_file_is_blamed_with_the_cause(state_file, path, cause):
    state_file.write_bytes(b'model_checkpoint_path: "%s"\n' % path)
    with pytest.raises(CorruptError, match=f"run/checkpoint is damaged.*{cause}"):
        snapshot.read_checkpoint("run")


def test_a_git_lfs_pointer_in_place_of_an_old_checkpoint_is_named():
    Path("old.ckpt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 999\n")
    with pytest.raises(CorruptError, match=r"^[^ ]*old.ckpt is a Git LFS pointer.*git lfs pull"):
        snapshot.read_checkpoint("old.ckpt")


@pytest.mark.parametrize("name", ["ckpt-2.index", "ckpt-2.data-00000-of-00001"])
def test_a_git_lfs_pointer_is_named(state_file, name):
    Path("run", name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 999\n")
    for read in (snapshot.Saver("run").restore, lambda: dict(snapshot.read_checkpoint("run"))):
        with pytest.raises(CorruptError, match=f"^[^ ]*{name} is a Git LFS pointer.*git lfs pull"):
            read()
