import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from snapshot import SnapshotDataset
from snapshot.errors import UsageError
from snapshot.formats import shard
from tests.support import our_threads, shards


def row(i):
    return {"i": i, "text": "x" * (i % 17) if i % 9 else None} if i % 50 else {"i": i, "text": 2**70}


def numbers(steps):
    return [int(i) for step in steps for i in np.atleast_1d(step["i"])]


@pytest.mark.parametrize("buffer_bytes", [1 << 20, 2000])
def test_the_order_does_not_depend_on_how_the_snapshot_was_built(tmp_path, buffer_bytes):
    ways = [{}, {"shard_size_bytes": 300, "compression": None}, {"workers": 2}, {"name": "resumed"}]
    built = [SnapshotDataset(range(500), tmp_path / str(n), preprocess=row, **way) for n, way in enumerate(ways)]
    list(islice(built[-1], 123))
    iterators = [dataset.iterate(shuffle=True, seed=3, epochs=2, buffer_bytes=buffer_bytes) for dataset in built]
    first, *others = map(list, iterators)
    assert all(other == first for other in others)
    assert all(iterator.state_dict() == iterators[0].state_dict() for iterator in iterators)
    assert (
        sorted(first[:500], key=lambda e: e["i"])
        == sorted(first[500:], key=lambda e: e["i"])
        == list(map(row, range(500)))
    )
    assert first[:500] != first[500:]
    assert first[:500] != list(built[0].iterate(shuffle=True, seed=4, buffer_bytes=buffer_bytes))


def test_a_shuffle_that_fits_is_uniform(root):
    orders = np.reshape(list(SnapshotDataset(range(3), root).iterate(shuffle=True, epochs=1800)), (-1, 3))
    counts = Counter(map(tuple, orders.tolist()))
    assert len(counts) == 6
    assert 240 < min(counts.values()) <= max(counts.values()) < 360


def test_sorted_labels_mix_and_blocks_are_read_about_once(root, monkeypatch):
    def labelled():
        return ({"i": i, "label": i // 6000, "x": np.full(1000, i, "i4")} for i in range(60_000))

    dataset, read, decompress = SnapshotDataset(labelled, root).materialize(), [], shard.decompress
    monkeypatch.setattr(shard, "decompress", lambda stored, out: read.append(len(out)) or decompress(stored, out))
    for world in (1, 4):
        seen, labels = [], []
        for rank in range(world):
            for batch in dataset.iterate(
                shuffle=True, batch_size=256, buffer_bytes=64 << 20, rank=rank, world_size=world
            ):
                assert (batch["x"][:, -1] == batch["i"]).all()
                seen += batch["i"].tolist()
                labels.append(len(set(batch["label"].tolist())))
        assert sorted(seen) == list(range(60_000))
        assert np.mean(labels) >= 9
        assert 240e6 < sum(read) < 1.25 * 240e6
        read.clear()


def test_very_uneven_sizes_give_the_same_elements_within_the_budget(root):
    dataset = SnapshotDataset(lambda: ({"i": i, "x": bytes(600_000 * (i < 150))} for i in range(30_000)), root)
    for seed in range(2):
        found = [(e["i"], len(e["x"])) for e in dataset.iterate(shuffle=True, seed=seed, buffer_bytes=1 << 20)]
        assert sorted(found) == [(i, 600_000 * (i < 150)) for i in range(30_000)]


@pytest.mark.parametrize("count", [1, 2, 7, 12])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "buffer_bytes": 20}], ids=str)
def test_ranks(root, count, options):
    dataset = SnapshotDataset(range(count), root)
    equal, exact = (
        [list(dataset.iterate(rank=r, world_size=4, equal_ranks=e, **options)) for r in range(4)] for e in (True, False)
    )
    assert sorted(i for share in exact for i in share) == list(range(count))
    assert {len(share) for share in equal} == {-(-count // 4)}
    assert {i for share in equal for i in share} == set(range(count))


def test_advancing_saving_restoring_and_resizing_agree_with_a_model(root):
    class Job(RuleBasedStateMachine):
        """The model is the set of elements that the epoch still owes."""

        @initialize(
            count=st.sampled_from([1, 5, 41]),
            shuffle=st.booleans(),
            buffer=st.sampled_from([64, 1 << 20]),
            equal=st.booleans(),
        )
        def begin(self, count, shuffle, buffer, equal):
            self.dataset = SnapshotDataset(lambda: ({"i": i} for i in range(count)), root).materialize()
            self.options = {
                "shuffle": shuffle,
                "buffer_bytes": buffer,
                "equal_ranks": equal,
                "epochs": None if equal else 1,
            }
            self.count, self.owed, self.repeats, self.epoch, self.saved = count, set(range(count)), 0, 0, None
            self.launch(1, 2)
            self.save(0)

        def launch(self, world, size):
            self.ranks = [
                self.dataset.iterate(rank=r, world_size=world, batch_size=size, **self.options) for r in range(world)
            ]

        def teardown(self):
            self.ranks = []

        @rule()
        def advance(self):
            if not self.owed and self.options["epochs"] is None:
                self.owed, self.repeats, self.epoch = set(range(self.count)), 0, self.epoch + 1
            steps = [next(rank, None) for rank in self.ranks]
            found = numbers(step for step in steps if step is not None)
            assert bool(found) == bool(self.owed)
            assert set(found) <= self.owed or self.options["equal_ranks"]
            self.repeats += len(found) - len(self.owed.intersection(found))
            self.owed -= set(found)
            assert self.repeats < (len(self.ranks) if self.options["equal_ranks"] else 1)
            assert not (self.repeats and self.owed)
            assert not self.options["equal_ranks"] or {rank.epoch for rank in self.ranks} == {self.epoch}

        @rule(rank=st.integers(0, 9))
        def save(self, rank):
            self.saved = json.dumps(self.ranks[rank % len(self.ranks)].state_dict()), set(self.owed), self.epoch
            assert len(self.saved[0]) < 1000

        @rule(world=st.integers(1, 6), size=st.integers(1, 4))
        def restore(self, world, size):
            self.launch(world, size)
            for rank in self.ranks:
                rank.load_state_dict(json.loads(self.saved[0]))
            self.owed, self.repeats, self.epoch = set(self.saved[1]), 0, self.saved[2]

    run_state_machine_as_test(Job, settings=settings(max_examples=80, stateful_step_count=30))


@pytest.mark.parametrize(
    "options",
    [{"rank": 2, "world_size": 2}, {"batch_size": 0}, {"epochs": -1}, {"seed": "a"}, {"pad": 0}, {"buffer_bytes": 0}],
)
def test_bad_options_fail_at_the_call(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SnapshotDataset([1]).iterate(**options)


def test_an_endless_iterator_over_nothing_is_an_error(root):
    with pytest.raises(UsageError, match="for ever"):
        next(SnapshotDataset([1], root).iterate(epochs=None, batch_size=2, drop_last=True))


def test_a_cold_pass_streams_and_abandoned_iterators_leave_no_threads(root, log):
    dataset = SnapshotDataset(lambda: (log.add(i) or i for i in range(100)), root)
    assert next(dataset.iterate(batch_size=3)).tolist() == [0, 1, 2]
    assert (len(log.take()), shards(root)) == (3, [])
    for options in ({"shuffle": True}, {}):
        next(dataset.iterate(**options))
    assert not our_threads()


def test_a_small_budget_does_not_multiply_what_ranks_read(root, monkeypatch):
    dataset = SnapshotDataset(lambda: (np.full(1000, i, "i4") for i in range(20_000)), root).materialize()
    read, decompress = [], shard.decompress
    monkeypatch.setattr(shard, "decompress", lambda stored, out: read.append(len(out)) or decompress(stored, out))
    options = {"shuffle": True, "batch_size": 250, "buffer_bytes": 16 << 20, "world_size": 4}
    seen = [batch[:, 0] for rank in range(4) for batch in dataset.iterate(rank=rank, **options)]
    assert sorted(np.concatenate(seen).tolist()) == list(range(20_000))
    assert sum(read) < 1.25 * 80e6
