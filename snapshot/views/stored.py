"""A stored version as a view."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol

from xxhash import xxh3_64_intdigest

from snapshot.errors import CorruptError
from snapshot.formats.blocks import structure
from snapshot.formats.blocks.block import to_columns
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.digest import tagged
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.inputs.checking.vouching import Vouching
from snapshot.keys.key import Fingerprint
from snapshot.readers import digests, format1
from snapshot.readers.catalog import Version
from snapshot.readers.cursors import EntryCursor
from snapshot.readers.opened import Opened
from snapshot.readers.rows import Cursor
from snapshot.views.base import Fields, Homes, View

if TYPE_CHECKING:
    from snapshot.readers.windows import Window


class Origin(Protocol):
    """What a view asks of the provider that has found or made it."""

    is_lazy: bool

    def announce(self, view: "StoredView") -> None: ...
    def report(self, view: "StoredView") -> None: ...
    def rebuilt(self, view: "StoredView", damage: CorruptError) -> "StoredView": ...


class StoredView(View):
    def __init__(self, origin: Origin, opened: Opened, key: str) -> None:
        self._origin, self.opened, self.key = origin, opened, key
        self.count, self.weight = opened.spans.count, opened.spans.weight
        self.vouching = Vouching(trust=frozenset())
        self.fingerprint: Fingerprint | None = None  # Of the pipeline that has found or made it.
        self.is_announced = False  # Whether its blind spots have been reported.

    def __getstate__(self) -> dict[str, Any]:
        resolver = self.resolver
        return {
            "origin": self._origin,
            "version": self.version,
            "resolver": (resolver.classes, resolver.allow_pickle, resolver.importable),
            "cache": self.opened.cache,
            "key": self.key,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        opened = Opened(state["version"], Resolver(*state["resolver"]), state["cache"])
        StoredView.__init__(self, state["origin"], opened, state["key"])

    @property
    def version(self) -> Version:
        return self.opened.version

    @property
    def resolver(self) -> Resolver:
        return self.opened.reader.resolver

    @property
    def versions(self) -> list[Opened]:
        return [self.opened]

    @property
    def homes(self) -> Homes:
        return self.version.home

    @cached_property
    def digest(self) -> int:
        return tagged(self.opened.spans.digest)

    @property
    def identity(self) -> int:
        return identity_of_key(self.key) if self._origin.is_lazy else self.digest

    def digest_like(self, saved: int, count: int) -> int:
        if format1.is_of_a_state(saved):
            return self.repairing(lambda: format1.digest_of_first(self.opened.reader, self.opened.spans, count))
        return tagged(self.repairing(lambda: digests.of_first(self.opened.reader, self.opened.spans, count)))

    def element(self, number: int) -> Any:
        try:  # As in `repairing`, without its two calls.
            return self.opened.picker.element(number)
        except CorruptError as damage:
            self.repair(damage)
        return self.opened.picker.element(number)

    def gather(self, numbers: Sequence[int], fields: Fields = None) -> list[Any]:
        return self.repairing(lambda: self.opened.picker.elements(numbers, fields)) if len(numbers) else []

    def read(self, number: int, field: Any, region: Any) -> Any:
        found = None if region is None else self.repairing(lambda: self.opened.picker.region(number, field, region))
        return super().read(number, field, region) if found is None else found

    def cursor(self, numbers: Array, window: "Window", is_random: bool, fields: Fields = None) -> Cursor:
        if fields is not None and self.opened.prefers_copy(skips_fields=True):
            return EntryCursor(self.opened, numbers, fields)
        if self.opened.prefers_copy():
            return EntryCursor(self.opened, numbers, None)
        return window.cursor(self.opened, numbers, is_random)

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        if self.opened.prefers_copy():
            return self.opened.picker.runs(start, stop)
        return self.opened.reader.runs(self.opened.spans, start, stop)

    def columns(self) -> Iterator[Columns]:
        reader = self.opened.reader
        with closing(reader.blocks.stream(self.opened.spans)) as stream:
            for span, columns in stream:
                if columns.overflow is None:
                    yield columns
                else:
                    yield from by_structure(reader.decode(span, columns), self.resolver.allow_pickle)

    def repair(self, damage: CorruptError) -> None:
        self.opened = self._origin.rebuilt(self, damage).opened

    def note_use(self) -> None:
        self._origin.announce(self)

    def report(self) -> None:
        self._origin.report(self)


def identity_of_key(key: str) -> int:
    return tagged(xxh3_64_intdigest(f"lazy {key}".encode()))


def by_structure(elements: Iterator[Any], allow_pickle: bool) -> Iterator[Columns]:
    """As columns with no overflow."""
    for _, run in groupby(elements, lambda element: structure.flatten(element, allow_pickle)[0]):
        yield from to_columns(run, allow_pickle)
