"""Writes the files of V2 and V1 checkpoints.

Invariant: whatever index is visible names whole data files that match it, even while a prefix is being replaced.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from snapshot.checkpoint.bundle_reader import read_index
from snapshot.errors import SnapshotError, UnsupportedValueError
from snapshot.formats.bundles import bundle, dtypes, slices, table, tensors
from snapshot.formats.bundles.slices import Box
from snapshot.formats.protos import bundle_pb2 as pb
from snapshot.formats.wire import Array, Buffer
from snapshot.storage.base import Store

_MAX_V1_SLICE_BYTES = (1 << 31) - (1 << 20)
_GATHERED_BYTES = 1 << 20


class Pieces(NamedTuple):
    """A tensor to write: all of it, or some slices."""

    dtype: int
    shape: tuple[int, ...]
    parts: list[tuple[Box, Array]]


def data_files(store: Store, name: str) -> list[str]:
    return list(filter(re.compile(re.escape(name) + r"\.data-\d{5,}-of-\d{5,}").fullmatch, store.list()))


def index_for(header: pb.BundleHeaderProto, entries: Mapping[bytes, pb.BundleEntryProto], shards: int) -> bytes:
    return bundle.build_index(
        entries, pb.BundleHeaderProto(num_shards=shards, endianness=header.endianness, version=header.version)
    )


class Publication:
    """Puts a bundle of `count` data files under a name.

    If a bundle there has as many files, their names are taken. The new one then goes in with one more, empty,
    file, and moves to its proper names once the old index is gone.
    """

    def __init__(self, store: Store, name: str, count: int) -> None:
        self._store, self._name, self._count = store, name, count
        self._first_count = count
        with suppress(FileNotFoundError, SnapshotError):
            self._first_count += read_index(store, name)[0].num_shards == count

    def target(self, shard: int) -> str:
        """Where the caller puts a data file."""
        return bundle.data_name(self._name, shard, self._first_count)

    def commit(self, header: pb.BundleHeaderProto, entries: Mapping[bytes, pb.BundleEntryProto]) -> None:
        store, name, count = self._store, self._name, self._count
        proper = [bundle.data_name(name, shard, count) for shard in range(count)]
        if self._first_count != count:
            store.write(self.target(count), [])
            store.write(f"{name}.index", [index_for(header, entries, self._first_count)])
            for shard, file in enumerate(proper):
                store.link(self.target(shard), file)
        store.write(f"{name}.index", [index_for(header, entries, count)])
        for file in set(data_files(store, name)).difference(proper):
            store.remove(file)


def write_data(store: Store, file: str, found: Mapping[str, Pieces]) -> dict[bytes, pb.BundleEntryProto]:
    """Writes one data file, and returns its entries. An array that comes under several names is stored once."""
    entries: dict[bytes, pb.BundleEntryProto] = {}
    written: dict[int, pb.BundleEntryProto] = {}  # By the identity of the array.

    def data() -> Iterator[Buffer]:
        offset, small = 0, bytearray()
        for text, pieces in found.items():
            for box, values in pieces.parts:
                if id(values) not in written:
                    entry, content = bundle.encode_tensor(values)
                    entry.offset, offset = offset, offset + entry.size
                    written[id(values)] = entry
                    if len(small) + len(content) < _GATHERED_BYTES:
                        small += memoryview(content)
                    else:
                        yield from (small, content)
                        small = bytearray()
                _enter(entries, text.encode("utf-8", "surrogateescape"), pieces.shape, box, written[id(values)])
        yield small

    store.write(file, data())
    return entries


def _enter(
    entries: dict[bytes, pb.BundleEntryProto], key: bytes, shape: tuple[int, ...], box: Box, entry: pb.BundleEntryProto
) -> None:
    if box.shape == shape:
        entries[key] = entry
        return
    head = entries.setdefault(key, pb.BundleEntryProto(dtype=entry.dtype, shape=bundle.shape_proto(shape)))
    head.slices.append(slices.to_proto(box, shape))
    entries[slices.key(key, head.slices[-1])] = entry


def new_header() -> pb.BundleHeaderProto:
    return pb.BundleHeaderProto(version=pb.VersionDef(producer=bundle.VERSION))


def write_v2(store: Store, name: str, found: Mapping[str, Pieces]) -> None:
    publication = Publication(store, name, 1)
    publication.commit(new_header(), write_data(store, publication.target(0), found))


def check_v1(found: Mapping[str, Pieces]) -> None:
    for name, (dtype, _, parts) in found.items():
        if dtypes.NAMES[dtype] not in tensors.V1_TYPES:
            raise UnsupportedValueError(f"{name!r} is {dtypes.NAMES[dtype]}, which V1 cannot hold. Use version=2.")
        for _, values in parts:
            # A negative integer takes ten bytes there.
            is_signed = values.dtype.kind == "i" and 10 * values.size > _MAX_V1_SLICE_BYTES and values.min() < 0
            if is_signed or values.nbytes > _MAX_V1_SLICE_BYTES:
                raise UnsupportedValueError(
                    f"{name!r} passes V1's limit of 2 GiB for a slice. Slice it, or use version=2."
                )


def write_v1(store: Store, name: str, found: Mapping[str, Pieces]) -> None:
    meta = pb.SavedTensorSliceMeta(versions=pb.VersionDef(producer=bundle.VERSION))
    rows = {}
    for text, (dtype, shape, parts) in sorted(found.items()):
        described = meta.tensor.add(name=text, shape=bundle.shape_proto(shape), type=dtype)
        for box, values in parts:
            described.slice.append(proto := slices.to_proto(box, shape))
            rows[slices.key(text.encode(), proto)] = text, proto, values

    def entries() -> Iterator[tuple[bytes, bytes]]:
        yield b"", pb.SavedTensorSlices(meta=meta).SerializeToString()
        for key in sorted(rows):
            text, proto, values = rows[key]
            saved = pb.SavedSlice(name=text, slice=proto, data=tensors.with_typed_field(values))
            yield key, pb.SavedTensorSlices(data=saved).SerializeToString()

    store.write(name, table.build(entries()))
    if store.exists(f"{name}.index"):  # A bundle of the same name would be read in its place.
        for file in (f"{name}.index", *data_files(store, name)):
            store.remove(file)
