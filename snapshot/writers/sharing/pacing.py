"""When a build writes a record, and when it stops sharing with others. It is a pure function of a clock and a state.

A record is what a kill falls back on, and also how other processes get this one's results.
"""

from typing import NamedTuple

_TICK_SECONDS = 0.05
_QUIET_TICK_SECONDS = 0.25  # Each tick takes the interpreter's lock from a pipeline that is busy and alone.
_RECORD_SECONDS = 1.0  # What a kill may cost at first.
_RECORD_SHARE = 0.015  # And later this share of the time so far, so that a long build writes few files.
_RECORD_ROWS = 2_000_000  # Until it is recorded, each row costs 16 bytes of running sums.
_IDLE_TICKS, _OF_TICKS = 17, 20  # A consumer that holds a build for most of a second must not hold up others.
_EARLY_RECORDS = 500  # Each is a file, so ranks in lockstep cannot hand over their results one by one for ever.


class Sight(NamedTuple):
    """What the timer sees at a tick."""

    seconds: float  # Since the build began.
    is_with_consumer: bool  # Whether it waits to be asked for the next element.
    has_company: bool
    has_news: bool  # Finished work that is not yet recorded.
    is_recording: bool  # The last record is still being written.
    sealed_rows: int
    recorded_rows: int


class Pace(NamedTuple):
    """What it remembers from one tick to the next."""

    has_items: bool  # Whether there is a `preprocess`, whose results can be shared one by one.
    may_share: bool
    is_aloof: bool = False  # The build neither claims items nor waits for others.
    with_consumer: tuple[bool, ...] = ()  # At the latest ticks.
    recorded_at: float = 0.0
    rows_at_record: int = 0
    idle_spells: int = 0
    early_records: int = 0


class Decision(NamedTuple):
    records: bool
    releases_claims: bool
    pace: Pace


def record_interval(seconds: float) -> float:
    """The longest wait between two records, so many `seconds` into a build."""
    return max(_RECORD_SECONDS, _RECORD_SHARE * seconds)


def tick_interval(pace: Pace, has_company: bool) -> float:
    return _TICK_SECONDS if has_company or any(pace.with_consumer) else _QUIET_TICK_SECONDS


def decide(before: Pace, sight: Sight) -> Decision:
    pace = before._replace(with_consumer=(*before.with_consumer, sight.is_with_consumer)[-_OF_TICKS:])
    is_sharing = sight.has_company and not pace.is_aloof
    interval = _RECORD_SECONDS if is_sharing else record_interval(sight.seconds)
    unrecorded_rows = sight.sealed_rows - max(sight.recorded_rows, pace.rows_at_record)
    is_due = sight.seconds - pace.recorded_at >= interval or unrecorded_rows > _RECORD_ROWS
    is_idle = sum(pace.with_consumer) >= _IDLE_TICKS and not pace.is_aloof
    # Ranks in lockstep wait for this one's results while its consumer waits for them.
    is_awaited = is_sharing and sight.is_with_consumer and pace.has_items and sight.has_news
    records = (is_due or is_idle or is_awaited) and not sight.is_recording
    if records:
        pace = pace._replace(
            recorded_at=sight.seconds if sight.has_news else pace.recorded_at,
            rows_at_record=sight.sealed_rows,
            early_records=pace.early_records + (not is_due and sight.has_company and sight.has_news),
        )
    if records and is_idle:
        pace = pace._replace(with_consumer=(), idle_spells=pace.idle_spells + 1)
    pace = pace._replace(is_aloof=_stands_apart(pace, sight.has_company))
    return Decision(records, (records and is_idle) or (pace.is_aloof and not before.is_aloof), pace)


def _stands_apart(pace: Pace, has_company: bool) -> bool:
    if not pace.may_share or pace.early_records > _EARLY_RECORDS:
        return True
    if not pace.has_items:  # Its one claim covers everything, and it has let go of that.
        return pace.idle_spells > 0
    return pace.idle_spells > 1 and not has_company  # Sharing takes frequent records, which are wasted on nobody.
