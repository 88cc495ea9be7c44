"""A stored version as a view."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from snapshot.errors import CorruptError
from snapshot.formats.digest import tagged
from snapshot.formats.spans import SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.provider.base import Fresh, Provider, Stored
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers import digests
from snapshot.readers.rows import StoredRows
from snapshot.views.base import View

T = TypeVar("T")


class StoredView:
    def __init__(self, provider: Provider, stored: Stored) -> None:
        self._provider, self.stored = provider, stored

    @property
    def spans(self) -> SpanTable:
        return self.stored.version.manifest.spans

    @property
    def count(self) -> int:
        return self.spans.count

    @property
    def weight(self) -> int:
        return self.spans.weight

    @property
    def digest(self) -> int:
        return self.digest_of_first(self.count)

    @property
    def resolver(self) -> Resolver:
        return self.stored.reader.resolver

    def digest_of_first(self, count: int, old: bool = False) -> int:
        def read() -> int:
            reader = self.stored.reader
            if old:
                return digests.of_first(reader, self.spans, count, old=True)
            return tagged(
                digests.of_first(reader, digests.current_spans(self.stored.version, reader), count, old=False)
            )

        return self.repairing(read)

    def gather(self, numbers: Sequence[int]) -> list[Any]:
        self.note_use()
        return self.repairing(lambda: [self.stored.reader.element(self.spans, number) for number in numbers])

    def reader(self, buffer_bytes: int) -> StoredRows:
        return StoredRows(self.stored.reader, self.spans, buffer_bytes)

    def repair(self, damage: CorruptError) -> None:
        self.stored = self._provider.rebuilt(self.stored, damage)

    def repairing(self, read: Callable[[], T]) -> T:
        """Calls `read`, and after a repair once more."""
        try:
            return read()
        except CorruptError as damage:
            self.repair(damage)
        return read()

    def note_use(self) -> None:
        self._provider.announce(self.stored)


class StoredSupply:
    """The versions that a provider finds or makes."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    @property
    def mode(self) -> str:
        return self._provider.mode

    def current(self, known: View | None = None) -> StoredView | None:
        """`known` itself if it is of the current version, since it holds blocks that have been read."""
        if (stored := self._provider.current()) is None:
            return None
        if isinstance(known, StoredView) and known.stored.version.path == stored.version.path:
            return known
        return StoredView(self._provider, stored)

    def finished(self) -> StoredView:
        return StoredView(self._provider, self._provider.for_epochs())

    def start(self) -> StoredView | Fresh:
        begun = self._provider.start()
        return begun if isinstance(begun, Fresh) else StoredView(self._provider, begun)

    def renewed(self, view: View, was_read: bool) -> View | None:
        provider = self._provider
        if not isinstance(provider, PipelineProvider):
            return view
        if provider.mode == "passthrough" and (provider.recipe.runs_once or not was_read):
            return view
        return self.current(view)

    def key(self, view: View | None = None) -> str:
        return view.stored.key if isinstance(view, StoredView) else self._provider.key()

    def resolver(self) -> Resolver:
        return self._provider.resolver()
