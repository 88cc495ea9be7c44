"""`shuffle="parts"`."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import snapshot
from snapshot.errors import SnapshotWarning, StateError, UsageError
from snapshot.integrations.torch import SnapshotLoader

SIZES = {"a": 1, "b": 7, "c": 40, "d": 300}
ENDLESS = {"shuffle": "parts", "seed": 5, "epochs": None}


def part(root, name, size=None):
    elements = [f"{name}{number}" for number in range(size or SIZES[name])]
    return snapshot.SnapshotDataset(elements, root, name=name, fingerprint="1")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    return {name: snapshot.load(part(root, name).materialize().path) for name in SIZES}


@pytest.fixture(scope="module")
def alone(parts):
    """The start of each part's own endless sequence."""
    return {name: list(islice(mixed(parts, {name: 1}, size=10**6).iterate(**ENDLESS), 3000)) for name in parts}


def mixed(parts, weights, **options):
    return snapshot.mix({name: parts[name] for name in weights}, weights, **options)


def test_a_part_is_used_up_before_it_repeats_and_then_comes_in_a_new_order(alone):
    for name in "bcd":
        rounds = np.reshape(alone[name][: 8 * SIZES[name]], (8, -1))
        assert (np.sort(rounds) == sorted(f"{name}{i}" for i in range(SIZES[name]))).all()
        assert len(np.unique(rounds, axis=0)) == 8


@pytest.mark.parametrize("count", [5, 257, 300])
def test_every_element_is_as_likely_to_come_first(count):
    from snapshot.views.orders.permutations import in_rounds

    firsts = np.bincount(in_rounds(np.arange(200 * count) * count, count, 1), minlength=count)
    assert ((firsts - 200) ** 2 / 200).mean() < 2.5 if count == 5 else 0.7 < ((firsts - 200) ** 2 / 200).mean() < 1.3


LEGS = st.tuples(
    st.dictionaries(st.sampled_from(list(SIZES)), st.sampled_from([0, 1, 2, 0.3, 10]), min_size=1).filter(
        lambda weights: any(weights.values())
    ),
    st.integers(1, 4),
    st.integers(1, 5),
    st.integers(0, 25),
)


@settings(max_examples=40)
@given(st.lists(LEGS, min_size=1, max_size=5), st.integers(0, 3))
def test_it_agrees_with_a_model(parts, alone, legs, lost_steps):
    """The model: each part gives the next of its own sequence, and one rank with no batches decides which part."""
    state, taken = None, Counter()

    def resumed(weights, **options):
        iterator = mixed(parts, weights, size=23).iterate(**ENDLESS, **options)
        if state is not None:
            iterator.load_state_dict(json.loads(state))
        return iterator

    for weights, ranks, size, steps in legs:
        running = [resumed(weights, batch_size=size, rank=rank, world_size=ranks) for rank in range(ranks)]
        seen = [element for _ in range(steps) for batches in running for element in next(batches)]
        assert seen == list(islice(resumed(weights), len(seen)))
        for element in seen:
            assert element == alone[element[0]][taken[element[0]]]
            taken[element[0]] += 1
        for name, weight in weights.items():
            share = len(seen) * weight / sum(weights.values())
            assert abs(sum(element[0] == name for element in seen) - share) <= (2 if weight else 0)
        (state,) = {json.dumps(batches.state_dict()) for batches in running}
        assert +Counter({each["name"]: each["taken"] for each in json.loads(state)["parts"]}) == taken
        list(islice(running[0], lost_steps))  # Before a kill.


@pytest.mark.parametrize("stop", [0, 1, 11, 12, 13, 30])
def test_resuming_under_the_same_weights_changes_nothing(parts, stop):
    def make(weights):
        options = {"batch_size": 4, "transform": lambda text, rng: f"{text} {rng.integers(10**9)}"}
        return mixed(parts, weights, size=47).iterate(**ENDLESS, **options)

    first, second = make({"b": 1, "c": 2, "d": 4}), make({"d": 8, "a": 0, "c": 4, "b": 2})
    list(islice(first, stop))
    second.load_state_dict(first.state_dict())
    rest = list(islice(first, 30))
    assert list(islice(second, 30)) == rest
    assert len({element for batch in rest for element in batch}) == 120, "a repeat gets other random numbers"


def test_a_part_whose_data_changed_is_refused_by_name(root, parts):
    first = mixed(parts, {"b": 1, "c": 1}).iterate(**ENDLESS)
    list(islice(first, 9))
    grown = part(root, "c", 41)
    with pytest.raises(StateError, match=r"the part 'c': saved 40 elements.*here 41 elements.*new name"):
        mixed({**parts, "c": grown}, {"b": 1, "c": 1}).iterate(**ENDLESS).load_state_dict(first.state_dict())
    with pytest.warns(SnapshotWarning, match="has the data of 'c'"):
        mixed({"e": parts["c"]}, {"e": 1}).iterate(**ENDLESS).load_state_dict(first.state_dict())


def test_a_damaged_state_is_refused(parts):
    iterator = mixed(parts, {"b": 1, "c": 1}).iterate(**ENDLESS)
    list(islice(iterator, 9))
    state = iterator.state_dict()
    for change in ({"place": 500}, {"since": 10}, {"parts": []}, {"parts": state["parts"][::-1]}, {"place": None}):
        with pytest.raises(StateError, match="damaged"):
            iterator.load_state_dict(state | change)


def test_what_cannot_go_by_parts_is_refused(parts):
    view = mixed(parts, {"b": 1})
    for wrong in (parts["b"], view.select([0]), view.with_transform(lambda _: [1]).pack(2)):
        with pytest.raises(UsageError, match="needs a mix"):
            next(wrong.iterate(shuffle="parts"))
    with pytest.raises(UsageError, match="batches of one size"):
        view.iterate(shuffle="parts", max_tokens=9)
    with pytest.raises(UsageError, match="a string of its own"):
        next(mixed({1: parts["a"], "1": parts["b"]}, {1: 1, "1": 1}).iterate(shuffle="parts"))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_loader_gives_the_same_stream_and_loses_nothing_of_an_epoch_that_is_given_up(parts, num_workers):
    view = mixed(parts, {"b": 1, "d": 2}, size=10).with_transform(str.upper)
    expected = list(islice(view.iterate(**ENDLESS, batch_size=4), 12))
    first, second, skipping = (SnapshotLoader(view, batch_size=4, num_workers=num_workers, **ENDLESS) for _ in "123")
    assert len(first) == 3 and [*first, next(iter(first)), next(iter(first))] == expected[:5]
    second.load_state_dict(first.state_dict())
    assert [*second, *second] == expected[5:10]
    skipping.set_epoch(2)
    rebuilt = DataLoader(view, batch_sampler=skipping.batch_sampler, collate_fn=skipping.collate_fn)
    assert [*rebuilt, *rebuilt] == expected[6:]


def test_a_look_in_each_epoch_repeats_nothing(parts):
    loader, seen = SnapshotLoader(mixed(parts, {"d": 1}, size=20), batch_size=4, **ENDLESS), []
    for epoch in range(5):
        loader.set_epoch(epoch)
        next(iter(loader))
        seen += [element for batch in loader for element in batch]
    assert len(set(seen)) == len(seen) == 100


@pytest.mark.parametrize("epoch", [0, 7])
def test_a_loaded_stream_goes_on_whatever_the_trainer_calls_the_epoch(parts, alone, epoch):
    first, second = (SnapshotLoader(mixed(parts, {"d": 1}, size=size), **ENDLESS) for size in (10, 6))
    list(first), next(iter(first))
    second.load_state_dict(first.state_dict())
    second.set_epoch(epoch)
    assert [*second, *second] == alone["d"][11:23]
