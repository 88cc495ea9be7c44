"""Saving and restoring 1 GB beside TensorFlow's ops and safetensors. Every save ends with its files synced."""

import os
import shutil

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


def run(scratch, options):
    table("A checkpoint of 1 GB", ["Save, s", "Restore, s"], apart(_measure, scratch, options.runs))
