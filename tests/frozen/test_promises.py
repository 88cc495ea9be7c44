"""What a release stored still opens, and what it offered still works."""

import json
import os
import shutil
import sys
from itertools import islice
from pathlib import Path

import pytest

import snapshot
from snapshot.checkpoint.files import read_checkpoint
from snapshot.checkpoint.state.saved import data_of
from snapshot.formats import inputs as kinds
from snapshot.formats.manifest import PlaceInBatch, Work
from snapshot.formats.values.encoder import encode
from snapshot.inputs.checking.masks import Matcher
from snapshot.readers import catalog
from tests.frozen import contents, pins, rare
from tests.support import assert_same

FIRST = Path(__file__).parent / "v1"
PINS = json.loads((FIRST / "pins.json").read_text())


@pytest.fixture(params=["v1", "v2", "v3"])
def stored(tmp_path, request):
    return shutil.copytree(FIRST.with_name(request.param), tmp_path / "stored")


def test_a_snapshot_opens_and_its_work_is_reused(stored):
    expected = list(map(contents.element, range(30)))
    assert_same(list(snapshot.load(stored / "cache", name="mixed")), expected)
    assert contents.dataset(stored / "cache").complete
    fewer = snapshot.SnapshotDataset(
        range(9), stored / "cache", name="mixed", preprocess=lambda _: 1 / 0, fingerprint="v1"
    )
    assert_same(list(fewer), expected[:9])


@pytest.mark.filterwarnings("ignore:Sparse CS")
def test_every_type_of_value_is_rebuilt(stored):
    for found, expected in zip(snapshot.load(stored / "cache", name="rare"), rare.values(), strict=True):
        assert (type(found), encode(found)) == (type(expected), encode(expected))


def test_the_same_elements_have_the_same_digest(stored, root):
    old, new = (contents.dataset(place).materialize().iterate().state_dict() for place in (stored / "cache", root))
    assert old == new


@pytest.mark.parametrize(("name", "options"), [("first pass", {"batch_size": 4}), ("shuffled", contents.OPTIONS)])
def test_a_state_resumes(stored, root, name, options):
    for place in (stored / "cache", root):
        batches = contents.numbers(place).iterate(**options)
        batches.load_state_dict(json.loads((stored / "states.json").read_text())[name])
        assert_same(list(batches), list(contents.numbers(place).iterate(**options))[5:])


def test_a_checkpoint_restores(stored):
    batches, fresh = (contents.numbers(stored / "cache").iterate(**contents.OPTIONS) for _ in range(2))
    restored = snapshot.Saver(stored / "checkpoints").restore({"data": batches, "w": None, "more": []})
    assert_same(restored, contents.state(batches))
    assert_same(list(batches), list(fresh)[5:])


def test_every_kind_of_input_opens():
    """Its pipeline held the string "absent/a.txt", imported a module that uses NumPy, and read standard input."""
    (path,) = (FIRST.with_name("v3") / "inputs").glob("kinds/*/2*")
    inputs = catalog.locate(str(path), None, None).manifest.inputs
    assert {item.kind for item in inputs} >= {kinds.UNCHECKED, kinds.GUESS, kinds.FACT, kinds.IMPORT}
    Path("absent").mkdir()
    Path("absent/a.txt").touch()
    masked = [os.path.split(item.path) for item in inputs.of_kind(kinds.GUESS)]
    assert "absent/a.txt" in [match for place in masked for match in Matcher().matches(*place)]


def test_the_inputs_of_code_that_ran_open():
    """Its pipeline ran the package `host`, which called a registered function, which used a cached getter."""
    (path,) = shutil.copytree(FIRST.with_name("v3") / "inputs", Path("copy")).glob("code/*/2*")
    inputs = catalog.locate(str(path), None, None).manifest.inputs
    assert {item.kind for item in inputs} == {kinds.CODE, kinds.PACKAGE, kinds.LIBRARY_VALUES, kinds.RESULT}
    assert [item.description[:2] for item in inputs.of_kind(kinds.PACKAGE)] == [["host", "1.0"]]
    assert list(snapshot.load(path)) == [2, 4]


def test_adopted_records_open():
    """Their pipeline numbered six equal labels as they came, in batches of 2, and was adopted after an edit."""
    root = shutil.copytree(FIRST.with_name("v3") / "inputs", Path("copy")) / "adopted"
    records = [Work.from_bytes(str(path), path.read_bytes()) for path in root.glob("_work/*/*.work")]
    (adopted,) = (record for record in records if record.token and record.units)
    assert adopted.units[0].transition and adopted.units[-1].batch == PlaceInBatch(start=4, offset=1, size=2)
    for path in root.glob("[0-9a-f]*/2*"):
        assert list(catalog.locate(str(path), None, None).manifest.inputs.of_kind(kinds.SIDE_EFFECT))
        assert list(snapshot.load(path)) == [0] * 6


@pytest.mark.filterwarnings("ignore:.*skipped because")
def test_failures_open_and_are_reused(tmp_path):
    root = shutil.copytree(FIRST.with_name("v2") / "cache", tmp_path / "cache")
    for dataset in (snapshot.load(root, name="gaps"), contents.gaps(root, lambda _: "ran", "1x").materialize()):
        assert (dataset[0], [failure[:2] for failure in dataset.failures]) == (1, [(1, "x")])


def test_the_same_seed_gives_the_same_order(root):
    assert pins.orders(root) == PINS["orders"]


def test_keys_stay_until_the_algorithm_is_raised(root):
    for name, key in pins.keys(root).items():
        if "3.11" not in name:
            assert key == PINS["keys"][name], name
        elif sys.version_info[:2] == (3, 11):
            assert key == json.loads((FIRST.with_name("v3") / "pins.json").read_text())["keys"][name], name


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_public_signatures_only_grow(version):
    now = pins.signatures()
    for name, old in json.loads((FIRST.with_name(version) / "pins.json").read_text())["signatures"].items():
        assert (now[name] is None) == (old is None), name
        positional = [parameter for parameter in old or () if parameter.startswith("POSITIONAL")]
        assert (now[name] or [])[: len(positional)] == positional, name
        added = set(now[name] or ()) - set(old or ())
        assert set(old or ()) <= set(now[name] or ()), name
        assert all("=" in parameter or "*" in parameter for parameter in added), name


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_errors_and_options_only_grow(version):
    assert set(json.loads((FIRST.with_name(version) / "pins.json").read_text())["names"]) <= set(pins.names())


def test_views_and_planned_batches_keep_their_orders_and_states(root):
    frozen = json.loads((FIRST.with_name("v2") / "views.json").read_text())
    assert pins.view_orders(root) == frozen["orders"]
    for name, batches in pins.view_iterators(root).items():
        batches.load_state_dict(frozen["states"][name])
        assert list(batches) == json.loads(frozen["orders"][name])[3:]


def test_the_order_by_parts_and_its_state(root):
    frozen = json.loads((FIRST.with_name("v3") / "parts.json").read_text())
    first, second = (pins.by_parts(root, weights) for weights in frozen["weights"])
    assert list(islice(first, 40)) == frozen["first"] and first.state_dict() == frozen["state"]
    second.load_state_dict(frozen["state"])
    assert list(islice(second, 40)) == frozen["second"]
    assert list(islice(second, 5000, 5010)) == frozen["later"]


def test_the_state_of_a_lazy_dataset(root):
    frozen = json.loads((FIRST.with_name("v3") / "lazy.json").read_text())
    for _ in ("unfinished", "finished"):
        batches = pins.lazy_batches(root)
        batches.load_state_dict(frozen["state"])
        assert [batch.tolist() for batch in batches] == frozen["rest"]


def test_sparse_arrays_open(tmp_path):
    root = shutil.copytree(FIRST.with_name("v2") / "cache", tmp_path / "cache")
    for found, expected in zip(snapshot.load(root, name="sparse"), rare.sparse(), strict=True):
        assert (type(found), encode(found)) == (type(expected), encode(expected))


@pytest.mark.filterwarnings("ignore:.*skipped because")
def test_the_results_of_a_file_of_records_and_the_data_of_a_checkpoint(monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIRST.with_name("v3") / "records", Path("copy")))
    (data,) = data_of(read_checkpoint("run"))
    assert (data["name"], data["elements"]) == ("lines", 3) and list(
        Path("cache").glob(f"*/*/{data['version']}/pinned")
    )
    for path in Path("cache/lines", data["key"]).glob("*/manifest.*"):  # So that the records of work are read.
        path.unlink()
    dataset = contents.lines(lambda batch: {"n": ["ran"]}).materialize()
    assert [row["n"] for row in dataset] == [1, 3, 4] and [failure.position for failure in dataset.failures] == [1]
    snapshot.Saver("run").restore({"data": (batches := dataset.iterate())})
    assert list(batches) == [{"n": 3}, {"n": 4}]
