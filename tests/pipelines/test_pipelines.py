"""Ordinary pipelines, each edited once. None may be stale in silence, and few may compute more than they must."""

import re

import pytest

from snapshot import _extension
from tests.pipelines import computed, files, memory, outside, reviewed, reviewed_again, reviewed_last, settings
from tests.pipelines.harness import MARKER, outcomes

CASES = {
    f"{table.__name__.rpartition('.')[2]}: {name}": case
    for table in (computed, files, memory, outside, reviewed, reviewed_again, reviewed_last, settings)
    for name, case in table.CASES.items()
}
# These must never be stale either, but they compute more than they need to.
NEVER_REPLAYED = {
    "reviewed_last: a shard in a brace pattern is written again",  # WebDataset draws a seed even if it does not shuffle.
}
CARRY_STATE = {
    "reviewed_last: one frame of an image collection is redrawn",  # ImageCollection keeps its last image.
}
# Without the extension nothing sees the file that these read, and no value names it. Each must say so.
UNSEEN = {
    "files: DuckDB's threads, started before",
    "files: DuckDB, listed",
    "files: LMDB, listed",
    "files: LMDB, read only",
    "files: OpenCV, listed",
    "files: a mask beside a cached helper",
    "files: a mask beside an image",
    "files: a mask that appears",
    "files: a mask that goes",
    "files: a mask, in batches",
    "files: a mask, in threads",
    "files: a mask, in workers",
    "files: a query in a file",
    "files: a query over a glob that gains a part",
    "files: a sound among 12,000",
    "files: a sound with another suffix",
    "files: an external link in HDF5",
    "files: an h5py root from the environment",
    "files: an optional mask",
    "files: h5py, listed",
    "files: safetensors",
    "files: soundfile, listed",
    "files: the first image's mask",
    "files: tokenizers, listed",
    "outside: an executor from before, over C",
    "reviewed_again: an HDF5 link leads to another file that is already open",
    "reviewed_last: a member of a virtual HDF5 dataset is written again",
}
# Nor can it tell there that the pipeline itself has written this one.
NEVER_REPLAYED_WITHOUT = {"files: a file that h5py only writes"}


def kinds_warned_of(run):
    return [re.search(r'trust=\["(\w+)"\]|$', message)[1] or message for message in run["warnings"]]


def assert_harmless(found, folder):
    stored = [path for path in (folder / "cache").rglob("*") if path.is_file()]
    assert stored and not [path for path in stored if MARKER.encode() in path.read_bytes()]
    assert not found.was_address_contacted
    before = found.uncached_before or {"modules": [], "hosts": []}
    for run, plain in ((found.cold, before), (found.unchanged, before), (found.edited, found.uncached)):
        assert set(run["modules"]) <= set(plain["modules"]) and set(run["hosts"]) <= set(plain["hosts"])


def assert_replays_and_is_right(name, found, never_replayed, is_unseen=False):
    case = CASES[name]
    assert found.unchanged["elements"] == found.cold["elements"]
    assert (found.unchanged["ticks"] == 0) != (name in never_replayed)
    is_same = found.uncached["elements"] == found.cold["elements"]
    assert is_same == (case.computes == 0), "the case is not what it claims to be"
    if is_unseen:
        assert found.edited["elements"] != found.uncached["elements"], "it is seen now"
        assert "native" in kinds_warned_of(found.edited)
    elif found.edited["elements"] != found.uncached["elements"]:
        assert case.computes is None and case.warns in kinds_warned_of(found.edited), "stale"


@pytest.mark.skipif(_extension.libc is None, reason="the extension is not built")
@pytest.mark.parametrize("name", CASES)
def test_with_the_extension(tmp_path, name):
    case, found = CASES[name], outcomes(CASES[name], tmp_path / "project", {})
    assert_harmless(found, tmp_path / "project")
    assert_replays_and_is_right(name, found, NEVER_REPLAYED)
    warns = "state" if name in CARRY_STATE else case.warns
    for run in (found.cold, found.unchanged, found.edited):
        assert kinds_warned_of(run) == ([warns] if warns else [])
    assert case.computes in (None, found.edited["ticks"]) or name in NEVER_REPLAYED | CARRY_STATE


@pytest.mark.parametrize("name", CASES)
def test_without_the_extension(tmp_path, name):
    found = outcomes(CASES[name], tmp_path / "project", {"SNAPSHOT_NO_EXTENSION": "1"})
    assert_harmless(found, tmp_path / "project")
    assert_replays_and_is_right(name, found, NEVER_REPLAYED | NEVER_REPLAYED_WITHOUT, is_unseen=name in UNSEEN)
