"""Random stacks of views, beside the same operations on lists."""

import pickle
import tempfile
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import snapshot
from tests.support import assert_same


def element(origin, i):
    return {"id": 100 * origin + i, "user": i % 7, "ids": [origin, i, 5, 6][: i % 5], "note": str(i) if i % 3 else None}


def is_kept(row):
    return sum(row["ids"]) % 3 != 0


def marked(row):
    return {**row, "ids": [*row["ids"], 9]}


def packed(rows, length):
    items = [(item, number) for number, row in enumerate(rows) for item in row["ids"]]
    packs = [items[at : at + length] for at in range(0, len(items), length)]
    return [
        {
            "ids": [item for item, _ in pack],
            "position_ids": [[n for _, n in pack[:at]].count(number) for at, (_, number) in enumerate(pack)],
        }
        for pack in packs
    ]


def numbered(count, root):
    return snapshot.SnapshotDataset(range(count), root, name="numbers", fingerprint="1")


def stack(data, root, depth):
    """A view, and the list that it should equal. Splits and mixes must do to any elements what they do to numbers."""
    kinds = ["slice", "indexes", "mask", "columns", "filter", "split", "transform", "pack", "concat", "mix"]
    if not depth:
        origin, count = data.draw(st.integers(0, 2)), data.draw(st.sampled_from([1, 9, 40]))
        rows = [element(origin, i) for i in range(count)]
        return snapshot.SnapshotDataset(rows, root, name="rows", fingerprint="1", shard_size_bytes=500), rows
    (view, rows), kind = stack(data, root, depth - 1), data.draw(st.sampled_from(kinds))
    if kind == "slice":
        chosen = data.draw(st.slices(len(rows)))
        return view.select(chosen), rows[chosen]
    if kind == "indexes":
        chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), max_size=40)) if rows else []
        return view.select(chosen), [rows[i] for i in chosen]
    if kind == "mask":
        mask = np.random.default_rng(len(rows)).random(len(rows)) < 0.7
        return view.select(mask), [row for row, is_chosen in zip(rows, mask) if is_chosen]
    if kind == "columns":
        return view.select_columns(["ids"]), [{"ids": row["ids"]} for row in rows]
    if kind == "filter":
        return view.filter(is_kept), list(filter(is_kept, rows))
    if kind == "transform":
        return view.with_transform(marked), list(map(marked, rows))
    if kind == "pack":
        length = data.draw(st.integers(1, 7))
        return view.pack(length), packed(rows, length)
    if kind == "split":
        fractions = {"a": 0.7, "b": 0.3}
        return view.split(fractions)["a"], [rows[i] for i in numbered(len(rows), root).split(fractions)["a"]]
    other, more = stack(data, root, data.draw(st.integers(0, depth - 1)))
    if kind == "concat" or not (rows and more):
        return snapshot.concat([view, other]), rows + more
    weights, size = [data.draw(st.integers(1, 3)), 2], data.draw(st.none() | st.integers(0, 60))
    numbers = numbered(len(rows) + len(more), root)
    order = snapshot.mix([numbers.select(slice(len(rows))), numbers.select(slice(len(rows), None))], weights, size=size)
    return snapshot.mix([view, other], weights, size=size), [(rows + more)[i] for i in order]


@settings(max_examples=60)
@given(st.data())
@pytest.mark.filterwarnings("ignore:The split", "ignore:These packs hold")
def test_a_stack_of_views_equals_lists_however_it_is_read(data):
    with tempfile.TemporaryDirectory() as root:
        view, rows = stack(data, root, data.draw(st.integers(1, 4)))
        assert_same(list(view), rows)
        view.materialize()
        assert_same([view[i] for i in range(len(view))], rows)
        assert_same(pickle.loads(pickle.dumps(view))[::-1], rows[::-1])
        options = {
            "shuffle": data.draw(st.sampled_from([False, True, "full"])),
            "buffer_bytes": data.draw(st.sampled_from([200, 1 << 20])),
            "batch_size": data.draw(st.integers(1, 5)),
            "collate": list,
            "equal_ranks": False,
        }
        seen, state = [], None
        for steps in (data.draw(st.integers(0, 4)), data.draw(st.integers(0, 4)), None):
            world, states = data.draw(st.integers(1, 3)), []
            for rank in range(world):
                with view.iterate(**options, rank=rank, world_size=world) as batches:
                    if state is not None:
                        batches.load_state_dict(state)
                    seen += [row for batch in islice(batches, steps) for row in batch]
                    states.append(batches.state_dict())
            state = states[0]
        assert Counter(map(repr, seen)) == Counter(map(repr, rows))
        options = {"shuffle": options["shuffle"], "batch_size": 3}
        by_column = view.select_columns("ids").iterate(**options, pad=0, pad_to=2)
        assert_same(
            list(by_column),
            list(view.select_columns("ids").iterate(**options, pad=0, pad_to=2, transform=lambda e, _: e)),
        )
