import dataclasses
import json
import multiprocessing
import warnings
from itertools import islice

import numpy as np
import pytest
import torch

from snapshot import SnapshotDataset
from snapshot.errors import UsageError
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


def test_a_loader_shows_its_dataset_and_batch_size(root):
    dataset = SnapshotDataset(range(5), root)
    batches = SnapshotLoader(dataset, batch_size=2, drop_last=True)
    assert (len(batches), len(batches.dataset), batches.batch_size, batches.drop_last) == (2, 5, 2, True)
    assert batches.dataset is dataset


@pytest.mark.parametrize("mode", ["auto", "passthrough"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_epoch_notices_a_model_that_was_trained_since_the_last(root, mode, shuffle):
    weight = torch.zeros(())
    dataset = SnapshotDataset(lambda: [float(weight)] * 2, root, mode=mode)
    batches = SnapshotLoader(dataset, batch_size=2, shuffle=shuffle)
    for expected in range(3):
        assert [batch.tolist() for batch in list(batches)] == [[expected, expected]]
        weight += 1


@pytest.mark.parametrize("mode", ["auto", "write"])
@pytest.mark.parametrize("num_workers", [0, 1])
def test_len_inside_the_first_epoch_computes_nothing_twice(root, log, mode, num_workers):
    dataset = SnapshotDataset((log.add(i) or i for i in range(9)), root, mode=mode)
    batches = SnapshotLoader(dataset, batch_size=2, num_workers=num_workers)
    expected = [([0, 1], 5), ([2, 3], 5), ([4, 5], 5), ([6, 7], 5), ([8], 5)]
    for _ in range(2):
        assert [(batch.tolist(), len(batches)) for batch in batches] == expected
    assert len(log.take()) == 9


def test_classes_that_pickle_refuses_do_not_hang_workers(root):
    @dataclasses.dataclass
    class Local:
        text: str

    def mixed():
        return (Local(f"{i:50000}") if i < 25 else {"text": f"{i:50000}"} for i in range(50))

    def number(element, _):
        return int(element.text if isinstance(element, Local) else element["text"])

    children = set(multiprocessing.active_children())
    options = {"batch_size": 10, "num_workers": 1, "timeout": 20}
    dataset = SnapshotDataset(mixed, root).materialize()
    found = torch.cat(list(SnapshotLoader(dataset, shuffle=True, transform=number, **options)))
    assert found.tolist() == list(dataset.iterate(shuffle=True, transform=number))
    with pytest.raises(UsageError, match="top level"):
        list(SnapshotLoader(dataset, **options))
    assert set(multiprocessing.active_children()) <= children


def test_workers_draw_the_same_in_a_resumed_epoch(root):
    def make():
        return SnapshotLoader(SnapshotDataset([0], root), num_workers=1, transform=lambda *_: torch.rand(()).item())

    first, later = make(), make()
    before = list(first)
    later.load_state_dict(first.state_dict())
    assert list(later) == list(first) != before


def test_pad_with_collate_fn_is_refused():
    with pytest.raises(UsageError, match="pad would have no effect"):
        SnapshotLoader(SnapshotDataset([1]), batch_size=2, pad=0, collate_fn=list)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_after_an_error_in_transform_the_loader_goes_on_or_skips(root, num_workers):
    def make(**options):
        dataset = SnapshotDataset([1, 0, 1, 0], root)
        return SnapshotLoader(dataset, transform=lambda x, _: 1 // x, num_workers=num_workers, **options)

    steps, seen = iter(batches := make()), []
    for _ in range(4):
        try:
            seen.append(next(steps))
        except ZeroDivisionError:
            seen.append("bad")
    assert (seen, list(steps), batches.epoch) == ([1, "bad", 1, "bad"], [], 1)
    with warnings.catch_warnings(action="ignore"):
        assert [batch.tolist() for batch in make(on_error="skip", batch_size=3)] == [[1, 1]]


def test_set_epoch_chooses_the_order_but_keeps_a_loaded_position(root):
    first, later = (loader(root, shuffle=True) for _ in range(2))
    epochs = [list(first) for _ in range(3)]
    for epoch in (2, 2, 0, 1):
        first.set_epoch(epoch)
        assert_same(list(islice(first, 2)), epochs[epoch][:2])
    later.load_state_dict(first.state_dict())
    later.set_epoch(1)
    assert_same([list(later), list(later)], [epochs[1][2:], epochs[2]])


def test_a_loader_that_is_rebuilt_from_its_parts_gives_the_same_epochs(root):
    whole, parts = (loader(root, shuffle=True, rank=1, world_size=2) for _ in range(2))
    rebuilt = torch.utils.data.DataLoader(parts.dataset, batch_sampler=parts.batch_sampler, collate_fn=parts.collate_fn)
    assert (len(rebuilt), len(parts.sampler)) == (len(whole), 11)
    assert_same([list(rebuilt), list(rebuilt)], [list(whole), list(whole)])


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_masked_array_keeps_its_mask(root, batch_size):
    view = SnapshotDataset(range(1), root).with_transform(lambda _: {"x": np.ma.array([1, 2], mask=[0, 1])})
    (found,) = SnapshotLoader(view, batch_size=batch_size)
    assert (found["x"][0] if batch_size else found["x"]).tolist() == [1, None]
