import json
import shutil

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import snapshot
from snapshot.errors import StateError
from snapshot.formats import digest
from snapshot.formats.blocks.block import Tally
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.encoder import encode
from snapshot.readers import catalog, digests, format1
from snapshot.readers.elements import ElementReader
from snapshot.readers.format1 import OldTally
from tests.frozen import contents, rare
from tests.support import REPOSITORY, flip, shards

# Few values, and ones whose bits are related, so that pairs which a weak digest confuses do come up.
LEAVES = st.sampled_from([0, 1, -1, 2, -(2**63), 2**62, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, True, None, "", b"", [], [0]])
ROWS = st.one_of(LEAVES, st.tuples(LEAVES, LEAVES), st.dictionaries(st.sampled_from(["x", "1", 1]), LEAVES))


def digest_of(elements, tally=Tally):
    counted = tally(False)
    for element in elements:
        counted.add(element)
    return counted.result()


@given(st.lists(st.lists(ROWS, min_size=1, max_size=2), min_size=20, max_size=40))
def test_digests_are_equal_only_for_equal_elements(runs):
    assert len({digest_of(run) for run in runs}) == len({encode(run) for run in runs})


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=6), st.data())
def test_flipping_the_signs_of_any_fields_changes_it(values, data):
    flipped = [-value if data.draw(st.booleans()) else value for value in values]
    assume(encode(flipped) != encode(values))
    assert digest_of([tuple(values)]) != digest_of([tuple(flipped)])


@pytest.mark.parametrize("length", [1 << 10, 1 << 12])
def test_the_pattern_that_defeats_a_polynomial_modulo_a_power_of_two(length):
    pattern = [n.bit_count() % 2 for n in range(length)]
    assert digest_of(pattern) != digest_of([1 - bit for bit in pattern])


@given(st.lists(st.tuples(st.integers(0, 2**61 - 2), st.integers(1, 2**36)), max_size=9))
def test_joining_many_runs_equals_joining_them_one_by_one(runs):
    joined, starts = 0, [0]
    for found, rows in runs:
        joined = digest.concatenate(joined, starts[-1], found)
        starts.append(starts[-1] + rows)
    assert digest.concatenate_all(np.array([r[0] for r in runs], np.uint64), np.array(starts[:-1], np.int64)) == joined


def test_a_state_of_mirrored_data_is_refused(root):
    plus, minus = (snapshot.SnapshotDataset([{"x": s * 1.0, "y": s * 2.0}], root).materialize() for s in (1, -1))
    with pytest.raises(StateError):
        minus.iterate(shuffle=True).load_state_dict(plus.iterate(shuffle=True).state_dict())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/frozen/v1", tmp_path / "v1")


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("name", ["mixed", "numbers", "rare"])
def test_each_version_of_the_digest_is_found_from_the_other(old, root, name):
    elements = list(rare.values() if name == "rare" else snapshot.load(old / "cache", name=name))
    snapshot.SnapshotDataset(lambda: elements, root, fingerprint="copy").materialize()
    for version in (catalog.locate(old / "cache", name, None), catalog.locate(root, None, None)):
        format1.convert(version, Resolver())
        reader, spans = ElementReader(version.store, Resolver()), version.manifest.spans
        for count in (1, 7, len(elements)):
            assert format1.digest_of_first(reader, spans, count) == digest_of(elements[:count], OldTally)[1]
            assert digests.of_first(reader, spans, count) == digest_of(elements[:count])[1]


def test_an_old_snapshot_is_read_for_its_digest_only_once(old):
    state = snapshot.load(old / "cache", name="numbers").iterate().state_dict()
    flip(*shards(old / "cache/numbers"))
    assert snapshot.load(old / "cache", name="numbers").iterate().state_dict() == state


def test_an_old_state_of_other_data_is_still_refused(old, root):
    state = json.loads((old / "states.json").read_text())["shuffled"]
    other = snapshot.SnapshotDataset(range(1, 1 + state["elements"]), root).iterate(**contents.OPTIONS)
    with pytest.raises(StateError, match="other data"):
        other.load_state_dict(state)
