import json
from itertools import islice

import numpy as np
import pytest
import torch

from snapshot import SnapshotDataset
from snapshot.integrations.torch import SnapshotLoader
from tests.support import assert_same, kill, start, wait_for


def loader(root, **options):
    dataset = SnapshotDataset(range(21), root, preprocess=lambda i: {"i": i, "x": np.arange(i % 3), "s": str(i)})
    return SnapshotLoader(dataset, batch_size=4, pad=0, transform=lambda e, rng: {**e, "r": rng.random()}, **options)


@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=["none", "fork", "spawn"],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_epochs_and_resuming_on_another_number_of_workers(tmp_path, root, workers, shuffle):
    reference = loader(tmp_path / "other", shuffle=shuffle)
    epochs = [list(reference) for _ in range(3)]
    assert isinstance(reference, torch.utils.data.DataLoader)
    assert (len(reference), len(epochs[0]), epochs[0][0]["x"].dtype) == (6, 6, torch.int64)
    before, first = torch.get_rng_state(), loader(root, shuffle=shuffle, **workers)
    assert_same(list(islice(first, 2)), epochs[0][:2])
    middle = json.dumps(first.state_dict())
    assert_same(list(first), epochs[1])
    for state, expected in ((middle, [epochs[0][2:], epochs[1]]), (json.dumps(first.state_dict()), [epochs[2]])):
        later = loader(root, shuffle=shuffle, num_workers=0 if workers else 2)
        later.load_state_dict(json.loads(state))
        assert_same([list(later) for _ in expected], expected)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_finished_dataset_is_map_style(root, context):
    dataset = SnapshotDataset(lambda: range(10), root).materialize()
    plain = torch.utils.data.DataLoader(dataset, 4, shuffle=True, num_workers=1, multiprocessing_context=context)
    assert sorted(torch.cat(list(plain)).tolist()) == list(range(10))


JOB = """
    import json, os, sys, time, torch.distributed as dist, snapshot
    from snapshot.integrations.torch import SnapshotLoader
    rank, world = map(int, sys.argv[1:])
    dist.init_process_group("gloo", f"file://{os.getcwd()}/meet{world}", rank=rank, world_size=world)
    loader = SnapshotLoader(snapshot.SnapshotDataset(range(102), "cache", preprocess=int), shuffle=True, batch_size=3)
    if os.path.exists("state"):
        loader.load_state_dict(json.load(open("state")))
    for step, batch in enumerate(loader):
        if (world, step) == (2, 5):
            open(f"waiting{rank}", "w").close()
            time.sleep(100)
        print(*batch.tolist(), flush=True)
        dist.barrier()
        if (world, rank) == (2, 1):
            json.dump(loader.state_dict(), open("state", "w"))
    dist.barrier()
    dist.destroy_process_group()
"""


def test_a_killed_job_of_two_finishes_on_three(tmp_path):
    first = [start(tmp_path, JOB, rank, 2, GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    wait_for(lambda: len(list(tmp_path.glob("waiting*"))) == 2)
    seen = [int(i) for process in first for _ in range(5) for i in process.stdout.readline().split()]
    for process in first:
        kill(process)
    second = [start(tmp_path, JOB, rank, 3, GLOO_SOCKET_IFNAME="lo") for rank in range(3)]
    seen += [int(i) for process in second for i in process.communicate()[0].split()]
    assert sorted(seen) == list(range(102))
