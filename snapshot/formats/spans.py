"""Which rows of which blocks make up a run of elements, in order."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snapshot.formats import digest, shard
from snapshot.formats.blocks import structure
from snapshot.formats.wire import Array

SHARD_NAME = r"[0-9a-f]{12}-\d+\.arrows(?:\.zst)?"
KEY = r"[0-9a-f]{32}"
VERSION_ID = r"\d{8}T\d{12}-[0-9a-f]{8}"
_SHARD_PATH = re.compile(rf"(?:{KEY}/{VERSION_ID}/)?{SHARD_NAME}")
_COLUMNS = {
    "shard": "<u4", "offset": "<i8", "size": "<u4", "raw_size": "<u4", "checksum": "<u8",
    "first": "<u4", "rows": "<u4", "weight": "<u4", "digest": "<u8",
}  # fmt: skip


class Shard(NamedTuple):
    path: str  # key/version/file, below the folder of the dataset's name
    structure: str

    @property
    def compressed(self) -> bool:
        return self.path.endswith(".zst")


class Span(NamedTuple):
    """A block's place and checksum, and the `rows` of it, from `first`, that are meant."""

    shard: Shard
    offset: int
    size: int
    raw_size: int
    checksum: int
    first: int
    rows: int
    weight: int  # The elements' size in bytes, which no layout or compression changes.
    digest: int

    @property
    def block(self) -> tuple[str, int]:
        return self.shard.path, self.offset


def extend(spans: list[Span], more: Iterable[Span]) -> None:
    """Appends, joining a span to the last one where it continues the same block."""
    for span in more:
        last = spans[-1] if spans else None
        if last is not None and last.first + last.rows == span.first and last.block == span.block:
            joined = digest.concatenate(last.digest, last.rows, span.digest)
            spans[-1] = last._replace(rows=last.rows + span.rows, weight=last.weight + span.weight, digest=joined)
        else:
            spans.append(span)


class SpanTable:
    """Spans as one array for each field, which stays small and quick for millions of blocks."""

    def __init__(self, shards: list[Shard], columns: dict[str, Array], is_of_format_1: bool = False) -> None:
        self.shards = shards
        self.columns = columns
        self.is_of_format_1 = is_of_format_1  # Its digests then mean nothing until it has been converted.

    @classmethod
    def of(cls, spans: Iterable[Span]) -> "SpanTable":
        numbers: dict[Shard, int] = {}
        shards, *fields = list(zip(*spans)) or [()] * len(_COLUMNS)
        columns = zip(_COLUMNS.items(), [[numbers.setdefault(shard, len(numbers)) for shard in shards], *fields])
        return cls(list(numbers), {name: np.array(values, dtype) for (name, dtype), values in columns})

    def __len__(self) -> int:
        return len(self.columns["rows"])

    def __getitem__(self, index: int) -> Span:
        number, *fields = (column.item(index) for column in self.columns.values())
        return Span(self.shards[number], *fields)

    def pick(self, indexes: slice | Array) -> list[Span]:
        numbers, *fields = (column[indexes].tolist() for column in self.columns.values())
        return list(map(Span, map(self.shards.__getitem__, numbers), *fields))

    def after(self, start: int) -> Iterator[Span]:
        for at in range(start, len(self), 256):
            yield from self.pick(slice(at, at + 256))

    def __iter__(self) -> Iterator[Span]:
        return self.after(0)

    @cached_property
    def starts(self) -> Array:
        """The number of each span's first element, and last the count of elements."""
        return np.concatenate([[0], self.columns["rows"].cumsum(dtype=np.int64)])

    @property
    def count(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def weight(self) -> int:
        return int(self.columns["weight"].sum(dtype=np.int64))

    @cached_property
    def digest(self) -> int:
        return self.digest_before(len(self))

    @cached_property
    def places(self) -> Array:
        """For each span, a number that only the spans of its block have."""
        offsets = self.columns["offset"]
        return self.columns["shard"].astype(np.int64) * (int(offsets.max(initial=0)) + 1) + offsets

    @property
    def bytes_read_again(self) -> int:
        """In one replay, of blocks that several spans lie in."""
        sizes = self.columns["size"].astype(np.int64)
        return int(sizes.sum() - sizes[np.unique(self.places, return_index=True)[1]].sum())

    def digest_before(self, index: int) -> int:
        return int(digest.concatenate_all(self.columns["digest"][:index], self.starts[:index]))

    def locate(self, element: int) -> tuple[int, int]:
        """The span that holds an element, and the element's number within it."""
        index = int(self.starts.searchsorted(element, "right")) - 1
        return index, element - int(self.starts[index])

    def to_tensors(self, home: str) -> dict[str, Array]:
        """Shards in the folder `home` are stored by their bare names, so that a copy of that folder opens alone."""
        structures = {text: i for i, text in enumerate(dict.fromkeys(s.structure for s in self.shards))}
        shards = [[s.path.removeprefix(home + "/"), structures[s.structure]] for s in self.shards]
        listing = json.dumps({"structures": list(structures), "shards": shards}).encode()
        return {"shards": np.array(listing, object), **{f"spans/{n}": column for n, column in self.columns.items()}}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], home: str) -> "SpanTable":
        listing = json.loads(tensors["shards"].item())
        for text in listing["structures"]:
            structure.from_text(text)
        shards = []
        for path, number in listing["shards"]:
            if not _SHARD_PATH.fullmatch(path):
                raise ValueError(f"{path!r} is not the path of a shard inside the snapshot's root")
            shards.append(Shard(path if "/" in path else f"{home}/{path}", listing["structures"][number]))
        columns = {name: tensors[f"spans/{name}"] for name in _COLUMNS}
        if any(c.dtype != _COLUMNS[name] or c.shape != (len(columns["rows"]),) for name, c in columns.items()):
            raise ValueError("the table of spans is malformed")
        raw_size = columns["raw_size"]
        if (
            (columns["shard"] >= len(shards)).any()
            or (columns["offset"] < 0).any()
            or (raw_size > shard.MAX_BLOCK_BYTES).any()
            or (raw_size // shard.MAX_RATIO > columns["size"]).any()
            or ((columns["rows"] == 0) | (columns["rows"] > raw_size)).any()
        ):
            raise ValueError("a span has impossible sizes")
        return cls(shards, columns, is_of_format_1=bool(tensors["version"][0] == 1))
