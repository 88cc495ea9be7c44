"""Reads V2 checkpoints: tensor bundles."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from snapshot import _memory, _threads
from snapshot.checkpoint.tensors import Checkpoint, StoredTensor
from snapshot.formats import wire
from snapshot.formats.bundles import bundle, dtypes, slices
from snapshot.formats.bundles.slices import Box
from snapshot.formats.protos.bundle_pb2 import BundleEntryProto, BundleHeaderProto
from snapshot.formats.wire import Array, parsing
from snapshot.storage.base import Store

_REMOTE_CHUNK_BYTES = 8 << 20
_LOCAL_CHUNK_BYTES = 4 << 20  # Still in the cache for its checksum. With less, threads wait for the interpreter.


def read_index(store: Store, name: str) -> tuple[BundleHeaderProto, dict[bytes, BundleEntryProto]]:
    return bundle.parse_index(store.where(f"{name}.index"), store.read(f"{name}.index", bundle.MAX_INDEX_BYTES))


class BundleReader(Checkpoint):
    version = 2

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._header, entries = read_index(store, name)
        self._sizes: dict[int, int] = {}
        self._chunk_bytes = _REMOTE_CHUNK_BYTES if store.remote else _LOCAL_CHUNK_BYTES
        tensors, parts = {}, set()
        with parsing(store.where(f"{name}.index")):
            for key, entry in entries.items():
                shape = bundle.shape_of(entry.shape)
                pieces = [] if entry.slices else [(slices.whole(shape), entry)]
                for proto in entry.slices:
                    parts.add(part_key := slices.key(key, proto))
                    box, part = slices.from_proto(proto, shape), entries[part_key]
                    if (part.dtype, bundle.shape_of(part.shape)) != (entry.dtype, box.shape):
                        raise ValueError(f"a slice of {key!r} does not match its description")
                    pieces.append((box, part))
                tensors[key] = StoredTensor(entry.dtype, shape, pieces)
        named = {key.decode("utf-8", "surrogateescape"): stored for key, stored in tensors.items() if key not in parts}
        super().__init__(store.where(name), named)

    def _file(self, entry: BundleEntryProto) -> str:
        return bundle.data_name(self._name, entry.shard_id, self._header.num_shards)

    @contextmanager
    def _reading(self, key: str, entry: BundleEntryProto) -> Iterator[None]:
        with parsing(f"{self._store.where(self._file(entry))}: {key!r} at byte offset {entry.offset}"):
            try:
                yield
            except FileNotFoundError:
                raise ValueError("the file is missing") from None
            except ValueError:
                with suppress(OSError):
                    bundle.refuse_pointer(
                        self._store.where(file := self._file(entry)), self._store.read_range(file, 0, 64)
                    )
                raise

    def _check(self, key: str, stored: StoredTensor, box: Box, place: BundleEntryProto) -> None:
        with self._reading(key, place):
            if place.shard_id not in self._sizes:
                self._sizes[place.shard_id] = self._store.size(self._file(place))
            bundle.check_entry(place, self._sizes[place.shard_id])
            if stored.dtype == dtypes.STRING and box.size > place.size:
                raise ValueError("it has more strings than bytes")

    def _chunks(self, entry: BundleEntryProto, step: int, out: Array | None) -> Iterator[tuple[int, Array]]:
        """The entry's bytes in order. The last step verifies the checksum."""

        def read(start: int) -> tuple[int, Array]:
            size = min(step, entry.size - start)
            chunk = _memory.take(size) if out is None else out[start : start + size]
            if self._store.read_into(self._file(entry), entry.offset + start, chunk) != size:
                raise ValueError("the file is cut short")
            return start, chunk

        starts, crc = range(0, entry.size, step), 0
        chunks: Iterator[tuple[int, Array]] = map(read, starts)
        if self._store.remote and len(starts) > 2:
            chunks = _threads.map_ahead(read, starts, threads=8, budget=8)
        for start, chunk in chunks:
            crc = wire.crc(chunk, crc)
            yield start, chunk
        if wire.mask(crc) != entry.crc32c:
            raise ValueError("checksum mismatch")

    def _load(self, key: str, stored: StoredTensor, box: Box, place: BundleEntryProto, wanted: Box) -> Array:
        with self._reading(key, place):
            if stored.dtype in (dtypes.STRING, dtypes.VARIANT):
                data = self._store.read_range(self._file(place), place.offset, place.size)
                if stored.dtype == dtypes.VARIANT:  # Only to verify it.
                    bundle.check_variant(place, data)
                    return np.empty(0)
                strings = bundle.decode_tensor(place, data, self._header.endianness == BundleHeaderProto.BIG)
                return strings if wanted == box else strings[wanted.within(box)]
            result = np.empty(wanted.shape, dtypes.to_numpy(stored.dtype))
        self._load_into(key, stored, box, place, wanted, result)
        return result

    def _load_into(
        self, key: str, stored: StoredTensor, box: Box, place: BundleEntryProto, wanted: Box, out: Array
    ) -> None:
        if stored.dtype == dtypes.STRING:
            out[...] = self._load(key, stored, box, place, wanted)
            return
        with self._reading(key, place):
            if (wanted == box and out.flags.c_contiguous) or not box.size:
                deque(self._chunks(place, self._chunk_bytes, wire.flat_bytes(out)), maxlen=0)
            else:  # One checksum covers the whole piece, so all of it streams by, a few rows at a time.
                row = math.prod(box.shape[1:]) * out.itemsize
                for start, chunk in self._chunks(place, max(self._chunk_bytes // row, 1) * row, None):
                    rows = chunk.view(out.dtype).reshape(-1, *box.shape[1:])
                    here = Box((box.offset[0] + start // row, *box.offset[1:]), rows.shape)
                    if (common := here.intersection(wanted)).size:
                        out[common.within(wanted)] = rows[common.within(here)]
        if self._header.endianness == BundleHeaderProto.BIG:
            out.byteswap(inplace=True)

    def _verify_piece(self, key: str, box: Box, place: BundleEntryProto) -> None:
        if place.dtype in (dtypes.STRING, dtypes.VARIANT):
            super()._verify_piece(key, box, place)
            return
        with self._reading(key, place):
            deque(self._chunks(place, self._chunk_bytes, None), maxlen=0)
