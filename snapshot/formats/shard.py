"""A shard's frames: each holds one block, and is checksummed as stored."""

import threading
from typing import NamedTuple

import zstandard
from xxhash import xxh3_64_intdigest

from snapshot.errors import UsageError
from snapshot.formats.wire import Array, Buffer

MAX_BLOCK_BYTES = (1 << 31) + (1 << 26)
MAX_RATIO = 1 << 15  # zstd's densest block is four bytes for 128 KiB.
_DEFAULT_LEVEL = 3
_LIST_LEVEL = 5  # Lists of ints are stored wider than they need be, and are slow enough to collect to leave the time.
_RAW_LEVEL = -10_000  # So fast that it finds nothing: the frame is a copy, and so is its decompression.
_WORTH_IT = 0.915
_PROBE_EVERY = 16
_contexts = threading.local()


class Format(NamedTuple):
    compression: str | None
    shard_bytes: int
    allow_pickle: bool


class Frame(NamedTuple):
    data: bytes
    raw_size: int
    checksum: int


def suffix(compression: str | None) -> str:
    return ".arrows" if compression is None else ".arrows.zst"


def level_of(compression: str | None) -> int | None:
    if compression is None:
        return None
    levels = {f"zstd:{level}": level for level in range(-22, 23)} | {"zstd": _DEFAULT_LEVEL}
    if not isinstance(compression, str) or compression not in levels:
        raise UsageError(f'compression must be "zstd", "zstd:LEVEL" (-22 to 22) or None, not {compression!r}.')
    return levels[compression]


class Framer:
    """Compresses blocks, from any thread. At the default level, data that hardly compresses is left as it is."""

    def __init__(self, compression: str | None) -> None:
        self._level = level_of(compression)
        self._adaptive = compression == "zstd"
        self._skip = 0

    def frame(self, pieces: list[Buffer], is_mostly_ints: bool) -> Frame:
        data = raw = b"".join(pieces)
        if self._level is not None:
            if self._skip > 0:
                self._skip -= 1
                data = _compressor(_RAW_LEVEL).compress(raw)
            else:
                data = _compressor(_LIST_LEVEL if self._adaptive and is_mostly_ints else self._level).compress(raw)
            if self._adaptive and len(data) < _WORTH_IT * len(raw):
                self._skip = 0
            elif self._adaptive and self._skip <= 0 and len(data) < 0.99 * len(raw):
                self._skip = _PROBE_EVERY
        return Frame(data, len(raw), xxh3_64_intdigest(data))


def _compressor(level: int) -> zstandard.ZstdCompressor:
    compressors: dict[int, zstandard.ZstdCompressor] = vars(_contexts).setdefault("compressors", {})
    if level not in compressors:
        compressors[level] = zstandard.ZstdCompressor(level, write_checksum=True)
    return compressors[level]


def verify(stored: Buffer, size: int, checksum: int) -> None:
    if len(stored) != size:
        raise ValueError(f"the file ends {size - len(stored)} bytes too early")
    if (actual := xxh3_64_intdigest(stored)) != checksum:
        raise ValueError(f"its checksum is {actual:016x}, expected {checksum:016x}")


def check_raw_size(stored: Buffer, raw_size: int) -> None:
    try:
        declared = zstandard.frame_content_size(stored)
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    if declared != raw_size:
        raise ValueError(f"its frame holds {declared} bytes, expected {raw_size}")


def decompress(stored: Buffer, out: Array) -> None:
    if not hasattr(_contexts, "decompressor"):
        _contexts.decompressor = zstandard.ZstdDecompressor()
    try:
        filled = _contexts.decompressor.stream_reader(stored, read_size=len(stored)).readinto(out)
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    if filled != len(out):
        raise ValueError("its frame is incomplete")
