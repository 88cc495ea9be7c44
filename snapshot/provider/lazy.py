"""The provider of a dataset with `lazy=True`. Until its snapshot is finished, its view computes on demand."""

import math
import os
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from time import monotonic
from typing import Any

from snapshot._containers import weak_keys
from snapshot._process import held, warn_once
from snapshot.errors import SnapshotError, StateError, StorageError, warn
from snapshot.inputs import activity
from snapshot.inputs.checking.vouching import parent_process
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint
from snapshot.provider.explanation import Explanation
from snapshot.provider.lookup import Lookup
from snapshot.provider.pipeline import PipelineProvider
from snapshot.views.base import View
from snapshot.views.on_demand import OnDemandView
from snapshot.views.stored import StoredView
from snapshot.writers.building.build import record_pending_results
from snapshot.writers.building.on_demand import OnDemandBuild
from snapshot.writers.pipeline.feeding.source import iterable_of
from snapshot.writers.pipeline.uncached import uncached

_MOST_STATE_CHANGES = 8  # After so many in one process, results are no longer stored: nobody would find them.
_BYTES_AT_A_WORKERS_END = 256 << 20  # A data loader ends a worker that takes five seconds to leave.
_RETRY_SECONDS = 1.0  # Between attempts to publish.
_TIME_SHARE = 0.02  # For those, and for checks of what was published.


@dataclass
class _Filler:
    """What one process has of a lazy dataset."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    build: OnDemandBuild | None = None
    state_changes: int = 0
    publish_at: float = 0.0  # No earlier.
    check_whole_at: float = 0.0  # Whether the published version is still the one.

    def end_soon(self) -> None:
        if self.build is not None:
            self.build.end_soon()


class LazyProvider(PipelineProvider):
    is_lazy = True
    _whole: StoredView | None = None  # Once it is published. It serves the views that were handed out before.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_whole": None}

    @property
    def _filler(self) -> _Filler:
        if (filler := held.fillers.get(self)) is None:
            filler = held.fillers.setdefault(self, _Filler())
            weakref.finalize(self, filler.end_soon).atexit = False
            _finish_at_exit(os.getpid())
        return filler  # type: ignore[no-any-return]

    def _build(self, lookup: Lookup | None = None) -> OnDemandBuild:
        filler = self._filler
        if filler.build is None:
            lookup = lookup or self.look()
            self._warn_of_unmatched(lookup.fingerprint)
            # The build ends with this dataset, so it must not keep that alive.
            twin = PipelineProvider(self.recipe, self.root, self.name, self.settings)
            filler.build = OnDemandBuild(twin._request(lookup, streams=True, repairs=False), filler.lock)
            if filler.state_changes > _MOST_STATE_CHANGES:
                filler.build.stop_storing()
        return filler.build

    def put_away(self) -> None:
        if (filler := held.fillers.get(self)) is not None:
            with filler.lock:
                build, filler.build = filler.build, None
                if build is not None:
                    build.end()

    def fingerprint(self) -> Fingerprint:
        """A build that it no longer fits is ended, which is when the pipeline's own changes come to count as none."""
        if self not in held.fillers:
            return super().fingerprint()
        with (filler := self._filler).lock:
            if (build := filler.build) is None:
                return super().fingerprint()
            if filler.state_changes > _MOST_STATE_CHANGES:
                return build.fingerprint
            with activity.paused():
                now = self.recipe.recompute() or build.fingerprint
            if now.key != build.fingerprint.key:
                self.put_away()
            return now

    def current(self, known: View | None = None) -> StoredView | None:
        if (view := super().current(known)) is None and self in held.fillers and self.mode == "auto":
            with self._filler.lock:
                return self._publish_if_whole(is_urgent=True)
        return view

    def indexable(self) -> View:
        return self.for_indexes(None) or self.finished()

    def for_indexes(self, known: View | None) -> View | None:
        if self.mode == "read":
            return self.current(known)
        if self.mode == "passthrough":
            return self._on_demand("", len(iterable_of(self.recipe.source, has_preprocess=True)), known)  # type: ignore[arg-type]
        if activity.downstream():  # That pipeline's snapshot needs the inputs of every item.
            return self.current(known) or self.finished()
        with self._filler.lock:
            filler, lookup = self._filler, self.look()
            if lookup.view is not None or (filler.build is not None and filler.build.is_outdated()):
                self.put_away()
            self._whole = view = lookup.view
            if view is None:
                count = self._build(lookup).count
                view = self._publish_if_whole(is_urgent=True)
                if view is None:
                    return self._on_demand(keys.original(lookup.fingerprint.key), count, known)
            return known if known is not None and known.token == view.token else view

    def _on_demand(self, key: str, count: int, known: View | None) -> View:
        view = OnDemandView(self, key, count, at_once=self.recipe.concurrency * (self.recipe.batch or 1))
        return known if known is not None and known.token == view.token else view

    def elements_at(self, numbers: list[int], count: int) -> list[Any]:
        """`count` is the length that the caller knows."""
        if self.mode == "passthrough":
            source: Any = iterable_of(self.recipe.source, has_preprocess=True)
            return list(uncached(replace(self.recipe, source=[source[number] for number in numbers])))
        filler = self._filler
        with filler.lock:
            if filler.build is None and (self._whole is None or monotonic() >= filler.check_whole_at):
                self._look_for_whole()
            if self._whole is not None and self._whole.count == count:
                return self._whole.gather(numbers)
            while (elements := self._of_build(numbers, count)) is None:
                self.put_away()
            self._publish_if_whole(is_urgent=False)
            return elements

    def _look_for_whole(self) -> None:
        started, lookup = monotonic(), self.look()
        if lookup.view is None:
            self._build(lookup)
        if self._whole is None or lookup.view is None or lookup.view.token != self._whole.token:
            self._whole = lookup.view
        self._filler.check_whole_at = started + (monotonic() - started) / _TIME_SHARE

    def _of_build(self, numbers: list[int], count: int) -> list[Any] | None:
        if (build := self._build()).count != count:
            raise StateError(
                f"The source of {self.name!r} had {count:,} items as this epoch began, and now has {build.count:,}. "
                "Change it only between epochs."
            )
        try:
            return build.elements_at(numbers)
        finally:
            if build.state.has_moved and self._filler.state_changes <= _MOST_STATE_CHANGES:
                self._note_new_state(build)

    def _note_new_state(self, build: OnDemandBuild) -> None:
        """The next build starts from it."""
        filler, changes = self._filler, build.state.changes
        self.put_away()
        filler.state_changes += changes.later + build.state.has_changed
        if filler.state_changes > 1:
            self._warn_of_order(", ".join(sorted(changes.labels)[:5]))

    def _warn_of_order(self, labels: str) -> None:
        if "state" not in self.trust:
            warn_once(
                f"lazy state {self.store.url('')}",
                f"{self.name}: items change {labels or 'the values of `preprocess`'} more than once, so a result may "
                "depend on the order in which they are asked for. Few can be reused, and the snapshot is not finished "
                "by itself. Call materialize() first, which takes them in order. For a cache that decides no result, "
                "pass it in ignore=[...].",
            )

    def _publish_if_whole(self, is_urgent: bool, most_bytes: float = math.inf) -> StoredView | None:
        """An ordinary build does that. It finds every result, and puts them in order."""
        filler, started = self._filler, monotonic()
        if started < filler.publish_at or (filler.build is None and not is_urgent):
            return None
        build = self._build()
        build.look_for_results(is_urgent)
        if not build.has_all(is_urgent) or build.by_index.weight > most_bytes:
            return None
        filler.publish_at = started + _RETRY_SECONDS
        if (filler.state_changes > 1 or build.by_index.state_depends_on_order) and "state" not in self.trust:
            self._warn_of_order("")
            return None
        try:
            with build.turn_to_publish() as has_turn:
                if not has_turn:
                    return None
                self.put_away()
                lookup = self.look()
                self._whole = lookup.view or self.built(lookup)
        except (StorageError, OSError) as error:
            warn(f"{self.name}: every item has its result, but the snapshot cannot be finished. {error}")
        filler.publish_at = 0.0 if self.look().view else started + (monotonic() - started) / _TIME_SHARE
        return self._whole

    def _begin(self, retries: bool = False) -> Lookup:
        self.put_away()
        return super()._begin(retries)

    def finished(self) -> StoredView:
        if self.mode == "auto" and self.current() is None:
            warn(
                f"{self.name} has lazy=True, but this use needs every element, so the rest are computed now. Indexes, "
                'select, split without by, concat, mix, with_transform and shuffle="full" do not. To compute them on '
                "purpose, call materialize() first."
            )
        return super().finished()

    def explain(self) -> Explanation:
        self.put_away()
        if self in held.fillers:
            self.current()
        return super().explain()

    def finish_at_exit(self) -> None:
        with self._filler.lock:
            self.put_away()
            if self._whole is None and self.look().view is None:
                self._filler.publish_at = 0.0
                self._publish_if_whole(True, math.inf if parent_process() is None else _BYTES_AT_A_WORKERS_END)
            self.put_away()


@cache
def _finish_at_exit(process: int) -> None:
    """`atexit` is too late: by then thread pools are closed, and a data loader's worker never gets there."""
    with suppress(RuntimeError):  # The process is exiting already.
        threading._register_atexit(_finish_all)  # type: ignore[attr-defined]


def _finish_all() -> None:
    for provider in weak_keys(held.fillers):
        with suppress(SnapshotError, OSError):
            provider.finish_at_exit()


def _record_all() -> None:
    """Before a fork, so that a data loader's workers find what their parent has computed."""
    for provider in weak_keys(held.fillers):
        record_pending_results(provider.store)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_all)
