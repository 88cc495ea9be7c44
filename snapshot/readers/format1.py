"""All that is known of the digests of format version 1. What has them is converted as it is opened."""

import array
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from snapshot._process import learned
from snapshot.formats import digest, manifest, old_digest
from snapshot.formats.blocks import structure as st
from snapshot.formats.manifest import Work
from snapshot.formats.spans import SpanTable
from snapshot.formats.values.classes import Resolver
from snapshot.readers import digests
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import asides, layout
from snapshot.storage.base import Store


def convert(version: Version, resolver: Resolver) -> None:
    """Gives its spans today's digests. They are worked out once, and kept beside it. Raises `CorruptError`."""
    spans = version.manifest.spans
    if not spans.is_of_format_1:
        return
    found = asides.read(version.store, version.home, layout.DIGESTS, "digests")
    if found is None or found.dtype != np.uint64 or found.shape != (len(spans),):
        if version.path not in learned.converted:  # The store may take no writes.
            learned.converted[version.path] = digests.of_each(ElementReader(version.store, resolver), spans)
        asides.write(version.store, version.home, layout.DIGESTS, "digests", found := learned.converted[version.path])
    version.manifest.spans = SpanTable(spans.shards, spans.columns | {"digest": found})


def read_record(store: Store, path: str, resolver: Resolver) -> Work | None:
    """Of any format. One of format 1 is written again if its build finished, and is otherwise None."""
    record = Work.from_bytes(store.where(path), store.read(path, manifest.MAX_BYTES))
    if not record.is_of_format_1:
        return record
    if not path.endswith(f".{layout.WHOLE}.work"):
        return None
    spans = [span for unit in record.units for span in unit.spans]
    found = digests.of_each(ElementReader(store, resolver), spans).tolist()
    renewed = (span._replace(digest=own) for span, own in zip(spans, found))
    units = [unit._replace(spans=list(islice(renewed, len(unit.spans)))) for unit in record.units]
    record = replace(record, units=units, is_of_format_1=False)
    with suppress(OSError):
        store.write(path, [record.to_bytes()])
    return record


def is_of_a_state(saved: int) -> bool:
    """Whether a state's digest is of this format."""
    return saved < digest.TAG


def digest_of_first(reader: ElementReader, spans: SpanTable, count: int) -> int:
    """As such a state has it. This reads all of those elements."""
    index, rest = digests.whole_spans_before(spans, count)
    each = digests.of_each(reader, [*islice(spans, index), *rest], old_digest)
    return old_digest.concatenate_all(each, spans.starts[: len(each)])


class OldTally:
    """Digests elements as format version 1 did."""

    def __init__(self, allow_pickle: bool) -> None:
        self._allow_pickle = allow_pickle
        self._hashes = array.array("Q")

    def add(self, element: Any) -> None:
        self._hashes.append(old_digest.row_hash(*st.flatten(element, self._allow_pickle)))

    def result(self) -> tuple[int, int]:
        return len(self._hashes), old_digest.of_hashes(np.array(self._hashes, np.uint64))
