"""The provider of a view that is made from other datasets. It follows them when they change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from snapshot._words import counted
from snapshot.errors import SnapshotError, UsageError
from snapshot.formats.values.classes import Resolver
from snapshot.inputs import activity
from snapshot.keys.walk.reach import Reach
from snapshot.provider import stages
from snapshot.provider.base import Provider
from snapshot.provider.explanation import Explanation
from snapshot.provider.pipeline import PipelineProvider
from snapshot.provider.stored import StoredProvider, stored_under
from snapshot.views.base import Homes, View
from snapshot.views.derived.base import Derived
from snapshot.views.jobs import job as jobs
from snapshot.views.operations import Operation

MAX_DEPTH = 64  # Each level takes a few frames of the stack, in reading and in pickling.
MAX_SIZE = 100_000  # A view that is used twice counts twice, so a few levels can hold very many.


class DerivedProvider(Provider):
    def __init__(self, operation: Operation, parents: list[Provider]) -> None:
        super().__init__()
        self._operation, self.parents = operation, parents
        self._last: Derived | None = None  # Kept, since making one may take a pass over its numbers.
        self._passed: list[View] = []  # What was fixed under it when a pass of its own moved on from that.
        modes = {parent.mode for parent in parents}
        self.mode = next(mode for mode in ("passthrough", "write", "auto", "read") if mode in modes)
        self.can_change = any(parent.can_change for parent in parents) or any(map(callable, operation.arguments))
        self.is_lazy = any(parent.is_lazy for parent in parents)
        self.depth = 1 + max(parent.depth for parent in parents)
        self.size = 1 + sum(parent.size for parent in parents)
        if self.size > MAX_SIZE:
            raise UsageError(
                f"A view holds more than the limit of {MAX_SIZE:,} datasets. To repeat one, use mix or select."
            )
        if self.depth > MAX_DEPTH:
            raise UsageError(
                f"Views are nested deeper than the limit of {MAX_DEPTH}. Pass all datasets to one concat or mix."
            )
        self._follow_parents()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._follow_parents()

    def _follow_parents(self) -> None:
        for parent in self.parents:
            self.indexing.follow(parent.indexing)

    def _made(self, get: Callable[[Provider], View | None], computes: bool) -> View | None:
        """From the views that `get` gives of the parents."""
        found = {parent: get(parent) for parent in dict.fromkeys(self.parents)}
        parents = [view for parent in self.parents if (view := found[parent]) is not None]
        if len(parents) < len(self.parents):
            return None
        kept: View | None = None
        if (stage := self._stage(parents)) is not None:
            kept = stage.finished() if computes else stage.current()
            if kept is None:
                return None
        rests_on, view = parents if kept is None else [*parents, kept], self._last
        if view is None or [v.token for v in view.rests_on] != [v.token for v in rests_on]:
            view = self._operation.view(parents, kept)
            view.rests_on, self._last = rests_on, view
        return view

    def _stage(self, parents: list[View]) -> PipelineProvider | None:
        if (job := self._operation.job(parents)) is None:
            return None
        return stages.stage(job, self, self._operation.describe_job(self._descriptions(None)))

    def current(self, known: View | None = None) -> View | None:
        view = self._made(lambda parent: parent.current(), computes=False)
        return known if view is not None and known is not None and known.token == view.token else view

    def for_indexes(self, known: View | None) -> View | None:
        """A parent whose version is fixed serves that here too, until a pass over this view finds it outdated."""
        if self._passed and self._passed == [provider.indexing.fixed for provider in self._fixed_below()]:
            return self.current(known) or self.indexable()

        def get(parent: Provider) -> View | None:
            if parent.indexing.fixed is not None and not activity.downstream():
                view = parent.indexing.for_length()
            else:
                view = parent.for_indexes(None) or parent.indexable()
            lacks_elements = view is not None and view.is_unfinished and self._operation.has_job
            return parent.finished() if lacks_elements else view

        if self.mode == "passthrough" and (known or self._last) is not None:  # Only a pass runs it again.
            return known or self._last
        return self._made(get, computes=True)

    def finished(self) -> View:
        view = self._made(lambda parent: parent.finished(), computes=True)
        assert view is not None
        return view

    def indexable(self) -> View:
        if self._operation.has_job:
            return self.finished()
        view = self._made(lambda parent: parent.indexable(), computes=True)
        assert view is not None
        return view

    def materialize(self, retries: bool) -> View | None:
        return self._made(lambda parent: parent.materialize(retries), computes=True)

    def before_pass(self) -> None:
        """The parents stay fixed, since a training run may be indexing them, or their other views."""
        super().before_pass()
        below = [provider.indexing for provider in self._fixed_below()]
        if any(indexing.is_outdated() for indexing in below):
            self._passed = [indexing.fixed for indexing in below if indexing.fixed is not None]

    def _fixed_below(self) -> Iterator[Provider]:
        for parent in dict.fromkeys(self.parents):
            if parent.indexing.fixed is not None:
                yield parent
            elif isinstance(parent, DerivedProvider):
                yield from parent._fixed_below()

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        arguments = self._operation.arguments
        own = f"{type(self._operation).__name__} {[None if callable(value) else value for value in arguments]!r}"
        functions = map(jobs.key_of_function, filter(callable, arguments))
        found = {parent: parent._upstream() for parent in dict.fromkeys(self.parents)}
        return jobs.joined([(own, [], []), *functions, *map(found.__getitem__, self.parents)])

    def key(self, view: View | None = None) -> str:
        with activity.paused():
            return self._upstream()[0]

    def resolver(self) -> Resolver:
        resolvers = [provider.resolver() for provider in stored_under(self)]
        return Resolver.of_all(resolvers)

    def explain(self) -> Explanation:
        found = {parent: parent.explain() for parent in dict.fromkeys(self.parents)}
        views = [view for parent in self.parents if found[parent].complete and (view := parent.current()) is not None]
        if len(views) == len(self.parents) and (stage := self._stage(views)) is not None:
            found[stage] = stage.explain()
        reasons = (
            f"{provider.name}: {reason}" if isinstance(provider, StoredProvider) else reason
            for provider, explanation in found.items()
            for reason in explanation.reasons
        )
        paths = dict.fromkeys(explanation.path for explanation in found.values() if explanation.path)
        return Explanation(
            all(explanation.complete for explanation in found.values()),
            tuple(dict.fromkeys(reasons)),
            ", ".join(paths) or None,
            tuple(dict.fromkeys(note for explanation in found.values() for note in explanation.blind_spots)),
            next((explanation.token for explanation in found.values() if explanation.token), None),
        )

    def reopened(self, homes: Homes) -> View:
        parents = [parent.reopened(own) for parent, own in zip(self.parents, homes)]
        stage = self._stage(parents)
        kept = None if stage is None else stage.reopened(homes[-1])
        view = self._operation.view(parents, kept)
        view.rests_on = parents if kept is None else [*parents, kept]
        return view

    def stored_views(self, count: int | None) -> Iterator[tuple[str, View]]:
        """Only where one dataset lies under it, and nothing would have to be computed."""
        if len(self.parents) > 1 or self._operation.has_job:
            return
        for path, parent in self.parents[0].stored_views(count=None):
            with suppress(SnapshotError, IndexError):  # That version may be too short for it.
                yield path, self._operation.view([parent], None)

    def describe(self, view: View | None = None) -> str:
        return self._operation.describe(self._descriptions(view), view)

    def _descriptions(self, view: View | None) -> list[str]:
        views: Sequence[View | None] = view.rests_on if isinstance(view, Derived) else [None] * len(self.parents)
        return [parent.describe(own) for parent, own in zip(self.parents, views)]

    def summary(self, view: View | None) -> str:
        size = "not finished" if view is None else counted(view.count, "element")
        return f"<{self.describe(view)}, {size}>"
