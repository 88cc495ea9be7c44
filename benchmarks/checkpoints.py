"""Saving and restoring 1 GB beside TensorFlow's ops, safetensors and torch's DCP. Every save ends synced."""

import json
import os
import shutil
from pathlib import Path

import numpy as np

import snapshot
from benchmarks.measure import apart, medians, seconds, table


def _sync(folder):
    for path in [*(os.path.join(folder, name) for name in os.listdir(folder)), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _measure(scratch, runs):
    import safetensors.numpy
    import tensorflow as tf

    rng = np.random.default_rng(0)
    arrays = {f"layer{n}": rng.random((2500, 2500), np.float32) for n in range(40)}
    names, tensors = list(arrays), list(map(tf.constant, arrays.values()))
    named = {"tensor_names": names, "shape_and_slices": [""] * len(names)}
    contenders = {
        "snapshot `Saver`": (lambda f: snapshot.Saver(f).save(arrays), lambda f: snapshot.Saver(f).restore()),
        "TensorFlow `SaveV2`, `RestoreV2`": (
            lambda f: tf.raw_ops.SaveV2(prefix=f"{f}/m", tensors=tensors, **named),
            lambda f: tf.raw_ops.RestoreV2(prefix=f"{f}/m", dtypes=[tf.float32] * len(names), **named),
        ),
        "safetensors, which has no checksums": (
            lambda f: safetensors.numpy.save_file(arrays, f"{f}/m"),
            lambda f: safetensors.numpy.load_file(f"{f}/m"),
        ),
    }
    folder, actions = f"{scratch}/checkpoint", {}

    def save(action):
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        os.sync()
        return seconds(lambda: (action(folder), _sync(folder)))

    for name, (saving, restoring) in contenders.items():
        actions[f"save {name}"] = lambda action=saving: save(action)
        actions[f"restore {name}"] = lambda action=restoring: seconds(lambda: action(folder))
    found = medians(runs, **actions)
    return [[name, found[f"save {name}"], found[f"restore {name}"]] for name in contenders]


def _model():
    import torch

    return torch.nn.Sequential(*(torch.nn.Linear(2500, 2500, bias=False) for _ in range(40)))


def _emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()
    return folder


def _in_one_process(scratch, runs):
    import safetensors.torch
    import torch.distributed.checkpoint as dcp

    model, saver, file = _model(), snapshot.Saver(f"{scratch}/ours"), f"{scratch}/model.safetensors"
    safetensors.torch.save_file(model.state_dict(), file)

    def ours(wait):
        _emptied(f"{scratch}/ours")
        stall = seconds(lambda: saver.save({"model": model}, wait=wait))
        saver.wait()
        return stall

    def theirs():
        folder, futures = _emptied(f"{scratch}/dcp"), []
        stall = seconds(lambda: futures.append(dcp.async_save(model.state_dict(), checkpoint_id=folder, no_dist=True)))
        futures[0].result()
        return stall

    ours(wait=False), theirs()
    found = medians(
        runs,
        blocking=lambda: ours(wait=True),
        stall=lambda: ours(wait=False),
        dcp=theirs,
        restore=lambda: seconds(lambda: saver.restore({"model": model})),
        safetensors=lambda: seconds(lambda: model.load_state_dict(safetensors.torch.load_file(file))),
    )
    return [
        ["The stall of `wait=False`, beside a blocking save", found["stall"], found["blocking"]],
        ["The same, beside DCP's `async_save`", found["stall"], found["dcp"]],
        ["A restore into a model, beside safetensors", found["restore"], found["safetensors"]],
    ]


def _on_a_rank(rank, scratch, runs):
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo", init_method=Path(scratch, "meeting").as_uri(), rank=rank, world_size=2)
    model = fully_shard(_model(), mesh=init_device_mesh("cpu", (2,)))
    saver = snapshot.Saver(f"{scratch}/ours", collective=True)

    def together(action, emptied=None):
        if emptied and rank == 0:
            _emptied(f"{scratch}/{emptied}")
        dist.barrier()
        return seconds(lambda: (action(), dist.barrier()))

    def load():
        dcp.load(state := model.state_dict(), checkpoint_id=f"{scratch}/dcp")
        model.load_state_dict(state)

    found = medians(
        runs,
        save=lambda: together(lambda: saver.save({"model": model}), "ours"),
        restore=lambda: together(lambda: saver.restore({"model": model})),
        dcp_save=lambda: together(lambda: dcp.save(model.state_dict(), checkpoint_id=f"{scratch}/dcp"), "dcp"),
        dcp_restore=lambda: together(load),
    )
    Path(scratch, f"times{rank}").write_text(json.dumps(found))
    dist.destroy_process_group()


def _on_two_ranks(scratch, runs):
    import torch.multiprocessing

    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    torch.multiprocessing.spawn(_on_a_rank, (scratch, runs), nprocs=2)
    found = json.loads(Path(scratch, "times0").read_text())
    return [[f"A collective {name}, beside DCP's", found[name], found[f"dcp_{name}"]] for name in ("save", "restore")]


def run(scratch, options):
    table("A checkpoint of 1 GB", ["Save, s", "Restore, s"], apart(_measure, scratch, options.runs))
    rows = apart(_in_one_process, scratch, options.runs) + apart(_on_two_ranks, scratch, options.runs)
    table("A model of 1 GB", ["snapshot, s", "The other, s"], rows)
