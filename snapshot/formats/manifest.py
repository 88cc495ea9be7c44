"""The manifest of a finished version, and the records of finished work. Both are tensor bundles."""

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from snapshot.formats.bundles import bundle
from snapshot.formats.inputs import ABSENT, FILE, GLOB, Input, InputTable
from snapshot.formats.spans import Span, SpanTable
from snapshot.formats.wire import Array, check_version, parsing

VERSION = 3  # What this release writes. It reads every earlier one too.
_FIRST_WITH_MASKS = 3  # Earlier ones stored guessed paths as they were, and those may be secrets.
_FIRST_WITH_NEW_DIGESTS = 2
MAX_BYTES = 1 << 32
WHOLE_FILE = b"rows of one file"  # In place of the digest of all the items of a unit.


class Identity(NamedTuple):
    """Which pipeline made a version. `parts` maps what the key is made of to a digest, or to a version number."""

    key: str
    arguments: str
    collection: str  # A digest of the source's items, if it is a collection.
    parts: dict[str, str]


class Landmark(NamedTuple):
    """Some consecutive source items, and the elements that they gave. `spot_check` starts from these."""

    position: int
    items: int
    element: int
    elements: int


class Failure(NamedTuple):
    """A source item that was left out, because `preprocess` raised."""

    position: int
    item: str
    error: str


@dataclass
class Manifest:
    identity: Identity
    spans: SpanTable
    inputs: InputTable
    outputs: list[str]  # Paths that the pipeline writes; a listing may gain or lose them freely.
    landmarks: list[Landmark] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    is_retried: bool = False  # Items ran again that had failed, so it may differ from a version with the same inputs.
    ancestors: list[str] = field(default_factory=list)  # The shards that it was rewritten from.
    version: int = VERSION  # Of the format that it was first written in.

    @property
    def shown_inputs(self) -> list[Input]:
        """Without those that may be any string of the pipeline's."""
        if self.version >= _FIRST_WITH_MASKS:
            return list(self.inputs)
        return [item for item in self.inputs if not _may_be_a_guess(item)]

    def to_bundle(self, home: str) -> tuple[bytes, bytes]:
        header = {**self.identity._asdict(), "outputs": self.outputs}
        header |= {"failures": self.failures, "retried": self.is_retried, "ancestors": self.ancestors}
        count = {"count": np.array(self.spans.count, np.int64)}
        count["landmarks"] = np.array(self.landmarks, np.int64).reshape(-1, len(Landmark._fields))
        head = _head(header, max(self.version, _FIRST_WITH_NEW_DIGESTS))
        return bundle.pack(head | count | self.spans.to_tensors(home) | self.inputs.to_tensors("inputs"))

    @classmethod
    def from_bundle(cls, prefix: str, index: bytes, read_data: Callable[[], bytes], home: str) -> "Manifest":
        _, entries = bundle.parse_index(f"{prefix}.index", index)
        where = bundle.data_name(prefix, 0, 1)
        tensors = bundle.unpack(entries, where, read_data())
        with parsing(where):
            header = _read_head(where, tensors)
            parts = {label: str(digest) for label, digest in dict(header["parts"]).items()}
            identity = Identity(str(header["key"]), str(header["arguments"]), str(header["collection"]), parts)
            spans = SpanTable.from_tensors(tensors, home)
            if spans.count != tensors["count"]:
                raise ValueError("its spans do not add up to its count")
            landmarks = [Landmark(*row) for row in tensors["landmarks"].tolist()] if "landmarks" in tensors else []
            inputs, outputs = InputTable.from_tensors(tensors, "inputs"), list(map(str, header["outputs"]))
            failures, ancestors = _failures(header), list(map(str, header.get("ancestors", ())))
            is_retried, version = bool(header.get("retried")), int(tensors["version"][0])
            return cls(identity, spans, inputs, outputs, landmarks, failures, is_retried, ancestors, version)


def _may_be_a_guess(item: Input) -> bool:
    return (item.kind == FILE and item.size == ABSENT) or (item.kind == GLOB and not item.detail)


class Transition(NamedTuple):
    """Of the state that `preprocess` carries, by digests."""

    before: bytes
    after: bytes


class PlaceInBatch(NamedTuple):
    """Of a unit's first item, as it was computed."""

    start: int  # The position of the batch's first item.
    offset: int
    size: int


class Unit(NamedTuple):
    """The result of consecutive source items. It is found by the digest of the first, and confirmed by that of all."""

    first: bytes
    digest: bytes
    items: int
    seconds: float
    spans: list[Span]
    inputs: list[Input]  # Files that belong to this unit's one item.
    failure: Failure | None = None  # Then it is one item, with no spans.
    transition: Transition | None = None  # Then it is one item, which has to run again in every build.
    batch: PlaceInBatch | None = None
    skipped: tuple[Failure, ...] = ()  # Rows that a batch of columns or a whole file lacks, counted from its first.

    @property
    def is_whole_file(self) -> bool:
        """Then it repeats the units of a file's rows, and that file is its input. `batch.size` counts the rows."""
        return self.digest == WHOLE_FILE


@dataclass
class Work:
    """Units that one run finished, and the inputs that all of that run's units depend on."""

    units: list[Unit] = field(default_factory=list)
    shared: list[Input] = field(default_factory=list)
    named: list[Input] = field(default_factory=list)  # Like `shared`, except for what turns out to be an item's own.
    outputs: list[str] = field(default_factory=list)
    state: bytes = b""  # Where a stateful source stood after the units.
    is_of_format_1: bool = False
    token: str = ""  # If `adopt` has taken the units over from another record.

    def to_bytes(self) -> bytes:
        units = self.units
        failures = [unit.failure._replace(position=number) for number, unit in enumerate(units) if unit.failure]
        changers = [(number, unit.transition) for number, unit in enumerate(units) if unit.transition]
        transitions = [(number, before.hex(), after.hex()) for number, (before, after) in changers]
        header: dict[str, Any] = {
            "outputs": self.outputs,
            "failures": failures,
            "transitions": transitions,
            "token": self.token,
        }
        if skipped := [(number, *failure) for number, unit in enumerate(units) for failure in unit.skipped]:
            header["skipped"] = skipped
        tensors = _head(header, VERSION) | {
            "units/digests": np.frombuffer(b"".join(u.first + u.digest for u in units), np.uint8).reshape(-1, 32),
            "units/counts": np.array([(u.items, len(u.spans), len(u.inputs)) for u in units], "<u4").reshape(-1, 3),
            "units/seconds": np.array([u.seconds for u in units], np.float32),
            "state": np.frombuffer(self.state, np.uint8),
        }
        if any(unit.batch for unit in units):
            tensors["units/batches"] = np.array([unit.batch or (0, 0, 0) for unit in units], np.int64)
        tensors |= SpanTable.of(span for unit in units for span in unit.spans).to_tensors("")
        tensors |= InputTable.of(i for unit in units for i in unit.inputs).to_tensors("owned")
        tensors |= InputTable.of(self.shared).to_tensors("shared") | InputTable.of(self.named).to_tensors("named")
        return pack_file(tensors)

    @classmethod
    def from_bytes(cls, where: str, data: bytes) -> "Work":
        tensors = unpack_file(where, data)
        with parsing(where):
            header = _read_head(where, tensors)
            table = SpanTable.from_tensors(tensors, "")
            spans, owned = iter(table), iter(InputTable.from_tensors(tensors, "owned"))
            rows = zip(tensors["units/digests"], tensors["units/counts"].tolist(), tensors["units/seconds"].tolist())
            units = [
                Unit(bytes(d[:16]), bytes(d[16:]), items, seconds, list(islice(spans, n)), list(islice(owned, m)))
                for d, (items, n, m), seconds in rows
            ]
            for failure in _failures(header):
                units[failure.position] = units[failure.position]._replace(failure=failure)
            for number, rows_of_unit in groupby(header.get("skipped", ()), lambda row: int(row[0])):
                skipped = tuple(Failure(int(at), str(item), str(error)) for _, at, item, error in rows_of_unit)
                units[number] = units[number]._replace(skipped=skipped)
            for number, *states in header.get("transitions", ()):
                units[number] = units[number]._replace(transition=Transition(*map(bytes.fromhex, states)))
            if "units/batches" in tensors:
                places = (PlaceInBatch(*row) for row in tensors["units/batches"].tolist())
                units = [
                    unit._replace(batch=place if place.size else None)
                    for unit, place in zip(units, places, strict=True)
                ]
            shared, named = (list(InputTable.from_tensors(tensors, name)) for name in ("shared", "named"))
            outputs, state, token = list(header["outputs"]), tensors["state"].tobytes(), str(header.get("token", ""))
            return cls(units, shared, named, outputs, state, table.is_of_format_1, token)


def _failures(header: Any) -> list[Failure]:
    return [Failure(int(position), str(item), str(error)) for position, item, error in header.get("failures", ())]


def _head(header: dict[str, Any], version: int) -> dict[str, Array]:
    """No reader of an earlier version can read it."""
    return {"version": np.array([version, version], np.int32), "header": np.array(json.dumps(header).encode(), object)}


def _read_head(where: str, tensors: Mapping[str, Array]) -> Any:
    producer, min_consumer = tensors["version"].tolist()
    check_version(where, producer, min_consumer, VERSION)
    return json.loads(tensors["header"].item())


def pack_file(tensors: Mapping[str, Array]) -> bytes:
    """A bundle in a single file, so that one operation publishes it: data, index, and the index's size."""
    index, data = bundle.pack(tensors)
    return b"".join([data, index, struct.pack("<Q", len(index))])


def unpack_file(where: str, data: bytes) -> dict[str, Array]:
    with parsing(where):
        (size,) = struct.unpack("<Q", data[-8:])
    _, entries = bundle.parse_index(where, data[-8 - size : -8] if size < len(data) else b"")
    return bundle.unpack(entries, where, data)
