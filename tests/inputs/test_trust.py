"""Results with a blind spot are stored, and a later process uses them only once `trust=` names its kind."""

import textwrap

import pytest

from tests.support import result, run, start, write

HEAD = """
import datetime, json, multiprocessing, os, random, subprocess, sys, time, warnings
import snapshot
events = []
warnings.showwarning = lambda message, *_: events.append(str(message))
def work(x):
    events.append("computed")
    return x, random.random()
def make(**options):
    options = {"trust": sys.argv[1:], "preprocess": work, "ignore": ["events"], **options}
    return snapshot.SnapshotDataset([1, 2, 3], "cache", name="d", **options)
"""
LINE = HEAD.splitlines().index("    return x, random.random()") + 1


@pytest.fixture
def outcome(tmp_path):
    def outcome(expression="list(make())", *trust, before=""):
        main = f"if __name__ == '__main__':\n    print(json.dumps([{expression}, events]))"
        return run(tmp_path, f"{HEAD}{textwrap.dedent(before)}\n{main}", *trust)

    return outcome


def test_a_later_process_says_why_and_computes_again_until_it_is_trusted(outcome):
    first, (computed, said, *rest) = outcome()
    assert (computed, rest) == ("computed", ["computed"] * 2)
    assert f"main.py:{LINE}" in said and said.endswith('trust=["random"].')
    second, (said, *rest) = outcome()
    assert second != first and rest == ["computed"] * 3
    assert "is computed again" in said and f"main.py:{LINE}" in said and said.endswith('trust=["random"].')
    assert outcome("list(make())", "random") == [second, []]
    assert outcome("list(make())", "time")[1][0].endswith('trust=["random", "time"].')


def test_explain_gives_the_reason(outcome):
    outcome()
    (complete, (reason,)), events = outcome("(make().complete, make().explain().reasons)")
    assert not complete and not events and f"main.py:{LINE}" in reason and 'trust=["random"]' in reason


def test_one_process_keeps_what_it_built(outcome):
    passes, events = outcome(
        "[list(make()), list(make()), make()[:]]".replace("make()[:]", "[make()[i] for i in range(3)]")
    )
    assert passes[0] == passes[1] == passes[2] and events.count("computed") == 3 and len(events) == 4


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("builder", ["list(d)", "apart(d)"])
def test_and_so_do_its_workers(outcome, method, builder):
    before = f"""
        def apart(dataset):
            with multiprocessing.get_context({method!r}).Pool(1) as pool: return pool.apply(list, [dataset])
    """
    (first, *others), _ = outcome(f"(d := make()) is None or [{builder}, apart(d), list(d)]", before=before)
    assert others == [first, first]


def test_unfinished_work_waits_for_trust(outcome):
    slow = "real = work\ndef work(x): time.sleep(0.05); return real(x)"
    stopped = "[pair[0] for pair in zip(make(), 'ab')]"
    outcome(stopped, before=slow)
    second, (said, *rest) = outcome(stopped, before=slow)
    assert "is computed again" in said and rest.count("computed") >= 2
    elements, events = outcome("list(make())", "random", before=slow)
    assert elements[:2] == second and events.count("computed") <= 1


def test_processes_that_build_together_share(tmp_path):
    program = f"""{HEAD}
real = work
def work(x):
    open(f"began{{x}}", "a").write("."); time.sleep(0.3)
    return real(x)
while len(sys.argv) > 1 and not os.path.exists("began1"): time.sleep(0.01)
del sys.argv[1:]
print(json.dumps(list(make())))
"""
    write({"main.py": program})
    late, early = start(tmp_path, program, "waits"), start(tmp_path, program)
    assert result(early) == result(late)
    assert [path.read_text() for path in tmp_path.glob("began*")] == ["."] * 3


DOWNSTREAM = "list(snapshot.SnapshotDataset(make(), 'cache', name='second', preprocess=second))"
SECOND = "def second(pair):\n    print(file=open('log', 'a'))\n    return pair"


def test_a_downstream_follows_the_trust_of_its_upstream(outcome, tmp_path):
    outcome(DOWNSTREAM, before=SECOND)
    second, _ = outcome(DOWNSTREAM, before=SECOND)
    assert outcome(DOWNSTREAM, "random", before=SECOND) == [second, []]
    assert len((tmp_path / "log").read_text()) == 6
    assert outcome(DOWNSTREAM, before=SECOND)[0] != second


@pytest.mark.parametrize("options", ["fingerprint='v1'", "mode='read'"])
def test_what_cannot_compute_again_replays_with_a_warning(outcome, options):
    first, _ = outcome(f"list(make({options if 'v1' in options else ''}))")
    second, (said,) = outcome(f"list(make({options}))")
    assert second == first and "may be stale" in said


def test_state_is_replayed(outcome):
    before = "SEEN = []\ndef work(x):\n    SEEN.append(x)\n    return len(SEEN)"
    assert outcome(before=before)[0] == [1, 2, 3]
    _, (said,) = outcome(before=before)
    assert "may be stale" in said and said.endswith('trust=["state"].')
