"""What `explain()` returns."""

from dataclasses import dataclass

_SHOWN = 20


@dataclass(frozen=True)
class Explanation:
    """Whether the next pass replays, and if not, each reason."""

    complete: bool
    reasons: tuple[str, ...] = ()
    path: str | None = None  # The version that is replayed, or that the pipeline was compared with.
    blind_spots: tuple[str, ...] = ()  # What that version's pass did that could not be followed, unless it is trusted.

    @property
    def summary(self) -> str:
        if self.complete:
            return "up to date"
        more = f" (and {len(self.reasons) - 1} more)" if len(self.reasons) > 1 else ""
        return self.reasons[0] + more

    def __str__(self) -> str:
        if self.complete:
            doubts = (f"  - {note}" for note in self.blind_spots)
            return "\n".join(
                [
                    f"Up to date: replays {self.path}",
                    *["But not all could be followed:"][: len(self.blind_spots)],
                    *doubts,
                ]
            )
        lines = [f"  - {reason}" for reason in self.reasons[:_SHOWN]]
        lines += [f"  - and {len(self.reasons) - _SHOWN} more"] * (len(self.reasons) > _SHOWN)
        return "\n".join(["Must compute" + (f"; compared with {self.path}:" if self.path else ":"), *lines])

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        printer.text(str(self))  # type: ignore[attr-defined]
