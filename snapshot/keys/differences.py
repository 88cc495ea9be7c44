"""The words for how two keys differ."""

import re
from collections.abc import Mapping, Sequence

_FIELD = re.compile(r"(\w+(?:\.\w+|\[[^\]]*\])*) \((.*)\)")  # args.lr (global `args` in train.py)
_CODE = (
    "function ",
    "class ",
    "package ",
    "key ",
    "the list of source items",
    "the source",
    "the preprocess",
    "the name",
)
_WRITTEN_BY_HAND = 7  # Characters. A longer number that is new each time is hardly a setting that is being tuned.


def _split(label: str) -> tuple[str, str]:
    """A field's path and the label of the value that it lies in; or no path."""
    return (found[1], found[2]) if (found := _FIELD.fullmatch(label)) else ("", label)


def _finest(labels: list[str]) -> list[str]:
    """Without those that differ only because one of their own fields does."""
    fields = [_split(label) for label in labels]
    return [
        label
        for label, (path, root) in zip(labels, fields)
        if not any(
            inner and at == root and inner != path and inner.startswith((f"{path}.", f"{path}[") if path else "")
            for inner, at in fields
        )
    ]


def part_changes(
    before: Mapping[str, str], after: Mapping[str, str], escapes: Mapping[str, str] | None = None
) -> list[str]:
    """How two keys differ: what changed first, then what came or went.

    `escapes` has, for a config that counts whole, the line that makes it so.
    """
    changed, moved = [], []
    for label in _finest([label for label in {**after, **before} if before.get(label) != after.get(label)]):
        old, new, (path, root) = before.get(label), after.get(label), _split(label)
        name, where = path or label.removeprefix("package "), f" ({root})" if path else ""
        for whole, site in (escapes or {}).items():
            if path.startswith((f"{whole}.", f"{whole}[")):
                where = f" ({root}; all of `{whole}` counts, because it is used whole at {site})"
        if old is None or new is None:
            is_variable = label.startswith("environment")
            came, went = ("is now set", "is no longer set") if is_variable else ("is new", "is no longer used")
            moved.append(f"{name} {came if old is None else went}{where}")
        elif label.startswith(("package ", "key ")):
            changed.append(f"{name} {old} -> {new}")
        else:
            values = f" from {old[1:]} to {new[1:]}" if old.startswith("=") and new.startswith("=") else ""
            changed.append(f"{name} changed{values}{where}")
    return changed + moved


def restless_value(history: Sequence[Mapping[str, str]]) -> str | None:
    """The one value in which all these keys differ, the newest first, if it looks like a time or an id."""
    for count in (3, 4):
        recent = history[:count]
        labels = _finest(sorted({label for parts in recent for label, _ in parts.items() ^ recent[0].items()}))
        if len(recent) == count and len(labels) == 1 and not labels[0].startswith(_CODE):
            values = {parts.get(labels[0], "=") for parts in recent}
            is_number = all(value.startswith("=") for value in values)
            if len(values) == count and (is_number or count > 3) and min(map(len, values)) > _WRITTEN_BY_HAND + 1:
                return _split(labels[0])[0] or labels[0]
    return None
