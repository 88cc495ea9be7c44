"""Real trainers resume within three epochs and between them, and see the batches of the unbroken run."""

import copy
import json
import os
import signal
from itertools import islice
from pathlib import Path

import accelerate
import numpy as np
import pytest
import torch
from accelerate import Accelerator
from packaging.version import Version
from torch.utils.data import DataLoader, WeightedRandomSampler, random_split
from torchdata.stateful_dataloader import StatefulDataLoader

import snapshot
from snapshot.errors import UsageError
from snapshot.integrations.torch import SnapshotLoader
from tests.support import STRESS, wait_for
from tests.trainers import runs
from tests.trainers.launch import torchrun
from tests.trainers.runs import COUNT, EPOCHS, dataset, loader, seen_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::UserWarning:torch")
BATCHES = {"plain": {}, "by tokens": {"batch_size": None, "max_tokens": 12, "bucket_by": "input_ids"}}


def by_hand(**options):
    batches = loader(**options)
    return [seen_in(batch) for _ in range(EPOCHS) for batch in batches]


@pytest.mark.parametrize(
    ("way", "options"),
    [
        (runs.lightning, {}),
        (runs.lightning, {"num_workers": 1}),
        (runs.lightning, BATCHES["by tokens"]),
        (runs.lightning_validating, {}),
        (runs.lightning_by_epoch, {}),
        (runs.trainer_with_loader, {}),
        (runs.trainer_with_loader, BATCHES["by tokens"]),
        (runs.trainer_with_prepared_loader, {"num_workers": 1}),
        (runs.accelerate_skipping, {}),
        (runs.accelerate_as_in_the_guide, {}),
        (runs.fabric, {}),
        (runs.accelerate_stateful, {}),
        (runs.accelerate_stateful, {"num_workers": 1}),
        (runs.trainer_with_dataset, None),
        (runs.trl, None),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_from_a_step(way, options):
    if options is None and Version(accelerate.__version__) < Version("1.15"):
        pytest.skip("as the guide says, the trainer's own sampler then resumes in the first epoch's order")
    way(whole := [], None, **options or {})
    order = np.reshape([i for batch in whole for i, _ in batch], (EPOCHS, COUNT))
    assert (np.sort(order) == np.arange(COUNT)).all() and len(np.unique(order, axis=0)) == EPOCHS
    assert options is None or whole == by_hand(**options)
    epoch = len(whole) // EPOCHS
    steps = range(1, len(whole)) if STRESS else sorted({1, epoch, epoch + 1, len(whole) - 1})
    for step in range(epoch, len(whole), epoch) if way is runs.lightning_by_epoch else steps:
        way(rest := [], step, **options or {})
        assert rest == whole[step:], step


def logged(name):
    return [json.loads(Path(f"{name}.{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize(
    "way",
    [
        runs.lightning,
        runs.trainer_with_loader,
        runs.trainer_with_prepared_loader,
        runs.trl,
        runs.accelerate_stateful,
    ],
)
def test_two_processes_are_killed_and_resume(way):
    first = torchrun(runs.__name__, way.__name__, "killed")
    try:
        wait_for(lambda: len(list(Path().glob("waiting.*"))) == 2 or first.poll() is not None, 200)
        assert first.poll() is None
        for marker in Path().glob("waiting.*"):
            os.kill(int(marker.suffix[1:]), signal.SIGKILL)
    finally:
        first.terminate()
        first.wait()
    assert torchrun(runs.__name__, way.__name__, "resumed").wait() == 0
    whole = logged("whole")
    assert [before + after for before, after in zip(logged("killed"), logged("resumed"))] == whole
    assert way is runs.trl or whole == [by_hand(rank=rank, world_size=2, batch_size=2) for rank in range(2)]
    assert {i for batches in whole for batch in batches[:3] for i, _ in batch} == set(range(COUNT))


def test_a_loaded_state_survives_prepare_and_a_prepared_loader_does_not_guess_its_own():
    first, whole = loader(), by_hand()
    list(first)
    next(iter(first))
    (resumed := loader()).load_state_dict(first.state_dict())
    prepared = Accelerator(cpu=True).prepare(resumed)
    assert [seen_in(batch) for _ in range(2) for batch in prepared] == whole[len(first) + 1 :]
    with pytest.raises(UsageError, match="skip_first_batches"):
        resumed.state_dict()


@pytest.mark.parametrize("count", [9, 10, 11, 12])
@pytest.mark.parametrize("equal_ranks", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_accelerate_divides_once_and_can_drop_the_repeats(count, equal_ranks, shuffle):
    from accelerate.data_loader import prepare_data_loader

    def prepared(rank, /, **options):
        numbers = dataset(count).with_transform(lambda row: row["id"])
        batches = SnapshotLoader(numbers, batch_size=2, shuffle=shuffle, **options)
        return prepare_data_loader(batches, num_processes=3, process_index=rank, even_batches=equal_ranks)

    Accelerator(cpu=True)
    ranks = [[batch.tolist() for batch in prepared(rank, equal_ranks=equal_ranks)] for rank in range(3)]
    assert not equal_ranks or [len(prepared(rank)) for rank in range(3)] == list(map(len, ranks))
    gathered = [i for step in range(2) for batches in ranks for batch in batches[step : step + 1] for i in batch]
    assert sorted(gathered[:count] if equal_ranks else gathered) == list(range(count))
    assert shuffle or not equal_ranks or gathered[:count] == list(range(count))
    with pytest.raises(UsageError, match="divide it again"):
        list(prepared(0, world_size=2, rank=0))


def test_lightning_predicts_and_a_loader_can_be_copied():
    batches = loader(shuffle=False)
    expected = list(map(seen_in, copy.deepcopy(batches)))
    assert runs.lightning_trainer([]).predict(runs.Module([]), batches) == expected


def test_torchs_own_loaders_and_samplers():
    view = dataset().select_columns(["id"])
    assert sorted(row["id"] for side in random_split(view, [0.5, 0.5]) for row in side) == list(range(COUNT))
    sampler = WeightedRandomSampler([0] * (COUNT - 1) + [1], 4)
    assert next(iter(DataLoader(view, 4, sampler=sampler)))["id"].tolist() == [COUNT - 1] * 4
    first, second = (
        StatefulDataLoader(view, 2, shuffle=True, num_workers=1, generator=torch.Generator()) for _ in "12"
    )
    list(islice(running := iter(first), 2))
    second.load_state_dict(first.state_dict())
    assert [batch["id"].tolist() for batch in second] == [batch["id"].tolist() for batch in running]


@pytest.mark.parametrize("options", [{"max_tokens": 8}, {"batch_size": 2}])
def test_splitting_uneven_batches_is_refused(root, options):
    from accelerate.data_loader import prepare_data_loader

    dataset = snapshot.SnapshotDataset([{"x": [1] * n} for n in range(1, 9)], root)
    loader = SnapshotLoader(dataset, bucket_by="x", pad=0, **options)
    with pytest.raises(ValueError, match="split_batches"):
        prepare_data_loader(loader, num_processes=2, process_index=0, split_batches=True)


@pytest.mark.parametrize("skips_in_every_epoch", [False, True])
def test_a_look_at_a_prepared_loader_changes_no_epoch(skips_in_every_epoch):
    accelerator, seen = Accelerator(cpu=True), []
    prepared = accelerator.prepare(loader())
    next(iter(prepared))
    for epoch in range(EPOCHS):
        prepared.set_epoch(epoch)
        skips = skips_in_every_epoch or not epoch
        seen += map(seen_in, accelerator.skip_first_batches(prepared, 0) if skips else prepared)
    assert seen == by_hand()
