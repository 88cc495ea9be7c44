"""A stored version as a view, and the supply of a dataset that has a pipeline or was loaded."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from snapshot.errors import CorruptError, SnapshotError
from snapshot.formats import structure
from snapshot.formats.block import to_columns
from snapshot.formats.columns import Columns
from snapshot.formats.digest import is_old, tagged
from snapshot.formats.spans import SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.keys import key as keys
from snapshot.keys.walk.reach import Reach
from snapshot.provider.base import Fresh, Provider, Stored
from snapshot.provider.explanation import Explanation
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers import catalog, digests
from snapshot.readers.catalog import Version
from snapshot.readers.rows import Cursor
from snapshot.views.base import View
from snapshot.views.supply import Supply

if TYPE_CHECKING:
    from snapshot.readers.windows import Window

_SEARCHED = 200  # The newest versions, for one that a state fits.


class StoredView(View):
    def __init__(self, provider: Provider, stored: Stored) -> None:
        self._provider, self.stored = provider, stored
        self.count, self.weight = stored.spans.count, stored.spans.weight

    def __reduce__(self) -> tuple[Any, ...]:
        known = self.resolver.classes, self.resolver.importable
        return _reopened, (self._provider.portable(), self.stored.version, *known, self.stored.key)

    @property
    def spans(self) -> SpanTable:
        return self.stored.spans

    @property
    def resolver(self) -> Resolver:
        return self.stored.reader.resolver

    @property
    def versions(self) -> list[Stored]:
        return [self.stored]

    @cached_property
    def digest(self) -> int:
        return self.digest_of_first(self.count)

    def digest_of_first(self, count: int, old: bool = False) -> int:
        def read() -> int:
            reader = self.stored.reader
            if old:
                return digests.of_first(reader, self.spans, count, old=True)
            return tagged(
                digests.of_first(reader, digests.current_spans(self.stored.version, reader), count, old=False)
            )

        return self.repairing(read)

    def element(self, number: int) -> Any:
        try:  # As in `repairing`, without its two calls.
            return self.stored.picker.element(number)
        except CorruptError as damage:
            self.repair(damage)
        return self.stored.picker.element(number)

    def gather(self, numbers: Sequence[int]) -> list[Any]:
        return self.repairing(lambda: self.stored.picker.elements(numbers)) if len(numbers) else []

    def cursor(self, numbers: Array, window: "Window", is_random: bool) -> Cursor:
        return window.cursor(self.stored, numbers, is_random)

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        return self.stored.reader.runs(self.spans, start, stop)

    def columns(self) -> Iterator[Columns]:
        reader = self.stored.reader
        with closing(reader.blocks.stream(self.spans)) as stream:
            for span, columns in stream:
                if columns.overflow is None:
                    yield columns
                else:
                    yield from by_structure(reader.decode(span, columns), self.resolver.allow_pickle)

    def repair(self, damage: CorruptError) -> None:
        self.stored = self._provider.rebuilt(self.stored, damage)

    def note_use(self) -> None:
        self._provider.announce(self.stored)

    def report(self) -> None:
        self._provider.report(self.stored)


def by_structure(elements: Iterator[Any], allow_pickle: bool) -> Iterator[Columns]:
    """As columns with no overflow."""
    for _, run in groupby(elements, lambda element: structure.flatten(element, allow_pickle)[0]):
        yield from to_columns(run, allow_pickle)


def _reopened(provider: Provider, version: Version, classes: list[type], importable: list[Any], key: str) -> StoredView:
    resolver = Resolver(classes, provider.allow_pickle, importable)
    return StoredView(provider, Stored(version, resolver, provider.cache, key))


class StoredSupply(Supply):
    """The versions that a provider finds or makes."""

    def __init__(self, provider: Provider) -> None:
        super().__init__()
        self.provider, self.can_change = provider, isinstance(provider, PipelineProvider)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "provider": self.provider.portable()}

    @property
    def providers(self) -> list[Provider]:
        return [self.provider]

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        provider = self.provider
        if isinstance(provider, PipelineProvider) and provider.mode != "read":
            key, classes, reaches = provider.recipe._upstream()
            stored = provider.current() if key.endswith(keys.WITH_GAPS) else None
            if stored is not None and stored.version.manifest.is_retried:  # No input shows what a retry has added.
                key += f" {stored.spans.digest}"
            return key, classes, reaches
        stored = provider.finished()  # Its inputs are not checked, so its content has to count.
        spans = digests.current_spans(stored.version, stored.reader)
        return f"{stored.key} {spans.count} {spans.digest}", stored.reader.resolver.classes, []

    def current(self, known: View | None = None) -> StoredView | None:
        if (stored := self.provider.current()) is None:
            return None
        if isinstance(known, StoredView) and known.stored.version.path == stored.version.path:
            return known
        return StoredView(self.provider, stored)

    def finished(self) -> StoredView:
        return StoredView(self.provider, self.provider.for_epochs())

    def materialized(self, retries: bool) -> StoredView | None:
        return None if self.mode == "passthrough" else StoredView(self.provider, self.provider.materialized(retries))

    def start(self) -> StoredView | Fresh:
        begun = self.provider.start()
        return begun if isinstance(begun, Fresh) else StoredView(self.provider, begun)

    def runs(self) -> Generator[Iterator[Any], None, None]:
        return self.provider.runs()

    def renewed(self, view: View, was_read: bool) -> View | None:
        provider = self.provider
        if not isinstance(provider, PipelineProvider) or (provider.mode == "passthrough" and provider.recipe.runs_once):
            return view
        return super().renewed(view, was_read)

    def key(self, view: View | None = None) -> str:
        return view.stored.key if isinstance(view, StoredView) else self.provider.key()

    def resolver(self) -> Resolver:
        return self.provider.resolver()

    def explain(self) -> Explanation:
        return self.provider.explain()

    def describe(self, view: View | None = None) -> str:
        return f"SnapshotDataset({self.provider.name!r})"

    def summary(self, view: View | None) -> str:
        if not isinstance(view, StoredView):
            return f"SnapshotDataset({self.provider.name!r}, not finished, in {self.provider.store.at('..').where()})"
        from snapshot.readers import summary

        version = view.stored.version
        facts = (
            f"{view.count:,} elements",
            *summary.structures(view.spans)[:1],
            f"at {version.store.where(version.home)}",
        )
        return f"SnapshotDataset({version.name!r}, {', '.join(facts)})"

    def path_of(self, count: int, digest: int) -> str | None:
        store = self.provider.store
        with suppress(OSError):
            for home in catalog.homes(store)[:_SEARCHED]:
                with suppress(SnapshotError):
                    if (version := catalog.open_version(store, home)) and version.manifest.spans.count == count:
                        loaded = StoredSupply(Provider(version, self.provider.allow_pickle, None)).finished()
                        if loaded.digest_of_first(count, is_old(digest)) == digest:
                            return store.where(home)
        return None
