"""Pairs of pipelines that differ in something easily overlooked, and must not share a key."""

import functools
import io
import os
import random
import tarfile
import zipfile

import pytest
import torch
from PIL import Image

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import FingerprintError
from tests.support import run


def taking(value):
    return snapshot.cached(lambda value: [])(value)


def vouched(source):
    return SnapshotDataset(source, fingerprint="v1")


class Rows:
    def __init__(self, rows):
        self.rows, self.unhashable = rows, (row for row in rows)
        next(self.unhashable)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]

    def each(self):
        return self.rows


class Archive(zipfile.ZipFile):
    def __init__(self, split):
        super().__init__("a.zip")
        self.split = split


def member(name):
    with zipfile.ZipFile(f"{name}.zip", "w") as archive:
        archive.writestr("data", name)
    return zipfile.ZipFile(f"{name}.zip").open("data")


def with_attribute(value, **attributes):
    vars(value).update(attributes)
    return value


def pages(name):
    Image.new("L", (1, 1)).save(f"{name}.tif", save_all=True, append_images=[Image.new("L", (1, 1), ord(name))])
    return Image.open(f"{name}.tif")


def animation(name):
    frames = [Image.new("L", (1, 1), shade) for shade in (0, ord(name))]
    frames[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:])
    return Image.open(file)


def labelled(label):
    labels = {0: label}

    class Model:
        def __fingerprint__(self):
            return "v1"

        def __call__(self, index):
            return labels[index], model

    model = Model()
    return SnapshotDataset([0], preprocess=model)


def with_inner_function(name):
    scope = {"__name__": "pipeline"}
    exec(f"def source():\n    def {name}(): pass\n    yield {name}.__name__", scope)
    return SnapshotDataset(scope["source"])


MAKERS = {
    "a keyword called args": lambda n: snapshot.cached(lambda *args, **kwargs: [])(n, args=0),
    "a keyword like a positional": lambda n: snapshot.cached(lambda x, /, **kwargs: [])(n, x=0),
    "an own collection": lambda n: vouched(Rows([n])),
    "an own method": lambda n: vouched(Rows([n]).each),
    "an iterator": lambda n: vouched(map(str, [n])),
    "a member of a zip": lambda n: taking(member(n)),
    "a buffer with a name": lambda n: taking(with_attribute(io.BytesIO(n.encode()), name="a.zip")),
    "a subclass's attribute": lambda n: taking(Archive(n)),
    "a tensor's attribute": lambda n: taking(with_attribute(torch.ones(1), unit=n)),
    "a later page": lambda n: taking(pages(n)),
    "a later frame in memory": lambda n: taking(animation(n)),
    "the order of keywords": lambda n: taking(functools.partial(dict, **dict.fromkeys([n, "a", "b"]))),
    "what a vouching object uses": labelled,
    "an inner function's name": with_inner_function,
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("case", MAKERS)
def test_the_difference_is_in_the_key(case):
    member("a").close()
    first, again, other = (MAKERS[case](name).fingerprint for name in "aab")
    assert first == again != other


def test_a_vouched_objects_code_is_not_in_the_key(monkeypatch):
    before = vouched(Rows([1])).fingerprint
    monkeypatch.setattr(Rows, "__getitem__", lambda self, index: None)
    assert vouched(Rows([1])).fingerprint == before


def test_what_a_vouched_source_may_hold_freely():
    def key(**options):
        rows = with_attribute(Rows([1]), rng=random.Random(), model=torch.nn.Linear(1, 1), scratch=os.urandom(8))
        rows.deep = functools.reduce(lambda inner, _: [inner], range(2000), [])
        return SnapshotDataset(rows, fingerprint="v1", **options)

    assert key(ignore=["scratch"]).fingerprint == key(ignore=["scratch"]).fingerprint
    key().materialize()
    assert key().explain().reasons == ("attribute `scratch` of the source changed",)


def test_a_global_that_a_vouching_object_cannot_hash_is_left_out_whole():
    def key():
        client = {"started": os.urandom(8), "stream": Rows([1]).unhashable}

        class Model:
            def __fingerprint__(self):
                return "v1"

            def __call__(self, item):
                return client

        return SnapshotDataset([0], preprocess=Model()).fingerprint

    assert key() == key()


def test_a_member_of_a_tar_is_refused_rather_than_taken_for_the_archive():
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    with tarfile.open("a.tar") as archive, pytest.raises(FingerprintError, match="ExFileObject"):
        list(taking(archive.extractfile("empty")))


def test_a_users_module_may_have_a_librarys_name(tmp_path):
    (tmp_path / "datasets.py").write_text("class Dataset(list): pass")
    code = "import datasets, snapshot; print(list(snapshot.SnapshotDataset(datasets.Dataset([1]))))"
    assert run(tmp_path, code) == [1]
