"""What a dataset is behind its front door: something that provides its view.

There are three kinds: `LoadedProvider`, `PipelineProvider` and `DerivedProvider`. Each answers four questions.
`current` computes nothing, `finished` computes what is missing, `start` may hand out elements as it computes them, and
`indexable` may give a view that computes them as they are read.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from snapshot.errors import SnapshotError, SnapshotWarning
from snapshot.formats.manifest import Failure
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.limits import Refusal
from snapshot.keys.walk.upstream import Upstream
from snapshot.provider.explanation import Explanation
from snapshot.provider.indexing import Indexing
from snapshot.views.base import Homes, View
from snapshot.views.passes import runs_of


@dataclass
class Fresh:
    """A pass that runs the pipeline."""

    elements: Generator[Any, None, None]
    key: str
    resolver: Resolver


class Provider(Upstream, ABC):
    mode: str
    parents: Sequence["Provider"] = ()
    can_change = True  # Whether its view may be another tomorrow.
    is_lazy = False  # Whether a dataset in it has lazy=True.
    depth, size = 0, 1  # Of the tree of providers in it.

    def __init__(self) -> None:
        self.indexing = Indexing(self)

    @abstractmethod
    def current(self, known: View | None = None) -> View | None:
        """None if it would have to be computed. `known` itself if it is still the one, since it holds what was read."""

    @abstractmethod
    def finished(self) -> View: ...

    def indexable(self) -> View:
        return self.finished()

    def start(self) -> View | Fresh:
        return self.finished()

    @abstractmethod
    def materialize(self, retries: bool) -> View | None:
        """`finished` at the user's request, which is the time for repairs that can wait. None if nothing is stored."""

    def for_indexes(self, known: View | None) -> View | None:
        """What `indexing` follows while nothing is fixed."""
        return self.current(known)

    @property
    def runs_once(self) -> bool:
        """Whether its source cannot start again."""
        return False

    def runs(self) -> Generator[Iterator[Any], None, None]:
        """One pass, as iterators to be chained."""
        view = self.indexable()
        view.note_use()
        yield from runs_of(view)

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

    def put_away(self) -> None:
        """Records what has been computed on demand in this process."""

    def failures(self) -> list[Failure]:
        view = self.current() or self.indexing.fixed
        versions = {opened.version.path: opened.version for opened in view.versions} if view else {}
        return [failure for version in versions.values() for failure in version.manifest.failures]

    @abstractmethod
    def describe(self, view: View | None = None) -> str:
        """An expression that names it, for messages."""

    @abstractmethod
    def summary(self, view: View | None) -> str:
        """Its `repr`, given the current view. It computes nothing."""

    @abstractmethod
    def reopened(self, homes: Homes) -> View:
        """The view that another process has of this dataset."""

    @abstractmethod
    def stored_views(self, count: int | None) -> Iterator[tuple[str, View]]:
        """What it would be with each of the newest stored versions under it, and that version's path.

        Those that cannot have `count` elements may be left out.
        """

    def path_of(self, count: int, digest: int) -> str | None:
        """Of a stored version with which it has these elements. What is amiss with the others is no news."""
        with suppress(OSError), warnings.catch_warnings(action="ignore", category=SnapshotWarning):
            for path, view in self.stored_views(count):
                with suppress(SnapshotError):
                    if view.count == count and view.digest_like(digest, count) == digest:
                        return path
        return None


class Adding(Protocol):
    def add(self, element: Any) -> None: ...


def consume(elements: Iterator[Any], count: int, tallies: Sequence[Adding]) -> None:
    """Adds up to `count` elements to each of the `tallies`."""
    with suppress(Refusal):
        for element in islice(elements, count):
            for tally in tallies:
                tally.add(element)
