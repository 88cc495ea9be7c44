"""The tensor bundle: how a tensor lies in a data file, and how the index describes it."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from snapshot.errors import CorruptError, UnsupportedValueError
from snapshot.formats.bundles import dtypes, table
from snapshot.formats.protos.bundle_pb2 import BundleEntryProto, BundleHeaderProto, TensorShapeProto, VersionDef
from snapshot.formats.wire import Array, Buffer, check_version, flat_bytes, masked_crc, parsing, read_varint, varint

VERSION = 1
_LFS_POINTER = b"version https://git-lfs"
MAX_INDEX_BYTES = 1 << 30


def data_name(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{shards:05d}"


def shape_proto(shape: Iterable[int]) -> TensorShapeProto:
    return TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in shape])


def shape_of(proto: TensorShapeProto) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in proto.dim)
    if proto.unknown_rank or any(size < 0 for size in shape) or len(shape) > 64:
        raise ValueError("a stored tensor has no valid shape")
    return shape


def check_version_def(where: str, version: VersionDef) -> None:
    check_version(where, version.producer, version.min_consumer, VERSION, version.bad_consumers)


def string_items(array: Array) -> list[bytes]:
    items = [item.encode() if isinstance(item, str) else item for item in array.reshape(-1).tolist()]
    for item in items:
        if not isinstance(item, bytes):
            raise UnsupportedValueError(f"An object array may hold only bytes or str, not {type(item).__name__}.")
    return items


def object_array(items: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def little_endian_bytes(array: Array) -> Array:
    return flat_bytes(array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array)


def read_lengths(data: Buffer, count: int) -> tuple[list[int], int]:
    """The varint lengths that lead a string tensor, and the position after them."""
    if count > len(data):
        raise ValueError(f"{count} strings cannot fit in {len(data)} bytes")
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    return lengths, position


def split(data: Buffer, position: int, lengths: list[int]) -> list[bytes]:
    if position + sum(lengths) != len(data):
        raise ValueError("string lengths do not add up to the tensor's size")
    items = []
    for length in lengths:
        items.append(bytes(data[position : position + length]))
        position += length
    return items


def _length_words(lengths: list[int], order: str = "<") -> bytes:
    return b"".join(struct.pack(order + ("Q" if length >> 32 else "I"), length) for length in lengths)


def encode_tensor(array: Array) -> tuple[BundleEntryProto, Buffer]:
    """The tensor's entry, still without a place, and its bytes."""
    number = dtypes.from_numpy(array.dtype)
    data: Buffer
    if number == dtypes.STRING:
        items = string_items(array)
        lengths = [len(item) for item in items]
        words = _length_words(lengths)
        body = b"".join([struct.pack("<I", masked_crc(words)), *items])
        data, checksum = b"".join(map(varint, lengths)) + body, masked_crc(words, body)
    else:
        data = little_endian_bytes(array)
        checksum = masked_crc(data)
    return BundleEntryProto(dtype=number, shape=shape_proto(array.shape), size=len(data), crc32c=checksum), data


def check_entry(entry: BundleEntryProto, file_size: int) -> None:
    """Validates sizes before anything is allocated."""
    if entry.offset < 0 or entry.size < 0 or entry.offset + entry.size > file_size:
        raise ValueError(f"it needs {entry.size} bytes, but the file ends at byte {file_size}")
    if entry.dtype != dtypes.STRING and dtypes.is_readable(entry.dtype):
        expected = math.prod(shape_of(entry.shape)) * dtypes.to_numpy(entry.dtype).itemsize
        if expected != entry.size:
            raise ValueError(f"its shape needs {expected} bytes, its entry says {entry.size}")


def decode_tensor(entry: BundleEntryProto, data: Buffer, big_endian: bool = False) -> Array:
    """Verifies and decodes. A fixed-width result shares `data`."""
    shape = shape_of(entry.shape)
    if entry.dtype == dtypes.STRING:
        view = memoryview(data)
        lengths, position = read_lengths(view, math.prod(shape))
        if masked_crc(_length_words(lengths, ">" if big_endian else "<"), view[position:]) != entry.crc32c:
            raise ValueError("checksum mismatch")
        return object_array(split(view, position + 4, lengths), shape)
    if masked_crc(data) != entry.crc32c:
        raise ValueError("checksum mismatch")
    array = np.frombuffer(data, dtypes.to_numpy(entry.dtype)).reshape(shape)
    return array.byteswap() if big_endian else array


def check_variant(entry: BundleEntryProto, data: Buffer) -> None:
    """Verifies a variant tensor, whose checksum covers its lengths in another form than the stored one."""
    view, position, parts = memoryview(data), 0, []
    for _ in range(min(math.prod(shape_of(entry.shape)), len(view))):
        length, position = read_varint(view, position)
        parts += [struct.pack("<Q", length), bytes(view[position : position + length + 4])]
        position += length + 4
    if position != len(view) or masked_crc(*parts) != entry.crc32c:
        raise ValueError("checksum mismatch")


def build_index(entries: Mapping[bytes, BundleEntryProto], header: BundleHeaderProto | None = None) -> bytes:
    header = header or BundleHeaderProto(num_shards=1, version=VersionDef(producer=VERSION))
    rows = [(key, entries[key].SerializeToString()) for key in sorted(entries)]
    return b"".join(table.build([(b"", header.SerializeToString()), *rows]))


class NotFetched(CorruptError):
    """The checkpoint is sound, but this copy of its folder lacks a file of it."""


def refuse_pointer(where: str, start: Buffer) -> None:
    if bytes(start[: len(_LFS_POINTER)]) == _LFS_POINTER:
        raise NotFetched(f"{where} is a Git LFS pointer, and not the file that it points to. Run `git lfs pull` there.")


def parse_index(where: str, data: bytes) -> tuple[BundleHeaderProto, dict[bytes, BundleEntryProto]]:
    refuse_pointer(where, data)
    rows = dict(table.SortedTable.of(where, data))
    with parsing(where):
        if b"" not in rows:
            raise ValueError("it has no header")
        header = BundleHeaderProto.FromString(rows.pop(b""))
        check_version_def(where, header.version)
        if header.num_shards < 0 or header.endianness not in (BundleHeaderProto.LITTLE, BundleHeaderProto.BIG):
            raise ValueError("its header is not valid")
        return header, {key: BundleEntryProto.FromString(value) for key, value in rows.items()}


def pack(tensors: Mapping[str, Array]) -> tuple[bytes, bytes]:
    """A whole bundle in memory: its index and its one data file."""
    entries, pieces, offset = {}, [], 0
    for name, array in tensors.items():
        entry, data = encode_tensor(array)
        entry.offset = offset
        offset += entry.size
        entries[name.encode()] = entry
        pieces.append(data)
    return build_index(entries), b"".join(pieces)


def unpack(entries: Mapping[bytes, BundleEntryProto], where: str, data: Buffer) -> dict[str, Array]:
    tensors, view = {}, memoryview(data)
    for key, entry in entries.items():
        with parsing(f"{where}: {key!r} at byte {entry.offset}"):
            check_entry(entry, len(view))
            tensors[key.decode()] = decode_tensor(entry, view[entry.offset : entry.offset + entry.size])
    return tensors
