"""Things that a pass did and that cannot be followed. Each is stored as an input, and so travels as inputs do."""

from collections.abc import Collection, Iterable
from enum import Enum

from snapshot._process import warn_once
from snapshot.formats.inputs import BLIND_SPOT, Input

_ADVICE = {
    "network": "A change at the other end would go unnoticed. Name the URL in inputs=[...], or download it first",
    "subprocess": (
        "Only files that are named on a command line or in the pipeline's values are watched, so a change to others "
        "would go unnoticed. Use workers= in place of a pool, or name the files in inputs=[...]"
    ),
    "random": (
        "The draws are frozen in the snapshot, and their seed is not in its key. Make a generator from a seed that is "
        "an argument, or draw after the cache with ds.iterate(transform=...)"
    ),
    "time": "That date is frozen in the snapshot. Pass it as an argument instead",
    "state": (
        "A replay does not repeat that, and an item that changes it is computed again in every build. Return such "
        "values with the elements, and gather them after the cache. ignore=[...] would leave the value out, but "
        "results that depend on it could then be stale"
    ),
    "native": (
        "A change there would go unnoticed. Name the files that decide it in inputs=[...], or pass it as an argument"
    ),
}
KINDS = tuple(_ADVICE)
HARMLESS_TO_REPLAY = ("state",)  # The elements are right.

# How the deeds begin that have a remedy of their own.
PADS, WORKERS_LACK, RUNS_LOST_CODE = "pads", "has workers that lack", "runs the function"
_OWN_ADVICE = {
    PADS: (
        "Each result then depends on its batch, so an edit or an interruption computes all items again. Pad to a "
        "fixed length, or after the cache with ds.iterate(batch_size=..., pad=...)"
    ),
    WORKERS_LACK: (
        "They import the module afresh, so their results may differ from a serial run's. Make that change "
        "inside `preprocess`, or pass the value as an argument"
    ),
    RUNS_LOST_CODE: "An edit of it would go unnoticed. Give it a name at the top level of a module",
}


class Occasion(Enum):
    """Of a warning. Each has the words before the deeds, and those after them where the blind spot stops replays."""

    HAPPENS = "The pipeline of {name!r}", ", so later processes will compute it again"
    REFUSED = "The snapshot {name!r} is computed again, because its pipeline", ""
    REPLAYED = "The snapshot {name!r} may be stale: its pipeline", ""


def note(kind: str, deed: str, site: object) -> Input:
    """`deed` follows the words "the pipeline", and `site` is a line of the user's code."""
    return Input.named(BLIND_SPOT, f"{kind}: {deed} at {site}" if site else f"{kind}: {deed.rstrip(',')}")


def kind_of(spot: Input) -> str:
    return spot.path.partition(":")[0]


def tells_of(spot: Input, deed: str) -> bool:
    return spot.kind == BLIND_SPOT and spot.path.partition(": ")[2].startswith(deed)


def reason(text: str, trust: Collection[str]) -> str:
    """For `explain`, from a note."""
    kind, _, deed = text.partition(": ")
    return f"the pipeline {deed}, which {_argument(kind, trust)} would vouch for"


def _argument(kind: str, trust: Collection[str]) -> str:
    kinds = ", ".join(f'"{each}"' for each in KINDS if each == kind or each in trust)
    return f"trust=[{kinds}]"


def _advice(kind: str, deed: str) -> str:
    own = (advice for start, advice in _OWN_ADVICE.items() if deed.startswith(start))
    return next(own, _ADVICE.get(kind, "That cannot be followed"))


def refusal(text: str, trust: Collection[str]) -> str:
    """The message of an error, from a note."""
    kind, _, deed = text.partition(": ")
    return f"The pipeline {deed}. {_advice(kind, deed)}. If it is harmless, pass {_argument(kind, trust)}."


def warn(name: str, key: str, notes: Iterable[str], occasion: Occasion, trust: Collection[str], replays: bool) -> None:
    """Once in a process for each remedy and pipeline. A pipeline that `replays` does so whatever its blind spots."""
    by_advice: dict[tuple[str, str], list[str]] = {}
    for text in notes:
        kind, _, deed = text.partition(": ")
        by_advice.setdefault((kind, _advice(kind, deed)), []).append(deed)
    subject, consequence = occasion.value
    for (kind, advice), deeds in by_advice.items():
        found = f"{subject.format(name=name)} {', and '.join(deeds[:3])}"
        if replays or kind in HARMLESS_TO_REPLAY:
            message = f"{found}. {advice}. If it is harmless, pass {_argument(kind, trust)}."
        else:
            message = (
                f"{found}{consequence}. {advice}. To replay what is stored as it is, pass {_argument(kind, trust)}."
            )
        warn_once(f"{advice} {name} {key}", message)
