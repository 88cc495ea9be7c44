"""Runs under `torchrun`: training with FSDP2, and collective checkpoints under each parallel plan."""

import json
import os
import random
import signal
import sys
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import snapshot
from snapshot.errors import SnapshotError
from tests.trainers.launch import leave

STEPS = 8
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def network():
    """With sizes that no number of ranks divides, and a bias that leaves some ranks nothing."""
    return nn.Sequential(nn.Linear(4, 14), nn.Dropout(0.2), nn.Linear(14, 7), nn.Tanh(), nn.Linear(7, 1))


def parallel(model, plan):
    if plan == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    mesh = init_device_mesh("cpu", (RANKS,))
    if plan == "tp":
        return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return fully_shard(model, mesh=mesh)


def training(plan, seed):
    torch.manual_seed(seed)
    model = parallel(network(), plan) if plan else network()
    torch.manual_seed(seed + RANK)
    rows = snapshot.SnapshotDataset([np.float32([i % 3, i % 5, 1, i / 9]) for i in range(30)], "cache")
    shares = {} if plan == "tp" else {"rank": RANK, "world_size": RANKS}
    return {
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), 0.01),
        "data": rows.iterate(shuffle=True, epochs=None, batch_size=3, **shares),
        "rng": torch.default_generator,
        "losses": [],
    }


def step(state):
    state["optimizer"].zero_grad()
    loss = state["model"](torch.from_numpy(next(state["data"]))).square().mean()
    loss.backward()
    state["optimizer"].step()
    state["losses"].append(loss.item())


def numbers(state):
    """All the weights and moments."""
    moments = [value for own in state["optimizer"].state.values() for value in own.values()]
    tensors = [*state["model"].parameters(), *moments]
    return [(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).tolist() for tensor in tensors]


def die_at(moment):
    """Just before so many syncs, renames and removals."""
    calls = count(1)

    def fatal(original):
        def call(*arguments):
            if next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments)

        return call

    for name in ("fsync", "replace", "remove"):
        setattr(os, name, fatal(getattr(os, name)))


def train(folder, victim=-1, moment=0):
    state, saver = training("fsdp", seed=0), snapshot.Saver(folder, max_to_keep=1, collective=True)
    if saver.latest:
        state = saver.restore(state)
    if int(victim) == RANK:
        die_at(int(moment))
    while len(state["losses"]) < STEPS:
        step(state)
        saver.save(state, len(state["losses"]), wait=len(state["losses"]) % 2 == 1)
    return {"losses": state["losses"], "numbers": numbers(state)}


def restored(folder, plan="fsdp", options=None):
    saver = snapshot.Saver(folder, collective=True, storage_options=options)
    return numbers(saver.restore(training(plan, seed=9)))


def on_other_ranks(folder):
    return {"numbers": restored(folder), "draw": torch.rand(()).item()}


def refusal(call):
    try:
        call()
    except (SnapshotError, ZeroDivisionError) as error:
        return f"{type(error).__name__}: {error}"


def across_plans(url, options):
    """Saved under each plan, and restored under each."""
    found = {}
    for plan in ("fsdp", "tp", "ddp"):
        folder, chosen = (url, json.loads(options)) if plan == "fsdp" else (plan, None)
        step(state := training(plan, seed=1))
        snapshot.Saver(folder, collective=True, storage_options=chosen).save(state)
        found[plan] = [restored(folder, other, chosen) == numbers(state) for other in ("fsdp", "tp", "ddp")]
    return found


def values_of_each_rank():
    mesh, saver = init_device_mesh("cpu", (RANKS,)), snapshot.Saver("own", collective=True)
    state = {
        "same": np.ones(100_000),
        "own": np.full(2, RANK),
        f"only on {RANK}": np.ones(1),
        "rng": random.Random(RANK),
        "sum": DTensor.from_local(torch.full((2,), RANK + 1.0), mesh, [Partial()]),
        "drifted": DTensor.from_local(torch.full((2,), float(RANK)), mesh),
    }
    saver.save(state)
    draw, found = state["rng"].random(), saver.restore(state)
    sizes = sum(file.stat().st_size for file in Path("own").glob("*.data-*"))
    values = found["own"], found["sum"].full_tensor(), found["drifted"].to_local()
    return [*(value.tolist() for value in values), found["rng"].random() == draw, sizes < 900_000]


def failures():
    class Failing:
        def state_dict(self):
            return {"x": 1 / (1 - RANK)}

        def load_state_dict(self, state): ...

    state, saver = training("fsdp", seed=2), snapshot.Saver("failing", collective=True)
    saver.save(state, 1)
    found = {
        "raises": refusal(lambda: saver.save({"failing": Failing()}, 2)),
        "steps": refusal(lambda: saver.save(state, 2 + RANK)),
        "apart": refusal(lambda: snapshot.Saver(f"apart{RANK}", collective=True).save(state)),
        "save alone": refusal(lambda: snapshot.Saver("alone").save(state)),
        "restore alone": refusal(lambda: snapshot.Saver("failing").restore(state)),
        "no template": refusal(lambda: saver.restore({"model": {}})),
        "listed": len(saver.checkpoints),
    }
    dist.barrier()
    if RANK == 1:
        Path("failing/ckpt-1.data-00001-of-00002").write_bytes(bytes(20_000))
    dist.barrier()
    before = numbers(target := training("fsdp", seed=3))
    return found | {"damaged": refusal(lambda: saver.restore(target)), "untouched": numbers(target) == before}


def saved_by_the_first():
    def generators(seed):
        return [torch.Generator().manual_seed(seed), np.random.default_rng(seed), random.Random(seed)]

    state = {"own": generators(RANK), "shared": generators(5)[:2]}
    if RANK == 0:
        snapshot.Saver("first").save(state)
    dist.barrier()
    with warnings.catch_warnings(record=True, action="always") as said:
        snapshot.Saver("first").restore(state)
    draws = {name: [torch.rand((), generator=each[0]).item(), each[1].random()] for name, each in state.items()}
    return draws | {"python": state["own"][2].random(), "warnings": len(said)}


def everything(url, options):
    found = {"plans": across_plans(url, options), "own": values_of_each_rank(), "failures": failures()}
    return found | {"first": saved_by_the_first(), "whole": train("whole")}


def abandoned():
    """Without `torchrun`, which would end the other rank itself."""
    saver = snapshot.Saver("abandoned", collective=True)
    saver.save({"a": np.ones(9)}, 1)
    if RANK == 1:
        die_at(1)
    error = refusal(lambda: saver.save({"a": np.zeros(9)}, 2))
    print(json.dumps([error, snapshot.Saver("abandoned").restore()["a"].sum()]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    result = globals()[sys.argv[1]](*sys.argv[2:])
    Path(f"{sys.argv[1]}.{RANK}.json").write_text(json.dumps(result))
    dist.barrier()
    leave()  # The last save may still be in flight.
