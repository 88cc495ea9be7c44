"""Rewrites reused results in order, once they lie so scattered that replay would read much more than it needs.

Only what is stored is read. The rewrite counts only if it has the digest of the original.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from snapshot.errors import SnapshotError
from snapshot.formats import spans as span_lists
from snapshot.formats.manifest import Manifest, Work
from snapshot.formats.shard import Format
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.values.limits import Refusal
from snapshot.readers import format1
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.writers.shards.health import Health
from snapshot.writers.shards.writer import ShardWriter

_MOST_WASTE = 1.3  # Bytes read or kept for each that is needed. The estimate is rough, and the promise is 1.5.
_LEAST_WASTED_BYTES = 16 << 10
_WINDOW_BYTES = 32 << 20  # Of elements that are put in order in memory. A block is read once for each window.


class Compaction:
    """Call `rewrite`, publish the manifest that it gives, and then call `redirect_records`."""

    def __init__(
        self, reader: ElementReader, original: Manifest, work_folders: list[str], unrelated: Container[str] = ()
    ) -> None:
        """The records of `unrelated` builds are not read."""
        self._unrelated = unrelated
        self._reader, self._store = reader, reader.blocks.store
        self._original, self._work_folders = original, work_folders
        self._spans: list[Span] = []
        self._records: dict[str, Work] = {}
        # By block: the first row and the end of each span in it, and the number of that first row's element.
        self._places: dict[tuple[str, int], list[tuple[int, int, int]]] = defaultdict(list)
        self._pieces: dict[int, tuple[int, list[Span]]] = {}  # The rewritten rows from one cut to the next.

    def rewrite(self, home: str, settings: Format) -> Manifest | None:
        """None if there is no need, or if it fails: the original is sound, and only slower."""
        table = self._original.spans
        is_all_new = {shard.path.rpartition("/")[0] for shard in table.shards} <= {home}
        if is_all_new and not table.bytes_read_again:  # Calls that overlap are stored as they end.
            return None
        with suppress(OSError, SnapshotError, Refusal):
            self._read_records()
            if self._is_wasteful():
                self._spans = list(table)
                spans = self._write(home, settings)
                if (spans.count, spans.digest) == (table.count, SpanTable.of(self._spans).digest):
                    return replace(self._original, spans=spans, ancestors=[shard.path for shard in table.shards])
        return None

    def _read_records(self) -> None:
        """Not those of a build with a lease, which may still replace or withdraw them."""
        for folder in self._work_folders:
            files = [match for match in map(layout.work_file, self._store.list(folder)) if match]
            busy = {match["build"] for match in files if match["kind"] == "lease"}
            for match in files:
                is_settled = match["fields"] == layout.WHOLE or match["build"] not in busy
                if (
                    match["kind"] == "work"
                    and is_settled
                    and not match["temporary"]
                    and match["build"] not in self._unrelated
                ):
                    with suppress(FileNotFoundError, SnapshotError):
                        path = f"{folder}/{match[0]}"
                        if (record := format1.read_record(self._store, path, self._reader.resolver)) is not None:
                            self._records[path] = record

    def _is_wasteful(self) -> bool:
        """Records tell how many rows a block has, and which other blocks lie in its shard."""
        spans, rows, sizes = list(self._original.spans), dict[tuple[str, int], int](), dict[str, int]()
        for span in (*spans, *(s for work in self._records.values() for unit in work.units for s in unit.spans)):
            rows[span.block] = max(rows.get(span.block, 0), span.first + span.rows)
            sizes[span.shard.path] = max(sizes.get(span.shard.path, 0), span.offset + span.size)
        needed = sum(span.size * span.rows / rows[span.block] for span in spans)
        spent = max(sum(span.size for span in spans), sum(sizes[shard.path] for shard in self._original.spans.shards))
        return spent > max(_MOST_WASTE * needed, needed + _LEAST_WASTED_BYTES)

    def _write(self, home: str, settings: Format) -> SpanTable:
        table = self._original.spans
        for span, start in zip(self._spans, table.starts.tolist()):
            self._places[span.block].append((span.first, span.first + span.rows, start))
        for places in self._places.values():
            places.sort()
        cuts = {0, table.count}
        for span in (s for work in self._records.values() for unit in work.units for s in unit.spans):
            cuts.update(self._elements_of(span) or ())
        health, spans = Health(self._store, carries_on=False), list[Span]()
        with closing(ShardWriter(self._store, home, settings, health, on_block=health.report)) as writer:
            for element in self._elements():
                writer.rows.add(element)
            writer.flush()
            writer.later(lambda: None).result()
            health.report()
            for start, stop in pairwise(sorted(cuts)):
                self._pieces[start] = stop, writer.take(start, stop) or []
                span_lists.extend(spans, self._pieces[start][1])
        return SpanTable.of(spans)

    def _elements(self) -> Iterator[Any]:
        windows = self._original.spans.columns["weight"].cumsum(dtype=np.int64) // _WINDOW_BYTES
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(windows)) + 1).tolist(), len(windows)]):
            by_block, decoded = defaultdict(list), {}
            for index in range(start, stop):
                by_block[self._spans[index].block].append(index)
            for indexes in by_block.values():
                for index in indexes:
                    decoded[index] = list(self._reader.copies(self._spans[index]))
            for index in range(start, stop):
                yield from decoded.pop(index)

    def _elements_of(self, span: Span) -> tuple[int, int] | None:
        """Where its rows are among the elements of the version."""
        places = self._places.get(span.block, [])
        if index := bisect_right(places, span.first, key=lambda place: place[0]):
            first, end, element = places[index - 1]
            if span.first + span.rows <= end:
                return element + span.first - first, element + span.first - first + span.rows
        return None

    def _moved(self, spans: list[Span]) -> list[Span] | None:
        moved: list[Span] = []
        for span in spans:
            if (found := self._elements_of(span)) is None:
                return None
            start, stop = found
            while start < stop:
                start, pieces = self._pieces[start]
                span_lists.extend(moved, pieces)
        return moved

    def redirect_records(self) -> None:
        """So that later builds reuse the new shards, and lose nothing when `gc` removes the old ones."""
        for path, work in self._records.items():
            if any(moved := [self._moved(unit.spans) for unit in work.units]):
                with suppress(OSError, SnapshotError):
                    units = [unit._replace(spans=spans or unit.spans) for unit, spans in zip(work.units, moved)]
                    if self._store.exists(path):
                        self._store.write(path, [replace(work, units=units).to_bytes()])
