"""Compares a whole table of stored inputs with what is there now, or with another table."""

from collections.abc import Collection
from typing import Any

from snapshot._signals import is_from_a_handler
from snapshot.formats.inputs import (
    BLIND_SPOT,
    ENVIRONMENT,
    FILE,
    LIBRARY_VALUES,
    PACKAGE,
    SIDE_EFFECT,
    TREE,
    Input,
    InputTable,
)
from snapshot.formats.wire import Array
from snapshot.inputs.checking import distributions, stamps
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.stamps import change_mark


def input_changes(
    inspector: Inspector, inputs: InputTable, outputs: Collection[str], every: bool
) -> tuple[list[str], Array | None]:
    """The first change, or `every` one; and new times for the table if some files were only touched."""
    changes: dict[str, None] = {}
    times = None
    numbers, stat = inputs.numbers, stamps.plain_stat
    quick = numbers[:, 0] <= TREE
    for number, home in enumerate(inputs.homes):
        if home and home != inspector.cwd:
            quick &= numbers[:, 1] != number
    columns = (numbers[:, column].tolist() for column in (2, 3, 4))
    for index, (path, is_quick, size, mtime, ctime) in enumerate(zip(inputs.paths, quick.tolist(), *columns)):
        if is_quick:
            try:
                found = stat(path)
                if change_mark(found) == ctime and found.st_mtime_ns == mtime and found.st_size == size:
                    continue
            except OSError as error:
                if is_from_a_handler(error):
                    raise
        why, fresh = inspector.check(inputs[index], outputs)
        changes.update(dict.fromkeys(why))
        if why and not every:
            break
        if (fresh.mtime, fresh.ctime) != (mtime, ctime) and fresh.size == size:
            times = numbers[:, 3:5].copy() if times is None else times
            times[index] = fresh.mtime, fresh.ctime
    return list(changes), times


def _contents(inputs: list[Input]) -> dict[tuple[int, str], Any]:
    """Of a package only the version is compared, since the files and values that count differ by pass."""
    contents: dict[tuple[int, str], Any] = {}
    for item in inputs:
        if item.kind == PACKAGE:
            contents[item.kind, item.label] = distributions.version_of(item)
        elif item.kind not in (BLIND_SPOT, LIBRARY_VALUES, SIDE_EFFECT):
            contents[item.kind, item.label] = item.size if item.kind == FILE else 0, item.detail or item.mtime
    return contents


def stored_input_changes(before: list[Input], after: list[Input]) -> list[str]:
    """How the inputs of two stored versions differ."""
    old, new = _contents(before), _contents(after)
    changes: dict[str, None] = {}
    for kind, path in sorted({key for key, _ in old.items() ^ new.items()}):
        how = "is new" if (kind, path) not in old else "is gone" if (kind, path) not in new else "changed"
        changes[f"{'environment variable ' if kind == ENVIRONMENT else ''}{path} {how}"] = None
    return list(changes)
