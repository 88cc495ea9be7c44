"""Providers whose view is one stored version, and the kind that `load` gives."""

from collections.abc import Iterator
from contextlib import suppress

from snapshot._process import warn_once
from snapshot._words import counted
from snapshot.errors import CorruptError, SnapshotError, UsageError
from snapshot.formats.inputs import BLIND_SPOT
from snapshot.formats.values.classes import Resolver
from snapshot.inputs import activity
from snapshot.keys.walk.reach import Reach
from snapshot.provider.base import Provider
from snapshot.provider.explanation import Explanation
from snapshot.readers import catalog
from snapshot.readers.catalog import Version
from snapshot.readers.opened import Opened
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.local_cache import LocalCache
from snapshot.views.base import Homes, View
from snapshot.views.stored import StoredView

_SEARCHED = 200  # The newest versions, for one that a state fits.


class StoredProvider(Provider):
    trust: frozenset[str] = frozenset()

    def __init__(self, name: str, store: Store, allow_pickle: bool, cache: LocalCache | None) -> None:
        super().__init__()
        self.name, self.store, self.allow_pickle, self.cache = name, store, allow_pickle, cache

    def _view_of(self, version: Version, resolver: Resolver, key: str) -> StoredView:
        view = StoredView(self, Opened(version, resolver, self.cache), key)
        self.report(view)
        return view

    def report(self, view: StoredView) -> None:
        """Passes a version's inputs on to any pipeline that is reading it."""
        if self.mode != "read":
            for recorder in activity.downstream():
                recorder.adopt(view.version, view.version.manifest.inputs, self.trust)

    def announce(self, view: StoredView) -> None:
        """Notes that a version is being read."""
        with activity.paused():
            view.version.mark_used()
        warn_of_failures(view.version)

    def rebuilt(self, view: StoredView, damage: CorruptError) -> StoredView:
        """The same elements as `view`, from sound files."""
        raise damage

    def _blind_spots(self, view: StoredView) -> tuple[str, ...]:
        return view.vouching.untrusted(view.version.manifest.inputs.of_kind(BLIND_SPOT))

    def describe(self, view: View | None = None) -> str:
        return f"SnapshotDataset({self.name!r})"

    def summary(self, view: View | None) -> str:
        if not isinstance(view, StoredView):
            return f"SnapshotDataset({self.name!r}, not finished, in {self.store.at('..').where()})"
        from snapshot.readers import summary

        version = view.version
        facts = (
            counted(view.count, "element"),
            *summary.structures(view.opened.spans)[:1],
            f"at {version.store.where(version.home)}",
        )
        return f"SnapshotDataset({version.name!r}, {', '.join(facts)})"

    def reopened(self, homes: Homes) -> StoredView:
        with activity.paused():
            version = catalog.open_version(self.store, str(homes))
        if version is None:
            raise catalog.missing(self.store, f"{homes}/{layout.INDEX}")
        return self._view_of(version, self.resolver(), version.manifest.identity.key)

    def stored_views(self, count: int | None) -> Iterator[tuple[str, View]]:
        for home in catalog.homes(self.store)[:_SEARCHED]:
            with suppress(SnapshotError):
                version = catalog.open_version(self.store, home)
                if version is not None and count in (None, version.manifest.spans.count):
                    yield self.store.where(home), LoadedProvider(version, self.allow_pickle, cache=None).finished()


class LoadedProvider(StoredProvider):
    """It has no code, and checks no inputs."""

    mode, can_change = "read", False

    def __init__(self, version: Version, allow_pickle: bool, cache: LocalCache | None) -> None:
        super().__init__(version.name, version.store, allow_pickle, cache)
        self._version = version

    def current(self, known: View | None = None) -> View:
        return known if isinstance(known, StoredView) else self.finished()

    def finished(self) -> StoredView:
        return self._view_of(self._version, self.resolver(), self.key())

    def materialize(self, retries: bool) -> StoredView:
        if retries:
            raise UsageError("A loaded snapshot has no code to run. Retry on the dataset that made it.")
        return self.finished()

    def key(self, view: View | None = None) -> str:
        return self._version.manifest.identity.key

    def resolver(self) -> Resolver:
        return Resolver((), self.allow_pickle)

    def explain(self) -> Explanation:
        return Explanation(True, (), self._version.path, self._blind_spots(self.finished()))

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        return upstream_by_content(self.finished())


def upstream_by_content(view: StoredView) -> tuple[str, list[type], list[Reach]]:
    """For a version whose inputs are not checked."""
    return f"{view.key} {view.count} {view.opened.spans.digest}", view.resolver.classes, []


def stored_under(provider: Provider) -> list[StoredProvider]:
    """Those of the snapshots that the user made, each once."""
    if isinstance(provider, StoredProvider):
        return [provider]
    return list(dict.fromkeys(found for parent in dict.fromkeys(provider.parents) for found in stored_under(parent)))


def warn_of_failures(version: Version) -> None:
    if failures := version.manifest.failures:
        from snapshot.readers.summary import count_of_failures

        warn_once(
            f"failures {version.path}",
            f"{version.name}: {count_of_failures(failures)} `failures` lists them, and materialize(retry=True) runs "
            "them again.",
        )
