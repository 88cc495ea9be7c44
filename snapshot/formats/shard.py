"""A shard's frames: each holds one block, and is checksummed as stored."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import zstandard
from xxhash import xxh3_64_intdigest

from snapshot.errors import UsageError
from snapshot.formats.wire import Array, Buffer

MAX_BLOCK_BYTES = (1 << 31) + (1 << 26)
MAX_RATIO = 1 << 15  # zstd's densest block is four bytes for 128 KiB.
_DEFAULT_LEVEL = 3
_LIST_LEVEL = 5  # Lists of ints are stored wider than they need be, and are slow enough to collect to leave the time.
_PROBE_EVERY = 16
_CHUNK_BYTES = 4 << 20
_COPY = 0.98  # Of its content's size. A larger frame is little else than that content.
_FLAGS, _HAS_CHECKSUM = 4, 4  # A byte of a frame's header, and a bit in it.
_contexts = threading.local()


class Format(NamedTuple):
    compression: str | None
    shard_bytes: int
    allow_pickle: bool


class _Shortcut(NamedTuple):
    """A way to compress that is quicker to read back, and how much larger than the default it may come out."""

    level: int
    parameters: tuple[tuple[str, int], ...]
    allowance: float
    least: float  # A block that it shrinks below this share deserves a new trial.


_SHORTCUTS = (
    # So fast that it finds nothing: the frame is a copy, and so is its decompression.
    _Shortcut(-10_000, (), 1.093, 0.915),
    # Short repeats, and no Huffman coding of the rest, which in photographs takes half the time and saves 2%.
    _Shortcut(1, (("target_length", 1), ("min_match", 4), ("hash_log", 16), ("window_log", 20)), 1.04, 0.3),
)
_DENSE = 0.5  # Of its size. What compresses further than this has no use for a shortcut.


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
    """Compresses blocks, from any thread. At the default level, one block in every few tries the shortcuts."""

    def __init__(self, compression: str | None) -> None:
        self._level = level_of(compression)
        self._adaptive = compression == "zstd"
        self._shortcut: _Shortcut | None = None
        self._left = 0  # Blocks until the next trial.

    def frame(self, pieces: list[Buffer], is_mostly_ints: bool) -> Frame:
        data = raw = b"".join(pieces)
        if self._adaptive:
            data = self._adapted(raw, _LIST_LEVEL if is_mostly_ints else _DEFAULT_LEVEL)
        elif self._level is not None:
            data = _compress(raw, self._level)
        return Frame(data, len(raw), xxh3_64_intdigest(data))

    def chunks(self, pieces: list[Buffer]) -> Iterator[Buffer]:
        """One frame, a little at a time, for a block so large that copies of it would count."""
        views = [memoryview(piece).cast("B") for piece in pieces if len(piece)]
        parts = (view[at : at + _CHUNK_BYTES] for view in views for at in range(0, len(view), _CHUNK_BYTES))
        if self._level is None:
            yield from parts
            return
        stream = zstandard.ZstdCompressor(self._level, write_checksum=True).compressobj(sum(map(len, views)))
        yield from map(stream.compress, parts)
        yield stream.flush()

    def _adapted(self, raw: bytes, level: int) -> bytes:
        self._left = left = self._left - 1
        if left >= 0 and (shortcut := self._shortcut) is not None:
            data = _compress(raw, shortcut.level, shortcut.parameters)
            if len(data) >= shortcut.least * len(raw):
                return data
            self._left = left = -1  # The data has changed in kind.
        data = _compress(raw, level)
        if left < 0 and len(data) > _DENSE * len(raw):
            self._shortcut, self._left = None, _PROBE_EVERY
            for shortcut in _SHORTCUTS:
                quicker = _compress(raw, shortcut.level, shortcut.parameters)
                if len(quicker) <= shortcut.allowance * len(data):
                    self._shortcut = shortcut
                    return quicker
        return data


def _compress(raw: bytes, level: int, parameters: tuple[tuple[str, int], ...] = ()) -> bytes:
    compressors: dict[object, zstandard.ZstdCompressor] = vars(_contexts).setdefault("compressors", {})
    if (compressor := compressors.get((level, parameters))) is None:
        if parameters:
            chosen = zstandard.ZstdCompressionParameters.from_level(level, write_checksum=1, **dict(parameters))
            compressor = zstandard.ZstdCompressor(compression_params=chosen)
        else:
            compressor = zstandard.ZstdCompressor(level, write_checksum=True)
        compressors[level, parameters] = compressor
    return compressor.compress(raw)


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
    """`stored` has been verified, and may be overwritten."""
    view = memoryview(stored)
    if len(view) > _COPY * len(out) and not view.readonly and view[_FLAGS] & _HAS_CHECKSUM:
        # The frame is a copy of its content, so its own checksum would cover the same bytes again, at half the speed.
        view[_FLAGS] ^= _HAS_CHECKSUM
        stored = view[:-4]
    if not hasattr(_contexts, "decompressor"):
        _contexts.decompressor = zstandard.ZstdDecompressor()
    try:
        filled = _contexts.decompressor.stream_reader(stored, read_size=len(stored)).readinto(out)
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    if filled != len(out):
        raise ValueError("its frame is incomplete")
