"""A value for each of the tagged encoding's builders. Types are spelled out, since libraries change their defaults."""

import array
import collections
import datetime as dt
import io
import time
import types
import typing
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import torch
from PIL import Image, PngImagePlugin, TiffImagePlugin


def standard():
    numbers = np.arange(2, dtype="<i4")
    return [
        1j, bytearray(b"x"), range(3), slice(1), collections.deque([1], 2), collections.defaultdict(list, a=[1]),
        types.MappingProxyType({1: 2}), types.SimpleNamespace(a=1), array.array("h", [1]), Decimal("1.0"),
        Fraction(1, 3), uuid.UUID(int=1), dt.date(2020, 1, 2), dt.time(1, tzinfo=dt.UTC), time.gmtime(0),
        dt.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), dateutil.tz.tzoffset("X", 60),
        PurePosixPath("a/b"), numbers.dtype, numbers.view(np.memmap), numbers.view(np.matrix),
        np.rec.array([(1,)], [("a", "<i2")]), np.ma.array(numbers, mask=[0, 1]), np.str_("x"), np.bytes_(b"x"),
        np.array(["x"], "T"),
    ]  # fmt: skip


def libraries():
    sound, image = torch.ones(2), Image.new("L", (2, 1), 7)
    sound.rate = 8000
    image.save(file := io.BytesIO(), "PNG")
    return [
        torch.nn.Parameter(torch.ones(1)), sound, torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr(),
        torch.Size([1]), torch.int8, torch.device("cpu"), torch.arange(2).topk(1), image, Image.open(file),
        TiffImagePlugin.IFDRational(1, 2), PngImagePlugin.iTXt("text", "en", "key"), pa.array([1], pa.int8()),
    ]  # fmt: skip


def frames():
    days = pd.DatetimeIndex(np.array(["2020-01-01"], "M8[s]"))
    return [
        pd.DataFrame(np.ones((1, 1))), pd.Series([1.0]), days, pd.offsets.MonthEnd(), days.array,
        pd.MultiIndex.from_arrays([[1.0], [2.0]]), pd.Categorical([1.0]), days.tz_localize(dt.UTC).array,
        pd.array(["x"], "string[python]"), pd.array([1], "int8[pyarrow]"), days.to_period("M").array,
        pd.interval_range(0.0, 1.0).array, pd.arrays.SparseArray([1.0]), pd.array([None], "Int8"), pd.NA, days[0],
        pd.Timedelta(np.timedelta64(1, "s")), pd.Period("2020-01", "M"), pd.Interval(0, 1),
    ]  # fmt: skip


def values():
    return standard() + libraries() + frames()


def sparse():
    """From format version 2 on."""
    import scipy.sparse

    table = scipy.sparse.csr_array(np.float32([[0, 1], [2, 0]]))
    return [table.asformat(form) for form in ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")]


class Answer(pydantic.BaseModel, typing.Generic[typing.TypeVar("T")]):
    link: pydantic.HttpUrl
    sent: dt.datetime


def models():
    """From format version 3 on."""
    import jax
    import torch
    import xarray
    from monai.data import MetaTensor
    from torch_geometric.data import Data

    labelled = xarray.DataArray(np.ones(2), {"x": [1, 2]}, name="t")
    return [
        Answer[int](link="https://example.org/", sent="2020-01-02T03:04:05Z"), jax.numpy.ones(2), jax.random.key(1),
        MetaTensor(torch.ones(1, 2)), Data(x=torch.ones(1, 1)), labelled, labelled.to_dataset(),
    ]  # fmt: skip
