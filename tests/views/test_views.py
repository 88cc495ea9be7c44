import dataclasses
import pickle
import re
import tracemalloc
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning, StateError, UsageError
from snapshot.integrations.torch import SnapshotLoader
from tests.support import assert_same, flip, shards, write

HALVES = {"a": 0.5, "b": 0.5}


def rows(count, root, **options):
    return SnapshotDataset(
        range(count), root, preprocess=lambda i: {"i": i, "user": i % 50, "ids": [i] * (1 + i % 4)}, **options
    )


def lines():
    yield from Path("lines.txt").read_text().split()


def test_making_a_view_does_no_work_and_using_one_finishes_it(root):
    view = snapshot.mix([rows(9, root).filter(bool).pack(4), rows(5, root).split(HALVES, by="user")["a"]], [1, 1])
    assert "not finished" in repr(view) and not view.complete and "no snapshot" in view.explain().summary
    assert not root.exists()
    assert isinstance(view, SnapshotDataset) and len(view) == 12 and view.complete and view.explain().complete
    assert "(50%, 1 times through)" in repr(view) and ".filter(bool).pack(4)" in repr(view)
    assert "<table>" in view._repr_html_()


def test_a_view_follows_its_dataset_unless_either_is_fixed(root):
    write({"lines.txt": "a bb c"})
    dataset = SnapshotDataset(lines, root)
    following, fixed = (dataset.filter(lambda line: len(line) == 1) for _ in range(2))
    assert following[:] == fixed.materialize()[:] == ["a", "c"]
    write({"lines.txt": "a bb c d"})
    assert (len(following), following[2]) == (3, "d")
    with pytest.warns(SnapshotWarning, match="filter.*outdated"):
        assert fixed[:] == ["a", "c"]
    dataset.materialize()
    write({"lines.txt": "x"})
    with pytest.warns(SnapshotWarning, match=r"outdated.*lines\.txt"):
        assert len(following) == 3
    assert list(following) == list(fixed) == following[:] == ["x"]
    assert list(snapshot.load(root)) == ["x"]


def test_a_filter_is_cached_and_never_stale(root, log):
    def make(limit):
        def predicate(row):
            log.add(row["i"])
            return row["i"] < limit and str(row["i"]) not in Path("banned.txt").read_text()

        return rows(5, root).filter(predicate)

    def numbers(view):
        return [row["i"] for row in view], len(log.take())

    write({"banned.txt": "1"})
    assert [numbers(make(3)), numbers(make(3)), numbers(make(4))] == [([0, 2], 5), ([0, 2], 0), ([0, 2, 3], 5)]
    later = SnapshotDataset(make(4), root, preprocess=lambda row: row)
    assert [numbers(later), numbers(later)] == [([0, 2, 3], 0)] * 2
    write({"banned.txt": "2"})
    assert "banned.txt" in make(4).explain().summary
    assert numbers(later)[0] == [0, 1, 3]


def test_what_is_kept_follows_a_transform_under_it(root):
    def times(factor):
        return SnapshotDataset([[1], [2], [3]], root).with_transform(lambda ids: [ids[0] * factor])

    assert [list(times(factor).filter(lambda ids: ids[0] > 2).pack(9)) for factor in (1, 2)] == [[[3]], [[4, 6]]]
    assert [list(SnapshotDataset(times(factor), root)) for factor in (1, 2)] == [[[1], [2], [3]], [[2], [4], [6]]]


def test_a_split_has_exact_sizes_and_keeps_the_order(root):
    sides = SnapshotDataset(range(1001), root).split({"train": 0.98, "val": 0.015, "test": 0.005})
    found = [list(side) for side in sides.values()]
    assert list(map(len, found)) == [981, 15, 5] and all(side == sorted(side) for side in found)
    assert sorted(number for side in found for number in side) == list(range(1001))
    assert list(SnapshotDataset(range(1001), root).split({"train": 0.98, "val": 0.02}, seed=1)["val"])[:15] != found[1]


def test_groups_stay_together_as_the_data_grows_or_changes_its_types(root):
    def users(dataset, by):
        return [{int(row["user"]) for row in side} for side in dataset.split(HALVES, by=by).values()]

    first, second = users(rows(30, root), "user")
    later = users(rows(500, root), "user")
    assert first <= later[0] and second <= later[1] and later[0].isdisjoint(later[1]) and 15 < len(later[0]) < 35
    for kind in (np.int32, float, torch.tensor):
        assert users(rows(500, root), lambda row, kind=kind: kind(row["user"])) == later


@pytest.mark.parametrize("size", [None, 57, 2000])
def test_a_mix_is_even_everywhere_and_repeats_whole(root, size):
    counts, weights = {"a": 10, "b": 300, "c": 77}, {"c": 0.2, "a": 0.3, "b": 0.5}
    parts = {name: SnapshotDataset([(name, i) for i in range(count)], root) for name, count in counts.items()}
    found = list(snapshot.mix(parts, weights, size=size))
    assert len(found) == (size or 600)
    for name, count in counts.items():
        so_far = np.cumsum([origin == name for origin, _ in found])
        assert np.abs(so_far - weights[name] * np.arange(1, len(found) + 1)).max() < 2
        own = [i for origin, i in found if origin == name]
        assert all(len(set(turn := own[at : at + count])) == len(turn) for at in range(0, len(own), count))
        assert size or len(set(own)) == count
    assert (found == list(snapshot.mix(parts, weights, size=size, seed=1))) is False


def test_a_cut_part_gives_each_element_the_same_chance(root):
    numbers = SnapshotDataset(range(10), root).materialize()
    taken = Counter(i for seed in range(200) for i in snapshot.mix([numbers], [1], size=7, seed=seed)[:])
    assert all(110 < taken[i] < 170 for i in range(10))


def test_a_mix_of_billions_takes_no_memory_and_is_exact(root):
    parts = [SnapshotDataset([(name, i) for i in range(7)], root).materialize() for name in "abc"]
    tracemalloc.start()
    mixed = snapshot.mix(parts, [0.1, 0.2, 0.7], size=70 * 10**12)
    assert len(mixed) == 70 * 10**12 and mixed[-70:] == mixed[70 * 10**11 : 70 * 10**11 + 70] == mixed[:70]
    with mixed.iterate(shuffle="full", buffer_bytes=1 << 16) as elements:
        assert next(elements)[0] in "abc"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20


def test_parts_may_differ_in_structure_and_store(root, s3):
    remote = snapshot.load(rows(6, s3.url, storage_options=s3.options).materialize().path, storage_options=s3.options)
    pickled = SnapshotDataset([SimpleNamespace(f=len), Counter.most_common], root, allow_pickle=True)
    mixed = snapshot.mix([remote.filter(lambda row: row["i"] > 1), pickled], [2, 1])
    expected = [*remote[2:], SimpleNamespace(f=len), Counter.most_common]
    for found in (list(mixed), mixed[:], list(mixed.iterate(shuffle=True))):
        assert sorted(map(repr, found)) == sorted(map(repr, expected))
    with pytest.raises(snapshot.errors.SnapshotError, match="allow_pickle"):
        list(snapshot.mix([snapshot.load(pickled.path), pickled], [1, 1]))


@pytest.mark.parametrize("make", [list, lambda ids: np.array(ids, np.uint16), torch.tensor])
def test_packs_keep_types_boundaries_and_the_last_one(root, make):
    source = [{"id": 1, "ids": make(ids), "labels": make(ids[::-1])} for ids in ([1, 2], [3, 4, 5, 6], [7])]
    packs = list(SnapshotDataset(source, root).pack(3))
    assert_same([pack["ids"] for pack in packs], list(map(make, ([1, 2, 3], [4, 5, 6], [7]))))
    assert_same(packs[0]["labels"], make([2, 1, 6]))
    assert [list(map(int, pack["position_ids"])) for pack in packs] == [[0, 1, 0], [0, 1, 2], [0]]
    assert list(packs[0]) == ["ids", "labels", "position_ids"]
    assert_same(SnapshotDataset([row["ids"] for row in source], root).pack(9)[:], [make([1, 2, 3, 4, 5, 6, 7])])


def test_whole_packs_cut_nothing_and_do_not_depend_on_the_layout(root):
    lengths = np.random.default_rng(0).integers(0, 40, 9000).tolist()
    source = [{"ids": [number] * length} for number, length in enumerate(lengths)]
    dataset = SnapshotDataset(source, root, fingerprint="1")
    packs = list(dataset.pack(64, whole=True))
    assert sum(lengths) / (64 * len(packs)) > 0.99 and max(len(pack["ids"]) for pack in packs) == 64
    runs = [(n, count) for pack in packs for n, count in Counter(pack["ids"]).items()]
    assert sorted(runs) == [(n, length) for n, length in enumerate(lengths) if length]
    assert all(
        pack["position_ids"] == [i for count in Counter(pack["ids"]).values() for i in range(count)] for pack in packs
    )
    assert list(dataset.with_transform(dict).pack(64, whole=True)) == packs
    with pytest.raises(UsageError, match=r"Element 0 has the length 34.*overlong"):
        len(dataset.pack(30, whole=True))
    for overlong, kept in (("truncate", [min(n, 30) for n in lengths]), ("drop", [n * (n <= 30) for n in lengths])):
        with pytest.warns(SnapshotWarning, match=f"{sum(lengths) - sum(kept):,} of {sum(lengths):,} tokens"):
            found = Counter(n for pack in dataset.pack(30, whole=True, overlong=overlong) for n in pack["ids"])
        assert [found[n] for n in range(9000)] == kept


@pytest.mark.parametrize(("length", "longest"), [(16, 3), (50, 20), (64, 64)])
def test_whole_packs_are_those_of_the_definition(root, length, longest):
    lengths = np.random.default_rng(length).integers(1, longest + 1, 500).tolist()
    packs = []  # The one changed last comes first.
    for number in sorted(range(500), key=lambda n: -lengths[n]):
        pack = max((pack for pack in packs if len(pack) + lengths[number] <= length), key=len, default=[])
        packs = [pack + [number] * lengths[number], *(other for other in packs if other is not pack)]
    dataset = SnapshotDataset([[number] * size for number, size in enumerate(lengths)], root, fingerprint="1")
    assert list(dataset.pack(length, whole=True)) == sorted(map(sorted, packs))


def test_a_state_of_one_view_is_refused_by_another(root):
    dataset = rows(20, root)
    views = [dataset, *dataset.split(HALVES).values(), dataset.select_columns("i"), dataset.with_transform(dict)]
    views += [snapshot.mix([dataset], [1], size=10, seed=seed) for seed in (0, 1)]
    for one in views:
        state = one.materialize().iterate().state_dict()
        for other in views:
            if other is not one:
                with pytest.raises(StateError):
                    other.iterate().load_state_dict(state)


def test_a_transform_runs_on_each_read_and_only_then(root):
    calls = []
    view = SnapshotDataset(range(99), root).with_transform(lambda i: calls.append(i) or len(calls))
    mixed = snapshot.mix([view, view], [1, 1])
    assert [view[5], view[5], next(iter(view)), next(mixed.iterate(shuffle=True))] == [1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(view.with_transform(lambda _: next(iter(()))))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_views_reach_workers_and_their_transforms_run_there(root, context):
    import os

    view = rows(12, root).filter(lambda row: row["i"] % 2).with_transform(lambda row: (row["i"], os.getpid()))
    options = {"batch_size": 6, "num_workers": 1, "multiprocessing_context": context}
    for loader in (torch.utils.data.DataLoader(view, **options), SnapshotLoader(view, **options)):
        ((numbers, processes),) = loader
        assert numbers.tolist() == [1, 3, 5, 7, 9, 11] and os.getpid() not in processes.tolist()


def test_a_view_as_a_table(root):
    view = snapshot.concat([rows(3, root).select([2, 0]), rows(2, root).with_transform(dict)]).select_columns(["ids"])
    assert view.to_arrow().read_all().to_pylist() == list(view) == [{"ids": ids} for ids in ([2] * 3, [0], [0], [1, 1])]


@pytest.mark.parametrize("read", [list, lambda view: view[:], lambda view: list(view.iterate())])
def test_damage_under_a_view_is_repaired(root, read):
    view = snapshot.concat([rows(9, root, name="a").select([3, 1]), rows(2, root, name="b")]).materialize()
    flip(shards(root / "b")[0])
    with pytest.warns(SnapshotWarning, match="being rebuilt"):
        assert [row["i"] for row in read(view)] == [3, 1, 0, 1]


@pytest.mark.parametrize("mode", ["passthrough", "write"])
def test_views_in_other_modes(root, mode):
    view = rows(6, root, mode=mode).filter(lambda row: row["i"] > 3).pack(9)
    assert list(view) == view[:] == [{"ids": [4, 5, 5], "position_ids": [0, 0, 1]}]
    assert root.exists() == (mode == "write")


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda d: d.select([0, 7, -9]), r"5 elements: \[7, -9\]"),
        (lambda d: d.select([0.5]), "0.5"),
        (lambda d: d.select(3), "not 3"),
        (lambda d: d.select(slice(0, 1, 0)), "slice"),
        (lambda d: d.select([True]), "mask has 1 values"),
        (lambda d: d.select_columns(["idz"]), r"'idz'.*\['i', 'user', 'ids'\]"),
        (lambda d: d.filter("i"), "'i'"),
        (lambda d: d.split({"a": 0.5, "b": 0.4}), "add up to 0.9"),
        (lambda d: d.split({"a": 1.5, "b": -0.5}), "-0.5"),
        (lambda d: d.split([0.5, 0.5]), r"\[0.5, 0.5\]"),
        (lambda d: d.split(HALVES, by="usr")["a"], "'usr'"),
        (lambda d: d.pack(0), "not 0"),
        (lambda d: d.pack(4, fields=["i"]), "field 'i'"),
        (lambda d: d.with_transform(lambda r: {"ids": np.ones((1, 3), int)}).pack(4), "Drop the first axis"),
        (lambda d: d.pack(4, overlong="cut"), "'cut'"),
        (lambda d: d.with_transform(lambda r: {**r, "x": [1, 2]}).pack(4), "'ids' has the length 1 and 'x' 2"),
        (lambda d: snapshot.concat(d), "SnapshotDataset"),
        (lambda d: snapshot.mix({"a": d}, {"b": 1}), r"\['a'\].*'b'"),
        (lambda d: snapshot.mix([d, d], [1]), "list of 2"),
        (lambda d: snapshot.mix([d, d], [1, float("nan")]), "nan"),
        (lambda d: snapshot.mix([d, d.select([])], [1, 1]), "Part 1 of the mix is empty"),
        (lambda d: snapshot.mix([d, d], [1, 1e-30]), "past the limit"),
    ],
)
def test_bad_arguments_are_shown(root, make, shown):
    with pytest.raises(UsageError, match=shown):
        len(make(rows(5, root)))


def test_views_nest_up_to_a_limit(root):
    view = SnapshotDataset(range(3), root)
    for _ in range(32):
        view = snapshot.concat([view, SnapshotDataset([3], root)]).select([2, 1, 0])
    assert list(pickle.loads(pickle.dumps(view.materialize()))) == view[:] == [0, 1, 2]
    with pytest.raises(UsageError, match="limit of 64"):
        view.select([0])
    view = SnapshotDataset(range(3), root)
    with pytest.raises(UsageError, match="limit of 100,000"):
        for _ in range(32):
            view = snapshot.concat([view, view])


def test_gc_frees_the_packs_of_earlier_versions_only(root):
    from snapshot.cli.main import main

    for count in range(3, 9):
        views = [rows(count, root).pack(length).materialize() for length in (2, 3)]
    assert main(["gc", str(root), "--keep-last=1"]) == 0
    assert len(list(root.glob("*-view-*/*/*/manifest.index"))) == 2 and all(view.complete for view in views)


def test_parts_keep_their_own_classes_of_one_name(root):
    def part(number):
        @dataclasses.dataclass
        class Row:
            made_in: int

            def part(self):
                return number

        return SnapshotDataset(lambda: [Row(number)] * 2, root, name=f"part{number}").materialize()

    mixed = snapshot.mix([part(1), part(2)], [1, 1])
    for elements in (mixed, mixed.iterate(shuffle=True), mixed[:]):
        assert sorted((row.made_in, row.part()) for row in elements) == [(1, 1), (1, 1), (2, 2), (2, 2)]


def test_what_a_view_keeps_does_not_depend_on_the_blocks_under_it(root, monkeypatch):
    monkeypatch.setattr("snapshot.views.jobs.measuring._PIECE", 64)
    kept = []
    for size in (500, 1 << 20):
        assert len(rows(300, f"{root}/{size}", shard_size_bytes=size).filter(lambda row: row["i"] % 3)) == 200
        (folder,) = Path(root, str(size)).glob("*-view-*")
        kept.append(list(snapshot.load(folder)))
    assert_same(*kept)
    assert list(map(len, kept[0])) == [64, 64, 64, 64, 44]


def test_an_edited_predicate_is_not_blamed_on_the_dataset(root):
    config = SimpleNamespace(most=3)
    view = rows(6, root).filter(lambda row: row["i"] < config.most).materialize()
    config.most = 4
    assert "a function of the view" in view.explain().reasons[0]


def test_a_pad_past_the_range_of_a_float_is_the_same_on_every_way_of_reading(root):
    halves = SnapshotDataset([torch.ones(size).half() for size in (1, 2)], root).materialize()
    for view in (halves, halves.with_transform(torch.clone)):
        assert_same(list(view.iterate(batch_size=2, pad=-1e9)), [torch.tensor([[1, -torch.inf], [1, 1]]).half()])


def test_weights_in_a_set_are_refused(root):
    with pytest.raises(UsageError, match="a list of 2 numbers"):
        snapshot.mix([rows(3, root)] * 2, {9, 1})


@pytest.mark.parametrize(
    "read",
    [
        lambda view: view.to_arrow().read_all(),
        lambda view: view.to_huggingface(),
        lambda view: list(map(view.__getitem__, range(6))),
        lambda view: list(view.pack(2)),
        lambda view: list(view.filter(bool)),
    ],
)
def test_a_stop_iteration_from_a_function_ends_no_reading(root, read):
    view = SnapshotDataset(range(6), root).with_transform(lambda i: {"ids": [next(iter(range(3 - i)))]})
    with pytest.raises(RuntimeError, match="StopIteration"):
        read(view)


def test_an_index_of_another_kind_is_told_the_view_that_takes_it(root):
    dataset = rows(3, root).materialize()
    for index, remedy in [("i", r"select_columns\("), ([True, False], r"select\("), ((0, 1), "pass a list")]:
        with pytest.raises(TypeError, match=remedy):
            dataset[index]


def test_a_refused_state_names_the_version_under_a_view(root):
    def training(dataset):
        return dataset.split(HALVES)["a"].select(range(5)).iterate(shuffle=True)

    versions = [SnapshotDataset(range(first, last), root, name="rows") for first, last in ((0, 30), (7, 40), (0, 1))]
    saved = training(versions[0])
    next(saved)
    path = versions[0].explain().path
    versions[2].materialize()
    with pytest.raises(StateError, match=f"{re.escape(path)} has that data: make the view"):
        training(versions[1].materialize()).load_state_dict(saved.state_dict())
    resumed = training(snapshot.load(path))
    resumed.load_state_dict(saved.state_dict())
    assert list(resumed) == list(saved)
