"""A module that a function imports as it runs. A key imports nothing, and no edit of such a module is missed."""

import sys
import textwrap

import pytest

from tests.support import run, write

HEAD = """
import importlib, json, os, sys, warnings
import snapshot
def tick():
    with open("ticks.log", "a") as log: log.write(".")
open("ticks.log", "w").close()
options = {}
"""
ENDING = """
with warnings.catch_warnings(record=True, action="always") as said:
    dataset = snapshot.SnapshotDataset([1, 2, 3], "cache", preprocess=work, **options)
    key, elements = dataset.fingerprint, list(dataset)
    loaded, ticks = "helper" in sys.modules, os.path.getsize("ticks.log")
    assert (dataset.fingerprint, repr(list(dataset)), os.path.getsize("ticks.log")) == (key, repr(elements), ticks)
said = [str(warning.message) for warning in said if warning.category is snapshot.errors.SnapshotWarning]
print(json.dumps({"elements": repr(elements), "ticks": ticks, "loaded": loaded, "key": key, "warnings": said}))
"""
WORK = """
def work(x):
    tick()
    import helper
    return helper.f(x)
"""
SCALES = "K = 2\ndef f(x): return x * K"
NEEDS_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in 3.15")


@pytest.fixture
def outcome(tmp_path):
    def outcome(program=WORK, before="", *arguments, **variables):
        return run(tmp_path, f"{HEAD}{before}\n{textwrap.dedent(program)}{ENDING}", *arguments, **variables)

    return outcome


def assert_computes_then_replays(outcome, elements):
    first, second = outcome(), outcome()
    assert (first["elements"], first["ticks"], first["warnings"]) == (str(elements), 3, [])
    assert (second["elements"], second["ticks"], second["warnings"]) == (str(elements), 0, [])
    return second


def test_a_branch_that_never_runs_imports_nothing_and_counts_for_nothing(outcome):
    program = "def work(x):\n tick()\n if x < 0:\n  import helper\n return x"
    write({"helper.py": "raise SystemExit(1)"})
    assert not outcome(program)["loaded"]
    write({"helper.py": "raise SystemExit(2)"})
    assert outcome(program)["ticks"] == 0


@pytest.mark.parametrize(
    ("files", "edit"),
    [
        ({"helper.py": SCALES}, {"helper.py": SCALES.replace("2", "3")}),
        ({"helper.py": "from inner import f", "inner.py": SCALES}, {"inner.py": SCALES.replace("2", "3")}),
        (
            {"helper.py": "def f(x):\n import inner\n return inner.f(x)", "inner.py": SCALES},
            {"inner.py": SCALES.replace("2", "3")},
        ),
        ({"helper.py": SCALES.replace("2", "int(open('k').read())"), "k": "2"}, {"k": "3"}),
        ({"helper.py": "import os\n" + SCALES.replace("2", "2 + os.path.exists('k')")}, {"k": ""}),
        (
            {"helper/__init__.py": "from .inner import f", "helper/inner.py": SCALES},
            {"helper/inner.py": SCALES.replace("2", "3")},
        ),
        ({"helper.py": SCALES}, {"helper/__init__.py": SCALES.replace("2", "3")}),
        ({"helper.py": f"{SCALES}\ntry: from tuned import K\nexcept ImportError: pass"}, {"tuned.py": "K = 3"}),
        (
            {"helper.py": "import sqlite3\nD = sqlite3.connect('')\ndef f(x): return D.total_changes + x * 2"},
            {"helper.py": SCALES.replace("2", "3")},
        ),
    ],
    ids=["code", "imported", "imported later", "data", "tested", "package", "shadowed", "optional", "unhashable"],
)
def test_an_edit_recomputes_and_a_replay_imports_nothing(outcome, files, edit):
    write(files)
    assert not assert_computes_then_replays(outcome, [2, 4, 6])["loaded"]
    write(edit)
    assert_computes_then_replays(outcome, [3, 6, 9])


@pytest.mark.parametrize(
    "statement",
    [
        "from pkg import helper; f = helper.f",
        "import pkg.helper; f = pkg.helper.f",
        "import pkg.helper as h; f = h.f",
        "from pkg.helper import f",
        "f = importlib.import_module('pkg.helper').f",
        "sys.path.insert(0, 'pkg'); import helper; f = helper.f",
    ],
)
@pytest.mark.parametrize("before", ["", "import pkg"])
def test_each_way_to_spell_it(outcome, statement, before):
    program = f"def work(x):\n tick()\n {statement}\n return f(x)\noptions = {{'ignore': [sys.path]}}"
    for number in (2, 3):
        write({"pkg/__init__.py": "", "pkg/helper.py": SCALES.replace("2", str(number))})
        assert (outcome(program, before)["elements"], outcome(program, before)["ticks"]) == (
            str([number, 2 * number, 3 * number]),
            0,
        )


def test_a_comment_and_what_the_script_has_loaded_do_not_count(outcome):
    write({"helper.py": SCALES})
    key = outcome()["key"]
    write({"helper.py": f"# A remark.\n{SCALES}"})
    for found in (outcome(), outcome(before="import helper as h")):
        assert (found["ticks"], found["key"]) == (0, key)


def test_of_a_module_that_the_script_has_loaded_only_what_is_used_counts(outcome):
    write({"helper.py": SCALES})
    outcome(before="import helper as h")
    write({"helper.py": f"{SCALES}\ndef unused(): pass"})
    assert outcome(before="import helper as h")["ticks"] == 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({"helper.py": SCALES.replace("2", "int('2')")}, "import helper as h; h.K = {}"),
        ({"helper.py": "import conf\ndef f(x): return x * conf.K", "conf.py": "K = 2"}, "import conf; conf.K = {}"),
        ({"helper.py": "import sys\ndef f(x): return x * len(sys.argv)"}, "sys.argv[1:] = ['a'] * ({} - 1)"),
    ],
    ids=["itself", "a module that it imports", "the command line"],
)
def test_a_value_that_the_script_assigns(outcome, files, setting, workers):
    write(files)
    program = f"{WORK}options = {{'workers': {workers}}}"
    for number in (2, 3):
        assert_computes_then_replays(
            lambda n=number: outcome(program, setting.format(n)), [number * x for x in (1, 2, 3)]
        )


PARSES = "import argparse\np = argparse.ArgumentParser()\np.add_argument('k', type=int)\n"


@pytest.mark.parametrize(
    ("statements", "setting"),
    [
        ("import sys\nK = int(sys.argv[1])", "sys.argv[1:] = ['{}']"),
        ("from sys import argv\nK = int(argv.pop())", "sys.argv[1:] = ['{}']"),
        (PARSES + "K = getattr(p, 'parse_' + 'ARGS'.lower())().k", "sys.argv[1:] = ['{}']"),
        ("import decimal\nK = len(str(decimal.Decimal(1) / 3)) - 2", "import decimal; decimal.getcontext().prec = {}"),
        ("from tarfile import BLOCKSIZE as K", "import tarfile; tarfile.BLOCKSIZE = {}"),
        ("from __main__ import K", "K = {}"),
        ("import sys\nK = sys.modules['__main__'].K", "K = {}"),
        (
            "import fsspec\nK = int(fsspec.filesystem('memory').cat('memory://k'))",
            "import fsspec; fsspec.filesystem('memory').pipe('/k', b'{}')",
        ),
    ],
    ids=["argv", "from argv", "a parser", "a context", "a library's global", "from the script", "the script", "a URL"],
)
def test_what_its_own_statements_read_of_the_process(outcome, statements, setting):
    write({"helper.py": f"{statements}\ndef f(x): return x * K"})
    for number in (2, 3):
        found = outcome(WORK, setting.format(number))
        assert (found["elements"], found["warnings"]) == (str([number, 2 * number, 3 * number]), [])
    if "fsspec" not in statements:  # A file in memory has a new time in each process.
        assert outcome(WORK, setting.format(3))["ticks"] == 0


def test_its_name_is_checked_even_if_it_adds_to_the_search_path(outcome):
    write({f"v{n}/helper.py": "import sys\nsys.path.append('x')\n" + SCALES.replace("2", str(n)) for n in (2, 3)})
    for n in (2, 3):
        assert_computes_then_replays(lambda n=n: outcome(WORK, f"sys.path.append('v{n}')"), [n, 2 * n, 3 * n])


def test_a_package_that_loads_its_members_on_first_use(outcome):
    lazily = "import importlib\ndef __getattr__(name): return getattr(importlib.import_module('helper.inner'), name)"
    for n in (2, 3):
        write({"helper/__init__.py": lazily, "helper/inner.py": SCALES.replace("2", str(n))})
        assert_computes_then_replays(outcome, [n, 2 * n, 3 * n])


def test_two_datasets_whose_modules_share_a_third(outcome):
    write({"base.py": "K = int(open('k').read())", "helper.py": "from base import K\ndef f(x): return x * K"})
    write({"first.py": "import base\ndef g(x): return x + base.K"})
    program = f"def other(x):\n import first\n return first.g(x)\n{WORK}"
    program += "list(snapshot.SnapshotDataset([7], 'cache', preprocess=other))"
    for n in (2, 3):
        write({"k": str(n)})
        assert_computes_then_replays(lambda: outcome(program), [n, 2 * n, 3 * n])


def test_the_script_begins_to_assign_to_it(outcome):
    write({"helper.py": SCALES.replace("2", "int('2')")})
    outcome()
    assert outcome(before="import helper as h; h.K = 3")["elements"] == "[3, 6, 9]"
    assert outcome()["elements"] == "[2, 4, 6]"


def test_a_variable_a_package_and_a_setting_that_it_uses(outcome, tmp_path):
    helper = """
        import decimal, os, fake
        K = int(os.environ["K"])
        def f(x): return len(str(decimal.Decimal(1) / 3)) * K * fake.N
    """
    (tmp_path / "site").mkdir()
    write({"helper.py": textwrap.dedent(helper), "site/fake.py": "N = 1", "site/fake-1.dist-info/RECORD": "fake.py,,"})

    def first(precision=1, k="1"):
        before = f"sys.path.append('site'); import decimal; decimal.getcontext().prec = {precision}"
        found = outcome(WORK, before, K=k)
        return found["elements"][1:].partition(",")[0], found["ticks"]

    assert [first(), first(), first(k="2"), first(precision=2)] == [("3", 3), ("3", 0), ("6", 3), ("4", 3)]
    (tmp_path / "site/fake-1.dist-info").rename(tmp_path / "site/fake-2.dist-info")
    write({"site/fake.py": "N = 5"})
    assert first() == ("15", 3)


def test_elements_of_its_classes_replay_as_those(outcome):
    write({"helper.py": "from shapes import Box\nf = Box"})
    write({"shapes.py": "import dataclasses\n@dataclasses.dataclass\nclass Box:\n n: int"})
    assert_computes_then_replays(outcome, "[Box(n=1), Box(n=2), Box(n=3)]")


def test_state_that_it_carries_is_reported_and_stops_reuse_by_item(outcome):
    write({"helper.py": "SEEN = []\ndef f(x):\n SEEN.append(x)\n return len(SEEN)"})
    (warning,) = outcome()["warnings"]
    assert "keeps changing global `SEEN` in helper.py" in warning
    assert outcome()["ticks"] == 0
    fewer = f"{WORK}print(list(snapshot.SnapshotDataset([2, 3], 'cache', preprocess=work))); sys.exit()"
    assert outcome(fewer) == [1, 2]


def test_a_plugin_that_registers_itself_is_no_state(outcome):
    write({"registry.py": "STEPS = {}", "helper.py": "import registry\nregistry.STEPS['f'] = lambda x: x * 2"})
    program = "from registry import STEPS\ndef work(x):\n tick()\n import helper\n return STEPS['f'](x)\n"
    program += "found = list(snapshot.SnapshotDataset(range(int(sys.argv[1])), 'cache', preprocess=work))\n"
    program += "print([found, os.path.getsize('ticks.log')]); sys.exit()"
    strict = "warnings.simplefilter('error', snapshot.errors.SnapshotWarning)"
    assert [outcome(program, strict, count) for count in (2, 2)] == [[[0, 2], 2], [[0, 2], 0]]
    write({"helper.py": "import registry\nregistry.STEPS['f'] = lambda x: x * 3"})
    assert outcome(program, strict, 2) == [[0, 3], 2]


def test_a_second_dataset_that_finds_it_loaded_replays_too(outcome):
    write({"helper.py": "import re\nWORD = re.compile('a')\n" + SCALES + "\ndef g(x): return -x * K"})
    program = f"""{WORK}
def other(x):
    import helper
    return helper.g(x)
list(snapshot.SnapshotDataset([7], "cache", preprocess=other))
"""
    assert_computes_then_replays(lambda: outcome(program), [2, 4, 6])


def test_an_edit_of_the_sources_module_keeps_the_items(outcome):
    program = """
        def rows():
            import helper
            yield from helper.ROWS
        def work(x):
            tick()
            time.sleep(0.02)
            return x
        found = list(snapshot.SnapshotDataset(rows, "cache", preprocess=work))
        print([found, os.path.getsize("ticks.log")]); sys.exit()
    """
    for rows, ticks in (([1, 2], 2), ([1, 2, 3], 1)):
        write({"helper.py": f"ROWS = {rows}"})
        assert outcome(program, "import time") == [rows, ticks]


LAZY_LOADER = """
import importlib.util
spec = importlib.util.find_spec("helper")
spec.loader = importlib.util.LazyLoader(spec.loader)
helper = sys.modules["helper"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(helper)
"""


@pytest.mark.parametrize(
    ("before", "call"),
    [
        (LAZY_LOADER, "helper.f"),
        pytest.param("lazy import helper", "helper.f", marks=NEEDS_3_15),
        pytest.param("lazy from helper import f", "f", marks=NEEDS_3_15),
    ],
    ids=["LazyLoader", "lazy import", "lazy from"],
)
def test_a_lazy_module_is_loaded_only_by_the_program(outcome, before, call):
    write({"helper.py": "raise SystemExit(1)"})
    assert outcome(f"def work(x):\n return {call}(x) if x < 0 else x", before)["elements"] == "[1, 2, 3]"
    for number in (2, 3):
        write({"helper.py": SCALES.replace("2", str(number))})
        program = f"def work(x):\n tick()\n return {call}(x)"
        assert_computes_then_replays(lambda p=program: outcome(p, before), [number * x for x in (1, 2, 3)])
