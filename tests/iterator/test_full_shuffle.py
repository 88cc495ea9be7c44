import tracemalloc
from itertools import islice

import numpy as np
import pytest

from snapshot import SnapshotDataset
from snapshot.errors import StateError, UsageError
from snapshot.iterator.order import FullShuffle


@pytest.mark.parametrize("count", [0, 1, 1000, (1 << 20) + 1, 3_000_000])
def test_it_is_a_permutation_that_mixes_as_chance_would(count):
    order = np.concatenate([np.empty(0, int), *FullShuffle(count, 1, 0, 300_000).windows([(0, count)])])
    assert np.array_equal(np.sort(order), np.arange(count))
    if count > 1000:
        classes = (order * 1000 // count)[: 256 * 2000].reshape(-1, 256)
        assert np.mean([len(set(batch)) for batch in classes.tolist()]) == pytest.approx(226, abs=0.5)
        for lag in (1, 2, 1024):
            assert abs(np.corrcoef(order[:-lag], order[lag:])[0, 1]) < 0.005


def test_a_billion_elements_take_little_memory():
    tracemalloc.start()
    numbers = next(FullShuffle(10**9, 0, 0, 10**9).windows([(7 * 10**8, 10**9)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20 and len(np.unique(numbers)) == len(numbers) and 0 <= numbers.min() < numbers.max() < 10**9


def test_the_order_ignores_the_buffer_and_resumes_on_any_ranks(root):
    dataset = SnapshotDataset(range(101), root)
    whole = list(dataset.iterate(shuffle="full", seed=3, epochs=2))
    assert sorted(whole[:101]) == sorted(whole[101:]) == list(range(101)) and whole[:101] != whole[101:]
    options = {"shuffle": "full", "seed": 3, "equal_ranks": False}
    ranks = [dataset.iterate(**options, rank=rank, world_size=2, buffer_bytes=40) for rank in range(2)]
    seen = [list(islice(rank, 10)) for rank in ranks]
    assert seen == [whole[:10], whole[51:61]]
    for rank in range(3):
        resumed = dataset.iterate(**options, rank=rank, world_size=3)
        resumed.load_state_dict(ranks[0].state_dict())
        seen.append(list(resumed))
    assert sorted(number for part in seen for number in part) == list(range(101))
    with pytest.raises(StateError, match="shuffle='full'"):
        dataset.iterate(shuffle=True, seed=3).load_state_dict(ranks[0].state_dict())
    with pytest.raises(UsageError, match="'ful'"):
        dataset.iterate(shuffle="ful")
