import gc
import logging
import os
import pickle
import shutil
import time
import traceback

import numpy as np
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import NotFoundError, UsageError
from tests.support import our_threads, run, shards


def counted(log, n=5):
    for i in range(n):
        log.add(i)
        yield {"i": i}


def test_first_pass_computes_and_later_ones_replay(root, log):
    make = snapshot.cached(root)(counted)
    dataset = make(log)
    assert (dataset.complete, dataset.path) == (False, None)
    with pytest.raises(TypeError, match="materialize"):
        len(dataset)
    assert list(dataset) == list(make(log, n=5)) == list(snapshot.load(root)) == [{"i": i} for i in range(5)]
    assert len(log.take()) == 5
    assert (len(dataset), dataset[-1], dataset[1:3]) == (5, {"i": 4}, [{"i": 1}, {"i": 2}])
    assert dataset.path.startswith(f"{root}/counted/{dataset.fingerprint}/")
    with pytest.raises(IndexError):
        dataset[5]


def test_a_bare_decorator_uses_the_default_root(tmp_path, log):
    assert snapshot.cached(counted)(log).materialize().path.startswith(str(tmp_path / "default-cache"))


class MapStyle:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index


@pytest.mark.parametrize(
    "make",
    [lambda: [0, 1, 2], lambda: range(3), lambda: np.arange(3), MapStyle, lambda: lambda: [0, 1, 2],
     lambda: (i for i in range(3)), lambda: map(int, "012"), lambda: SnapshotDataset(range(3))],
)  # fmt: skip
@pytest.mark.parametrize("preprocess", [None, int])
def test_every_kind_of_source(root, make, preprocess):
    dataset = SnapshotDataset(make(), root, preprocess=preprocess)
    assert list(dataset) == list(dataset) == [0, 1, 2]
    assert SnapshotDataset(make(), root, preprocess=preprocess).complete


def test_a_generator_object_cannot_restart(root, log):
    dataset = SnapshotDataset(counted(log), root)
    next(iter(dataset))
    with pytest.raises(UsageError, match="Pass the function"):
        list(dataset)


def test_preprocess_may_yield_any_number_of_elements(root):
    def repeat(n):
        yield from [n] * n

    dataset = SnapshotDataset([0, 2, 0, 1], root, preprocess=repeat)
    assert list(dataset) == list(dataset) == [2, 2, 1]
    assert list(SnapshotDataset([0, 2], root, preprocess=lambda n: [n] * n)) == [[], [2, 2]]


def test_an_empty_dataset(root):
    dataset = SnapshotDataset([], root, preprocess=str).materialize()
    assert (len(dataset), list(dataset), list(dataset.iterate(shuffle=True, batch_size=2))) == (0, [], [])


def test_modes(root, log):
    def make(mode):
        return snapshot.cached(root, mode=mode)(counted)(log)

    assert len(list(make("passthrough"))) == len(log.take()) == 5
    assert sorted(e["i"] for e in make("passthrough").iterate(shuffle=True)) == list(map(int, log.take()))
    assert not root.exists()
    with pytest.raises(NotFoundError):
        list(make("read"))
    first = make("auto").materialize().path
    assert make("write").materialize().path != first
    assert len(log.take()) == 10
    assert len(list(make("read"))) == 5
    assert not log.take()


def test_peeking_and_interleaving_spoil_nothing(root, log):
    dataset = snapshot.cached(root)(counted)(log, 100)
    assert next(iter(dataset)) == {"i": 0}
    assert (log.take(), dataset.complete, shards(root)) == (["0"], False, [])
    assert all(a == b for a, b in zip(dataset, dataset, strict=True))
    assert len(dataset) == 100
    next(iter(dataset))
    gc.collect()
    assert not our_threads()


@pytest.mark.parametrize("with_preprocess", [False, True])
def test_an_error_keeps_its_own_traceback(root, with_preprocess):
    def failing(n):
        return 1 // n

    dataset = (
        SnapshotDataset([1, 0], root, preprocess=failing)
        if with_preprocess
        else SnapshotDataset(lambda: map(failing, [1, 0]), root)
    )
    with pytest.raises(ZeroDivisionError) as caught:
        list(dataset)
    assert traceback.extract_tb(caught.tb)[-1].name == "failing"
    assert not dataset.complete


@pytest.mark.parametrize("compression", ["zstd", None])
def test_neither_a_reused_buffer_nor_an_edit_alters_what_is_stored(root, compression):
    def reusing():
        row = {"a": np.zeros(2), "l": [0]}
        for i in range(4):
            row["a"][:] = row["l"][0] = i
            yield row

    dataset = SnapshotDataset(reusing, root, compression=compression)
    assert next(dataset.iterate(batch_size=4))["a"][:, 0].tolist() == [0, 1, 2, 3]
    for rows in (
        dataset,
        dataset,
        (dataset[i] for i in [0, 1, 2, 3]),
        dataset.iterate(),
        (dataset[i] for i in range(4)),
    ):
        for i, row in enumerate(rows):
            assert (row["a"].tolist(), row["l"]) == ([i, i], [i])
            row["a"] += 9
            row["l"][0] = -1


def test_load_tells_datasets_from_versions(tmp_path, root, log):
    make = snapshot.cached(root)(counted)
    short = make(log, 2).materialize()
    snapshot.cached(root, fingerprint="other")(lambda: [7])().materialize()
    with pytest.raises(UsageError, match="2 datasets"):
        snapshot.load(root)
    assert len(snapshot.load(root, name="counted")) == 2
    make(log, 3).materialize()
    with pytest.raises(UsageError, match="3 elements"):
        snapshot.load(root, name="counted")
    shutil.copytree(short.path, tmp_path / "copy")
    assert list(snapshot.load(tmp_path / "copy")) == list(short)
    with pytest.raises(NotFoundError):
        snapshot.load(tmp_path / "nothing")


def test_an_edited_list_is_a_version_and_another_list_a_dataset(root):
    for items in ([1, 2], [1, 2, 3]):
        SnapshotDataset(items, root, preprocess=str).materialize()
    assert list(snapshot.load(root)) == ["1", "2", "3"]
    SnapshotDataset([8, 9], root, preprocess=str).materialize()
    with pytest.raises(UsageError, match="2 datasets"):
        snapshot.load(root)


@pytest.mark.parametrize("use", [list, SnapshotDataset.materialize, lambda dataset: list(dataset.iterate(epochs=1))])
def test_load_gives_the_version_that_was_last_given(root, use):
    def prepare(scale):
        dataset = SnapshotDataset([1, 2], root, preprocess=lambda x: x * scale)
        use(dataset)
        return dataset.path

    older, _ = prepare(2), prepare(3)
    assert list(snapshot.load(older)) == [2, 4]
    assert list(snapshot.load(root)) == [3, 6]
    for scales in ([2], [3], [2, 4], [2]):
        *_, path = map(prepare, scales)
        assert snapshot.load(root).path == path


@pytest.mark.parametrize("place", ["run[1]/a b*", "memory://run[1]/x", "file://{}/url"])
def test_paths_and_names_are_literal(tmp_path, place):
    place = place.format(tmp_path)
    dataset = SnapshotDataset(range(3), place, name="../a/b", preprocess=str).materialize()
    assert "/%2E.%2Fa%2Fb/" in dataset.path
    assert list(snapshot.load(dataset.path)) == list(snapshot.load(place, name="../a/b")) == ["0", "1", "2"]


def test_a_dataset_can_be_pickled(root):
    scale = 3
    dataset = SnapshotDataset(range(3), root, preprocess=lambda i: i * scale).materialize()
    for original in (dataset, snapshot.load(root)):
        copy = pickle.loads(pickle.dumps(original))
        assert (copy.path, copy[2]) == (dataset.path, 6)


@pytest.mark.parametrize(
    "options",
    [{"mode": "append"}, {"compression": "gzip"}, {"shard_size_bytes": 0}, {"workers": -1}, {"workers": 2},
     {"preprocess_batch": 2}, {"preprocess": 3}, {"name": ""}, {"fingerprint": 1}, {"inputs": [3]}],
)  # fmt: skip
def test_bad_options_fail_at_the_call(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SnapshotDataset([1], **options)


def test_the_bar_and_the_log_say_why(root, capsys, caplog):
    caplog.set_level(logging.INFO, "snapshot")
    for n in (2, 3):
        snapshot.cached(root, progress=True, name="n")(lambda n: range(n))(n).materialize()
    assert "argument `n` changed" in capsys.readouterr().err
    assert "argument `n` changed" in caplog.text


def test_memory_stays_flat_and_a_huge_element_works(tmp_path):
    code = """
        import resource, numpy as np, pyarrow, snapshot
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        def blocks():
            block = np.random.default_rng(0).integers(0, 256, 100_000, np.uint8)
            return ({"i": i, "x": block + np.uint8(i % 256)} for i in range(20_000))
        before, dataset = peak(), snapshot.SnapshotDataset(blocks, "cache")
        assert sum(1 for _ in dataset) == 20_000 and sum(e["x"].nbytes for e in dataset) == 2 * 10**9
        grown = peak() - before
        huge = snapshot.SnapshotDataset(lambda: [np.broadcast_to(np.int64(7), 1 << 27)], "cache").materialize()
        (found,) = huge
        assert found.nbytes == 1 << 30 and found.min() == found.max() == 7
        print(grown)
    """
    assert run(tmp_path, code) < 400
    shutil.rmtree(tmp_path / "cache")


def test_len_notices_a_change_after_a_busy_loop_over_indexes(root, monkeypatch):
    monkeypatch.setattr("snapshot.provider.indexing._CHECK_SHARE", 1e-9)
    items = [1, 2]
    dataset = SnapshotDataset(items, root)
    list(dataset)
    deadline = time.monotonic() + 0.4
    while time.monotonic() < deadline:
        assert dataset[0] == 1
    items.insert(0, 0)
    SnapshotDataset(items, root).materialize()
    assert (len(dataset), dataset[0]) == (3, 0)


@pytest.mark.parametrize("mode", ["read", "passthrough"])
def test_len_names_a_mode_in_which_materialize_would_not_help(root, mode):
    with pytest.raises(TypeError, match=f'mode="{mode}"'):
        len(SnapshotDataset([1], root, mode=mode))


def test_inputs_may_be_any_path_like(tmp_path, root):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("1")
    dataset = SnapshotDataset([1], root, inputs=list(os.scandir(tmp_path / "data"))).materialize()
    assert dataset.complete
    (tmp_path / "data/a").write_text("22")
    assert not dataset.complete
