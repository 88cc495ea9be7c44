"""Things that a pass did and that cannot be followed. Each is stored as an input, and so travels as inputs do."""

from collections.abc import Collection, Iterable

from snapshot._process import warn_once
from snapshot.formats.inputs import BLIND_SPOT, Input, InputTable

_ADVICE = {
    "network": "A change at the other end goes unnoticed. Name a URL in inputs=[...], or pass a version as an argument",
    "subprocess": (
        "Only files that are named on a command line or in the pipeline's values are watched, so a change to others "
        "goes unnoticed. Name them in inputs=[...], or use workers= in place of a pool"
    ),
    "random": (
        "The draws are frozen in the snapshot, and their seed is not in its key. Make a generator from a seed that is "
        "an argument, or draw after the cache with ds.iterate(transform=...)"
    ),
    "state": (
        "A replay does not repeat that, and results that may depend on earlier items are not reused one by one. "
        "Pass ignore=[...] for values that do not affect the elements"
    ),
    "native": "A change to a file that C code reads may go unnoticed. Name such files in inputs=[...]",
}
KINDS = tuple(_ADVICE)
# How the deeds begin for the cases of "state" that have a remedy of their own.
PADS, WORKERS_LACK = "pads", "has workers that lack"
_OWN_ADVICE = {
    PADS: (
        "Results are reused by item, so after an edit their lengths may differ from a fresh run's. Pad to a fixed "
        "length, or after the cache with ds.iterate(batch_size=..., pad=...)"
    ),
    WORKERS_LACK: (
        "They import the module afresh, so their results may differ from a serial run's. Import it before the pass "
        "and let `preprocess` use it as a global, or pass the value as an argument"
    ),
}


def note(kind: str, deed: str, site: object) -> Input:
    """`deed` follows the words "the pipeline", and `site` is a line of the user's code."""
    return Input(BLIND_SPOT, f"{kind}: {deed}{f' at {site}' if site else ''}".replace("\0", ""), "", 0, 0, 0, b"")


def is_trusted(item: Input, trust: Collection[str]) -> bool:
    return item.kind == BLIND_SPOT and item.path.partition(":")[0] in trust


def among(inputs: InputTable | Iterable[Input], trust: Collection[str]) -> tuple[str, ...]:
    """The notes that `trust` does not vouch for."""
    found = inputs.of_kind(BLIND_SPOT) if isinstance(inputs, InputTable) else inputs
    return tuple(item.path for item in found if item.kind == BLIND_SPOT and not is_trusted(item, trust))


def warn(name: str, key: str, notes: Iterable[str], is_replay: bool) -> None:
    """Once in a process for each remedy and pipeline."""
    by_advice: dict[tuple[str, str], list[str]] = {}
    for text in notes:
        kind, _, deed = text.partition(": ")
        own = (advice for start, advice in _OWN_ADVICE.items() if deed.startswith(start))
        advice = next(own, _ADVICE.get(kind, "That cannot be followed"))
        by_advice.setdefault((kind, advice), []).append(deed)
    for (kind, advice), deeds in by_advice.items():
        subject = f"The snapshot {name!r} may be stale: its pipeline" if is_replay else f"The pipeline of {name!r}"
        message = f'{subject} {", and ".join(deeds[:3])}. {advice}. If it is harmless, pass trust=["{kind}"].'
        warn_once(f"{advice} {name} {key}", message)
