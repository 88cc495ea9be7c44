"""Other programs read our files."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot.errors import CorruptError, FormatVersionError
from snapshot.formats import manifest, wire
from snapshot.formats.bundles import bundle, table
from tests.support import run, shards


def rows():
    for i in range(30_000):
        yield {
            "id": i,
            "text": f"line {i}" if i % 7 else None,
            "ok": i % 2 == 0,
            "ids": np.arange(i % 4),
            "m": np.ones((1, 2), "f4"),
        }


@pytest.mark.parametrize("compression", ["zstd", "zstd:9", None])
def test_plain_pyarrow_reads_a_shard(root, compression):
    snapshot.SnapshotDataset(rows, root, compression=compression).materialize()
    (shard,) = shards(root)
    found = pa.ipc.open_stream(pa.input_stream(str(shard))).read_all()
    found.validate(full=True)
    assert found["id"].num_chunks > 1
    assert found["id"].to_pylist() == list(range(30_000))
    assert found.slice(6, 2).to_pylist() == [
        {
            "id": i,
            "text": text,
            "ok": i == 6,
            "ids": list(range(i - 4)),
            "m": {"data": [1, 1], "shape": [1, 2]},
            "__overflow__": None,
        }
        for i, text in ((6, "line 6"), (7, None))
    ]


def test_a_new_shard_starts_when_another_structure_dominates(root):
    elements = [{"a": 1}] * 10 + [("text" * 20, i) for i in range(50_000)]
    assert list(snapshot.SnapshotDataset(elements, root).materialize()) == elements
    first, second = (pa.ipc.open_stream(pa.input_stream(str(shard))).read_all() for shard in shards(root))
    assert first.num_rows < 10_000
    assert second["__overflow__"].null_count == second.num_rows


def test_tensorflow_reads_a_manifest(tmp_path, root):
    path = snapshot.SnapshotDataset(rows, root).materialize().path
    code = """
        import json, sys, tensorflow as tf, snapshot
        reader = tf.train.load_checkpoint(sys.argv[1] + "/manifest")
        tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
        print(json.dumps([int(tensors["count"]), int(tensors["spans/rows"].sum()), tensors["version"].tolist()]))
    """
    assert run(tmp_path, code, path) == [30_000, 30_000, [3, 3]]


def test_exact_bytes():
    assert wire.masked_crc(b"123456789") == 0xC78AB0E5
    entry, data = bundle.encode_tensor(np.array([b"ab", b""], object))
    assert (data.hex(), entry.crc32c) == ("0200" + "78270b34" + "6162", 0x4DB08891)
    assert b"".join(table.build([])).hex().startswith("0000000001000000")


def test_a_version_removed_while_it_is_opened_is_not_damage(root, monkeypatch):
    for n in (1, 2):
        path = snapshot.SnapshotDataset(lambda n=n: [n], root).materialize().path
    parse = bundle.parse_index

    def racing(*arguments):
        shutil.rmtree(path, ignore_errors=True)
        return parse(*arguments)

    monkeypatch.setattr(bundle, "parse_index", racing)
    assert list(snapshot.load(root)) == [1]


def test_a_newer_format_is_refused(root, monkeypatch):
    head = manifest._head
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "_head", lambda header, version: head(header, version + 1))
        dataset = snapshot.SnapshotDataset([1], root).materialize()
    for opening in (lambda: snapshot.load(root), lambda: list(dataset)):
        with pytest.raises(FormatVersionError, match="Upgrade"):
            opening()


@pytest.mark.parametrize("path", ["../../secret.arrows", "/etc/passwd"])
def test_a_manifest_cannot_point_outside_its_root(root, path):
    version = snapshot.SnapshotDataset([1], root).materialize()._indexed().version
    version.manifest.spans.shards[0] = version.manifest.spans.shards[0]._replace(path=path)
    for name, data in zip(("index", "data-00000-of-00001"), version.manifest.to_bundle(version.home)):
        version.store.write(f"{version.home}/manifest.{name}", [data])
    with pytest.raises(CorruptError, match="inside the snapshot's root"):
        snapshot.load(root)
