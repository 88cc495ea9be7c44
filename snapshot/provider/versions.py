"""Searches the versions of a key for the one to replay, or for the nearest one to compare with."""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from snapshot import libraries
from snapshot._process import warn_once
from snapshot.errors import CorruptError, SnapshotError
from snapshot.formats.inputs import BLIND_SPOT, CODE, FACT, SURROUNDING
from snapshot.inputs import blind_spots
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.memory import in_memory
from snapshot.keys import key as keys
from snapshot.keys import labels
from snapshot.keys.differences import part_changes, restless_values
from snapshot.keys.key import Fingerprint
from snapshot.provider.explanation import Explanation
from snapshot.readers import catalog
from snapshot.readers.catalog import Version
from snapshot.storage import layout
from snapshot.storage.base import Store

_COMPARED, _COMPARED_FOR_ONE_LINE = 32, 4
_TIME_OR_ID = re.compile(r"(?=[a-f]*\d)[0-9a-f]{8}|\d\d[:-]\d\d[:-]\d\d|\btmp\w{8}")


class Found(NamedTuple):
    version: Version | None = None
    newest: str = ""  # The id of the newest version, finished or not.
    damage: CorruptError | None = None  # Of a manifest that no newer one has replaced.


def search(
    store: Store, fingerprint: Fingerprint, inspector: Inspector, checks_inputs: bool, takes_gaps: bool
) -> Found:
    """The newest version whose inputs still match. Its surroundings must, even if the others are not checked."""
    homes = catalog.homes(store, keys.equivalents(fingerprint.key))
    newest, is_newest = homes[0].partition("/")[2] if homes else "", True
    for home in homes:
        try:
            version = catalog.open_version(store, home)
            if version is None and is_newest:
                version = _without_index(store, home, fingerprint)
        except CorruptError as error:
            if is_newest:  # An older version may be the very one that it was written to replace.
                return Found(None, newest, error)
            continue
        if (
            version is not None
            and (takes_gaps or not version.manifest.failures)
            and _is_for_here(version, inspector)
            and not (version.changes(inspector) if checks_inputs else _changes_of_program(version, inspector))
            and not inspector.vouching.refuses(version.manifest.inputs.of_kind(BLIND_SPOT))
        ):
            return Found(version, newest)
        is_newest = is_newest and version is None
    return Found(None, newest)


def _is_for_here(version: Version, inspector: Inspector) -> bool:
    """Not so another rank's share."""
    return not any(inspector.check(item, ())[0] for item in version.manifest.inputs.of_kind(SURROUNDING))


def _changes_of_program(version: Version, inspector: Inspector) -> list[str]:
    """Those of its code and settings. They are part of the pipeline, even where its data cannot be looked at."""
    inputs = (item for kind in (CODE, FACT) for item in version.manifest.inputs.of_kind(kind))
    return [change for item in inputs if in_memory.is_of_the_program(item) for change in inspector.check(item, ())[0]]


def _without_index(store: Store, home: str, fingerprint: Fingerprint) -> Version | None:
    """Tells a lost index from one not yet written: a build removes its lease only once it has ended in order."""
    own_key, _, build = home.partition("/")  # `gc` leaves a lease under that key while it removes a version.
    leases = (f"{layout.WORK}/{key}/{build}.lease" for key in {*keys.equivalents(fingerprint.work_key), own_key})
    try:
        store.read_range(f"{home}/{layout.DATA}", 0, 1)  # One request, where `exists` takes two.
    except FileNotFoundError:
        return None
    if any(map(store.exists, leases)):
        return None
    version = catalog.open_version(store, home)
    if version is None and store.exists(f"{home}/{layout.DATA}"):
        raise catalog.missing(store, f"{home}/{layout.INDEX}")
    return version


def _recent_keys(store: Store) -> list[str]:
    """All of them where folders have no times, as in an object store."""
    times = {name: entry.mtime for name, entry in store.list("").items() if entry.is_dir and layout.is_key(name)}
    latest = sorted(times.values())[-_COMPARED:]
    return [name for name, time in times.items() if time >= latest[0]]


def _warn_of_restless_values(store: Store, fingerprint: Fingerprint, history: list[dict[str, str]]) -> None:
    def is_made_anew(label: str) -> bool:
        """Whether it lies inside a library's object, or is text that looks like a time or an id."""
        value = next((reach.values[label] for reach in fingerprint.reaches if label in reach.values), None)
        if isinstance(value, str | os.PathLike):
            text = os.fsdecode(value)
            return bool(_TIME_OR_ID.search(text)) and not any(
                text in word for word in (*sys.argv, *os.environ.values())
            )
        return any(label in reach.of_libraries for reach in fingerprint.reaches) and not libraries.is_indexable(value)

    if found := restless_values(history, is_made_anew):
        warn_once(
            f"restless {store.root}",
            f"{store.where()} is computed again and again because of a value that is new each time: "
            f"{labels.spelled(', '.join(found[:3]), fingerprint.key_parts)}. Give it a fixed value, or say what "
            "identifies the object that holds it with snapshot.fingerprint_as(cls, function). If it decides no "
            "element, as a run's id does not, ignore=[...] takes its name. A change to it then goes unnoticed.",
        )


def _key_changes(before: dict[str, str], fingerprint: Fingerprint) -> list[str]:
    escapes = fingerprint.source.reach.escapes | fingerprint.preprocess.reach.escapes
    changes = part_changes(before, fingerprint.identity.parts, escapes)
    return [labels.spelled(change, fingerprint.key_parts) for change in changes]


def _changes_of_source(before: dict[str, str], fingerprint: Fingerprint) -> list[str]:
    of_source = fingerprint.source.parts
    others = {label: digest for label, digest in fingerprint.identity.parts.items() if label not in of_source}
    return _key_changes(others | {label: before[label] for label in of_source if label in before}, fingerprint)


def compare(
    store: Store, fingerprint: Fingerprint, inspector: Inspector, every: bool, has_adopted: bool = False
) -> Explanation:
    """Why there is nothing to replay: the first reason, or `every` one. An edit that was adopted is none."""
    history = [fingerprint.identity.parts]
    own, candidates = catalog.homes(store, keys.equivalents(fingerprint.key)), []
    others = catalog.homes(store, None if every else _recent_keys(store))
    for home in list(dict.fromkeys(own + others))[: _COMPARED if every else _COMPARED_FOR_ONE_LINE]:
        with suppress(SnapshotError):
            if (version := catalog.open_version(store, home)) is None:
                continue
            if home in own:
                candidates.append((list[str](), version))
                break
            history.append(version.manifest.identity.parts)
            changes = _key_changes(version.manifest.identity.parts, fingerprint)
            candidates.append((changes or ["the way its parts fit together changed"], version))
    is_users = not layout.is_stage(store.last_names[1])
    if is_users and not own and not every:
        _warn_of_restless_values(store, fingerprint, history)
    if not candidates:
        return Explanation(False, ("an earlier pass did not finish" if own else "there is no snapshot yet",))
    changes, version = min(candidates, key=lambda candidate: len(candidate[0]))
    of_inputs = version.changes(inspector, every) if every or not changes else []
    if has_adopted:
        remaining = _changes_of_source(version.manifest.identity.parts, fingerprint) + of_inputs
        changes = remaining or changes
    else:
        changes += of_inputs
    spots, vouching = version.manifest.inputs.of_kind(BLIND_SPOT), inspector.vouching
    if every or not changes:
        changes += [blind_spots.reason(note, vouching.trust) for note in vouching.objections(spots)]
    if not changes and version.manifest.failures:
        changes = [f"the snapshot lacks {len(version.manifest.failures):,} items that were skipped"]
    return Explanation(
        False,
        tuple(changes) or ("it has just been written by another process",),
        version.path,
        vouching.untrusted(spots),
    )
