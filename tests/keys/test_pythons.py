"""What newer Pythons spell in other ways. `make pythons` runs these on them."""

import os
import sys

import pytest

from snapshot import SnapshotDataset
from snapshot.keys.bytecode import analysis
from tests.keys.test_reach import key_of
from tests.support import write

HINTS = "import typing\nclass Row{}:\n x: int\ng = lambda: typing.get_type_hints(Row)"
BASES = ("", "(typing.TypedDict)", "(typing.NamedTuple)")
FROM_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")


@pytest.mark.parametrize(
    ("source", "old", "new", "is_same"),
    [
        *((HINTS.format(base), "int\n", "str\n", False) for base in BASES),
        ("class C:\n a: int\ng = lambda: C.__annotations__", "a: int", "a: int; b: int", False),
        ("def g(a=1, b=2):\n yield max(a, b)", "(a, b)", "(\n  a,\n  b,\n )", True),
        ("def g():\n class P:\n  v = 1\n yield P.v", "def g", "# A comment.\ndef g", True),
        ("def g():\n yield 1", " yield", " 'Doc.'\n yield", True),
        ("def g():\n import json\n from os import path\n yield json.dumps(None)", "None", "True", False),
        ("g = lambda: [0]", "0", "False", False),
        ("import itertools\nc = itertools.repeat(1, 3)\ng = lambda: c", "3", "4", False),
        ("import itertools\nc = itertools.count(1)\ng = lambda: c", "count(1)", "count(1, 2)", False),
        ("import itertools\nc = itertools.chain([1], [2])\ng = lambda: c", "2", "3", False),
        pytest.param("import inspect\ndef f(a: Tensor): pass\ng = lambda: inspect.signature(f)", "Tensor", "Other", False, marks=FROM_3_14),
        pytest.param("import dataclasses\n@dataclasses.dataclass\nclass N:\n n: N | None = None\ng = lambda: N", "= None", "= 1", False, marks=FROM_3_14),
    ],
)  # fmt: skip
def test_edits(source, old, new, is_same):
    assert key_of(source) == key_of(source)
    assert (key_of(source) == key_of(source.replace(old, new))) == is_same


@pytest.mark.parametrize("has_extension", [False, True])
def test_keys_of_dicts_are_not_taken_for_folders(root, request, has_extension):
    if not has_extension:
        request.getfixturevalue("without_extension")
    for folder in ("logs", "out", "data"):
        os.mkdir(folder)

    def work(item):
        row = dict(logs=1)  # noqa: C408
        return {"out": row["logs"], "n": len("data" + str(item))}

    dataset = SnapshotDataset([0], root, preprocess=work).materialize()
    write({"logs/a": "", "out/a": ""})
    assert dataset.complete
    write({"data/a": ""})
    assert dataset.complete == (has_extension and not os.environ.get("SNAPSHOT_NO_EXTENSION"))


def test_an_untested_python_counts_more(monkeypatch):
    source = "import sys\nm = type(sys)('m')\nm.a, m.b = 1, 2\ng = lambda: [m.a]"
    assert key_of(source) == key_of(source.replace("2", "3"))
    monkeypatch.setattr(analysis, "IS_UNTESTED", True)
    analysis.analyze.cache_clear()
    try:
        assert key_of(source) == key_of(source) != key_of(source.replace("2", "3"))
    finally:
        analysis.analyze.cache_clear()
