"""Ordinary pipelines, each edited once. None may be stale in silence, and few may compute more than they must."""

import pytest

from snapshot import _extension
from tests.pipelines import computed, files, memory, outside, reviewed, reviewed_again, reviewed_last, settings
from tests.pipelines.harness import outcomes

CASES = {
    f"{table.__name__.rpartition('.')[2]}: {name}": case
    for table in (computed, files, memory, outside, reviewed, reviewed_again, reviewed_last, settings)
    for name, case in table.CASES.items()
}
# These are never stale, but compute more than they must.
WASTEFUL = {
    "reviewed_last: a shard in a brace pattern is written again": "WebDataset draws a seed even if it does not shuffle",
    "reviewed_last: one frame of an image collection is redrawn": "ImageCollection keeps its last image, which is state",
}
MARKED = [
    pytest.param(name, marks=pytest.mark.xfail(name in WASTEFUL, reason=WASTEFUL.get(name, ""), strict=True))
    for name in CASES
]


@pytest.mark.skipif(_extension.libc is None, reason="the extension is not built")
@pytest.mark.parametrize("name", MARKED)
def test_with_the_extension(tmp_path, name):
    case = CASES[name]
    cold, unchanged, edited, uncached = outcomes(case, tmp_path / "project", {})
    for run in (cold, unchanged, edited):
        assert [f'trust=["{case.warns}"]' in message for message in run["warnings"]] == [True] * bool(case.warns), run
    assert (unchanged["elements"], unchanged["ticks"]) == (cold["elements"], 0)
    assert (uncached["elements"] == cold["elements"]) == (case.computes == 0), "the case is not what it claims to be"
    assert edited["elements"] == uncached["elements"] or (case.warns and case.computes is None)
    assert case.computes in (None, edited["ticks"])


@pytest.mark.parametrize("name", CASES)
def test_without_the_extension(tmp_path, name):
    *_, edited, uncached = outcomes(CASES[name], tmp_path / "project", {"SNAPSHOT_NO_EXTENSION": "1"})
    assert edited["elements"] == uncached["elements"] or edited["warnings"]
