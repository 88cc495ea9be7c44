"""Replay equals the first pass in type, bits and order."""

import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import threading
import time
import typing
import uuid
import zoneinfo
from decimal import Decimal

import dateutil.tz
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import snapshot
from snapshot.errors import CorruptError, FormatVersionError, SnapshotWarning, UnsupportedValueError, UsageError
from snapshot.formats.blocks.block import Tally
from snapshot.formats.digest import concatenate
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from tests.support import assert_same, run


class Pair(typing.NamedTuple):
    left: typing.Any
    right: typing.Any


@dataclasses.dataclass
class Box:
    content: typing.Any


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: int


class Color(enum.Enum):
    RED = (1, 0, 0)
    BLUE = "b"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Open(enum.IntEnum):
    KNOWN = 1

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = f"UNKNOWN_{value}", value
        return member


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def replayed(elements, root, **options):
    dataset = snapshot.SnapshotDataset(lambda: iter(elements), root, fingerprint="v", mode="write", **options)
    assert all(a is b for a, b in zip(dataset, elements, strict=True))
    return list(snapshot.load(dataset.path, allow_pickle=options.get("allow_pickle", False)))


text = st.text(st.characters(exclude_categories=()), max_size=8)
hashable = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), text, st.binary(max_size=8),
    st.sampled_from([*Color, Access.READ | Access.WRITE, Frozen(3)]), st.dates(), st.uuids(),
)  # fmt: skip
dtypes = st.one_of(
    arrays.scalar_dtypes(), arrays.byte_string_dtypes(), arrays.unicode_string_dtypes(), arrays.array_dtypes(max_size=2)
)
ndarrays = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
leaves = st.one_of(
    hashable, st.floats(), st.complex_numbers(), st.decimals(), st.datetimes(), st.times(), st.timedeltas(), ndarrays,
    ndarrays.map(lambda a: a.T), ndarrays.filter(lambda a: a.size).map(lambda a: a.ravel()[0]),
    *(st.lists(item, max_size=4) for item in (st.integers(), st.floats(), st.booleans(), text)),
)  # fmt: skip
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(st.sampled_from("ab"), inner),
        st.dictionaries(hashable, inner, max_size=3),
        st.dictionaries(text, inner, max_size=3).map(collections.OrderedDict),
        st.sets(hashable, max_size=3),
        st.builds(Pair, inner, inner),
        st.builds(Box, inner),
    ),
    max_leaves=6,
)
sequences = st.one_of(
    st.lists(values, max_size=6), st.lists(st.fixed_dictionaries({"a": leaves, "b": leaves}), max_size=6)
)


@settings(max_examples=250)
@given(sequences)
def test_arbitrary_values_round_trip(root, elements):
    elements = elements + elements  # The second time round, the function made for the structure takes them.
    assert_same(replayed(elements, root, name=uuid.uuid4().hex), elements)


@settings(max_examples=250)
@given(sequences)
def test_the_digest_of_elements_does_not_depend_on_their_neighbours(elements):
    elements, together, apart = elements * 2, Tally(False), 0
    together.kept = []
    for number, element in enumerate(elements):
        together.add(element)
        alone = Tally(False)
        alone.add(element)
        apart = concatenate(apart, number, alone.result()[1])
    assert together.result() == (len(elements), apart)
    again = Tally(False)
    for part in together.kept:
        for element in part.elements(Resolver()):
            again.add(element)
    assert again.result() == together.result()


EXAMPLES = [
    2**200, -(2**63), 2**63, [1, True], [1, 2.0], [2**31, 1], [-0.0, float("nan")],
    "\0\ud800", ["a\0", ""], [""], {2: 2, True: 3},
    pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/x"), Decimal("-0.00"), range(3), bytearray(b"x"),
    dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), dt.time(tzinfo=dt.UTC),
    collections.Counter("aab"), collections.defaultdict(list, a=[1]), collections.UserDict(a=1), Attributes(a=1),
    collections.deque([1], 4), np.arange(6).astype(ml_dtypes.bfloat16), ml_dtypes.bfloat16(1.5), np.longlong(3),
    np.arange(24, dtype=">f4").reshape(2, 3, 4)[::-1, :, ::2], np.broadcast_to(1, (2, 3)), np.str_("x"),
    np.array([1, "a", None, [2]], object), np.array([(1, "a")], [("n", "i4"), ("o", "O")]), np.zeros(2, "U0"),
    np.zeros(2, np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True)), np.ma.array([1, 2], mask=[0, 1]),
    np.array(["2020-01-01", "NaT"], "M8[D]"), np.timedelta64(3, "s"), np.ones(2, np.longdouble),
    torch.arange(6).reshape(2, 3).T, torch.tensor(3), torch.ones(2, dtype=torch.bfloat16), torch.zeros(0, 2),
    torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(1)), torch.tensor([1j]).conj(), torch.Size([2]),
    torch.tensor(1.5, dtype=torch.bfloat16), torch.eye(2).to_sparse(), torch.tensor([True, False]),
    torch.arange(3).topk(2), time.gmtime(0), collections.defaultdict(collections.Counter),
    Open(7), {"\ud83d\ude00": 1}, np.ma.array([1], "u1", mask=[0]),
    np.rec.array([(1, 2.0)], names="a,b")[0], pd.array(np.array(["2020"], "M8[s]")),
    *(dt.datetime(2020, 6, 1, tzinfo=zone) for zone in (
        dateutil.tz.UTC, dateutil.tz.tzlocal(), dateutil.tz.tzoffset(None, 7200), dateutil.tz.gettz("Europe/Paris")
    )),
]  # fmt: skip


@pytest.mark.parametrize("value", EXAMPLES, ids=lambda value: type(value).__name__)
def test_each_kind_as_a_column_and_inside_another_value(root, value):
    elements = [{"x": value}, {"x": None}, {"x": value}, value, [{0: value}]]
    assert_same(replayed(elements, root), elements)


def test_frames(root):
    frame = pd.DataFrame(
        {
            "object": pd.Series([1, "a"], dtype=object),
            "text": ["a", None],
            "category": pd.Categorical(["x", None], ["y", "x"], ordered=True),
            "zoned": pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
            "nullable": pd.array([1, None], "Int8"),
            "arrow": pd.array([1.5, None], "float32[pyarrow]"),
            "period": pd.period_range("2020", periods=2, freq="M"),
            "interval": pd.interval_range(0, 2),
            3: [pd.Timedelta(1), pd.NaT],
        }
    )
    frame.attrs["unit"] = "m"
    frames = [
        frame,
        frame.set_index(["text", "zoned"]),
        pd.DataFrame([[1, 2]], pd.date_range("2020", periods=1), ["a", "a"]),
        pd.DataFrame(),
    ]
    *found, series = replayed([*frames, frame["category"]], root)
    for a, b in zip(found, frames, strict=True):
        pd.testing.assert_frame_equal(a, b, check_exact=True, check_index_type=True, check_column_type=True)
        assert a.attrs == b.attrs
    pd.testing.assert_series_equal(series, frame["category"])


@pytest.mark.parametrize(
    "frequency",
    ["2h", "W-TUE", "QE", pd.DateOffset(months=1), pd.offsets.CustomBusinessDay(weekmask="Mon Wed", holidays=["2020"])],
)
def test_an_index_keeps_its_frequency(root, frequency):
    series = pd.Series([1, 2, 3], pd.date_range("2020", periods=3, freq=frequency))
    pd.testing.assert_series_equal(replayed([series], root)[0], series, check_freq=True)


@pytest.mark.filterwarnings("ignore:Sparse CS")
def test_compressed_sparse_tensors(root):
    unsorted = torch.sparse_csr_tensor([0, 2], [2, 0], [1.0, 2.0], (1, 3), check_invariants=False)  # As scikit-learn's.
    tensors = [torch.eye(2, 3).to_sparse_csr(), torch.eye(2, 3).to_sparse_csc(), torch.ones(2, 1, 3).to_sparse_csr()]
    tensors += [unsorted, torch.zeros(2, 3).to_sparse_csc(), torch.ones(2, 3, 4).to_sparse_csr(dense_dim=1)]
    found = replayed(tensors, root)
    assert_same(found, tensors)
    assert [tensor.layout for tensor in found] == [tensor.layout for tensor in tensors]
    with pytest.raises(CorruptError, match="outside"):
        replayed([torch.sparse_csr_tensor([0, 1], [3], [1.0], (1, 3), check_invariants=False)], root)


def test_a_tensor_keeps_its_attributes(root):
    sound = torch.ones(2)
    sound.rate = 8000
    assert [vars(found["x"]) for found in replayed([{"x": torch.ones(2)}, {"x": sound}], root)] == [{}, {"rate": 8000}]


def test_an_image_with_several_frames_is_refused(root):
    Image.new("L", (1, 1)).save("a.png", save_all=True, append_images=[Image.new("L", (1, 1), 9)])
    with Image.open("a.png") as image:
        with pytest.raises(UnsupportedValueError, match=r"several frames.*copy"):
            replayed([image], root)
        assert replayed([image.copy()], root)[0].tobytes() == b"\0"


def test_a_librarys_class_is_not_taken_for_the_users_of_that_name(root):
    own = type("Counter", (dict,), {})
    dataset = snapshot.SnapshotDataset(lambda: [collections.Counter("a"), own()], root).materialize()
    assert list(map(type, dataset)) == [collections.Counter, own]


def test_a_type_from_a_later_release_asks_for_an_upgrade():
    with pytest.raises(FormatVersionError, match="Upgrade"):
        decode(b"x\x01s\x03new", Resolver())


@pytest.mark.parametrize("ending", ["jpg", "png", "bmp", "gif", "ppm", "webp"])
def test_an_opened_image_keeps_its_class(root, ending):
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save(f"photo.{ending}")
    with Image.open(f"photo.{ending}") as image:
        (found,) = replayed([image], root)
        assert (found, found.filename, found.resize((2, 2))) == (image, image.filename, image.resize((2, 2)))


def test_images_and_arrow(root):
    colours = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    colours.save("photo.jpg", dpi=(72, 72))
    images = [colours, colours.quantize(4), colours.convert("1"), colours.convert("F"), Image.open("photo.jpg")]
    batch = pa.record_batch({"a": [1, None, 3], "b": [["x"], [], None]}).slice(1)
    found = replayed([*images, batch, pa.Table.from_batches([batch])], root)
    for a, b in zip(found, images):
        assert (a.mode, a.size, a.tobytes(), a.getpalette(), a.info) == (
            b.mode,
            b.size,
            b.tobytes(),
            b.getpalette(),
            b.info,
        )
    assert found[-2].equals(batch)
    assert found[-1].equals(pa.Table.from_batches([batch]))


def test_an_unsupported_type_is_named_with_its_place(root):
    elements = [{"meta": {"handle": 1}}] * 12 + [{"meta": {"handle": threading.Thread}}]
    with pytest.raises(UnsupportedValueError, match=r'element 12, \["meta"\]\["handle"\].*allow_pickle=True'):
        replayed(elements, root)
    assert replayed(elements, root, allow_pickle=True) == elements
    with pytest.raises(UsageError, match="allow_pickle=True"):
        list(snapshot.load(root))


def test_limits(root):
    cycle, deep, bomb = [], [], [bytes(1000)]
    cycle.append({"again": cycle})
    for level in range(10_000):
        deep, bomb = [deep], [bomb, bomb] if level < 19 else bomb
        if level == 150:
            assert replayed([deep], root) == [deep]
    for value, message in (
        (cycle, "contains itself"),
        (deep, "nested deeper"),
        (np.broadcast_to(0, 10**12), "larger than"),
    ):
        with pytest.raises(UnsupportedValueError, match=message):
            replayed([{"x": np.zeros(1, int)}, {"x": value}], root, allow_pickle=True)


def test_missing_classes_have_stand_ins_and_import_nothing(tmp_path, root, monkeypatch):
    (tmp_path / "shapes.py").write_text(
        "import collections, dataclasses, enum\nPoint = collections.namedtuple('Point', 'x y')\n"
        "Kind = enum.Enum('Kind', 'A')\n@dataclasses.dataclass\nclass Row:\n    n: int\n"
    )
    run(
        tmp_path,
        "import snapshot, shapes as s\n"
        "snapshot.SnapshotDataset([(s.Point(1, 2), s.Kind.A, s.Row(3))], 'cache').materialize()",
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(SnapshotWarning, match="stands in") as caught:
        ((point, kind, row),) = snapshot.load(root)
    assert (point.y, point, kind, row.n, len(caught)) == (2, (1, 2), 1, 3, 3)


def test_keys_are_never_code(root):
    elements = [{'"}); raise SystemExit #': 1, "{0}\n": 2, "__overflow__": 3, "\ud800": 4}] * 3
    assert replayed(elements, root) == elements
