"""What a killed save leaves in a `Saver`'s folder, and its removal by the next.

A whole checkpoint that is not listed may be one that the user wants. So a save marks the one that it is about to make
and those that it is about to drop, and only a marked one is ever taken for a leftover.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from snapshot.storage.base import TEMPORARY, Store

PINNED, _MARK = ".pinned", ".unless-listed"
_is_partial = re.compile(
    rf"(?:checkpoint|ckpt-\d+(?:[.-].*)?|.*{re.escape(_MARK)}){TEMPORARY}|ckpt-\d+\.merging"
).fullmatch
_is_parts_folder = re.compile(r"ckpt-\d+_temp").fullmatch


def mark(store: Store, stems: Iterable[str]) -> None:
    for stem in stems:
        store.write(stem + _MARK, [], durable=False)


def unmark(store: Store, stems: Iterable[str]) -> None:
    for stem in stems:
        store.remove(stem + _MARK)


def files_of(stem: str, names: Iterable[str]) -> list[str]:
    return list(filter(re.compile(re.escape(stem) + r"(?:\.index|(?:\.data)?-\d{5,}-of-\d{5,})?").fullmatch, names))


def remove_parts(store: Store, stem: str, names: Iterable[str]) -> None:
    """Also those of a second save of that step, which was killed."""
    for name in files_of(stem, names):
        if name != stem:
            store.remove(name)


def remove(store: Store, listed: Collection[str], delete: Callable[[str], None]) -> list[str]:
    """Returns the names that are left. `listed` has the stems in the state file, and `delete` removes a checkpoint."""
    names = list(store.list())
    marked = [name.removesuffix(_MARK) for name in names if name.endswith(_MARK)]
    partial, folders = list(filter(_is_partial, names)), list(filter(_is_parts_folder, names))
    if not (marked or partial or folders):
        return names
    with suppress(OSError):  # They only take room.
        for stem in marked:
            if stem not in listed and stem + PINNED not in names:
                delete(stem)
                remove_parts(store, stem, names)
        for name in partial + [f"{folder}/{part}" for folder in folders for part in store.list(folder)]:
            store.remove(name)
        for folder in folders:
            store.remove_dir(folder)
        unmark(store, marked)
    return list(store.list())
