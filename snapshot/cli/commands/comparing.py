"""`diff`."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from snapshot.cli.output import Report
from snapshot.errors import SnapshotError
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.inputs.checking.verdict import stored_input_changes
from snapshot.keys.differences import part_changes
from snapshot.readers import catalog, digests, format1
from snapshot.readers.catalog import Version
from snapshot.readers.comparison import difference
from snapshot.readers.elements import ElementReader
from snapshot.readers.summary import brief

_SHOWN = 3  # Of each kind.


class _Edits(NamedTuple):
    """Element numbers."""

    removed: Array
    added: Array
    changed_from: Array
    changed_to: Array


def _occurrences(values: Array) -> Array:
    """For each value, how many equal ones come before it."""
    order = values.argsort(kind="stable")
    found = np.empty(len(values), np.int64)
    found[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return found


def _has_partner(own: Array, other: Array) -> Array:
    """The first of some equal values goes with the first on the other side, and so on."""
    other = np.sort(other)
    found: Array = _occurrences(own) < other.searchsorted(own, "right") - other.searchsorted(own, "left")
    return found


def _equal_at_start(a: Array, b: Array) -> int:
    count = min(len(a), len(b))
    return int(np.append(a[:count] != b[:count], True).argmax())


def _edits(a: Array, b: Array) -> _Edits:
    """Given a hash of each element. One is changed if another has taken its place among those that stayed."""
    start = _equal_at_start(a, b)
    end = _equal_at_start(a[start:][::-1], b[start:][::-1])
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    gone, new = np.flatnonzero(~_has_partner(a, b)), np.flatnonzero(~_has_partner(b, a))
    places_of_gone, places_of_new = gone - np.arange(len(gone)), new - np.arange(len(new))
    was_replaced, replaces = _has_partner(places_of_gone, places_of_new), _has_partner(places_of_new, places_of_gone)
    gone, new = gone + start, new + start
    return _Edits(gone[~was_replaced], new[~replaces], gone[was_replaced], new[replaces])


class _Side:
    def __init__(self, version: Version, allow_pickle: bool) -> None:
        self.manifest, self._reader = version.manifest, ElementReader(version.store, Resolver((), allow_pickle))
        format1.convert(version, self._reader.resolver)

    def hashes(self) -> Array:
        return digests.of_elements(self._reader, self.manifest.spans)

    def element(self, number: int) -> Any:
        ((_, run),) = self._reader.runs(self.manifest.spans, number, number + 1)
        return next(run)


def _examples(a: _Side, b: _Side, edits: _Edits) -> list[str]:
    try:
        found = [f"removed {number}: {brief(a.element(number))}" for number in edits.removed[:_SHOWN].tolist()]
        found += [f"added {number}: {brief(b.element(number))}" for number in edits.added[:_SHOWN].tolist()]
        for old, new in zip(edits.changed_from[:_SHOWN].tolist(), edits.changed_to.tolist()):
            words = difference(a.element(old), b.element(new), words=("was", "now"))
            found.append(f"changed {new}{words or ''}")
    except SnapshotError as error:  # As for pickled values.
        return [f"They cannot be shown: {error}"]
    return found


def diff(arguments: argparse.Namespace) -> Report:
    versions = (catalog.locate(path, arguments.name, arguments.storage_options) for path in (arguments.a, arguments.b))
    first, second = (_Side(version, arguments.allow_pickle) for version in versions)
    a, b = first.manifest, second.manifest
    changes = part_changes(a.identity.parts, b.identity.parts)
    if not changes and a.identity.key != b.identity.key:
        changes.append("the way the key's parts fit together changed")
    changes += stored_input_changes(a.shown_inputs, b.shown_inputs)
    lines = list(changes) or ["The code, the values and the inputs are the same."]
    is_same = (a.spans.count, a.spans.digest) == (b.spans.count, b.spans.digest)
    counts, examples = {"added": 0, "removed": 0, "changed": 0}, []
    if is_same:
        lines.append("The elements are the same.")
    else:
        edits = _edits(first.hashes(), second.hashes())
        counts = {"added": len(edits.added), "removed": len(edits.removed), "changed": len(edits.changed_to)}
        examples, how = _examples(first, second, edits), [f"{count:,} {kind}" for kind, count in counts.items()]
        verdict = ", ".join(how) if any(counts.values()) else "they are in another order"
        lines += [f"The elements differ ({a.spans.count:,} and {b.spans.count:,}): {verdict}."]
        lines += [f"  {example}" for example in examples]
    data = {"changes": changes, "same_elements": is_same, **counts, "examples": examples}
    return Report(data, lines, bool(changes) or not is_same)
