"""Code and values that a pipeline reaches without naming them."""

import argparse
import importlib
import sqlite3
import sys
import types
import typing

import pytest

from snapshot import SnapshotDataset
from snapshot.errors import FingerprintError
from snapshot.keys.bytecode.analysis import analyze


def test_the_command_line_counts_where_the_pipeline_parses_it(root, monkeypatch):
    def pipeline():
        parser = argparse.ArgumentParser()
        parser.add_argument("n")
        yield parser.parse_args().n

    for word in "12":
        monkeypatch.setattr(sys, "argv", ["train", word])
        assert list(SnapshotDataset(pipeline, root)) == [word]


def test_standard_input_is_refused(root):
    with pytest.raises(FingerprintError, match="standard input"):
        list(SnapshotDataset(lambda: (line for line in sys.stdin), root))


def test_subclasses_count_where_they_are_listed(root):
    class Step:
        pass

    class Only(Step):
        number = 1

    dataset = SnapshotDataset(lambda: [step.number for step in Step.__subclasses__()], root).materialize()
    Only.number = 2
    assert list(dataset) == [2]


def test_annotations_count_where_they_are_read(root):
    def parse(x: int):
        return x

    reading = SnapshotDataset(lambda: [typing.get_type_hints(parse)["x"]("1")], root).materialize()
    calling = SnapshotDataset(lambda: [parse(1)], root).materialize()
    parse.__annotations__["x"] = str
    assert (list(reading), calling.complete) == (["1"], True)


def test_a_module_whose_name_is_built_from_a_setting(root, tmp_path, monkeypatch):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/fast.py").write_text("NUMBER = 1")
    monkeypatch.syspath_prepend(tmp_path)
    module, settings = importlib.import_module("recipes.fast"), types.SimpleNamespace(recipe="fast")
    dataset = SnapshotDataset(lambda: [importlib.import_module(f"recipes.{settings.recipe}").NUMBER], root)
    dataset.materialize()
    module.NUMBER = 2
    assert list(dataset) == [2]


def test_an_own_fingerprint_stands_for_state_but_not_for_methods(root):
    database = sqlite3.connect(":memory:")

    class Table:
        def __fingerprint__(self):
            return "v1"

        def rows(self):
            return database.execute("select 1").fetchone()

    table = Table()
    dataset = SnapshotDataset(lambda: table.rows(), root).materialize()
    table.connection = database
    assert dataset.complete
    Table.rows = lambda self: database.execute("select 2").fetchone()
    assert list(dataset) == [2]


def key_of(source):
    namespace = {"__name__": "__main__"}
    exec("import enum, functools, types\n" + source, namespace)
    return SnapshotDataset(namespace["g"]).fingerprint


@pytest.mark.parametrize(
    ("source", "old", "new", "is_same"),
    [
        ("g = lambda: sorted([], key=lambda x: x)", "x", "z", True),
        ("g = lambda: [x for x in y if x and z]", " and", "\n and", True),
        ("g = lambda: [x for x in y if x and z]", "if x", "if not x", False),
        ("def g():\n for x in y:\n  if x: continue\n  yield x", "continue", "break", False),
        ("def g():\n try: a()\n except E: pass\n b()", "\n except E: pass\n b()", "; b()\n except E: pass", False),
        ("def g():\n class C:\n  'one'\n yield C", "one", "two", True),
        ("C = types.SimpleNamespace(a=1, b=2)\ng = lambda: [C.a]", "a=1, b=2", "b=2, a=1", True),
        ("C = types.SimpleNamespace(a=1, b=2)\ng = lambda: vars(C)", "a=1, b=2", "b=2, a=1", False),
        ("h = lambda a, b: a\ng = lambda: [h(a=1, b=2)]", "a, b: a", "b, a: b", False),
        ("h = functools.cache(int)\nh.k = 1\ng = lambda: [h.k]", "1", "2", False),
        ("E = enum.Enum('E', 'A')\nE.A.weight = 1\ng = lambda: [E.A.weight]", "1", "2", False),
        ("class L(list):\n def __iter__(self): return iter(())\nl = L([1])\ng = lambda: [l[0]]", "1", "2", False),
    ],
)
def test_edits(source, old, new, is_same):
    assert (key_of(source) == key_of(source.replace(old, new))) == is_same


def test_the_command_line_counts_where_it_is_parsed_through_super(root, monkeypatch):
    class Parser(argparse.ArgumentParser):
        def word(self):
            self.add_argument("n")
            return super().parse_args().n

    for word in "12":
        monkeypatch.setattr(sys, "argv", ["train", word])
        assert list(SnapshotDataset(lambda: [Parser().word()], root)) == [word]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is new in 3.12")
def test_an_alias_may_name_what_only_a_type_checker_imports():
    source = "type Ids = list[Tensor]\nclass Row:\n ids: Ids\ng = lambda: [Row]"
    assert key_of(source) == key_of(source) != key_of("Tensor = int\n" + source)


@pytest.mark.filterwarnings("error")
def test_an_iterator_of_itertools_counts_without_a_warning():
    source = "import itertools\nc = itertools.repeat(1)\ng = lambda: [next(c)]"
    assert key_of(source) != key_of(source.replace("1", "2"))


def test_making_an_instance_of_a_protocols_subclass_changes_nothing():
    class Step(typing.Protocol):
        def apply(self): ...

    class Double(Step):
        def apply(self):
            return [2]

    dataset = SnapshotDataset(lambda: Double().apply())
    before = dataset.fingerprint
    assert list(dataset) == [2]
    assert dataset.fingerprint == before


@pytest.mark.parametrize(
    ("statement", "is_computed"),
    [
        ("return sys.modules[name]", True),
        ("return sys.modules", True),
        ("return sys.modules.get(name)", True),
        ("return sys.modules['a.' + '_'.join(name)]", True),
        ("return sys.modules['a.{}'.format('b')]", True),
        ("name[0] = sys.modules[str(name)]", True),
        ("name[0] = sys.modules", True),
        ("return __import__(f'a.{name}', fromlist=['b'])", True),
        ("return map(__import__, name)", True),
        ("return name.__import__(name)", True),
        ("return name(sys.modules)", True),
        ("return name(sys.modules, 'a')", True),
        ("from sys import modules as table; return table[name]", True),
        ("from models import modules; return modules[name]", False),
        ("return sys.modules['a']", False),
        ("return sys.modules[__name__]", False),
        ("return sys.modules.get('a', None)", False),
        ("return name not in sys.modules", False),
        ("sys.modules[name.text] = name", False),
        ("del sys.modules[name]", False),
        ("return __import__('a', fromlist=['b', 'c', 'd'])", False),
        ("return name.modules()", False),
        ("return [part for part in name.model.modules()]", False),
    ],
)
def test_a_module_that_is_taken_by_a_computed_name_is_noticed(statement, is_computed):
    namespace = {}
    exec(f"def function(name):\n    import sys\n    {statement}", namespace)
    assert bool(analyze(namespace["function"].__code__).computes_names_for) == is_computed
