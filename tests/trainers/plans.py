"""Runs under `torchrun` with two processes, and writes down what each rank gets under each parallel plan."""

import json
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import accelerate
import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.fabric import strategies as fabric_strategies
from lightning.pytorch.strategies import ModelParallelStrategy
from packaging.version import Version
from torch.distributed.device_mesh import init_device_mesh

import snapshot
from snapshot.integrations.torch import SnapshotLoader
from tests.trainers import runs
from tests.trainers.launch import leave

COUNT, RANK = 11, int(os.environ.get("RANK", 0))


def numbers(first=0):
    return snapshot.SnapshotDataset(range(first, first + COUNT), "cache", name=f"from-{first}").materialize()


def loader(**options):
    return SnapshotLoader(numbers(), **{"batch_size": 2} | options)


def listed(batches):
    return [batch.tolist() for batch in batches]


def accelerator(**settings):
    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))


def given_ranks(**settings):
    return listed(accelerator(**settings).prepare(loader(shuffle=True, rank=RANK, world_size=2)))


def gathered(settings, **options):
    chosen = accelerator(**settings)
    prepared = chosen.prepare(loader(**options))
    batches = [chosen.gather_for_metrics(batch).tolist() for batch in prepared]
    assert len(batches) == len(prepared)
    return [number for batch in batches for number in batch]


def uneven(**options):
    prepared = accelerator(even_batches=False).prepare(loader(shuffle=True, **options))
    batches = listed(prepared)
    assert len(batches) == len(prepared)
    return batches


def by_parts():
    mixed = snapshot.mix({"a": numbers(), "b": numbers(100)}, {"a": 3, "b": 1})
    prepared = accelerator().prepare(SnapshotLoader(mixed, shuffle="parts", batch_size=2))
    whole = listed(mixed.iterate(shuffle="parts", batch_size=4, epochs=2))
    return listed([*prepared, *prepared]) == [batch[2 * RANK :][:2] for batch in whole]


def resumes(way, **options):
    """From the first steps, and around the ends of epochs."""
    way(whole := [], None, **options)
    wrong = []
    for step in (1, 3, 4, 7):
        way(rest := [], step, **options)
        if rest != whole[step:]:
            wrong.append(step)
    batches = runs.loader()
    return wrong, whole == [runs.seen_in(batch) for _ in range(runs.EPOCHS) for batch in batches]


@contextmanager
def accelerates_mesh(dimension):
    """Accelerate builds one only for GPUs, so it is given one for the CPU."""
    chosen = accelerator()
    accelerate.state.AcceleratorState().device_mesh = init_device_mesh("cpu", (2,), mesh_dim_names=(dimension,))
    try:
        yield chosen
    finally:
        accelerate.state.AcceleratorState().device_mesh = None


def under_accelerates_mesh(dimension):
    with accelerates_mesh(dimension) as chosen:
        found = [listed(loader(shuffle=True))]
        if hasattr(accelerate, "ParallelismConfig"):
            found.append(listed(prepared := chosen.prepare(loader(shuffle=True))))
            assert len(prepared) == len(found[0])
        return found


def under_a_mesh_of_ones_own():
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    told = listed(loader(shuffle=True, rank=mesh["dp"].get_local_rank(), world_size=mesh["dp"].size()))
    with suppress(snapshot.errors.UsageError):
        return listed(loader(shuffle=True))
    return ["refused", told]


def under_lightning(data_parallel_size):
    seen = []

    class Model(lightning.LightningModule):
        def configure_model(self):
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def train_dataloader(self):
            return loader(shuffle=True)

        def training_step(self, batch):
            seen.append(batch.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    strategy = ModelParallelStrategy(data_parallel_size, 2 // data_parallel_size)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, **quiet).fit(Model())
    return seen


def under_fabric():
    strategy = fabric_strategies.ModelParallelStrategy(lambda model, _: model, 1, 2)
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    return fabric.launch(lambda fabric: listed(fabric.setup_dataloaders(loader(shuffle=True))))


def every_plan():
    yield "given ranks", given_ranks()
    yield "given ranks, split", given_ranks(split_batches=True)
    yield "given ranks, dispatched", given_ranks(dispatch_batches=True)
    for size in (2, 4, 8):
        for setting in ("even_batches", "split_batches", "dispatch_batches"):
            for shuffle in (False, True):
                yield (
                    f"gathered {size} {setting} {shuffle}",
                    gathered({setting: True}, batch_size=size, shuffle=shuffle),
                )
    yield "uneven", uneven(batch_size=5)
    yield "unequal", uneven(batch_size=5, equal_ranks=False)
    yield "by parts", by_parts()
    yield "resumes, as in the guide", resumes(runs.accelerate_as_in_the_guide)
    yield "resumes, skipping", resumes(runs.accelerate_skipping)
    yield "resumes, stateful", resumes(runs.accelerate_stateful)
    has_sound_workers = Version(accelerate.__version__) >= Version("1.16")  # Older ones raise KeyError for any loader.
    yield "resumes, stateful with workers", resumes(runs.accelerate_stateful, num_workers=int(has_sound_workers))
    yield "stateful and dispatched", resumes(runs.accelerate_stateful, dispatches=True, pad_to=4)[0]
    yield "predicted", runs.lightning_trainer([]).predict(runs.Module([]), runs.loader(shuffle=False))
    yield "resumes, Trainer", resumes(runs.trainer_with_prepared_loader)
    yield "resumes, Trainer unprepared", resumes(runs.trainer_with_loader)
    yield "resumes, Fabric", resumes(runs.fabric)
    yield "Accelerate tp", under_accelerates_mesh("tp")
    yield "Accelerate cp", under_accelerates_mesh("cp")
    yield "own mesh", under_a_mesh_of_ones_own()
    yield "Lightning dp", under_lightning(data_parallel_size=2)
    yield "Lightning tp", under_lightning(data_parallel_size=1)
    yield "Fabric tp", under_fabric()


if __name__ == "__main__":
    Path(f"plans.{RANK}.json").write_text(json.dumps(dict(every_plan())))
    torch.distributed.barrier()
    leave()
