"""The words for how two keys differ."""

import re
from collections.abc import Callable, Mapping, Sequence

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


def path_of(label: str) -> str:
    return _split(label)[0]


def root_of(label: str) -> str:
    return _split(label)[1]


def without_keys(label: str) -> str:
    """The label of the attribute or variable in which that entry of a dict lies. Keys may be data."""
    path, root = _split(label)
    path = re.split(r"\[[^\d]", path)[0]
    return root if not path or path.isidentifier() else f"{path} ({root})"


def are_related(first: str, second: str) -> bool:
    """Whether one lies inside the other, or they are the same."""
    (a, root), (b, other_root) = sorted(map(_split, (first, second)))
    return root == other_root and (not a or a == b or b.startswith((f"{a}.", f"{a}[")))


def changed_fields(before: Mapping[str, str], after: Mapping[str, str]) -> set[str]:
    """The labels of the finest parts that both have, and that differ."""
    return set(_finest([label for label, digest in after.items() if before.get(label, digest) != digest]))


def _finest(labels: list[str]) -> list[str]:
    """Without those that differ only because one of their own fields does."""
    holders: set[tuple[str, str]] = set()
    for path, root in map(_split, labels):
        holders.update((path[: step.start()], root) for step in re.finditer(r"[.\[]", path))
        holders.update([("", root)] if path else [])
    return [label for label in labels if _split(label) not in holders]


def part_changes(
    before: Mapping[str, str], after: Mapping[str, str], escapes: Mapping[str, str] | None = None
) -> list[str]:
    """How two keys differ: what changed first, then what came or went.

    `escapes` has, for a config that counts whole, the line that makes it so.
    """
    if ("fingerprint=" in before) != ("fingerprint=" in after):  # All else then differs for that reason.
        return ["fingerprint= is new" if "fingerprint=" in after else "fingerprint= is no longer used"]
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


def restless_values(history: Sequence[Mapping[str, str]], is_made_anew: Callable[[str], bool]) -> list[str]:
    """The values that are new in each of these keys, the newest first, if nothing else differs.

    Three keys tell if each value is a long number or `is_made_anew`. For a single value of another kind it takes four.
    """
    for count in (3, 4):
        recent = history[:count]
        labels = _finest(sorted({label for parts in recent for label, _ in parts.items() ^ recent[0].items()}))
        if len(recent) < count or not labels or (count > 3 and len(labels) > 1):
            continue
        if all(_is_restless(label, [parts.get(label, "=") for parts in recent], is_made_anew) for label in labels):
            return labels
    return []


def _is_restless(label: str, values: list[str], is_made_anew: Callable[[str], bool]) -> bool:
    if len(set(values)) < len(values) or min(map(len, values)) <= _WRITTEN_BY_HAND + 1:
        return False
    if is_made_anew(label):
        return True
    is_number = all(value.startswith("=") for value in values)
    return not label.startswith(_CODE) and (is_number or len(values) > 3)
