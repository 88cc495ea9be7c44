"""The thread that acts for a build while the pipeline or its consumer has control."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from snapshot import _threads
from snapshot.writers.reuse.journal import Journal
from snapshot.writers.shards.health import Health
from snapshot.writers.shards.writer import ShardWriter
from snapshot.writers.sharing import pacing
from snapshot.writers.sharing.claims import Claims


class Timer:
    """It does what `pacing` decides."""

    def __init__(self, journal: Journal, writer: ShardWriter, claims: Claims, health: Health) -> None:
        self._journal, self._writer, self._claims, self._health = journal, writer, claims, health
        self._started = time.monotonic()
        # Last things to do. A finalizer may put one here whatever it has interrupted, which no lock would allow.
        self._ends: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def record_interval(self) -> float:
        return pacing.record_interval(time.monotonic() - self._started)

    def start(self, pace: pacing.Pace, is_with_consumer: Callable[[], bool], chores: Callable[[], None]) -> None:
        """`chores` are done at every tick."""
        self._thread = _threads.start("timer", lambda: self._tick(pace, is_with_consumer, chores), daemon=True)

    def stop(self) -> None:
        self._ends.put(lambda: None)
        if self._thread is not None and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def end_with(self, work: Callable[[], None]) -> None:
        """Has the thread do that, and stop. It neither waits nor takes a lock."""
        self._ends.put(work)

    def _sleep(self, seconds: float) -> bool:
        """False once it has ended."""
        try:
            last_work = self._ends.get(timeout=seconds)
        except queue.Empty:
            return True
        last_work()
        return False

    def _tick(self, pace: pacing.Pace, is_with_consumer: Callable[[], bool], chores: Callable[[], None]) -> None:
        journal, writer, claims = self._journal, self._writer, self._claims
        recording: Future[None] | None = None
        while self._sleep(pacing.tick_interval(pace, claims.has_company)):
            with suppress(OSError):
                chores()
            if self._health.has_failed:
                claims.release_all()
                continue
            sight = pacing.Sight(
                seconds=time.monotonic() - self._started,
                is_with_consumer=is_with_consumer(),
                has_company=claims.has_company,
                has_news=journal.has_news,
                is_recording=recording is not None and not recording.done(),
                sealed_rows=writer.sealed,
                recorded_rows=writer.taken,
            )
            records, releases_claims, pace = pacing.decide(pace, sight)
            if records:
                recording = journal.flush()
            claims.is_aloof = pace.is_aloof
            if releases_claims:
                writer.later(claims.release_all)
