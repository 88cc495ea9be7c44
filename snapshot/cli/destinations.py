"""The files that commands write: none replaces another unasked, and each appears whole."""

import argparse
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot.errors import UsageError
from snapshot.storage.base import Upload, failing_as
from snapshot.storage.locations import open_parent


class _Sink(io.RawIOBase):
    def __init__(self, upload: Upload) -> None:
        self._upload, self._size = upload, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self._upload.write(view)
        self._size += len(view)
        return len(view)


@contextmanager
def creating(path: str, options: dict[str, Any]) -> Iterator[_Sink]:
    store, name = open_parent(path, options)
    with failing_as(f"Cannot write {store.where(name)}"):
        upload = store.create(name)
        try:
            yield _Sink(upload)
            upload.commit()
        except BaseException:
            upload.abort()
            raise


def check_free(arguments: argparse.Namespace, *suffixes: str) -> None:
    store, name = open_parent(arguments.destination, arguments.storage_options)
    if not arguments.force and any(store.exists(name + suffix) for suffix in ("", *suffixes)):
        raise UsageError(f"{store.where(name)} exists. Pass --force to replace it.")
