"""`materialize()` fixes what `len` and indexes serve."""

import pickle
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import snapshot
from snapshot.errors import SnapshotWarning, StateError
from snapshot.integrations.torch import SnapshotLoader
from tests.support import write


def lines():
    yield from Path("lines.txt").read_text().split()


@pytest.fixture
def dataset(root):
    write({"lines.txt": "a b c"})
    return snapshot.SnapshotDataset(lines, root).materialize()


def test_an_edit_is_one_warning_and_changes_nothing(dataset):
    assert next(iter(dataset)) == "a"
    write({"lines.txt": "x b c d"})
    with pytest.warns(SnapshotWarning, match=r"outdated.*lines\.txt") as caught:
        assert not dataset.complete
        assert (dataset[0], len(dataset), dataset[:], dataset.__getitems__([-1, 0])) == ("a", 3, [*"abc"], ["c", "a"])
    assert len(caught) == 1
    with pytest.warns(SnapshotWarning, match="outdated"):
        assert pickle.loads(pickle.dumps(dataset))[0] == "a"
    assert (len(dataset.materialize()), dataset[0]) == (4, "x")


def test_a_newer_version_or_a_lost_input_changes_nothing_either(dataset, root):
    other = snapshot.SnapshotDataset(lines, root).materialize()
    write({"lines.txt": "x"})
    snapshot.SnapshotDataset(lines, root).materialize()
    with pytest.warns(SnapshotWarning, match="newer version"):
        assert dataset[2] == "c"
    Path("lines.txt").unlink()
    with pytest.warns(SnapshotWarning, match="outdated"):
        assert other[2] == "c"


@pytest.mark.parametrize("one_pass", [list, lambda dataset: list(dataset.iterate())])
def test_a_pass_moves_on(dataset, one_pass):
    write({"lines.txt": "x y"})
    assert one_pass(dataset) == dataset[:] == ["x", "y"]
    write({"lines.txt": "z"})
    for use in (len, lambda dataset: dataset[0]):
        with pytest.raises(TypeError, match=r"lines\.txt.*materialize"):
            use(dataset)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_serve_the_fixed_version(dataset, context):
    loader = DataLoader(dataset, 3, num_workers=1, multiprocessing_context=context)
    write({"lines.txt": "x b c d"})
    with pytest.warns(SnapshotWarning, match="outdated"):
        assert list(loader) == [[*"abc"]]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_that_stay_move_on_with_their_parent(dataset, context):
    loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True, multiprocessing_context=context)
    assert list(loader) == [[*"abc"]]
    write({"lines.txt": "x b c d"})
    dataset.materialize()
    assert list(loader) == [[*"xbcd"]]
    write({"lines.txt": "y"})
    with pytest.warns(SnapshotWarning, match="outdated"):
        assert list(loader) == [[*"xbcd"]]


VIEWS = {
    "itself": lambda dataset: dataset,
    "mapped": lambda dataset: dataset.with_transform(str.lower),
    "nested": lambda dataset: snapshot.concat([dataset, dataset.select([0])]).select([3, 1, 2]),
    "filtered": lambda dataset: dataset.filter(str.isalpha),
}
MOVES = {
    "materialize": lambda dataset, view: dataset.materialize(),
    "materialize the view": lambda dataset, view: view.materialize(),
    "a pass": lambda dataset, view: list(dataset),
    "a pass over the view": lambda dataset, view: list(view),
}


@pytest.mark.parametrize("sampler", [None, [0, 1, 2]], ids=["asks for the length", "does not"])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("kind", VIEWS)
def test_workers_that_stay_serve_what_the_view_does(dataset, kind, move, sampler):
    view = VIEWS[kind](dataset)
    loader = DataLoader(view, 4, sampler=sampler, num_workers=1, persistent_workers=True)
    assert list(loader) == [view[:]] == [[*"abc"]]
    for letter in "xy":
        write({"lines.txt": f"{letter} b c"})
        MOVES[move](dataset, view)
        assert list(loader) == [[letter, "b", "c"]] == [view[:]]


@pytest.mark.filterwarnings("ignore:.*is outdated")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_that_stay_serve_versions_that_they_could_not_find(dataset, root, context):
    """One was made with a value that only their parent has, and the other is outdated when they hear of it."""
    suffix = "1"
    marked = snapshot.SnapshotDataset(["m"], root, name="marked", preprocess=lambda x: x + suffix).materialize()
    both = snapshot.concat([dataset, marked])
    loader = DataLoader(both, 4, num_workers=1, persistent_workers=True, multiprocessing_context=context)
    assert list(loader) == [["a", "b", "c", "m1"]]
    suffix = "2"
    write({"lines.txt": "x"})
    marked.materialize()
    dataset.materialize()
    write({"lines.txt": "y"})
    assert list(loader) == [["x", "m2"]]
    list(dataset)
    assert list(loader) == [["y", "m2"]]


def test_another_pipeline_never_stores_the_outdated_version(dataset, root):
    write({"lines.txt": "x y"})
    snapshot.SnapshotDataset(lines, root).materialize()
    assert list(snapshot.SnapshotDataset(range(2), root, preprocess=lambda i: dataset[i])) == ["x", "y"]


def test_a_refused_state_names_the_version_that_fits(dataset):
    old, elements = dataset.path, dataset.iterate(shuffle=True)
    next(elements)
    state = elements.state_dict()
    write({"lines.txt": "x b c"})
    with pytest.raises(StateError, match=old):
        dataset.iterate(shuffle=True).load_state_dict(state)
    resumed = snapshot.load(old).iterate(shuffle=True)
    resumed.load_state_dict(state)
    assert list(resumed) == list(elements)


def test_a_batch_of_indexes_goes_through_a_subclass(root):
    class Doubled(snapshot.SnapshotDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert Doubled(range(5), root).materialize().__getitems__([1, 4]) == [2, 8]
    for make in (lambda ds: ds.select([1]), lambda ds: snapshot.concat([ds]), SnapshotLoader):
        with pytest.warns(SnapshotWarning, match=r"do not call Doubled.__getitem__.*with_transform"):
            make(Doubled(range(5), root))


@pytest.mark.filterwarnings("ignore:.*is outdated")
@pytest.mark.parametrize("one_pass", [list, lambda view: list(view.iterate()), lambda view: list(SnapshotLoader(view))])
def test_a_pass_over_one_view_leaves_the_dataset_and_its_other_views_fixed(dataset, one_pass):
    train, val = dataset.select(slice(1, None)), dataset.with_transform(str.upper).select([0])
    assert (train[:], val[:]) == (["b", "c"], ["A"])
    write({"lines.txt": "x y"})
    assert one_pass(val) == val[:] == ["X"]
    assert (len(dataset), dataset[:], len(train), train[:]) == (3, [*"abc"], 2, ["b", "c"])
    dataset.materialize()
    write({"lines.txt": "z"})
    assert (len(val), val[:], len(train), train[:]) == (1, ["X"], 1, ["y"])
