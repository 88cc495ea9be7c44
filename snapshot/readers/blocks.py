"""Turns the blocks that a `BlockSource` gives into columns, and reads ahead on threads."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, pairwise

from snapshot import _threads
from snapshot.errors import CorruptError
from snapshot.formats.blocks import parser, structure
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.spans import Span
from snapshot.formats.wire import Array, parsing
from snapshot.readers.sources import MISSING, BlockSource, DamagedBlock, StoreBlocks
from snapshot.storage.base import Store

_REMOTE_THREADS = 12  # Requests mostly wait.
_LOCAL_THREADS = _threads.CPU_THREADS + 1  # One is always waiting for the interpreter's lock.
_AHEAD_BYTES = {False: 20 << 20, True: 64 << 20}  # By whether the store is remote.
_REQUEST_BYTES = 4 << 20  # Long beside a request's delay, and short beside what is read ahead.
_OF_A_COPY = " Versions share shards, so if this one was copied by hand, copy it again with `snapshot copy`."


class BlockReader:
    """Serves any number of threads."""

    def __init__(self, store: Store, source: BlockSource | None = None) -> None:
        self.store, self.source = store, source or StoreBlocks(store)
        self.threads = _REMOTE_THREADS if self.source.is_remote else _LOCAL_THREADS
        self._where = lru_cache(64)(store.where)

    def requests(self, spans: Iterable[Span]) -> Iterator[list[Span]]:
        """Groups spans into runs of adjacent blocks. Runs start short, so that the first element comes at once."""
        run: list[Span] = []
        size = limit = 0
        for span in spans:
            if not run or span.block != run[-1].block:
                if run and (size >= limit or span.block != (run[-1].shard.path, run[-1].offset + run[-1].size)):
                    yield run
                    run, size, limit = [], 0, min(limit + span.raw_size, _REQUEST_BYTES)
                size += span.raw_size
            run.append(span)
        if run:
            yield run

    def fill(self, run: list[Span], targets: list[Array] | None = None) -> list[Array]:
        """Reads the adjacent blocks of `run`, one span for each, into `targets` or into new memory."""
        try:
            return self.source.fill(run, targets)
        except DamagedBlock as damage:
            error = CorruptError(
                f"{self.store.where(damage.span.shard.path)}: the block at byte offset {damage.span.offset} is "
                f"damaged: {damage.cause}. Restore the file from a copy, or run the pipeline with "
                f'mode="auto" to rebuild it.{_OF_A_COPY if damage.cause == MISSING else ""}'
            )
            raise self._located(error, damage.span) from None

    def _located(self, error: CorruptError, span: Span) -> CorruptError:
        error._shard, error._offset = self._where(span.shard.path), span.offset
        return error

    def parse(self, span: Span, memory: Array, start: int = 0) -> Columns:
        """The rows of `span`, as views of the block at `start` in `memory`."""
        return self.select(span, self.whole(span, memory, start))

    def whole(self, span: Span, memory: Array, start: int = 0) -> Columns:
        with self.decoding(span):
            return parser.parse(structure.from_text(span.shard.structure), memory, start, start + span.raw_size)

    def select(self, span: Span, whole: Columns) -> Columns:
        if span.rows == whole.rows and not span.first:
            return whole
        with self.decoding(span):
            if span.first + span.rows > whole.rows:
                raise ValueError("it has fewer rows than the manifest says")
            return whole.select(slice(span.first, span.first + span.rows))

    @contextmanager
    def decoding(self, span: Span) -> Iterator[None]:
        try:
            with parsing(f"{self._where(span.shard.path)}: the block at byte offset {span.offset}"):
                yield
        except CorruptError as error:
            self._located(error, span)
            raise

    def columns(self, span: Span) -> Columns:
        return self.parse(span, self.fill([span])[0])

    def stream(self, spans: Iterable[Span]) -> Generator[tuple[Span, Columns], None, None]:
        """Each span with its rows, read ahead on threads within a fixed budget."""

        def load(run: list[Span]) -> list[tuple[list[Span], Array]]:
            groups = [list(group) for _, group in groupby(run, lambda span: span.offset)]
            return list(zip(groups, self.fill([group[0] for group in groups])))

        def cost(run: list[Span]) -> int:
            return sum({span.offset: max(span.raw_size, 1 << 16) for span in run}.values())

        results = _threads.map_ahead(
            load, self.requests(spans), self.threads, _AHEAD_BYTES[self.source.is_remote], cost
        )
        try:
            for loaded in results:
                # Parsed together, while the parser is in the processor's cache.
                for group, whole in [(group, self.whole(group[0], memory)) for group, memory in loaded]:
                    # Where rows may come twice each gets a copy, since the consumer may edit the first.
                    repeats = len(group) > 1 and any(a.first + a.rows > b.first for a, b in pairwise(group))
                    for span in group:
                        columns = self.select(span, whole)
                        yield span, columns.copied() if repeats else columns
        finally:
            results.close()
