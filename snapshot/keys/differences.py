"""The words for how two keys differ."""

from collections.abc import Mapping


def part_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """How two keys differ: what changed first, then what came or went."""
    changed, moved = [], []
    for label in {**after, **before}:
        old, new = before.get(label), after.get(label)
        name = label.removeprefix("package ")
        if old is None or new is None:
            is_variable = label.startswith("environment")
            came, went = ("is now set", "is no longer set") if is_variable else ("is new", "is no longer used")
            moved.append(f"{name} {came if old is None else went}")
        elif old != new:
            changed.append(f"{name} {old} -> {new}" if label.startswith(("package ", "key ")) else f"{name} changed")
    return changed + moved
