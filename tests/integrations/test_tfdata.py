import collections
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from snapshot import SnapshotDataset
from snapshot.errors import CorruptError, UnsupportedValueError
from snapshot.integrations import tfdata
from tests.support import assert_same, golden_cases, golden_summary, run

Pair = collections.namedtuple("Pair", "z a")


def flat(value):
    if isinstance(value, dict | tuple):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in flat(item)]
    return [] if value is None else [value]


@pytest.mark.parametrize("case", golden_cases("dataset"))
def test_golden_datasets(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    elements = tfdata.read(case / expected["path"])
    for _ in range(2):
        assert [list(map(golden_summary, flat(element))) for element in elements] == expected["elements"]
    for path in sorted(shutil.copytree(case / expected["path"], tmp_path / "cut").rglob("*.snapshot"))[:1]:
        path.chmod(0o644)
        os.truncate(path, path.stat().st_size - 3)
        with pytest.raises(CorruptError, match=path.name):
            list(tfdata.read(tmp_path / "cut"))


SCRIPT = """
    import json, tensorflow as tf
    def plain(v):
        if isinstance(v, tf.SparseTensor): v = tf.sparse.to_dense(v)
        return None if v is None else v.to_list() if isinstance(v, tf.RaggedTensor) else v.numpy().tolist()
    loaded = tf.data.Dataset.load("ours")
    found = [len(loaded), *(repr(dict(sorted(tf.nest.map_structure(plain, element).items()))) for element in loaded)]
    data = tf.data.Dataset.range(7).map(lambda i: {"n": i, "s": (tf.strings.as_string(i), None), "big": tf.fill([70000], i)})
    for compression in ("NONE", "GZIP", "ZLIB", "SNAPPY"):
        data.save(compression, compression, lambda e: e["n"] % 3)
    list(tf.data.Dataset.range(7).snapshot("indexed", compression=None, shard_func=lambda i: i % 2))
    next(iter(tf.data.Dataset.range(7).snapshot("unfinished")))
    class Both(tf.experimental.ExtensionType):
        __name__ = "Both"
        a: tf.Tensor
        b: tf.Tensor
    tf.data.Dataset.range(2).map(lambda i: Both(i, i)).save("composite")
    tf.data.Dataset.range(2).window(2).save("nested")
    print(json.dumps(found))
"""  # noqa: E501


def test_both_directions_with_real_tensorflow(tmp_path):
    def element(i):
        ragged, sparse = tfdata.Ragged(np.arange(2), (np.array([0, i, 2]),)), tfdata.Sparse([[i]], np.float32([5]), [2])
        return {"words": ["é"] * i, "pair": Pair(i, (0.5, None)), "ragged": ragged, "sparse": sparse}

    tfdata.write([1], "ours")
    assert tfdata.write(map(element, range(2)), "ours") == 2
    assert run(tmp_path, SCRIPT) == [
        2,
        repr({"pair": Pair(0, (0.5, None)), "ragged": [[], [0, 1]], "sparse": [5.0, 0.0], "words": []}),
        repr({"pair": Pair(1, (0.5, None)), "ragged": [[0], [1]], "sparse": [0.0, 5.0], "words": ["é".encode()]}),
    ]
    assert_same(list(tfdata.read("ours"))[1]["ragged"], element(1)["ragged"])
    expected = [{"big": np.full(70000, i), "n": np.int64(i), "s": (b"%d" % i, None)} for i in range(7)]
    for compression in ("NONE", "GZIP", "ZLIB", "SNAPPY"):
        assert_same(list(tfdata.read(compression)), expected)
    assert list(tfdata.read("indexed")) == list(range(7))
    with pytest.raises(CorruptError, match="unfinished"):
        tfdata.read("unfinished")
    for folder in ("composite", "nested"):
        with pytest.raises(UnsupportedValueError, match="only TensorFlow"):
            list(tfdata.read(folder))
    for folder, records in (("indexed", 3), ("NONE", 2)):  # Cut between two records, where TensorFlow sees nothing.
        path = sorted(Path(folder).rglob("*.snapshot"))[1]
        os.truncate(path, path.stat().st_size // records)
        with pytest.raises(CorruptError):
            list(tfdata.read(folder))


def test_named_tuples_are_stored_under_no_private_name(tmp_path, root):
    tfdata.write([Pair(1, tfdata.Ragged(np.arange(1), (np.arange(2),)))], "data")
    SnapshotDataset(tfdata.read("data"), root).materialize()
    code = """
        import warnings, snapshot
        from snapshot.integrations import tfdata
        warnings.simplefilter("error")
        (pair,) = snapshot.load("cache")
        print([int(pair.z), int(type(pair.a) is tfdata.Ragged)])
    """
    assert run(tmp_path, code) == [1, 1]
    assert not re.search(rb"components|records", next(root.rglob("manifest.data*")).read_bytes())


def test_as_a_source_it_follows_its_files(root):
    tfdata.write([1, 2], "data")
    dataset = SnapshotDataset(tfdata.read("data"), root).materialize()
    assert dataset.complete
    tfdata.write([3], "data")
    assert list(dataset) == [3]


@pytest.mark.parametrize("elements", [[1, "a"], [{"a": 1}, {"b": 1}], [[[1], []]], [{1: 2}], [1, None], [2**70], [{3}]])
def test_what_tf_data_cannot_hold_leaves_the_old_data(elements):
    tfdata.write([7], "data")
    with pytest.raises(UnsupportedValueError, match="element"):
        tfdata.write(elements, "data")
    assert (list(tfdata.read("data")), len(os.listdir("data"))) == ([7], 3)


def test_lists_of_arrays_and_of_tuples():
    tfdata.write([[np.float64([1, np.inf])] * 2, [(0.5, 1e300)]], "data")
    assert [element.tolist() for element in tfdata.read("data")] == [[[1, np.inf]] * 2, [[0.5, 1e300]]]


@pytest.mark.parametrize(
    "element",
    [
        [2**60 + 1, np.nan],
        np.ma.array([1], mask=[True]),
        tfdata.Ragged(np.arange(3), np.array([0, 1, 3])),
        tfdata.Ragged(np.arange(3), ([0, 1, 2],)),
        tfdata.Sparse([0, 1], [5, 6], [2]),
    ],
)
def test_what_would_be_stored_wrongly_is_refused(element):
    with pytest.raises(UnsupportedValueError, match="element 0"):
        tfdata.write([element], "data")


@pytest.mark.parametrize("case", [case for case in golden_cases("dataset") if "snapshot_" in str(case)])
def test_an_emptied_shard_is_an_error(case):
    path = max(shutil.copytree(case, Path("cut")).rglob("*.snapshot"))
    path.chmod(0o644)
    os.truncate(path, 0)
    with pytest.raises(CorruptError, match="cut short"):
        list(tfdata.read(path.parents[2]))
