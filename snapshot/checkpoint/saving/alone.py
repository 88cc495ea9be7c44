"""Writes the files of a checkpoint that one process holds whole."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from snapshot import _threads
from snapshot.checkpoint import state_file, writing
from snapshot.checkpoint.merge import merge_checkpoints
from snapshot.checkpoint.writing import Pieces
from snapshot.storage.base import Store


@dataclass
class FileLayout:
    version: int
    is_sharded: bool

    def name_for(self, stem: str, listed: Collection[str]) -> str:
        if self.version == 2 or not self.is_sharded:
            return stem
        usual, other = (f"{stem}-?????-of-{count:05d}" for count in (_threads.CPU_THREADS, _threads.CPU_THREADS + 1))
        return other if usual in listed else usual  # Replacing shards one by one would mix two saves.

    def write(self, store: Store, name: str, tensors: dict[str, Pieces], options: dict[str, Any] | None) -> None:
        write = writing.write_v2 if self.version == 2 else writing.write_v1
        if not self.is_sharded:
            write(store, name, tensors)
            return
        if self.version == 1:
            folder, names = store, state_file.v1_shards(name) or []
        else:
            count = _threads.CPU_THREADS
            folder, names = store.at(f"{name}_temp"), [f"part-{n:05d}-of-{count:05d}" for n in range(count)]
        parts = list(zip(names, _balanced(tensors, len(names))))
        list(_threads.map_ahead(lambda part: write(folder, *part), parts, len(parts), len(parts)))
        if self.version == 2:
            merge_checkpoints([folder.url(part) for part in names], store.url(name), storage_options=options)


def _balanced(tensors: dict[str, Pieces], count: int) -> list[dict[str, Pieces]]:
    """The names of one array stay together, so that it is stored once."""
    groups: dict[int, list[str]] = defaultdict(list)
    for name, pieces in tensors.items():
        groups[id(pieces.parts[0][1])].append(name)
    sized = [(tensors[names[0]].parts[0][1].nbytes, names) for names in groups.values()]
    parts: list[dict[str, Pieces]] = [{} for _ in range(count)]
    loads = [0] * count
    for size, names in sorted(sized, reverse=True):
        lightest = loads.index(min(loads))
        parts[lightest] |= {name: tensors[name] for name in names}
        loads[lightest] += size
    return parts
