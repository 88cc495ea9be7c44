"""The record streams of tf.data snapshots, and the compressions around them, which the files do not name."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from snapshot.formats.wire import masked_crc, unsnappy

MAX_RECORD_BYTES = 1 << 31  # Protobuf's own limit.
_OUTPUT_BYTES = 1 << 20
_GZIP, _ZLIB = 31, 15


class Stream:
    """Exact reads from pieces of any size. It holds only bytes that exist, whatever a length field claims."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = iter(pieces)
        self._data, self._at = b"", 0
        self.position = 0

    def has(self, size: int) -> bool:
        if len(self._data) - self._at < size:
            held, count = [self._data[self._at :]], len(self._data) - self._at
            while count < size and (piece := next(self._pieces, None)) is not None:
                held.append(piece)
                count += len(piece)
            self._data, self._at = b"".join(held), 0
        return len(self._data) - self._at >= size

    def take(self, size: int) -> bytes:
        if size > MAX_RECORD_BYTES or not self.has(size):
            raise ValueError(f"it is cut short: {size} bytes should follow byte {self.position}")
        self._at += size
        self.position += size
        return self._data[self._at - size : self._at]


def record(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, struct.pack("<I", masked_crc(length)), payload, struct.pack("<I", masked_crc(payload))])


def _is_record_header(head: bytes) -> bool:
    return len(head) >= 12 and struct.unpack_from("<I", head, 8)[0] == masked_crc(head[:8])


def _inflated(pieces: Iterator[bytes], kind: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(kind)
    try:
        for data in pieces:
            while data:
                if inflater.eof:  # Gzip members may follow each other.
                    inflater = zlib.decompressobj(kind)
                yield inflater.decompress(data, _OUTPUT_BYTES)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise ValueError(error) from error
    if not inflater.eof:
        raise ValueError("its compressed stream is cut short")


def _unsnapped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    stream = Stream(pieces)
    while stream.has(1):
        yield unsnappy(stream.take(struct.unpack(">I", stream.take(4))[0]))


def _is_gzip(head: bytes) -> bool:
    """A legacy record's length can spell the same first bytes, so the proof is that they inflate."""
    try:
        zlib.decompressobj(_GZIP).decompress(head, _OUTPUT_BYTES)
    except zlib.error:
        return False
    return head.startswith(b"\x1f\x8b")


def records(pieces: Iterator[bytes], version: int, file_size: int) -> Iterator[bytes]:
    """The payloads in a file of the given file version."""
    head = next(pieces, b"")
    plain: Iterator[bytes] = chain([head], pieces)
    if head and not (version == 2 and _is_record_header(head)):
        if _is_gzip(head):
            plain = _inflated(plain, _GZIP)
        elif version == 2 and head[0] == 0x78 and int.from_bytes(head[:2], "big") % 31 == 0:
            plain = _inflated(plain, _ZLIB)
        elif version == 2 or (version == 0 and int.from_bytes(head[:8], "little") > file_size):
            plain = _unsnapped(plain)
    stream = Stream(plain)
    while stream.has(1):
        start, header = stream.position, stream.take(12 if version == 2 else 8)
        if version == 2 and not _is_record_header(header):
            raise ValueError(f"the length at byte {start} fails its checksum")
        payload = stream.take(struct.unpack_from("<Q", header)[0])
        if version == 2 and struct.unpack("<I", stream.take(4))[0] != masked_crc(payload):
            raise ValueError(f"the record at byte {start} fails its checksum")
        yield payload
