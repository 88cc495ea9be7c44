"""The smallest pieces that the formats share: varints, checksums and the handling of malformed bytes."""

import struct
from typing import Any, TypeAlias

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from snapshot.errors import CorruptError, FormatVersionError, SnapshotError

Array: TypeAlias = NDArray[Any]
Buffer: TypeAlias = Any  # bytes, a memoryview or a flat uint8 array

_SNAPPY_MAX_RATIO = 32
_MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, struct.error, DecodeError)


class parsing:
    """Turns whatever a parser raises on malformed bytes into a `CorruptError` that names the place."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, _MALFORMED) and not isinstance(error, SnapshotError):
            remedy = "Restore it from a copy or write it again."
            raise CorruptError(f"{self._where} is damaged ({error}). {remedy}") from error


def check_version(where: str, producer: int, min_consumer: int, ours: int, bad_consumers: Any = ()) -> None:
    if producer < 0 or min_consumer > ours or ours in bad_consumers:
        raise FormatVersionError(
            f"{where} has format version {producer} and needs a reader of version {min_consumer} or newer, "
            f"which this one (version {ours}) does not satisfy. Upgrade dataset-snapshot to read it."
        )


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def read_varint(data: Buffer, position: int) -> tuple[int, int]:
    """Returns the number and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise ValueError("a varint is longer than ten bytes")


def crc(data: Buffer, so_far: int = 0) -> int:
    return int(google_crc32c.extend(so_far, data if type(data) is bytes else np.frombuffer(data, np.uint8)))


def mask(value: int) -> int:
    return (((value >> 15) | (value << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(*parts: Buffer) -> int:
    value = 0
    for part in parts:
        value = crc(part, value)
    return mask(value)


def flat_bytes(array: Array) -> Array:
    """The C-order bytes of an array, without a copy where it is contiguous."""
    if not array.nbytes:
        return np.empty(0, np.uint8)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def unsnappy(block: Buffer) -> bytes:
    import pyarrow as pa

    size, _ = read_varint(block, 0)
    if size > _SNAPPY_MAX_RATIO * len(block):
        raise ValueError(f"a Snappy block of {len(block)} bytes claims to hold {size}")
    try:
        return bytes(pa.decompress(block, size, "snappy", asbytes=True))
    except OSError as error:
        raise ValueError(error) from error
