"""Only a draw that cannot reach the elements goes without a warning."""

import random
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.errors import SnapshotWarning
from snapshot.inputs.observers import generators
from tests.support import run


class Permutation:
    def __iter__(self):
        return iter(torch.randperm(4).tolist())


def loaded(**options):
    yield from DataLoader(range(4), batch_size=None, **options)


def test_a_loader_without_workers_draws_its_seed_in_silence(root):
    torch.manual_seed(0)
    expected = list(loaded()), torch.rand(1)
    torch.manual_seed(0)
    assert (list(SnapshotDataset(loaded, root)), torch.rand(1)) == expected
    assert list(SnapshotDataset(range(50), root, preprocess=lambda _: sum(loaded())).materialize()) == [6] * 50


@pytest.mark.parametrize(
    "source",
    [
        lambda: loaded(shuffle=True),
        lambda: loaded(sampler=Permutation()),
        lambda: loaded(collate_fn=lambda n: n + torch.rand(()).item()),
        lambda: [torch.empty((), dtype=torch.int64).random_().item()],
    ],
)
def test_any_other_draw_warns(root, source):
    torch.manual_seed(0)
    list(SnapshotDataset(loaded, root))
    torch.manual_seed(0)
    with pytest.warns(SnapshotWarning, match="generator of torch"):
        list(SnapshotDataset(source, root))


NORMALS = {
    "random": lambda: random.gauss(),
    "numpy.random": lambda: np.random.randn(),
    "torch": lambda: torch.randn(1).item(),
    "torch, in doubles": lambda: torch.randn(1, dtype=torch.float64).item(),
}


@pytest.mark.parametrize("library", NORMALS)
def test_taking_the_spare_of_a_pair_of_normal_numbers_is_a_draw(root, library):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    (draw := NORMALS[library])()
    with pytest.warns(SnapshotWarning, match=f"generator of {library.partition(',')[0]}"):
        list(SnapshotDataset(lambda: [draw()], root))


def test_a_state_with_a_spare_that_is_put_back_is_no_draw(root):
    def seeded(item):
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(item)
        drawn = [draw() for draw in NORMALS.values()], np.random.binomial(100, 0.5)
        for put_back, state in zip((random.setstate, np.random.set_state, torch.set_rng_state), states):
            put_back(state)
        return drawn

    for name in ("even", "odd"):
        assert list(SnapshotDataset(range(4), root, name=name, preprocess=seeded)) == list(map(seeded, range(4)))
        for library in ("random", "numpy.random", "torch"):
            NORMALS[library]()


def test_no_mark_needs_a_whole_state():
    """That takes about a thousand times as long, twice for each element."""
    np.random.seed(0)
    generators.refresh()
    whole = [name for name, each in learned.generators.items() if isinstance(each.mark, partial)]
    assert whole == ["a GPU"] and {"random", "numpy.random", "torch"} <= learned.generators.keys()


def test_a_draw_in_the_import_of_a_users_package_warns(root, monkeypatch):
    Path("noisy").mkdir()
    Path("noisy/__init__.py").write_text("import random\nSALT = random.random()")
    Path("noisy/part.py").write_text("from noisy import SALT")
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        with pytest.warns(SnapshotWarning, match="generator of random"):
            list(SnapshotDataset(lambda: [__import__("noisy.part").SALT], root, fingerprint="v1"))
    finally:
        del sys.modules["noisy"], sys.modules["noisy.part"]


DRAWS = {
    "random": lambda: random.random(),
    "numpy.random": lambda: np.random.rand(),
    "torch": lambda: torch.rand(1),
    "a whole turn of random": lambda: random.getrandbits(32 * 624),
    "a whole turn of numpy.random": lambda: np.random.rand(312),
    "a whole turn of torch": lambda: torch.empty(624, dtype=torch.int32).random_(2),
}


@pytest.mark.parametrize("has_items", [False, True])
@pytest.mark.parametrize("name", DRAWS)
def test_a_rare_draw_is_told_from_those_of_the_consumer(root, monkeypatch, name, has_items):
    monkeypatch.setattr(threading, "enumerate", list)  # Earlier tests have left threads, which may draw too.
    draw = DRAWS[name]

    def stream(rare):
        def work(number):
            return number == rare and draw() is None

        source, preprocess = (range(5000), work) if has_items else (lambda: map(work, range(5000)), None)
        for number, _ in enumerate(SnapshotDataset(source, root, preprocess=preprocess, ignore=[draw], mode="write")):
            if number % 7 == 0:
                draw()

    stream(rare=None)
    with pytest.warns(SnapshotWarning, match=f"generator of {name.split()[-1]}"):
        stream(rare=4321)


def test_a_draw_from_a_generator_that_the_pipeline_loads(tmp_path):
    code = """
        import json, numpy, snapshot
        source = lambda: (number == 500 and getattr(numpy, "RANDOM".lower()).rand() for number in range(1000))
        list(dataset := snapshot.SnapshotDataset(source, "cache"))
        print(json.dumps(dataset.explain().blind_spots))
    """
    (note,) = run(tmp_path, code)
    assert "generator of numpy.random" in note
