"""The elements of pydantic, JAX, MONAI, PyG and xarray."""

import datetime
import shutil
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pydantic
import pytest
import torch
import xarray as xr
from monai.data import MetaTensor
from monai.transforms import Flip
from torch_geometric.data import Data, HeteroData

import snapshot
from snapshot.errors import SnapshotWarning, UnsupportedValueError
from snapshot.formats.values import classes
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from snapshot.formats.values.encoder import encode
from tests.frozen import rare
from tests.support import REPOSITORY, assert_same


class Part(pydantic.BaseModel):
    day: datetime.date
    link: pydantic.HttpUrl | None = None
    sent: datetime.datetime | None = None


class Answer(pydantic.BaseModel, extra="allow"):
    text: str
    parts: list[Part] = []
    _tries: int = 0

    @pydantic.field_validator("text")
    @classmethod
    def marked(cls, text):
        return text + "!"


T = typing.TypeVar("T")


class Reply(pydantic.BaseModel, typing.Generic[T]):
    value: T


class Pairs(Data):
    def __inc__(self, key, value, *arguments, **keywords):
        return 0


def replayed(root, value):
    list(snapshot.SnapshotDataset(lambda: [{"value": value}], root, fingerprint="v1", mode="write"))
    (element,) = snapshot.load(root)
    assert type(element["value"]) is type(value) and encode(element["value"]) == encode(value)
    return element["value"]


def test_a_pydantic_model(root):
    part = {"day": "2020-01-02", "link": "https://example.org/a", "sent": "2020-01-02T03:04:05-05:30"}
    answer = Answer(text="yes", parts=[part], score=0.5)
    answer._tries = 3
    found = replayed(root, answer)
    assert (found, found.text, found.score, found._tries) == (answer, "yes!", 0.5, 3)
    assert found.model_dump(exclude_unset=True) == answer.model_dump(exclude_unset=True)
    with pytest.warns(SnapshotWarning, match="a SimpleNamespace"):
        assert decode(encode(answer).replace(b"Answer", b"Absent"), Resolver()).text == "yes!"


@pytest.mark.parametrize("hint", [int | None, list[Part] | None, dict[str, tuple[int, ...]] | None, Reply[int] | None])
def test_a_generic_model_is_made_again(hint):
    stored = encode(Reply[hint](value=None))
    classes._STORED_HERE.clear()
    assert type(decode(stored, Resolver())) is Reply[hint]
    assert b"Reply[" not in stored


@pytest.mark.parametrize(
    "make",
    [lambda: jnp.ones((2, 3), jnp.bfloat16), lambda: jnp.asarray(1.5), lambda: jnp.arange(3) > 0, lambda: jnp.zeros(0)],
)
def test_a_jax_array(root, make):
    found = replayed(root, value := make())
    assert_same(np.asarray(found), np.asarray(value))
    assert found.weak_type == value.weak_type


def test_jax_keeps_64_bits_and_keys(root):
    with jax.enable_x64(True):
        wide = jnp.asarray(np.float64([0.1]))
    assert_same(np.asarray(replayed(root, wide)), np.float64([0.1]))
    assert jax.random.normal(replayed(root, jax.random.key(1))) == jax.random.normal(jax.random.key(1))


def test_a_meta_tensor_can_be_inverted(root):
    flip, image = Flip(0), MetaTensor(torch.arange(8.0).reshape(1, 2, 2, 2), torch.eye(4) * 2, {"patient": "a"})
    found = flip.inverse(replayed(root, flip(image)))
    assert torch.equal(found, image) and torch.equal(found.affine, image.affine) and found.meta["patient"] == "a"


def test_graphs(root):
    edges = torch.tensor([[0], [1]])
    for cls in (Data, Pairs):
        found = replayed(root, cls(x=torch.ones(2, 1), edge_index=edges, name="a", num_nodes=3))
        assert (found.name, found.num_nodes, found.x.tolist(), found.validate()) == ("a", 3, [[1], [1]], True)
    mixed = HeteroData()
    mixed["atom"].x, mixed["atom", "bond", "atom"].edge_index, mixed.label = torch.ones(2, 1), edges, 1
    found = replayed(root, mixed)
    assert (found.metadata(), found.label, found["bond"].num_edges) == (mixed.metadata(), 1, 1)


def test_labelled_arrays(root):
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=2),
        "place": ["a", "b", "c"],
        "height": ("place", [1, 2, 3]),
    }
    array = xr.DataArray(np.ones((2, 3), "f4"), coordinates, ("time", "place"), "t", {"units": "K"})
    array.place.attrs["long_name"] = "Place"
    array.to_netcdf("t.nc")
    with xr.open_dataset("t.nc") as opened:
        zoned = array.assign_coords(time=pd.date_range("2020-01-01", periods=2, tz="UTC"))
        others = array.groupby_bins("height", 2).mean(), zoned, array.to_dataset(), opened.t[1:]
        for value in (array, array[0, 0], array.stack(both=["time", "place"]), *others):
            xr.testing.assert_identical(found := replayed(root, value), value)
            assert repr(found.encoding) == repr(value.encoding) and list(found.coords) == list(value.coords)
    assert replayed(root, xr.DataArray(pd.Series(pd.Categorical(["a", "b"]))))[1:].values.tolist() == ["b"]
    with pytest.raises(UnsupportedValueError, match=r"\.load\(\)"):
        replayed(root, array.chunk())


def test_those_that_a_release_has_stored_open(tmp_path):
    root = shutil.copytree(REPOSITORY / "tests/frozen/v3/cache", tmp_path / "frozen")
    for found, expected in zip(snapshot.load(root, name="models"), rare.models(), strict=True):
        assert (type(found), encode(found)) == (type(expected), encode(expected))
