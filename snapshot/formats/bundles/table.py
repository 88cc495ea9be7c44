"""The sorted table under bundle indexes and V1 checkpoints: LevelDB's layout, cut into blocks as TensorFlow does."""

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

from snapshot.formats.wire import Buffer, masked_crc, parsing, read_varint, unsnappy, varint

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_BLOCK_BYTES = 262144
_RESTART_EVERY = 16
_MAX_KEY_EXPANSION = 64  # Prefix sharing saves at most 16x with restarts every 16 entries.


class _BlockBuilder:
    def __init__(self, restart_every: int) -> None:
        self._restart_every = restart_every
        self._restarts = [0]
        self._data = bytearray()
        self._last = b""
        self.count = 0

    def add(self, key: bytes, value: bytes) -> None:
        shared = 0
        if self.count % self._restart_every:
            shared = _common_prefix(self._last, key)
        elif self.count:
            self._restarts.append(len(self._data))
        self._data += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:]
        self._data += value
        self._last = key
        self.count += 1

    @property
    def size(self) -> int:
        return len(self._data) + 4 * len(self._restarts) + 4

    def finish(self) -> bytearray:
        """The block with its trailer."""
        self._data += struct.pack(f"<{len(self._restarts) + 1}IB", *self._restarts, len(self._restarts), 0)
        self._data += struct.pack("<I", masked_crc(bytes(self._data)))
        return self._data


def _common_prefix(a: bytes, b: bytes) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _separator(last: bytes, following: bytes | None) -> bytes:
    """A short key that is at least `last` and below `following`."""
    if following is None:
        i = len(last) - len(last.lstrip(b"\xff"))
        can_shorten = i < len(last)
    else:
        i = _common_prefix(last, following)
        can_shorten = i < min(len(last), len(following)) and last[i] + 1 < following[i]
    return last[:i] + bytes([last[i] + 1]) if can_shorten else last


def build(entries: Iterable[tuple[bytes, bytes]]) -> Iterator[Buffer]:
    """Yields the pieces of a table of `entries`, whose keys must ascend."""
    index, block = _BlockBuilder(1), _BlockBuilder(_RESTART_EVERY)
    offset, last = 0, b""

    def place(builder: _BlockBuilder) -> bytes:
        nonlocal offset
        handle = varint(offset) + varint(builder.size)
        offset += builder.size + _TRAILER_BYTES
        return handle

    for key, value in entries:
        if block.count and (block.size >= _BLOCK_BYTES or len(key) + len(value) >= 2 * _BLOCK_BYTES):
            index.add(_separator(last, key), place(block))
            yield block.finish()
            block = _BlockBuilder(_RESTART_EVERY)
        block.add(key, value)
        last = key
    if block.count:
        index.add(_separator(last, None), place(block))
        yield block.finish()
    metaindex = _BlockBuilder(1)
    handles = place(metaindex) + place(index)
    yield metaindex.finish()
    yield index.finish()
    yield handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


class SortedTable:
    """Reads a table through `read(offset, size)`, one verified block at a time."""

    def __init__(self, where: str, size: int, read: Callable[[int, int], Buffer]) -> None:
        self._where, self._read = where, read
        self._end = size - _FOOTER_BYTES
        self._recent: tuple[int, dict[bytes, bytes]] = (-1, {})
        with parsing(f"{where}: the footer at byte {max(self._end, 0)}"):
            footer = bytes(read(self._end, _FOOTER_BYTES)) if self._end >= 0 else b""
            if not footer.endswith(MAGIC):
                raise ValueError("the file is cut short or is no checkpoint")
            metaindex, position = self._handle(footer, 0)
            index, position = self._handle(footer, position)
            if any(footer[position : -len(MAGIC)]):
                raise ValueError("its padding is not zero")
            self._block(*metaindex)
            entries = self._block(*index)
            self._limits = list(entries)
            self._handles = [self._handle(value, 0)[0] for value in entries.values()]
            if any(a + n > b for (a, n), (b, _) in zip(self._handles, self._handles[1:])):
                raise ValueError("blocks overlap")

    @classmethod
    def of(cls, where: str, data: bytes) -> "SortedTable":
        return cls(where, len(data), lambda offset, size: data[offset : offset + size])

    def _handle(self, data: bytes, position: int) -> tuple[tuple[int, int], int]:
        offset, position = read_varint(data, position)
        size, position = read_varint(data, position)
        if offset + size + _TRAILER_BYTES > self._end:
            raise ValueError(f"a block of {size} bytes at byte {offset} lies outside the file")
        return (offset, size), position

    def _block(self, offset: int, size: int) -> dict[bytes, bytes]:
        stored = memoryview(self._read(offset, size + _TRAILER_BYTES))
        with parsing(f"{self._where}: the block at byte {offset}"):
            kind, checksum = struct.unpack_from("<BI", stored, size)
            if masked_crc(stored[: size + 1]) != checksum:
                raise ValueError("checksum mismatch")
            if kind > 1:
                raise ValueError(f"unknown compression {kind}")
            return _entries(memoryview(unsnappy(stored[:size])) if kind else stored[:size])

    def get(self, key: bytes) -> bytes | None:
        number = bisect_left(self._limits, key)
        if number == len(self._limits):
            return None
        recent = self._recent
        if recent[0] != number:
            recent = self._recent = (number, self._block(*self._handles[number]))
        return recent[1].get(key)

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        for handle in self._handles:
            yield from self._block(*handle).items()


def _entries(block: memoryview) -> dict[bytes, bytes]:
    (restarts,) = struct.unpack_from("<I", block, len(block) - 4)
    end = len(block) - 4 - 4 * restarts
    if end < 0:
        raise ValueError("more restart points than bytes")
    entries: dict[bytes, bytes] = {}
    key, position, allowance = b"", 0, _MAX_KEY_EXPANSION * len(block)
    while position < end:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        length, position = read_varint(block, position)
        value_at = position + unshared
        allowance -= shared
        if shared > len(key) or value_at + length > end or allowance < 0:
            raise ValueError("an entry overruns its block")
        previous, key = key, key[:shared] + block[position:value_at]
        if entries and key <= previous:
            raise ValueError("keys are out of order")
        position = value_at + length
        entries[key] = bytes(block[value_at:position])
    return entries
