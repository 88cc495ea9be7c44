import collections
import datetime
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from snapshot import Saver, SnapshotDataset, write_checkpoint
from snapshot.errors import CheckpointError, CorruptError, NotFoundError, StateError, UnsupportedValueError
from tests.checkpoint.killing import killed_at_each_step
from tests.support import assert_same, flip

Pair = collections.namedtuple("Pair", "a b")
KINDS = [{}, {"sharded": True}, {"version": 1}, {"version": 1, "sharded": True}]


def steps(prefixes):
    return [int(os.path.basename(prefix).split("-")[1].split(".")[0]) for prefix in prefixes]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_exact_types(options):
    state = {
        "plain": [
            1,
            2**80,
            -0.0,
            True,
            None,
            "é\ud800",
            b"\0",
            {1, 2},
            datetime.date(2020, 1, 2),
            list(range(100)),
            (),
        ],
        "keys": {1: "int", "1": "str", "a/b.c": 0, "": 1, (1, 2): Pair(np.float32(1), np.arange(2, dtype=">i4"))},
        "arrays": [
            np.array(["ab"]),
            np.array([b"a"], object),
            np.zeros(2, "M8[s]"),
            np.array(3),
            torch.arange(6).reshape(2, 3).T,
            torch.eye(2).to_sparse(),
        ],
        "ordered": collections.OrderedDict(z=1, a=2),
    }
    saver = Saver("c", **options)
    saver.save(state)
    assert_same(saver.restore(), state)
    assert_same(saver.restore(state), state)
    with pytest.raises(UnsupportedValueError, match=r'\["f"\]\[0\]'):
        saver.save({"f": [len]})
    assert steps(saver.checkpoints) == [1]


def training(width=3):
    model = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.BatchNorm1d(width))
    extra = torch.nn.Parameter(torch.rand(1, dtype=torch.bfloat16))
    optimizer = torch.optim.Adam([*model.parameters(), extra])
    data = SnapshotDataset(range(40), preprocess=lambda i: np.float32([i, i % 3])).iterate(
        shuffle=True, batch_size=4, epochs=None
    )
    generators = [random.Random(), np.random.default_rng(), np.random.RandomState(), torch.default_generator]
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    return {
        "model": model,
        "extra": extra,
        "optimizer": optimizer,
        "scheduler": scheduler,
        "data": data,
        "rng": generators,
        "losses": [],
        "seen": {},
    }


def train(state, count):
    for _ in range(count):
        noise = sum(generator.random() for generator in state["rng"][:3]) + torch.rand(())
        loss = (state["model"](torch.from_numpy(next(state["data"]))) * state["extra"] - noise).square().mean()
        state["optimizer"].zero_grad()
        loss.backward()
        state["optimizer"].step()
        state["scheduler"].step()
        state["losses"].append(loss.item())
        state["seen"][len(state["seen"])] = True
    return state["losses"], state["seen"]


def test_fresh_objects_continue_exactly():
    train(first := training(), 3)
    Saver("c").save(first, step=3)
    expected = train(first, 12)
    assert train(Saver("c").restore(training()), 12) == expected


def test_all_problems_are_reported_before_anything_is_loaded():
    train(saved := training(), 1)
    (saver := Saver("c")).save(saved)
    target = {**training(width=4), "new": {"w": np.zeros(1)}, "epoch": 0}
    before = target["extra"].clone()
    with pytest.raises(CheckpointError) as caught:
        saver.restore(target)
    for line in (
        "model/0.weight: the target has shape (4, 2), the checkpoint (3, 2)",
        "model/1.bias",
        "new: not in",
        "epoch: not in",
    ):
        assert line in str(caught.value)
    with pytest.raises(StateError):
        saver.restore({"extra": target["extra"], "data": SnapshotDataset([1]).iterate(shuffle=True)})
    assert torch.equal(before, target["extra"])
    restored = saver.restore({"losses": [], "new": {"w": 1}, "epoch": 7}, optional=["new", "epoch"])
    assert restored == {"losses": saved["losses"], "new": {"w": 1}, "epoch": 7}


def test_a_checkpoint_of_names_restores_into_objects():
    prefix = write_checkpoint("names", {"net/weight": np.float32([[1, 2]]), "net/bias": np.float32([3]), "step": 4})
    restored = Saver("c").restore({"net": torch.nn.Linear(2, 1), "step": 0}, prefix)
    assert (restored["net"](torch.ones(2)).item(), restored["step"], type(restored["step"])) == (6, 4, int)


@pytest.mark.parametrize("restart", [False, True])
def test_retention_follows_the_managers_rule(monkeypatch, restart):
    clock = [1000.0]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    saver = Saver("c", max_to_keep=2, keep_checkpoint_every_n_hours=1)
    for step in range(1, 13):
        clock[0] += 1500
        prefix = saver.save({"x": step})
        if step == 1:
            saver.pin(prefix)
            Path("c/ckpt-2.notes").write_text("")
        saver = Saver("c", saver_def=saver.saver_def.SerializeToString()) if restart else saver
    assert sorted(steps(Path("c").glob("*.index"))) == [1, 3, 6, 9, 11, 12]
    assert (steps(saver.checkpoints), os.path.exists("c/ckpt-2.notes")) == ([11, 12], True)


@pytest.mark.parametrize("keep", [0, None])
def test_keeping_all_and_saving_a_step_again(keep):
    saver = Saver("c", max_to_keep=keep)
    for step in (1, 2, 3, 4, 5, 6, 2):
        saver.save(step, step)
    assert steps(saver.checkpoints) == [1, 3, 4, 5, 6, 2]


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_a_kill_at_any_step_leaves_a_whole_checkpoint(options, step):
    old, new = ({"a": np.full(9, n), "b": np.full(9, n)} for n in (1, 2))

    def prepare():
        shutil.rmtree("c", ignore_errors=True)
        Saver("c", **options).save(old, 1)

    for _ in killed_at_each_step(prepare, lambda: Saver("c", max_to_keep=1, **options).save(new, step)):
        found = Saver("c").restore()
        assert_same(found, old if found["a"][0] == 1 else new)
        Saver("c", **options).save(new, step)
        assert_same(Saver("c").restore(), new)
        Saver("c", max_to_keep=1, **options).save(new, 3)
        assert [name for name in os.listdir("c") if not name.startswith("ckpt-3")] == ["checkpoint"]


def test_a_step_that_is_being_saved_again_is_not_called_damaged(monkeypatch):
    (saver := Saver("c")).save({"a": np.ones(9)}, 1)
    data = Path("c/ckpt-1.data-00000-of-00001")
    content, is_damaged = data.read_bytes(), saver._is_damaged
    monkeypatch.setattr(saver, "_is_damaged", lambda prefix: (is_damaged(prefix), data.write_bytes(content))[0])
    data.unlink()
    assert_same(saver.restore(), {"a": np.ones(9)})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model_checkpoint_path: "ckpt-1 "', "c/checkpoint names it"),
        ('model_checkpoint_path: "/caf\\351/ckpt-1"', "escapes are not UTF-8"),
        ("version https://git-lfs.github.com/spec/v1", "c/checkpoint is a Git LFS pointer"),
    ],
)
def test_a_fault_of_the_state_file_names_that_file(text, cause):
    Saver("c").save({})
    Path("c/checkpoint").write_text(text)
    with pytest.raises(CorruptError, match=cause):
        Saver("c").restore()


def test_a_damaged_latest_names_the_newest_good_one():
    saver = Saver("c")
    with pytest.raises(NotFoundError):
        saver.restore()
    for step in (1, 2, 3):
        saver.save({"w": np.zeros(1000)}, step)
    flip(Path("c/ckpt-3.data-00000-of-00001"))
    os.remove("c/ckpt-2.index")
    with pytest.raises(CorruptError, match=r"ckpt-3, is damaged.*newest good one is .*ckpt-1"):
        saver.restore()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "listed", ["/gone/run/ckpt-1", r"C:\Users\new\run\ckpt-1", r"C:\\run\\ckpt-1", "{}/original/ckpt-1", "./ckpt-1"]
)
def test_a_moved_or_edited_state_file(tmp_path, listed, encoding):
    Saver("original").save(5)
    shutil.copytree("original", "c")
    path = listed.format(tmp_path)
    text = f"# note\r\nmodel_checkpoint_path: '{path}'\r\nall_model_checkpoint_paths: \"{path}\"\r\n"
    text += "all_model_checkpoint_timestamps: 5\r\n"
    Path("c/checkpoint").write_bytes(text.encode(encoding))
    saver = Saver("c", max_to_keep=1)
    assert (saver.restore(), os.path.normpath(saver.latest)) == (5, str(tmp_path / "c/ckpt-1"))
    saver.save(6)
    assert Saver("original").restore() == 5


@pytest.mark.parametrize("options", KINDS[:3], ids=str)
def test_s3(s3, options):
    saver = Saver(s3.url, max_to_keep=1, storage_options=s3.options, **options)
    for step in (1, 2, 2):
        saver.save({"a": np.arange(step), "b": np.ones(3)}, step)
    assert saver.restore()["a"].tolist() == [0, 1]
    assert all("ckpt-2" in name or name.endswith("/checkpoint") for name in s3.fs.find(s3.bucket))


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_pinning_by_any_file_or_by_the_folder(options):
    saver = Saver("c", max_to_keep=1, **options)
    first = saver.save(1)
    saver.pin(max(Path("c").glob("ckpt-1*")))
    second = saver.save(2)
    saver.pin("c")
    saver.save(3)
    assert [saver.restore(prefix=prefix) for prefix in (first, second)] == [1, 2]


def test_nothing_is_left_of_a_dropped_checkpoint():
    Saver("c", version=1).save(0, 1)
    saver = Saver("c", max_to_keep=2)
    saver.save(1, 1), saver.save(2, 2)
    os.remove("c/ckpt-2.index")
    Path("c/checkpoint").write_text(Path("c/checkpoint").read_text().replace('"ckpt', '"./ckpt'))
    saver.save(3, 3), saver.save(4, 4)
    assert set(steps(Path("c").glob("ckpt*"))) == {3, 4}


def test_optional_entries_of_an_absent_container():
    (saver := Saver("c")).save({"a": 1})
    assert saver.restore({"a": 0, "head": {"w": 2}}, optional=["head/w"]) == {"a": 1, "head": {"w": 2}}
    with pytest.raises(CheckpointError, match="head/b: not in"):
        saver.restore({"head": {"w": 2, "b": 3}}, optional=["head/w"])


@pytest.mark.parametrize(("saved", "wanted"), [(70, 71), (70, 3), (3, 70), (None, 3)])
def test_another_optimizer_is_reported_before_anything_is_loaded(saved, wanted):
    def state(count, value):
        optimizer = count and torch.optim.SGD([torch.zeros(1, requires_grad=True) for _ in range(count)])
        return {"w": torch.tensor(value, requires_grad=True), "optimizer": optimizer}

    (saver := Saver("c")).save(state(saved, 1.0))
    with pytest.raises(CheckpointError, match="nothing was loaded"):
        saver.restore(target := state(wanted, 2.0))
    assert target["w"].item() == 2
