"""What a dataset is behind its front door: a supply of views."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any

from snapshot.formats.manifest import Failure
from snapshot.formats.values.classes import Resolver
from snapshot.keys.walk.upstream import Upstream
from snapshot.provider.base import Fresh, Provider
from snapshot.provider.explanation import Explanation
from snapshot.provider.pipeline import PipelineProvider
from snapshot.views.base import View
from snapshot.views.indexing import Indexing


class Supply(Upstream, ABC):
    """Gives the view that a dataset has now, which changes when its code or its inputs do."""

    can_change = True
    depth, size = 0, 1  # Of the tree of views in it.

    def __init__(self) -> None:
        self.indexing = Indexing(self)

    @property
    @abstractmethod
    def providers(self) -> list[Provider]:
        """Of the snapshots that the user made, under it."""

    @property
    def mode(self) -> str:
        modes = {provider.mode for provider in self.providers}
        return next(mode for mode in ("passthrough", "write", "auto", "read") if mode in modes)

    @abstractmethod
    def current(self, known: View | None = None) -> View | None:
        """None if it would have to be computed. `known` itself if it is still the one, since it holds what was read."""

    def for_indexes(self, known: View | None) -> View | None:
        """What `len` and indexes serve when nothing is fixed."""
        return self.current(known)

    @abstractmethod
    def finished(self) -> View:
        """Computes it if need be."""

    @abstractmethod
    def materialized(self, retries: bool) -> View | None:
        """The same, at the user's request. None where nothing is stored."""

    def start(self) -> View | Fresh:
        """The view, or a pass that yields its elements as it computes them."""
        return self.finished()

    @abstractmethod
    def runs(self) -> Generator[Iterator[Any], None, None]:
        """One pass, as iterators to be chained."""

    def renewed(self, view: View, was_read: bool) -> View | None:
        """`view` itself if it may serve another pass, and else the current one."""
        return view if self.mode == "passthrough" and not was_read else self.current(view)

    def before_pass(self) -> None:
        """Lets go of a fixed view that the pass will not give."""
        if self.indexing.is_outdated():
            self.indexing.fix(None)

    @abstractmethod
    def key(self, view: View | None = None) -> str:
        """Of the pipeline that made `view`, or of the pipeline as it is now."""

    @abstractmethod
    def resolver(self) -> Resolver: ...

    @abstractmethod
    def explain(self) -> Explanation: ...

    @property
    def pipelines(self) -> list[PipelineProvider]:
        """Those of its providers that have code."""
        return [provider for provider in dict.fromkeys(self.providers) if isinstance(provider, PipelineProvider)]

    def has_adopted(self) -> bool:
        from snapshot.provider.adoption import adopting

        return any(map(adopting.has_adopted, self.pipelines))

    def failures(self) -> list[Failure]:
        view = self.current()
        versions = {stored.version.path: stored.version for stored in view.versions} if view else {}
        return [failure for version in versions.values() for failure in version.manifest.failures]

    @abstractmethod
    def describe(self, view: View | None = None) -> str:
        """An expression that names it, for messages."""

    @abstractmethod
    def summary(self, view: View | None) -> str:
        """Its `repr`, given the current view. It computes nothing."""

    def path_of(self, count: int, digest: int) -> str | None:
        """Of a stored version of this dataset that has these elements."""
        return None
