"""`snapshot local-cache`."""

import argparse

from snapshot._words import counted
from snapshot.cli.output import Report
from snapshot.cli.units import show_size
from snapshot.errors import UsageError
from snapshot.storage.local_cache import LocalCache


def local_cache(arguments: argparse.Namespace) -> Report:
    if (cache := LocalCache.chosen(arguments.folder, None)) is None:
        raise UsageError("This system has no local cache.")
    copies = cache.copies()
    size, limit = sum(copy.filled for copy in copies), cache.capacity(copies)
    data = {"folder": cache.folder, "files": len(copies), "bytes": size, "default_limit": limit}
    if not arguments.clear:
        return Report(
            data,
            [f"{cache.folder}: {show_size(size)} in {counted(len(copies), 'file')}; default limit {show_size(limit)}"],
        )
    for copy in copies:
        cache.remove(copy.name)
    return Report(data, [f"Removed {show_size(size)} in {counted(len(copies), 'file')} from {cache.folder}"])
