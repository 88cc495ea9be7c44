"""`merge_checkpoints`: several bundles become one without their data being rewritten.

The inputs stay whole until the merged index is visible, since their data files get their new names as links. A
note beside the destination lets a second run see that only the clearing up is left.
"""

import json
import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128_hexdigest

from snapshot.checkpoint.files import locate
from snapshot.checkpoint.writing import Publication, data_files, index_for
from snapshot.errors import CheckpointError, NotFoundError, UsageError
from snapshot.formats.bundles import bundle, slices
from snapshot.formats.protos.bundle_pb2 import BundleEntryProto, BundleHeaderProto
from snapshot.formats.wire import parsing
from snapshot.storage.base import Store, failing_as
from snapshot.storage.locations import Location, open_parent


@dataclass
class _Bundle:
    store: Store
    name: str
    index: bytes | None

    @classmethod
    def at(cls, prefix: Location, options: dict[str, Any] | None) -> "_Bundle":
        store, name = open_parent(prefix, options)
        name = name.removesuffix(".index")
        try:
            return cls(store, name, store.read(f"{name}.index", bundle.MAX_INDEX_BYTES))
        except FileNotFoundError:
            return cls(store, name, None)

    @classmethod
    def input_at(cls, prefix: Location, options: dict[str, Any] | None) -> "_Bundle":
        """One that is there in another form must not pass for missing, or the merge could leave it out."""
        found = cls.at(prefix, options)
        if found.index is None:
            with suppress(NotFoundError):
                store, name = locate(prefix, options)
                if (found := cls.at(store.url(name), options)).index is None:
                    raise UsageError(f"{found.where} is no V2 checkpoint. Only those can be merged; convert it first.")
        return found

    def own_files(self) -> list[str]:
        """The index comes last, since a second run finds the others by it."""
        count = bundle.parse_index(f"{self.where}.index", self.index or b"")[0].num_shards
        data = [file for file in data_files(self.store, self.name) if file.endswith(f"-of-{count:05d}")]
        return [*data, f"{self.name}.index"]

    @property
    def folder(self) -> str:
        return self.store.root if self.store.remote else os.path.realpath(self.store.root)

    @property
    def where(self) -> str:
        return self.store.where(self.name)

    @property
    def digest(self) -> str | None:
        return None if self.index is None else xxh3_128_hexdigest(self.index)

    def is_at(self, other: "_Bundle") -> bool:
        return (self.folder, self.name) == (other.folder, other.name)


def merge_checkpoints(
    prefixes: Iterable[Location],
    destination: Location,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> str:
    """Merges V2 checkpoints, which it uses up, and returns the destination. If it is killed, run it again.

    Args:
        prefixes: The checkpoints, such as one from each rank.
        destination: The prefix of the result.
        delete_old_dirs: Remove the inputs' folders once they are empty.
        allow_missing_files: Skip the inputs that do not exist.
        storage_options: For fsspec, such as credentials.
    """
    if isinstance(prefixes, str | os.PathLike):
        raise UsageError("prefixes must be a list of checkpoints, not one path.")
    inputs = [_Bundle.input_at(prefix, storage_options) for prefix in prefixes]
    target = _Bundle.at(destination, storage_options)
    if len({found.store.root.rpartition("://")[0] for found in (*inputs, target)}) > 1:
        raise UsageError("A merge renames files, so the inputs and the destination must be on one kind of storage.")
    store, note = target.store, f"{target.name}.merging"
    with failing_as(f"Cannot merge into {target.where}"):
        if not _is_published(note, inputs, target):
            header, entries, files = _combine(inputs, allow_missing_files)
            count = max(len(files), 1)
            results = [xxh3_128_hexdigest(index_for(header, entries, shards)) for shards in (count, count + 1)]
            store.write(note, [json.dumps({"inputs": [found.digest for found in inputs], "results": results}).encode()])
            publication = Publication(store, target.name, count)
            for shard, (source, file) in enumerate(files):
                store.link(
                    posixpath.join(posixpath.relpath(source.folder, target.folder), file), publication.target(shard)
                )
            if not files:
                store.write(publication.target(0), [])
            publication.commit(header, entries)
        for found in inputs:
            if found.index is not None and not found.is_at(target):
                for file in found.own_files():
                    found.store.remove(file)
        for found in inputs if delete_old_dirs else ():
            if found.folder not in (target.folder, os.getcwd()):
                found.store.remove_dir("")
        store.remove(note)
    return store.url(target.name)


def _is_published(note: str, inputs: list[_Bundle], target: _Bundle) -> bool:
    """Whether this very merge got as far as its index. An input that has been written anew makes it another."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        noted = json.loads(target.store.read(note, bundle.MAX_INDEX_BYTES))
        pairs = zip(inputs, noted["inputs"], strict=True)
        return target.digest in noted["results"] and all(f.digest in (None, d) or f.is_at(target) for f, d in pairs)
    return False


def _combine(
    inputs: list[_Bundle], allow_missing: bool
) -> tuple[BundleHeaderProto, dict[bytes, BundleEntryProto], list[tuple[_Bundle, str]]]:
    """The merged index and its data files in their new order. It checks everything and changes nothing."""
    missing = [found.where for found in inputs if found.index is None]
    if len(missing) == len(inputs) or (missing and not allow_missing):
        remedy = (
            "Wait for every writer, or pass allow_missing_files=True."
            if len(missing) < len(inputs)
            else "Nothing is left to merge."
        )
        raise NotFoundError(
            f"There is no V2 checkpoint at {', '.join(missing) or 'an empty list of prefixes'}. {remedy}"
        )
    first: BundleHeaderProto | None = None
    merged: dict[bytes, BundleEntryProto] = {}
    origins: dict[bytes, str] = {}
    files: list[tuple[_Bundle, str]] = []
    for found in inputs:
        if found.index is None:
            continue
        header, entries = bundle.parse_index(f"{found.where}.index", found.index)
        first = header if first is None else first
        if (header.endianness, header.version) != (first.endianness, first.version):
            raise CheckpointError(f"{found.where} has another byte order or version than the first input. Convert it.")
        numbers: dict[int, tuple[int, int]] = {}
        for key, entry in entries.items():
            if not entry.slices:
                file = bundle.data_name(found.name, entry.shard_id, header.num_shards)
                with parsing(f"{found.store.where(file)}: {key!r} at byte offset {entry.offset}"):
                    if entry.shard_id not in numbers:
                        if not found.store.exists(file):
                            raise ValueError("the file is missing")
                        numbers[entry.shard_id] = len(files), found.store.size(file)
                        files.append((found, file))
                    bundle.check_entry(entry, numbers[entry.shard_id][1])
            entry.shard_id = 0 if entry.slices else numbers[entry.shard_id][0]
            if (known := merged.setdefault(key, entry)) is not entry:
                if not (known.slices and entry.slices and (known.dtype, known.shape) == (entry.dtype, entry.shape)):
                    raise CheckpointError(
                        f"{_shown(key)} is in both {origins[key]} and {found.where}. Only different slices of one "
                        "tensor, of one type and shape, can be joined. Nothing was changed."
                    )
                known.slices.extend(entry.slices)
            origins[key] = found.where
    for key, entry in merged.items():
        with parsing(f"{origins[key]}.index"):
            pair = slices.overlapping(
                [slices.from_proto(proto, bundle.shape_of(entry.shape)) for proto in entry.slices]
            )
        if pair:
            raise CheckpointError(
                f"The slices of {_shown(key)} at {pair[0].offset} and {pair[1].offset} overlap. Nothing was changed."
            )
    assert first is not None
    return first, merged, files


def _shown(key: bytes) -> str:
    is_slice = key.startswith(b"\0")
    return "A slice of " * is_slice + repr(
        (key[1:].partition(b"\0\1")[0] if is_slice else key).decode("utf-8", "replace")
    )
