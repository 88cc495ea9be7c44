"""`read` and `select_columns` take a part of a large element, and read little more."""

import os
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

import snapshot
from snapshot.errors import SnapshotWarning, UsageError
from tests.support import assert_same, flip, shards

SHAPE = (12, 90, 200)
Pair = namedtuple("Pair", "wave label")


def element(i):
    volume = np.arange(np.prod(SHAPE), dtype=np.int32).reshape(SHAPE) + i
    return {"name": f"case {i}", "volume": volume, "meta": {"tags": [i], "size": np.ones(2)}, "label": i or None}


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("snapshot.readers.local_copy.memory_copy.ALLOWANCE_BYTES", 0)


@pytest.fixture
def volumes(root):
    return snapshot.SnapshotDataset(
        range(3), root, preprocess=element, fingerprint="1", local_cache="local"
    ).materialize()


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: sizes.append(read(*arguments)) or sizes[-1])
    return sizes


@given(basic_indices(SHAPE, allow_newaxis=True))
def test_a_region_is_what_numpy_gives(volumes, region):
    assert_same(volumes.read(1, "volume", region), element(1)["volume"][() if region is None else region])


@pytest.mark.parametrize("local_cache", ["local", False])
@pytest.mark.parametrize(
    "region", [[0, 7, -1], np.s_[[3, 1], 5:9], np.s_[:, [1, 2]], np.s_[[1, 2], :, 3], np.arange(12) % 5 == 0, True]
)
def test_lists_and_masks(volumes, local_cache, region):
    found = snapshot.load(volumes.path, local_cache=local_cache).read(-1, "volume", region)
    assert_same(found, element(2)["volume"][region])


def test_little_more_is_read_also_through_views(volumes, bytes_read):
    volumes[:]
    view = snapshot.mix([snapshot.concat([volumes, volumes]).select([4, 0])], [1]).select_columns(["volume", "label"])
    labels = view.select_columns("label")
    assert len(labels) == 2
    bytes_read.clear()
    assert_same(view.read(0, "volume", np.s_[2:4, 10:20]), element(1)["volume"][2:4, 10:20])
    assert_same(volumes.read(2, "meta"), element(2)["meta"])
    assert [labels[0], *labels.__getitems__([1])] == list(labels) == [{"label": 1}, {"label": None}]
    assert next(labels.iterate(batch_size=2)) == {"label": [1, None]}
    assert 0 < sum(bytes_read) < element(0)["volume"].nbytes / 2


def test_other_kinds_of_element(root):
    wave = torch.arange(200_000).bfloat16()
    elements = {"bare": wave.float().numpy(), "pair": Pair(wave, 3), "odd": {"ids": list(range(100_000))}}
    bare, pair, odd = (
        snapshot.SnapshotDataset([value], root, name=name, local_cache="local").materialize()
        for name, value in elements.items()
    )
    assert_same(bare.read(0, region=np.s_[70_000:70_009]), elements["bare"][70_000:70_009])
    assert_same(pair.read(0, "wave", np.s_[5:90:7]), wave[5:90:7])
    assert (pair.read(0, "label"), odd.read(0, "ids", np.s_[-2:])) == (3, [99_998, 99_999])
    assert odd.with_transform(lambda row: {"ids": row["ids"][::-1]}).read(0, "ids", 0) == 99_999


def test_an_element_of_another_structure(root):
    rows = snapshot.SnapshotDataset([{"x": 1}, {"y": np.arange(100_000)}], root, local_cache="local").materialize()
    assert rows.read(1, "y", np.s_[3:5]).tolist() == [3, 4] and len(rows.read(1, "y")) == 100_000


def test_mistakes(volumes):
    with pytest.raises(UsageError, match=r"'image'.*has the fields"):
        volumes.read(0, "image", 0)
    with pytest.raises(UsageError, match="Name the field"):
        volumes.read(0, region=np.s_[:2])
    for index, region in ((3, 0), (0, 12), (0, (0, 0, 0, 0))):
        with pytest.raises(IndexError):
            volumes.read(index, "volume", region)


def test_every_byte_of_a_part_is_verified(volumes):
    volumes[:]
    for copy in Path("local").rglob("*.entries"):
        content = np.fromfile(copy, np.uint8)
        for places in (np.s_[:8], np.s_[40::1000], np.s_[-4000:]):
            damaged = content.copy()
            damaged[places] ^= 4
            damaged.tofile(copy)
            fresh = snapshot.load(volumes.path, local_cache="local")
            assert [fresh.read(i, "name") for i in range(3)] == [f"case {i}" for i in range(3)]
            damaged.tofile(copy)
            for i in range(3):
                assert_same(fresh.read(i, "volume", np.s_[5, :30]), element(i)["volume"][5, :30])


def test_a_damaged_shard_is_rebuilt_for_a_part_too(volumes, root):
    flip(shards(root)[0])
    with pytest.warns(SnapshotWarning, match="rebuilt"):
        assert [volumes.read(i, "volume", (0, 0, 0)) for i in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"batch_size": 2, "shuffle": True}])
def test_wide_elements_replay_from_a_named_or_filled_copy_only(volumes, root, tmp_path, monkeypatch, options):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("snapshot.storage.local_cache._is_memory", lambda _: False)
    expected = list(snapshot.load(volumes.path).iterate(**options))
    assert not list(tmp_path.rglob("*.entries"))
    assert_same(list(volumes.iterate(**options)), expected)
    snapshot.load(volumes.path).materialize()[:]
    for shard in shards(root):
        shard.unlink()
    for local_cache in ("local", None):
        assert_same(list(snapshot.load(volumes.path, local_cache=local_cache).iterate(**options)), expected)


def test_a_list_of_indexes_gives_a_list(root):
    letters = snapshot.SnapshotDataset(list("abcdef"), root).materialize()
    for indexes in ([1, -1], np.array([1, 5]), torch.tensor([1, 5]), range(1, 6, 4)):
        assert letters[indexes] == letters.with_transform(str)[indexes] == ["b", "f"]
    assert letters[[]] == []
    with pytest.raises(TypeError, match="select"):
        letters[[True] * 6]


def test_the_byte_order_stays(root):
    volume = element(0)["volume"].astype(">i4")
    dataset = snapshot.SnapshotDataset([volume], root).materialize()
    assert_same(dataset.read(0, region=[2, 0]), volume[[2, 0]])
