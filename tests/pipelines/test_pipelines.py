"""Ordinary pipelines, each edited once. None may be stale in silence, and few may compute more than they must."""

import sys

import pytest

from snapshot import _extension
from tests.pipelines import (
    computed,
    configs,
    dates_and_entropy,
    files,
    installed,
    media,
    memory,
    models,
    outside,
    queries,
    settings,
    text,
    unwalked,
)
from tests.pipelines.harness import BLIND, MARKER, kinds_warned_of, outcomes
from tests.support import STRESS

TABLES = (
    dates_and_entropy,
    computed,
    configs,
    files,
    installed,
    media,
    memory,
    models,
    outside,
    queries,
    settings,
    text,
    unwalked,
)
CASES = {f"{table.__name__.rpartition('.')[2]}: {name}": case for table in TABLES for name, case in table.CASES.items()}
# These must never be stale either, but they compute more than they need to.
NEVER_REPLAYED = {
    "text: a shard in a brace pattern is written again",  # WebDataset draws a seed even if it does not shuffle.
}
CARRY_STATE = {
    "media: one frame of an image collection is redrawn",  # ImageCollection keeps its last image.
}
# Without the extension it cannot be told that the pipeline itself has written this one.
NEVER_REPLAYED_WITHOUT = {"files: a file that h5py only writes"}
# The tables about files that C libraries read. `make stress` adds the others, but for `settings`, which concerns the key.
READ_IN_C = ("files", "media", "outside", "queries")
WITHOUT_EXTENSION = [
    name
    for name, case in CASES.items()
    if name.startswith(READ_IN_C) or (STRESS and not name.startswith("settings"))
    if sys.version_info >= (3, 12) or not case.needs_observer  # Without it, Python 3.11 cannot observe code.
]


def assert_harmless(found, folder):
    stored = [path for path in (folder / "cache").rglob("*") if path.is_file()]
    assert stored and not [path for path in stored if MARKER.encode() in path.read_bytes()]
    assert not found.was_address_contacted
    before = found.uncached_before or {"modules": [], "hosts": []}
    for run, plain in ((found.cold, before), (found.unchanged, before), (found.edited, found.uncached)):
        assert set(run["modules"]) <= set(plain["modules"]) and set(run["hosts"]) <= set(plain["hosts"])


def assert_replays_and_is_right(name, found, never_replayed):
    case = CASES[name]
    replayed = found.trusted or found.unchanged
    assert (replayed["ticks"] == 0) != (name in never_replayed), replayed["warnings"]
    if found.trusted is None:
        assert found.unchanged["elements"] == found.cold["elements"]
    else:
        assert found.unchanged["ticks"] == found.cold["ticks"], "a blind spot was replayed"
        assert found.trusted["elements"] == found.unchanged["elements"]
    is_same = found.uncached["elements"] == found.cold["elements"]
    assert is_same == (case.computes == 0 or case.is_edit_harmless), "the case is not what it claims to be"
    assert found.edited["elements"] == found.uncached["elements"], "stale"


@pytest.mark.skipif(_extension.libc is None, reason="the extension is not built")
@pytest.mark.parametrize("name", CASES)
def test_with_the_extension(tmp_path, name):
    case, found = CASES[name], outcomes(CASES[name], tmp_path / "project", {})
    assert_harmless(found, tmp_path / "project")
    warns = "state" if name in CARRY_STATE else case.warns
    for run in (found.cold, found.unchanged):
        assert kinds_warned_of(run) == ([warns] if warns else []), run["warnings"]
    assert kinds_warned_of(found.edited) == ([warns] if warns and not (warns in BLIND and case.computes) else [])
    assert_replays_and_is_right(name, found, NEVER_REPLAYED)
    assert case.computes in (None, found.edited["ticks"]) or name in NEVER_REPLAYED | CARRY_STATE


@pytest.mark.parametrize("name", WITHOUT_EXTENSION)
def test_without_the_extension(tmp_path, name):
    case, found = CASES[name], outcomes(CASES[name], tmp_path / "project", {"SNAPSHOT_NO_EXTENSION": "1"})
    assert_harmless(found, tmp_path / "project")
    assert set(kinds_warned_of(found.cold)).intersection(BLIND) - {"native"} == {case.warns}.intersection(BLIND) - {
        "native"
    }
    assert_replays_and_is_right(name, found, NEVER_REPLAYED | NEVER_REPLAYED_WITHOUT)
