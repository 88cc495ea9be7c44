"""Ranks with unequal shares that step together through several epochs."""

import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from snapshot import SnapshotDataset


def tagged(element, rng):
    """A number that stands for this element in this epoch."""
    return int(rng.integers(1 << 62))


def flat(steps):
    return [int(n) for step in steps for n in np.atleast_1d(step)]


@pytest.mark.parametrize("seed", range(40))
def test_any_rank_describes_all_through_a_chain_of_resizes(root, seed):
    dice = random.Random(seed)
    dataset = SnapshotDataset(range(dice.choice([2, 7, 13])), root).materialize()
    options = {"shuffle": dice.random() < 0.7, "buffer_bytes": dice.choice([24, 1 << 20]), "transform": tagged}
    seen, state, world = [], None, 3

    def launch(epochs):
        size = dice.choice([None, 1, 2, 3])
        ranks = [
            dataset.iterate(epochs=epochs, rank=r, world_size=world, batch_size=size, equal_ranks=False, **options)
            for r in range(world)
        ]
        for rank in ranks if state else ():
            rank.load_state_dict(json.loads(state))
        return ranks

    for epochs in (3, 3, 6, 9, 9):
        ranks, steps = launch(epochs), dice.randrange(9)
        taken = [list(islice(rank, steps)) for rank in ranks]
        seen += [n for own in taken for n in flat(own)]
        running = [rank for rank, own in zip(ranks, taken) if len(own) == steps]
        state, world = json.dumps(dice.choice(running or ranks).state_dict()), dice.choice([world, 1, 2, 3, 4])
        assert len(state) < 1000
    seen += [n for rank in launch(10) for n in flat(rank)]
    assert Counter(seen) == Counter(dataset.iterate(epochs=10, transform=tagged))


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"batch_size": 3, "drop_last": True}], ids=str)
@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_resumes_its_own_order_at_every_position(root, options, rank):
    dataset = SnapshotDataset(range(7), root).materialize()
    options = {"shuffle": True, "rank": rank, "world_size": 3, "equal_ranks": False, **options}
    whole = list(dataset.iterate(epochs=5, **options))
    first = dataset.iterate(epochs=4, **options)
    for position, _ in enumerate(first, 1):
        later = dataset.iterate(epochs=5, **options)
        later.load_state_dict(first.state_dict())
        assert later.epoch == first.epoch
        assert flat(later) == flat(whole[position:])


def test_equal_ranks_take_equal_steps_after_ranks_were_apart(root):
    dataset = SnapshotDataset(range(7), root).materialize()
    options = {"epochs": 6, "world_size": 2, "transform": tagged}
    before = [dataset.iterate(rank=r, equal_ranks=False, **options) for r in range(2)]
    seen = {n for rank in before for n in islice(rank, 13)}
    state, shares = before[1].state_dict(), [[], []]
    for _ in range(15):
        ranks = [dataset.iterate(rank=r, **options) for r in range(2)]
        for rank, share in zip(ranks, shares):
            rank.load_state_dict(state)
            share += islice(rank, 1)
        state = ranks[0].state_dict()
    assert len(shares[0]) == len(shares[1])
    assert {*shares[0], *shares[1]} == set(dataset.iterate(epochs=6, transform=tagged)) - seen
    assert state["drifts"] == []
