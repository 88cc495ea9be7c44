import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import StateError
from snapshot.formats import shard
from tests.support import assert_same


def make(root, offset=0, **options):
    return SnapshotDataset(lambda: ({"i": i + offset} for i in range(11)), root, **options)


def noisy(element, rng):
    return {**element, "noise": rng.random()}


@pytest.mark.parametrize("cache", ["warm", "cold", "finished since", "passthrough"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4, "transform": noisy},
        {"batch_size": 3, "drop_last": True},
        {"shuffle": True, "transform": noisy},
        {"shuffle": True, "batch_size": 4, "buffer_bytes": 30, "rank": 1, "world_size": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_restoring_gives_exactly_the_rest_at_every_position(root, options, cache):
    mode = "passthrough" if cache == "passthrough" else "auto"
    whole = list(make(root).materialize().iterate(epochs=3, **options))
    for position in range(2 * len(whole) // 3 + 1):
        if cache != "warm":
            shutil.rmtree(root, ignore_errors=True)
        with make(root, mode=mode).iterate(epochs=2, **options) as first:
            assert_same(list(islice(first, position)), whole[:position])
            state = json.dumps(first.state_dict())
        if cache == "finished since":
            make(root, compression=None).materialize()
        for hop in (1, None):  # A chain of restarts, with `epochs` raised.
            with make(root, mode=mode).iterate(epochs=3, **options) as later:
                later.load_state_dict(json.loads(state))
                assert_same(list(islice(later, hop)), whole[position : hop and position + hop])
                state, position = json.dumps(later.state_dict()), position + 1


def test_transform_differs_by_epoch_and_element_but_not_by_order(root):
    plain, shuffled = (list(make(root).iterate(epochs=2, transform=noisy, shuffle=s)) for s in (False, True))
    assert len({element["noise"] for element in plain}) == 22
    assert sorted(shuffled[:11], key=lambda element: element["i"]) == plain[:11]


def test_a_state_survives_a_rebuild_and_fits_the_loaded_snapshot(root):
    iterator = make(root).iterate(shuffle=True)
    next(iterator)
    state, rest = iterator.state_dict(), list(iterator)
    shutil.rmtree(root)
    for dataset in (lambda: make(root, shard_size_bytes=10, fingerprint="new code"), lambda: snapshot.load(root)):
        iterator = dataset().iterate(shuffle=True)
        iterator.load_state_dict(state)
        assert list(iterator) == rest


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_foreign_state_shows_both_sides(root, shuffle):
    iterator = make(root).iterate(shuffle=shuffle, seed=1)
    next(iterator)
    state = iterator.state_dict()
    with pytest.raises(StateError, match=r"saved seed=1, here seed=2"):
        make(root).iterate(shuffle=shuffle, seed=2).load_state_dict(state)
    with pytest.raises(StateError, match=r"saved .*[0-9a-f]{16}, here .*[0-9a-f]{16}"):
        make(root, offset=1).iterate(shuffle=shuffle, seed=1).load_state_dict(state)
    for broken in (
        {},
        {**state, "version": 2},
        {**state, "stages": []},
        {**state, "epoch": -1},
        {**state, "digest": 5},
    ):
        with pytest.raises(StateError):
            iterator.load_state_dict(broken)


def test_a_first_pass_that_gives_other_elements_is_refused(root):
    dataset = SnapshotDataset(lambda: [__import__("os").urandom(8)] * 3, root)
    with dataset.iterate() as iterator:
        next(iterator)
        state = iterator.state_dict()
    iterator.load_state_dict(state)
    with pytest.raises(StateError, match="the first 1 elements"):
        next(iterator)


@pytest.mark.parametrize("shuffle", [False, True])
def test_restoring_costs_one_buffer(root, monkeypatch, shuffle):
    dataset = SnapshotDataset(lambda: (bytes(10_000) for _ in range(10_000)), root).materialize()
    options = {"shuffle": shuffle, "batch_size": 100, "buffer_bytes": 4 << 20}
    with dataset.iterate(**options) as iterator:
        list(islice(iterator, 80))
    read, decompress = [], shard.decompress
    monkeypatch.setattr(shard, "decompress", lambda stored, out: read.append(len(out)) or decompress(stored, out))
    with dataset.iterate(**options) as later:
        later.load_state_dict(iterator.state_dict())
        next(later)
    assert 0 < sum(read) < 14 << 20


def test_a_first_pass_state_passes_through_a_run_that_takes_no_step(root):
    with make(root).iterate() as first:
        next(first)
    idle = make(root).iterate()
    idle.load_state_dict(first.state_dict())
    make(root).materialize()
    later = make(root).iterate()
    later.load_state_dict(idle.state_dict())
    assert [element["i"] for element in later] == list(range(1, 11))


@pytest.mark.parametrize("modes", [("auto", "passthrough"), ("passthrough", "auto")])
def test_a_first_pass_state_fits_another_mode(root, modes):
    first, later = (make(root, mode=mode).iterate() for mode in modes)
    with first:
        next(first)
    later.load_state_dict(first.state_dict())
    assert [element["i"] for element in later] == list(range(1, 11))


def test_a_transform_that_edits_its_element_does_not_reach_the_pipeline(root):
    def counter():
        row = {"n": 0}
        for _ in range(3):
            row["n"] += 1
            yield row

    def scale(element, _):
        element["n"] *= 10
        return element["n"]

    assert list(SnapshotDataset(counter, root).iterate(epochs=2, transform=scale)) == [10, 20, 30] * 2


def test_threads_may_share_an_iterator(root):
    iterator = make(root).materialize().iterate(transform=lambda element, _: time.sleep(0.002) or element["i"])
    with ThreadPoolExecutor(3) as pool:
        assert sorted(i for share in pool.map(list, [iterator] * 3) for i in share) == list(range(11))
