"""The default compression picks a kind of frame for each stretch of data."""

import numpy as np
import pytest
import zstandard
from sklearn.datasets import load_sample_image

import snapshot
from snapshot import SnapshotDataset
from snapshot.formats import shard

SIZE = 256 << 10
RNG = np.random.default_rng(0)
KINDS = {
    "noise": RNG.bytes(SIZE),
    "floats": RNG.standard_normal(SIZE // 4, np.float32).tobytes(),
    "photograph": load_sample_image("china.jpg")[200:].tobytes()[:SIZE],
    "few symbols": RNG.integers(0, 48, SIZE, np.uint8).tobytes(),
    "text": b"".join(b"line %d\n" % i for i in range(SIZE))[:SIZE],
}


@pytest.mark.parametrize("before", KINDS)
@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_ordinary_and_hardly_larger_than_at_level_three(before, kind):
    framer, raw = shard.Framer("zstd"), KINDS[kind]
    framer.frame([KINDS[before]], False)
    frames = [framer.frame([raw], False).data for _ in range(20)]
    for frame in (frames[0], frames[-1]):
        assert zstandard.get_frame_parameters(frame).has_checksum
        assert zstandard.decompress(frame) == raw
        for stored in (frame, bytearray(frame)):
            shard.decompress(stored, out := np.empty(SIZE, np.uint8))
            assert out.tobytes() == raw
    assert len(frames[-1]) <= (1.1 if kind == "floats" else 1.04) * len(zstandard.compress(raw, 3))


def test_floats_are_copied_unless_a_level_is_given():
    sizes = [len(shard.Framer(compression).frame([KINDS["floats"]], False).data) for compression in ("zstd", "zstd:3")]
    assert sizes[0] > SIZE > 1.05 * sizes[1]


@pytest.mark.parametrize("odd", ["\r\n", "\r", "\0", "", "é", "\x1c"])
def test_many_short_strings_are_cut_where_they_were_joined(root, odd):
    texts = [odd * (i % 3) + "x" * (i % 2) for i in range(3000)]
    assert list(SnapshotDataset(texts, root).materialize()) == texts


@pytest.mark.parametrize("compression", ["zstd", None])
def test_a_block_that_is_written_in_chunks_replays(root, compression):
    def large():
        yield np.arange(5_000_000)

    dataset = snapshot.SnapshotDataset(large, root, compression=compression).materialize()
    (replayed,) = snapshot.load(dataset.path)
    assert np.array_equal(replayed, next(large()))
