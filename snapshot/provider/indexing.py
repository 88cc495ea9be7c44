"""Which view `len` and indexes serve: the one that `materialize` fixed, or else the current one."""

import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from snapshot._containers import WeakGroup
from snapshot._process import held
from snapshot.errors import SnapshotError, warn
from snapshot.inputs import activity
from snapshot.provider.explanation import Explanation
from snapshot.provider.tripwire import Tripwire
from snapshot.provider.worker_notice import WorkerNotice
from snapshot.views.base import Homes, View

# Checking the key takes far longer than reading one element. A check of a fixed view can only warn, so it gets less.
_FREE_SECONDS, _FREE_SECONDS_IF_FIXED, _CHECK_SHARE = 0.25, 0.05, 0.02
_MOST_FALSE_TRIPS = 8  # In a row. The tripwire is then left out until the next check is due.
_NOTE_SECONDS = 60.0  # With nothing to check, so often the view's use is noted.


class Indexed(Protocol):
    """What `Indexing` needs of its provider."""

    mode: str
    can_change: bool
    is_lazy: bool
    indexing: "Indexing"

    @property
    def parents(self) -> Sequence["Indexed"]: ...
    def current(self, known: View | None = None) -> View | None: ...
    def for_indexes(self, known: View | None) -> View | None: ...
    def reopened(self, homes: Homes) -> View: ...
    def explain(self) -> Explanation: ...
    def describe(self, view: View | None = None) -> str: ...


class _Allowance:
    """Time to spend on checking that a view is still valid: a little at once, then a small share of all time."""

    def __init__(self, seconds: float) -> None:
        self._most, self._left, self._updated = seconds, seconds, monotonic()
        self.due = 0.0  # When there is time again.

    def charge(self, started: float) -> None:
        most = 0.0 if _is_loader_worker() else self._most  # Each epoch would grant every worker a new start.
        left = min(self._left + _CHECK_SHARE * (started - self._updated), most)
        self._updated = monotonic()
        self._left = left - (self._updated - started)
        self.due = 0.0 if self._left > 0 else self._updated - self._left / _CHECK_SHARE


class Indexing:
    def __init__(self, provider: Indexed) -> None:
        self._begin(provider, WorkerNotice(), None)

    def _begin(self, provider: Indexed, notice: WorkerNotice, view: View | None) -> None:
        self._provider, self._notice = provider, notice
        self._noticed: Hashable = None  # Whether the view that workers may have is fixed, and its token.
        self._above: WeakGroup[Indexing] = WeakGroup()  # Of the views made from this one.
        self._serve(view)

    def fix(self, view: View | None) -> None:
        """None goes back to following the current view."""
        was_fixed = self.fixed is not None
        self._serve(view)
        if was_fixed or view is not None:
            self._tell_workers(view)
        self._wake_views_above()

    def follow(self, below: "Indexing") -> None:
        """It will hear when that one moves on."""
        below._above.add(self)

    def end_pass(self) -> None:
        """A sampler that never asks for the length gives no other occasion to tell the workers."""
        self.fix(None)
        if self._notice.may_have_readers and not activity.downstream():
            with suppress(SnapshotError, OSError):
                self._tell_workers(self._provider.current())

    def _serve(self, view: View | None) -> None:
        self.fixed = self._served = view
        self._followed: View | None = None
        self._is_checked, self._has_warned = True, False
        self._tripwire: Tripwire | None = None
        self._is_tripped, self._false_trips = False, 0
        self._checked_for: list[Any] = []  # The recorders of the pipelines that were reading it then.
        # Apart, so that the `len` with which an epoch starts is checked however busy indexing has been.
        self._for_length = _Allowance(_FREE_SECONDS)
        self._for_items = _Allowance(_FREE_SECONDS if view is None else _FREE_SECONDS_IF_FIXED)

    def _wake_views_above(self) -> None:
        for above in self._above.members():
            if above.fixed is None:
                above._make_checks_due()
                above._tell_workers(None)
                above._wake_views_above()

    def _tell_workers(self, view: View | None) -> None:
        """Of an unfinished view at every check: they may have finished it, and an input may have changed since."""
        is_fixed, is_unfinished = self.fixed is not None, view is not None and view.is_unfinished
        noticed = is_fixed, None if view is None else view.token
        if is_unfinished or view is None or noticed != self._noticed:
            self._noticed = noticed
            is_stored = not is_unfinished and self._provider.mode != "passthrough"
            self._notice.give(is_fixed, view if is_stored else None)

    def _catch_up(self) -> None:
        """In a worker, for a dataset under the one that it indexes."""
        if self._notice.take() or not self._notice.last.is_fixed:
            self._follow_news(is_indexed=False)

    def _follow_news(self, is_indexed: bool) -> None:
        """In a worker: serves what its parent process does."""
        provider, news = self._provider, self._notice.last
        self._serve(None)  # Whatever fails below, the old view is not served again.
        if news.is_fixed and news.homes is not None:
            self._serve(provider.reopened(news.homes))
            return
        for parent in dict.fromkeys(provider.parents):
            parent.indexing._catch_up()
        if news.is_fixed:
            self._serve(self._checked(self._for_items))
        elif is_indexed and news.homes is not None:
            own = self._checked(self._for_items)
            if own is None or not (own.is_unfinished or own.homes == news.homes):
                self._serve(provider.reopened(news.homes))

    def __getstate__(self) -> tuple[Any, ...]:
        import multiprocessing.context

        if multiprocessing.context.get_spawning_popen() is None:
            return self._provider, self.fixed, True, None
        if self._provider.mode == "passthrough" or self._provider.is_lazy:  # A worker follows those by itself.
            return self._provider, self.fixed, True, self._notice
        # A data loader's workers must index the view that their parent has.
        return self._provider, self._served, False, self._notice

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        provider, view, is_checked, notice = state
        self._begin(provider, notice or WorkerNotice(is_fixed=view is not None), view)
        self._is_checked = is_checked or view is None

    def is_outdated(self) -> bool:
        """Whether a pass would give other elements than the fixed ones, if any are."""
        if self.fixed is None or self.fixed.is_unfinished or self._provider.mode == "write":
            return True
        return not self._is_current(self.fixed)

    def for_length(self) -> View | None:
        if (tripwire := self._tripwire) is not None and tripwire.is_tripped():
            self._make_checks_due()
        return self._checked(self._for_length)

    def for_items(self) -> View | None:
        if _is_loader_worker() and self._notice.take():
            self._follow_news(is_indexed=True)
        view, tripwire = self._served, self._tripwire  # Another thread may reset the attributes at any time.
        if tripwire is not None and tripwire.is_tripped():
            self._make_checks_due()
        elif view is not None and not held.recorders and monotonic() < self._for_items.due:
            return view
        if (view := self._checked(self._for_items)) is not None:
            view.note_use()
        return view

    def _make_checks_due(self) -> None:
        self._tripwire, self._is_tripped = None, True
        self._for_items.due = self._for_length.due = 0.0

    def _follow(self, known: View | None, allowance: _Allowance, started: float) -> View | None:
        """Finds the current view. If the next check has to wait, a tripwire stands in for it."""
        was_tripped, self._is_tripped = self._is_tripped, False
        view = self._followed = self._provider.for_indexes(known)
        if self.fixed is None and view is not None:
            self._tell_workers(view)
        self._false_trips = self._false_trips + 1 if was_tripped and view is known else 0
        allowance.charge(started)
        has_to_wait = self._for_items.due or self._for_length.due
        is_wanted = has_to_wait and self.fixed is None and self._false_trips <= _MOST_FALSE_TRIPS
        self._tripwire = Tripwire(view) if is_wanted and view is not None and not view.is_unfinished else None
        return view

    def _checked(self, allowance: _Allowance) -> View | None:
        """A pipeline gets the current view even if another is fixed, since its own key and inputs will say so."""
        started, readers = monotonic(), activity.downstream()
        follows = self.fixed is None or (bool(readers) and self._is_checked)
        view = self._followed if follows else self.fixed
        if view is None or started >= allowance.due or (follows and readers != self._checked_for):
            if view is not None and not (self._is_checked and self._provider.can_change):
                allowance.due = started + _NOTE_SECONDS
            elif follows:
                view = self._follow(view or self.fixed, allowance, started)
            else:
                if view is not None and not _is_loader_worker():
                    self._warn_if_outdated(view)
                allowance.charge(started)
            self._checked_for = readers
        if (served := self.fixed or self._followed) is not self._served:
            self._served, self._for_items.due = served, 0.0
        if view is not None:
            view.report()
        return view

    def _is_current(self, view: View) -> bool:
        if view.is_unfinished:  # It checks each element as it is read.
            return True
        with suppress(SnapshotError, OSError):
            now = self._provider.current(view)
            return now is view or (now is not None and (now.count, now.digest) == (view.count, view.digest))
        return False

    def _warn_if_outdated(self, view: View) -> None:
        if self._has_warned or self._is_current(view):
            return
        self._has_warned = True
        warn(
            f"{self._provider.describe()} is outdated: {self.reason()}. `len` and indexes go on serving the "
            f"{view.count:,} elements that materialize() fixed. Call it again to get the present ones."
        )

    def reason(self) -> str:
        """Why there is no current view, or why the fixed one is not it."""
        try:
            explanation = self._provider.explain()
        except (SnapshotError, OSError) as error:
            return f"it cannot be checked ({error})"
        return "a newer version has other elements" if explanation.complete else explanation.summary


def _is_loader_worker() -> bool:
    """Its parent does the checking."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None
