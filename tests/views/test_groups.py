import dataclasses
import datetime
import enum
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from snapshot import SnapshotDataset, load
from snapshot.errors import StateError

pytestmark = pytest.mark.filterwarnings("ignore:The split of .* empty")


def test_one_day_is_one_group_in_every_type(root):
    days = [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2), pd.Timestamp("2020-01-02")]
    days += [np.datetime64("2020-01-02", unit) for unit in ("D", "s", "ns")]
    sides = SnapshotDataset(days, root).split(dict.fromkeys(range(16), 1 / 16), by=lambda day: day)
    assert max(map(len, sides.values())) == len(days)


def test_a_state_resumes_on_the_same_view_of_an_older_version(root):
    def view(dataset):
        return dataset.split({"a": 0.5, "b": 0.5}, by="user")["a"].pack(8).iterate(shuffle=True)

    rows = [{"user": user, "ids": [user] * 3} for user in range(60)]
    old = SnapshotDataset(rows[:50], root).materialize()
    next(begun := view(old))
    with pytest.raises(StateError, match=r"snapshot.load\(\) of one"):
        (other := view(SnapshotDataset(rows, root))).load_state_dict(begun.state_dict())
        next(other)
    (resumed := view(load(old.path))).load_state_dict(begun.state_dict())
    assert list(resumed) == list(begun) != []


class Language(enum.StrEnum):
    ENGLISH = "en"


class Level(enum.Enum):
    HIGH = 7


@dataclasses.dataclass(frozen=True)
class Speaker:
    name: str
    take: int = dataclasses.field(compare=False)


NOON = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    "values",
    [
        [7, Decimal("7.0"), Decimal("7.00"), Fraction(14, 2), Level.HIGH],
        [0.5, Decimal("0.50"), Fraction(1, 2)],
        ["en", Language.ENGLISH, np.str_("en")],
        [NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=2))), pd.Timestamp(NOON)],
        [datetime.timedelta(minutes=1), np.timedelta64(60, "s"), np.timedelta64(1, "m"), pd.Timedelta("1min")],
        [{1, 9}, frozenset([9.0, 1])],
        [Speaker("a", 1), Speaker("a", 2), ("a",)],
    ],
)
def test_equal_values_are_one_group(root, values):
    sides = SnapshotDataset(range(len(values)), root).split(dict.fromkeys(range(16), 1 / 16), by=lambda i: values[i])
    assert max(map(len, sides.values())) == len(values)
