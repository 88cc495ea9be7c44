"""Observing the code that runs lives beside other tools, and errs toward computing again where it cannot run."""

import cProfile
import json
import sys
import threading
import time
from inspect import getdoc as describe

import pytest

from snapshot import SnapshotDataset, _extension
from snapshot.errors import SnapshotWarning
from tests.support import install, run

HAS_MONITORING = hasattr(sys, "monitoring")
pytestmark = pytest.mark.skipif(not HAS_MONITORING and _extension.libc is None, reason="no code can be observed")
SCALE = 1


def scaled(self, value):
    return SCALE


def rows():
    yield json.dumps(object())


@pytest.fixture
def dataset(root, monkeypatch):
    monkeypatch.setattr(json.JSONEncoder, "default", scaled)
    return SnapshotDataset(rows, root)


def assert_sees_the_patch(dataset, monkeypatch):
    for scale in (2, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert list(dataset) == [str(scale)] and dataset.complete


def test_each_pass_of_a_process_sees_it_again(dataset, monkeypatch):
    assert_sees_the_patch(dataset, monkeypatch)


def test_the_consumer_runs_it_first(dataset, root, monkeypatch):
    late = SnapshotDataset([0, 1], root, preprocess=lambda item: item and next(rows()))
    for scale in (2, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert [(element, next(rows())) for element in late] == [(0, str(scale)), (str(scale), str(scale))]


def test_a_pass_that_starts_while_another_has_seen_it(dataset, root, monkeypatch):
    other = iter(SnapshotDataset([1, 2], root, preprocess=lambda _: next(rows())))
    next(other)
    thread = threading.Thread(target=dataset.materialize)
    thread.start()
    thread.join()
    list(other)
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert dataset.explain().reasons == (
        "the function `scaled` in global `JSONEncoder.default` of the module `json.encoder` changed",
    )


def test_the_reason_says_whose_docstring_a_library_has_read(root):
    def tool():
        """Old."""

    def descriptions():
        yield describe(tool)

    assert list(SnapshotDataset(descriptions, root)) == ["Old."]
    tool.__doc__ = "New."
    assert SnapshotDataset(descriptions, root).explain().reasons == (f"a docstring of `{tool.__qualname__}` changed",)


def test_beside_a_profiler(dataset, monkeypatch):
    with cProfile.Profile() as profile:
        assert_sees_the_patch(dataset, monkeypatch)
    assert [entry.callcount for entry in profile.getstats() if entry.code is scaled.__code__] == [2]


def test_beside_a_tracer(dataset, monkeypatch):
    def tracer(frame, event, argument):
        if frame.f_code is scaled.__code__:
            events.append(event)
            return tracer

    events, earlier = [], sys.gettrace()
    sys.settrace(tracer)
    try:
        assert_sees_the_patch(dataset, monkeypatch)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    assert events == ["call", "line", "return"] * 2


def test_the_date_leaves_no_tracer_behind(root):
    earlier = sys.gettrace()
    with pytest.warns(SnapshotWarning, match="asks for the date"):
        assert [sys.gettrace() for _ in SnapshotDataset([0, 1], root, preprocess=lambda i: i and time.time())] == [
            earlier
        ] * 2


@pytest.mark.skipif(not HAS_MONITORING, reason="sys.monitoring is new in 3.12")
def test_what_another_tool_has_turned_off_stays_off(dataset, monkeypatch):
    monitoring, started = sys.monitoring, []
    monitoring.use_tool_id(4, "another")
    try:
        monitoring.register_callback(
            4, monitoring.events.PY_START, lambda code, _: started.append(code) or monitoring.DISABLE
        )
        monitoring.set_events(4, monitoring.events.PY_START)
        assert_sees_the_patch(dataset, monkeypatch)
    finally:
        monitoring.set_events(4, 0)
        monitoring.free_tool_id(4)
    assert started.count(scaled.__code__) == 1 and monitoring.get_tool(3) is None


PROGRAM = """
    import json, sys
    sys.path.append("site")
    import outer, snapshot
    {before}
    dataset = snapshot.SnapshotDataset([1], "cache", preprocess=lambda x: outer.f(x))
    complete, loaded = dataset.complete, "inner" in sys.modules
    print(json.dumps([complete, loaded, list(dataset)]))
"""
TAKE_THE_TOOLS = "for tool in (3, 4) if hasattr(sys, 'monitoring') else (): sys.monitoring.use_tool_id(tool, 'other')"


@pytest.mark.parametrize("can_observe", [True, False])
def test_checking_a_package_imports_nothing(tmp_path, can_observe):
    program = PROGRAM.format(before="" if can_observe else TAKE_THE_TOOLS)
    variables = {} if can_observe else {"SNAPSHOT_NO_EXTENSION": "1"}
    install("outer", "def f(x):\n import inner\n return inner.f(x)", requires=["inner", "declared"])
    install("declared", "")
    for factor in (2, 3):
        install("inner", f"def f(x): return x * {factor}")
        assert [run(tmp_path, program, **variables) for _ in range(2)] == [
            [False, False, [factor]],
            [True, False, [factor]],
        ]
    install("declared", "", version="2.0")
    assert run(tmp_path, program, **variables)[0] == can_observe


def test_a_package_is_upgraded_under_a_running_process(root, monkeypatch):
    install("upgraded", "def f(x): return x * 2")
    monkeypatch.syspath_prepend("site")
    monkeypatch.setitem(sys.modules, "upgraded", __import__("upgraded"))
    install("upgraded", "def f(x): return x * 30")
    dataset = SnapshotDataset([1], root, preprocess=sys.modules["upgraded"].f)
    with pytest.warns(SnapshotWarning, match="package upgraded.*restart the process"):
        assert list(dataset) == [2]
    assert not dataset.complete


def test_a_setting_that_the_consumer_changes(root, monkeypatch):
    dataset = SnapshotDataset(range(2), root, preprocess=lambda i: json.dumps([i, i], sort_keys=True))
    monkeypatch.setattr(json.JSONEncoder, "item_separator", ",")
    with pytest.warns(SnapshotWarning, match="item_separator changed in the middle"):
        for _ in dataset:
            json.JSONEncoder.item_separator = " , "
    json.JSONEncoder.item_separator = ","
    assert list(dataset) == ["[0,0]", "[1,1]"]


def test_a_function_that_has_moved_is_a_blind_spot(root, monkeypatch):
    import linecache

    monkeypatch.setattr(linecache, "getlines", list)
    with pytest.warns(SnapshotWarning, match="linecache, whose `getlines` cannot be observed"):
        list(SnapshotDataset(rows_of_numbers, root))


def rows_of_numbers():
    yield 1
