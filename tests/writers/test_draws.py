"""Only a draw that cannot reach the elements goes without a warning."""

import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from snapshot import SnapshotDataset
from snapshot.errors import SnapshotWarning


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
