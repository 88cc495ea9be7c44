"""The timer's decisions, against a clock that is only a number."""

from itertools import pairwise

import pytest

from snapshot.writers.sharing.pacing import Pace, Sight, decide, tick_interval

BUSY = Sight(0.0, False, has_company=False, has_news=True, is_recording=False, sealed_rows=0, recorded_rows=0)


def ticks(seconds, pace=None, **sight):
    """Each tick's time and decision."""
    pace, now, sight = pace or Pace(has_items=True, may_share=True), 0.0, BUSY._replace(**sight)
    while (now := now + tick_interval(pace, sight.has_company)) <= seconds:
        decision = decide(pace, sight._replace(seconds=now))
        pace = decision.pace
        yield now, decision


def record_times(*arguments, **sight):
    return [now for now, decision in ticks(*arguments, **sight) if decision.records]


def test_a_kill_costs_a_second_at_first_and_later_a_small_share():
    times = record_times(36_000)
    assert times[:3] == [1, 2, 3]
    assert all(b - a <= max(1, 0.015 * b) + 0.25 for a, b in pairwise(times))
    assert len(times) < 600


def test_in_company_records_stay_frequent():
    assert max(b - a for a, b in pairwise(record_times(600, has_company=True))) < 1.1


def test_no_record_starts_while_one_is_being_written():
    assert record_times(5, is_recording=True) == []


def test_many_rows_are_recorded_early_and_once():
    assert record_times(0.9, sealed_rows=3_000_000) == [0.25]


@pytest.mark.parametrize("has_items", [False, True])
def test_a_build_that_its_consumer_holds_lets_go(has_items):
    decisions = list(ticks(3, Pace(has_items, may_share=True), is_with_consumer=True, has_news=False))
    assert 0.8 < next(now for now, decision in decisions if decision.releases_claims) < 1.2
    assert decisions[-1][1].pace.is_aloof


def test_ranks_in_lockstep_hand_over_results_at_once_but_not_for_ever():
    decisions = [decision for _, decision in ticks(60, is_with_consumer=True, has_company=True)]
    assert all(decision.records and not decision.pace.is_aloof for decision in decisions[:500])
    assert decisions[-1].pace.is_aloof
    assert sum(decision.records for decision in decisions) < 550


def test_a_rewrite_never_shares():
    assert all(decision.pace.is_aloof for _, decision in ticks(2, Pace(True, may_share=False), has_company=True))
