"""What `explain()` returns."""

from dataclasses import dataclass

from snapshot import _extension

_SHOWN = 20


@dataclass(frozen=True)
class Explanation:
    """Whether the next pass replays, and if not, each reason."""

    complete: bool
    reasons: tuple[str, ...] = ()
    path: str | None = None  # The version that is replayed, or that the pipeline was compared with.
    blind_spots: tuple[str, ...] = ()  # What that version's pass did that could not be followed, unless it is trusted.
    token: str | None = None  # For `adopt`. It names the pipeline as it is now, and the nearest stored results.

    @property
    def summary(self) -> str:
        if self.complete:
            return "up to date"
        more = f" (and {len(self.reasons) - 1} more)" if len(self.reasons) > 1 else ""
        return self.reasons[0] + more

    def __str__(self) -> str:
        if self.complete:
            lines = [f"Up to date: replays {self.path}"]
            if self.blind_spots:
                lines += ["But not all could be followed:", *(f"  - {note}" for note in self.blind_spots)]
        else:
            lines = [f"Must compute; compared with {self.path}:" if self.path else "Must compute:"]
            lines += [f"  - {reason}" for reason in self.reasons[:_SHOWN]]
            if len(self.reasons) > _SHOWN:
                lines.append(f"  - and {len(self.reasons) - _SHOWN} more")
        if self.token is not None:
            lines.append(
                f'If no change to the code, values and packages alters a result, adopt("{self.token}") keeps those.'
            )
        if _extension.failure:
            lines.append(_extension.failure)
        return "\n".join(lines)

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        printer.text(str(self))  # type: ignore[attr-defined]
