import json
import os
import random
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from snapshot import Saver, TensorSlice, merge_checkpoints, read_checkpoint, write_checkpoint
from snapshot.errors import CheckpointError, CorruptError, FormatVersionError, NotFoundError, SnapshotError, UsageError
from snapshot.formats import wire
from snapshot.formats.bundles import bundle, slices, table
from snapshot.formats.protos import bundle_pb2
from tests.checkpoint.killing import killed_at_each_step
from tests.support import assert_same, flip, golden_cases, golden_summary

GRID = np.arange(60, dtype="f4").reshape(6, 10)
QUARTERS = [TensorSlice(GRID[a : a + 3, b : b + 5], (a, b), GRID.shape) for a in (0, 3) for b in (0, 5)]


@pytest.mark.parametrize("case", golden_cases("checkpoint"))
def test_golden_checkpoints(case):
    expected = json.loads((case / "expected.json").read_text())
    checkpoint, variants = read_checkpoint(case / expected["prefix"]), expected.get("variant_keys", [])
    assert {key: golden_summary(checkpoint[key]) for key in checkpoint if key not in variants} == expected["tensors"]
    for key in checkpoint:
        checkpoint._verify(key)
    for key in variants:
        assert checkpoint.spec(key).dtype == "variant"
        with pytest.raises(CheckpointError, match="variant"):
            checkpoint[key]
    if "directory" in expected:
        assert Saver(case / expected["directory"]).checkpoints == [str(case / name) for name in expected["checkpoints"]]
        assert list(read_checkpoint(case / expected["directory"])) == list(checkpoint)
    if case.name in ("bundle_many_keys", "bundle_dtypes", "bundle_rare_dtypes"):
        entries = bundle.parse_index("", (case / "model.index").read_bytes())[1]
        order = sorted(checkpoint, key=lambda key: (entries[key.encode()].offset, entries[key.encode()].size))
        write_checkpoint("model", {key: checkpoint[key] for key in order})
        assert Path("model.data-00000-of-00001").read_bytes() == (case / "model.data-00000-of-00001").read_bytes()
        assert bundle.build_index(entries) == (case / "model.index").read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_round_trip_and_regions(version):
    tensors = {
        kind: np.arange(-2, 4).astype(kind).reshape(2, 3) for kind in ("?", "i1", "u2", "i8", "u8", "f2", "f8", "c8")
    }
    tensors |= {
        "text": np.array([b"a\0", b""], object),
        "nan": np.array(0x7FA00001, "u4").view("f4"),
        "none": np.zeros((0, 2)),
    }
    if version == 2:
        tensors["brain"] = np.ones(2, ml_dtypes.bfloat16)
    write_checkpoint("g[1]/m", {**tensors, "plain": GRID.astype(">f4"), "sliced": QUARTERS}, version=version)
    for place in ("g[1]/m", *["g[1]", "g[1]/m.index"] * (version == 2)):
        checkpoint = read_checkpoint(place)
        assert_same({key: checkpoint[key] for key in tensors}, tensors)
    for key in ("plain", "sliced"):
        assert checkpoint.spec(key) == (np.float32, (6, 10))
        for region in (np.s_[:], np.s_[2:5, 4:7], np.s_[..., -1], np.s_[::-2, 9:1:-3], np.s_[4:4], np.s_[1]):
            assert_same(checkpoint.read(key, region), GRID[region])


def test_a_region_reads_only_its_slices_and_a_gap_is_an_error():
    write_checkpoint("m", {"w": QUARTERS[:3]})
    flip(Path("m.data-00000-of-00001"), 0)
    assert_same(read_checkpoint("m").read("w", np.s_[3:, :5]), GRID[3:, :5])
    with pytest.raises(CheckpointError, match="gap"):
        read_checkpoint("m")["w"]
    with pytest.raises(CorruptError, match="offset 0"):
        read_checkpoint("m").read("w", np.s_[:2, :2])


@pytest.mark.parametrize(
    "tensors",
    [
        {"": 1},
        {"w": [QUARTERS[0]] * 2},
        {"w": TensorSlice(GRID, (1, 0), (6, 10))},
        {"w": np.array([None])},
        {"w": [[1], []]},
    ],
)
def test_bad_tensors_write_nothing(tensors):
    with pytest.raises(SnapshotError, match=r"'w?'"):
        write_checkpoint("m", tensors)
    assert not os.listdir()


def test_the_slice_key_of_the_format_page():
    assert (
        slices.key(b"w", slices.to_proto(slices.Box((64, 0), (100, 3)), (200, 3))).hex() == "007700010102c040c064807f"
    )


def rewrite(change):
    header, entries = bundle.parse_index("", Path("m.index").read_bytes())
    change(header, entries[b"w"])
    Path("m.index").write_bytes(bundle.build_index(entries, header))


def test_versions_byte_order_and_oversized_entries():
    write_checkpoint("m", {"w": GRID.byteswap()})
    rewrite(lambda header, _: setattr(header, "endianness", bundle_pb2.BundleHeaderProto.BIG))
    assert_same(read_checkpoint("m")["w"], GRID)
    rewrite(lambda _, entry: (setattr(entry.shape.dim[0], "size", 10**14), setattr(entry, "size", 4 * 10**15)))
    with pytest.raises(CorruptError, match="file ends"):
        read_checkpoint("m")["w"]
    rewrite(lambda header, _: header.version.bad_consumers.append(1))
    with pytest.raises(FormatVersionError):
        read_checkpoint("m")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("checksums", [True, False])
def test_mutations_end_in_data_or_an_error(monkeypatch, version, checksums):
    """Without checksums, the mutations reach the parsers behind them."""
    if not checksums:
        monkeypatch.setattr(table, "masked_crc", lambda *_: wire.mask(0))
    tensors = {"a": np.arange(3), "s": np.array([b"x", b"yz"], object), "w": QUARTERS}
    write_checkpoint("m", tensors, version=version)
    expected, errors = dict(read_checkpoint("m")), 0
    for seed in range(600):
        rng = random.Random(seed)
        path = rng.choice(sorted(Path().iterdir()))
        original = path.read_bytes()
        at = rng.randrange(len(original))
        middle = rng.choice([b"", bytes([rng.randrange(256)]), b"\xff" * 9])
        path.write_bytes(original[:at] + middle + (original[at + len(middle) :] if middle else b""))
        try:
            found = dict(read_checkpoint("m"))
            assert_same(found, expected) if checksums else None
        except SnapshotError:
            errors += 1
        path.write_bytes(original)
    assert errors > 300


def parts():
    shutil.rmtree("parts", ignore_errors=True)
    for rank, tensors in enumerate([{"w": QUARTERS[:2], "a": 1}, {}, {"w": QUARTERS[2:], "b": b"2"}]):
        write_checkpoint(f"parts/{rank}/p", tensors)
    return [f"parts/{rank}/p" for rank in range(3)]


def assert_merged(prefix):
    assert_same(dict(read_checkpoint(prefix)), {"a": np.array(1), "b": np.array(b"2", object), "w": GRID})


def test_a_merge_renames_and_removes_only_what_it_owns():
    inputs = parts()
    inode = os.stat("parts/0/p.data-00000-of-00001").st_ino
    Path("parts/2/notes").write_text("")
    with pytest.raises(NotFoundError, match="allow_missing_files"):
        merge_checkpoints([*inputs, "absent"], "deep/out/m")
    assert_merged(merge_checkpoints([*inputs, "absent"], "deep/out/m", allow_missing_files=True))
    assert sorted(os.listdir("deep/out")) == ["m.data-00000-of-00002", "m.data-00001-of-00002", "m.index"]
    assert os.stat("deep/out/m.data-00000-of-00002").st_ino == inode
    assert sorted(map(str, Path("parts").rglob("*"))) == ["parts/2", "parts/2/notes"]


@pytest.mark.parametrize(
    "extra",
    [
        {"a": 2},
        {"w": GRID},
        {"w": QUARTERS[0]},
        {"w": TensorSlice(GRID[:1], (2, 0), (6, 10))},
        {"w": TensorSlice([[1]], (0, 0), (6, 10))},
    ],
)
def test_a_conflict_moves_nothing(extra):
    inputs = [*parts(), write_checkpoint("parts/x", extra)]
    before = sorted(Path().rglob("*"))
    with pytest.raises(CheckpointError, match="Nothing was changed"):
        merge_checkpoints(inputs, "m")
    assert sorted(Path().rglob("*")) == before
    with pytest.raises(UsageError):
        merge_checkpoints("parts/x", "m")


@pytest.mark.parametrize("destination", ["out/m", "parts/0/p", "old"])
def test_a_killed_merge_can_be_run_again(destination):
    def prepare():
        merge_checkpoints([write_checkpoint("x", {"x": 1}), write_checkpoint("y", {"y": 1})], "old")
        shutil.rmtree("out", ignore_errors=True)
        parts()

    inputs = parts()
    for _ in killed_at_each_step(prepare, lambda: merge_checkpoints(inputs, destination)):
        assert dict(read_checkpoint("old"))
        assert_merged(merge_checkpoints(inputs, destination))
        assert not list(Path().rglob("*.merging"))
        assert not os.path.exists("parts/2")


def test_a_merge_skips_only_what_is_missing_and_removes_only_its_own():
    write_checkpoint("a/part", {"a": 1}), write_checkpoint("b/part", {"b": 2})
    write_checkpoint("old", {"c": 3}, version=1)
    Path("a/part.data-00001-of-00007").write_text("another's")
    with pytest.raises(UsageError, match="no V2"):
        merge_checkpoints(["a/part", "old"], "m", allow_missing_files=True)
    merge_checkpoints(["a/part", "b", "absent"], "m", allow_missing_files=True)
    assert dict(read_checkpoint("m")) == {"a": 1, "b": 2}
    assert (os.listdir("a"), os.path.exists("b")) == (["part.data-00001-of-00007"], False)


def test_a_folder_of_v1_files():
    write_checkpoint("plain/model.ckpt", {"t": 5}, version=1)
    Path("plain/notes").write_text("")
    assert dict(read_checkpoint("plain")) == {"t": 5}
    for shard in range(2):
        write_checkpoint(f"c/model-0000{shard}-of-00002", {f"t{shard}": shard}, version=1)
    assert dict(read_checkpoint("c")) == {"t0": 0, "t1": 1}
