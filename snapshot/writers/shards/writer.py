"""Turns elements into shards. Columns are built on the caller's thread; compression and I/O run behind it."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from xxhash import xxh3_64

from snapshot import _threads
from snapshot.formats import digest, shard
from snapshot.formats.blocks import block, structure
from snapshot.formats.blocks.rows import BLOCK_BYTES, RowBuffer
from snapshot.formats.blocks.structure import Leaf
from snapshot.formats.shard import Format
from snapshot.formats.spans import Shard, Span
from snapshot.formats.wire import Array, Buffer
from snapshot.storage.base import Store, Upload
from snapshot.writers.shards.health import Health

_IN_FLIGHT_BYTES = 32 << 20  # The pipeline waits beyond this, so that a slow store cannot fill the memory.
_MIN_BLOCK_COST = 256 << 10  # Tiny blocks count for this much, which bounds their number too.

_Put: TypeAlias = tuple[int, int, int]  # Of a frame: its size, its size unpacked, and its checksum.


@dataclass
class _Written:
    """A block whose rows start at `start`. While it has its running sums, it can be cut between any two rows."""

    start: int
    span: Span
    sums: tuple[Array, Array] | None

    def cut(self, start: int, stop: int) -> Span:
        if stop - start == self.span.rows:
            return self.span
        assert self.sums is not None
        (digests, weights), a, b = self.sums, start - self.start, stop - self.start
        return Span(*self.span[:5], a, b - a, weights.item(b) - weights.item(a), digest.between(digests, a, b))


class ShardWriter:
    """Add elements to `rows`. After the first failure, which `health` keeps, they are dropped."""

    def __init__(
        self,
        store: Store,
        home: str,
        settings: Format,
        health: Health,
        on_block: Callable[[], None] = lambda: None,
        on_texts: Callable[[list[tuple[Leaf, bytes]]], None] = lambda _: None,
    ) -> None:
        """`on_texts` sees the texts of each block before any of its rows is durable."""
        self.lock: Any = threading.RLock()
        self.rows = RowBuffer(self._full, self.lock, settings.allow_pickle, min(BLOCK_BYTES, settings.shard_bytes))
        self._health = health
        self.cuts = True  # Whether `take` may be asked to stop inside a block.
        self.sealed = self.taken = 0  # Rows that are in blocks, and rows whose spans `take` has given out.
        self.bytes = 0  # Of the rows that are in blocks, before compression.
        self._store, self._settings, self._on_block = store, settings, on_block
        self._on_texts = on_texts
        self._stem, self._count = f"{home}/{os.urandom(6).hex()}", 0
        self._framer = shard.Framer(settings.compression)
        self._compressors = _threads.Pool("compress", _threads.CPU_THREADS)
        self._io = _threads.Pool("write", 1)
        self._shard: Shard | None = None
        self._shard_bytes = 0
        self._in_flight: deque[tuple[Future[Any], int]] = deque()
        self._load = 0
        # Only the I/O thread touches these.
        self._upload: Upload | None = None
        self._offset = 0
        self._written: deque[_Written] = deque()

    def later(self, work: Callable[..., None], *arguments: Any) -> Future[None]:
        """Runs `work` on the I/O thread, after everything submitted so far, unless something has failed."""

        def guarded() -> None:
            if self._health.error is None:
                try:
                    work(*arguments)
                except Exception as error:
                    self._health.error = error

        return self._io.submit(guarded)

    def last(self, work: Callable[[], None]) -> None:
        """Runs `work` on the I/O thread, after everything submitted so far, whatever has failed, and waits for it."""
        self._io.submit(work).result()

    def _full(self) -> None:
        self._seal()
        while (
            self._health.error is None
            and self._in_flight
            and (self._load > _IN_FLIGHT_BYTES or self._in_flight[0][0].done())
        ):
            self._in_flight[0][0].result()
            with self.lock:
                self._load -= self._in_flight.popleft()[1]
        self._on_block()

    def _seal(self) -> None:
        with self.lock:
            rows = self.rows.take()
            if rows is None or self._health.error is not None:
                return
            built, text = block.build(rows), structure.to_text(rows.structure)
            self._on_texts(built.texts)
            size = int(built.weights[-1])
            if self._shard is not None and (
                self._shard.structure != text or self._shard_bytes >= self._settings.shard_bytes
            ):
                self._end_shard()
            is_first = self._shard is None
            if self._shard is None:
                self._shard = Shard(f"{self._stem}-{self._count:05d}{shard.suffix(self._settings.compression)}", text)
                self._count, self._shard_bytes = self._count + 1, 0
            pieces = built.pieces(is_first)
            if size > _IN_FLIGHT_BYTES:
                put = partial(self._put_in_chunks, pieces)
            else:
                put = partial(self._put, self._compressors.submit(self._framer.frame, pieces, built.is_mostly_ints))
            done = self.later(self._write, self._shard, put, self.sealed, built.digests, built.weights)
            self.sealed += built.rows
            self.bytes += size
            self._shard_bytes += size
            self._in_flight.append((done, max(size, _MIN_BLOCK_COST)))
            self._load += max(size, _MIN_BLOCK_COST)

    def _put(self, pending: Future[shard.Frame], upload: Upload) -> _Put:
        frame = pending.result()
        upload.write(frame.data)
        return len(frame.data), frame.raw_size, frame.checksum

    def _put_in_chunks(self, pieces: list[Buffer], upload: Upload) -> _Put:
        size, checksum = 0, xxh3_64()
        for chunk in self._framer.chunks(pieces):
            upload.write(chunk)
            checksum.update(chunk)
            size += len(chunk)
        return size, sum(memoryview(piece).nbytes for piece in pieces), checksum.intdigest()

    def _write(self, target: Shard, put: Callable[[Upload], _Put], start: int, digests: Array, weights: Array) -> None:
        if self._upload is None:
            self._upload, self._offset = self._store.create(target.path), 0
        span = Span(target, self._offset, *put(self._upload), 0, len(digests) - 1, int(weights[-1]), int(digests[-1]))
        self._written.append(_Written(start, span, (digests, weights) if self.cuts else None))
        self._offset += span.size

    def _end_shard(self) -> None:
        self._shard = None
        self.later(self._commit)

    def _commit(self) -> None:
        if self._upload is not None:
            self._upload.commit()
            self._upload = None

    def flush(self) -> None:
        """Whatever is passed to `later` after this finds every row so far durable."""
        with self.lock:
            self._seal()
            self._end_shard()

    def take(self, start: int, stop: int) -> list[Span] | None:
        """On the I/O thread: the spans of rows that follow those of the last call. None if an interrupt lost some."""
        spans, written = [], self._written
        while start < stop:
            if not written or written[0].start > start:
                return None
            first = written[0]
            end = first.start + first.span.rows
            if start < end:
                spans.append(first.cut(start, min(stop, end)))
                start = min(stop, end)
            if start >= end:
                written.popleft()
        self.taken = stop
        return spans

    def uncut(self, start: int, stop: int) -> None:
        """On the I/O thread: frees the running sums of blocks that no `take` will stop inside."""
        for written in self._written:
            if start <= written.start and written.start + written.span.rows <= stop:
                written.sums = None

    def close(self) -> None:
        """Waits for the I/O thread, and drops a shard that was not flushed."""
        self.last(self._abort)
        self._io.close()
        self._compressors.close()

    def _abort(self) -> None:
        if self._upload is not None:
            self._upload.abort()
            self._upload = None
