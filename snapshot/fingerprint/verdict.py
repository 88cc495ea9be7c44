"""Whether a stored version still stands, and the words for why not."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from snapshot.fingerprint import stamps
from snapshot.fingerprint.stamps import Inspector, change_mark
from snapshot.formats.inputs import ENVIRONMENT, FILE, TREE, InputTable
from snapshot.formats.wire import Array

_SHOWN = 20


@dataclass(frozen=True)
class Explanation:
    """Whether the next pass replays, and if not, each reason."""

    complete: bool
    reasons: tuple[str, ...] = ()
    path: str | None = None  # The version that is replayed, or that the pipeline was compared with.

    @property
    def summary(self) -> str:
        if self.complete:
            return "up to date"
        more = f" (and {len(self.reasons) - 1} more)" if len(self.reasons) > 1 else ""
        return self.reasons[0] + more

    def __str__(self) -> str:
        if self.complete:
            return f"Up to date: replays {self.path}"
        lines = [f"  - {reason}" for reason in self.reasons[:_SHOWN]]
        lines += [f"  - and {len(self.reasons) - _SHOWN} more"] * (len(self.reasons) > _SHOWN)
        return "\n".join(["Must compute" + (f"; compared with {self.path}:" if self.path else ":"), *lines])

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        printer.text(str(self))  # type: ignore[attr-defined]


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
            except OSError:
                pass
        why, fresh = inspector.check(inputs[index], outputs)
        changes.update(dict.fromkeys(why))
        if why and not every:
            break
        if (fresh.mtime, fresh.ctime) != (mtime, ctime) and fresh.size == size:
            times = numbers[:, 3:5].copy() if times is None else times
            times[index] = fresh.mtime, fresh.ctime
    return list(changes), times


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


def stored_input_changes(before: InputTable, after: InputTable) -> list[str]:
    """How the inputs of two stored versions differ."""
    old, new = (
        {(i.kind, i.path): (i.size if i.kind == FILE else 0, i.detail or i.mtime) for i in t} for t in (before, after)
    )
    changes: dict[str, None] = {}
    for kind, path in sorted({key for key, _ in old.items() ^ new.items()}):
        how = "is new" if (kind, path) not in old else "is gone" if (kind, path) not in new else "changed"
        changes[f"{'environment variable ' * (kind == ENVIRONMENT)}{path} {how}"] = None
    return list(changes)
