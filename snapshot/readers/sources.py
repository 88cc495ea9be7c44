"""Where blocks come from. A block is verified before any of its bytes is used."""

import errno
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from typing import Protocol

import numpy as np

from snapshot import _memory
from snapshot.errors import SnapshotError, StorageError
from snapshot.formats import shard
from snapshot.formats.spans import Span
from snapshot.formats.wire import Array, Buffer
from snapshot.storage.base import Store

MISSING = "the file is missing"


class DamagedBlock(Exception):
    def __init__(self, span: Span, cause: object) -> None:
        self.span, self.cause = span, cause


class BlockSource(Protocol):
    """The store itself, or something that stands in front of it. It serves any number of threads."""

    @property
    def is_remote(self) -> bool:
        """Whether a read may wait for the network, so that more of them should be in flight."""

    def fill(self, run: list[Span], targets: list[Array] | None = None) -> list[Array]:
        """The verified, unpacked bytes of adjacent blocks, in `targets` or in new memory. Raises `DamagedBlock`."""


class StoreBlocks:
    def __init__(self, store: Store) -> None:
        self._store, self.is_remote = store, store.remote

    def fill(self, run: list[Span], targets: list[Array] | None = None) -> list[Array]:
        if targets is not None and not run[0].shard.compressed and not self._store.remote:
            for span, target in zip(run, targets):
                with self._reading(span):
                    count = self._store.read_into(span.shard.path, span.offset, target)
                    shard.verify(target[:count].data, span.size, span.checksum)
            return targets
        with closing(self.stored(run)) as pieces:
            return list(map(expand, run, pieces, targets or repeat(None)))

    def stored(self, run: list[Span]) -> Generator[Buffer, None, None]:
        """The verified bytes of adjacent blocks, as the shard has them."""
        with closing(self._store.read_pieces(run[0].shard.path, run[0].offset, [s.size for s in run])) as pieces:
            for span in run:
                with self._reading(span):
                    shard.verify(stored := next(pieces), span.size, span.checksum)
                yield stored

    @contextmanager
    def _reading(self, span: Span) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DamagedBlock(span, MISSING) from None
        except SnapshotError:
            raise
        except ValueError as error:
            raise DamagedBlock(span, error) from None
        except OSError as error:
            if error.errno == errno.EIO:
                raise DamagedBlock(span, error) from error
            raise StorageError(f"Cannot read {self._store.where(span.shard.path)}: {error}") from error


def expand(span: Span, stored: Buffer, target: Array | None) -> Array:
    if span.shard.compressed:
        try:
            shard.check_raw_size(stored, span.raw_size)
            target = _memory.take(span.raw_size) if target is None else target
            shard.decompress(stored, target)
        except ValueError as error:
            raise DamagedBlock(span, error) from None
        return target
    raw = np.frombuffer(stored, np.uint8)
    if target is None:
        return raw if raw.flags.writeable else raw.copy()
    target[:] = raw
    return target
