"""Real TensorFlow, in a process of its own, reads what we write and writes what we read."""

import numpy as np
import pytest

from snapshot import Saver, TensorSlice, merge_checkpoints, read_checkpoint, write_checkpoint
from snapshot.errors import SnapshotWarning
from tests.support import assert_same, run

SCRIPT = """
    import json, numpy as np, tensorflow as tf
    from tensorflow.core.protobuf.saver_pb2 import SaverDef
    import snapshot
    found = {}
    for prefix in ("v1", "v2", "merged"):
        values = tf.raw_ops.RestoreV2(prefix=prefix, tensor_names=["w", "w", "s", "h"], shape_and_slices=["", "4 3 1,2:-", "", ""],
                                      dtypes=[tf.float32, tf.float32, tf.string, tf.float16])
        found[prefix] = repr([value.numpy().tolist() for value in values])
    for folder in ("plain", "sharded"):
        model, step = tf.train.Checkpoint(layers=[tf.Variable(tf.zeros([4, 3]))], extra={"a/b.c": tf.Variable("")}), tf.Variable(0, dtype=tf.int64)
        tf.train.Checkpoint(model=model, step=step).restore(tf.train.latest_checkpoint(folder)).assert_consumed()
        found[folder] = [float(model.layers[0][3, 2]), model.extra["a/b.c"].numpy().decode(), int(step)]
    found["v1 shards"] = int(tf.train.load_checkpoint(tf.train.latest_checkpoint("old")).get_tensor("step/.ATTRIBUTES/VARIABLE_VALUE"))
    theirs = SaverDef(max_to_keep=7, sharded=True, keep_checkpoint_every_n_hours=2, version=SaverDef.V1, restore_op_name="r")
    assert SaverDef.FromString(snapshot.Saver("x", saver_def=theirs).saver_def.SerializeToString()) == theirs

    net = tf.train.Checkpoint(kernel=tf.Variable([1.0, 2.0], name="dense/k"), pair=[tf.Variable(1), tf.Variable("x")])
    adam = tf.compat.v1.train.AdamOptimizer()
    adam.apply_gradients([(tf.constant([1.0, 1.0]), net.kernel)])
    tf.train.CheckpointManager(tf.train.Checkpoint(net=net, adam=adam, it=iter(tf.data.Dataset.range(3))), "theirs", 2).save()
    tf.raw_ops.SaveSlices(filename="their_v1", tensor_names=["w", "w"], shapes_and_slices=["3 0,1", "3 1,2"], data=[[-1], [2, 3]])
    print(json.dumps(found))
"""  # noqa: E501


def test_both_directions(tmp_path):
    grid = np.arange(12, dtype="f4").reshape(4, 3)
    halves = [TensorSlice(grid[a : a + 2], (a, 0), (4, 3)) for a in (0, 2)]
    rest = {"s": [b"a\0", b""], "h": np.float16([-1.5])}
    for version in (1, 2):
        write_checkpoint(f"v{version}", {"w": halves, **rest}, version=version)
    merge_checkpoints(
        [write_checkpoint(f"p{n}", t) for n, t in enumerate([{"w": halves[0]}, {}, {"w": halves[1], **rest}])], "merged"
    )
    state = {"model": {"layers": [grid], "extra": {"a/b.c": "é"}}, "step": 9}
    for folder, options in {"plain": {}, "sharded": {"sharded": True}, "old": {"sharded": True, "version": 1}}.items():
        Saver(folder, **options).save(state)

    values = repr([grid.tolist(), grid[1:3].tolist(), [b"a\0", b""], [-1.5]])
    expected = {
        "v1": values,
        "v2": values,
        "merged": values,
        "plain": [11, "é", 9],
        "sharded": [11, "é", 9],
        "v1 shards": 9,
    }
    assert run(tmp_path, SCRIPT) == expected

    assert read_checkpoint("their_v1")["w"].tolist() == [-1, 2, 3]
    with pytest.warns(SnapshotWarning, match="variant"):
        tree = Saver("theirs").restore()
        target = Saver("theirs").restore({"net": {"pair": [0, ""]}, "dense": {"k": np.zeros(2)}})
    assert tree["adam"][".OPTIMIZER_SLOT"]["m"]["net/kernel"] == pytest.approx([0.1, 0.1])
    assert_same(target, {"net": {"pair": [1, "x"]}, "dense": {"k": tree["net"]["kernel"]}})
