"""Reads what earlier builds have left, and judges it for a pipeline that differs from theirs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from snapshot.errors import SnapshotError
from snapshot.formats import manifest
from snapshot.formats.inputs import Input, InputId
from snapshot.formats.manifest import PlaceInBatch, Unit, Work
from snapshot.inputs.checking import renewal
from snapshot.inputs.checking.inspector import Inspector
from snapshot.storage import layout
from snapshot.storage.base import Store


def files_by_build(store: Store, work_key: str, kind: str) -> dict[str, list[str]]:
    """The paths of the records of a `kind`, in order, the newest build first. A whole record stands for the others."""
    folder = layout.work_folder(work_key)
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for match in map(layout.work_file, store.list(folder)):
        if match and match["kind"] == kind and not match["temporary"] and match["fields"]:
            found[match["build"]][match["fields"]] = f"{folder}/{match[0]}"
    return {build: _in_order(found[build], kind) for build in sorted(found, reverse=True)}


def _in_order(paths: dict[str, str], kind: str) -> list[str]:
    if layout.WHOLE in paths:
        return [paths[layout.WHOLE]]
    numbers = sorted(int(number) for number in paths if number.isdigit())
    if kind == "state":
        return [paths[str(number)] for number in numbers[-1:]]
    return [paths[str(number)] for expected, number in enumerate(numbers) if number == expected]


def joined(store: Store, paths: list[str]) -> Work:
    """One build's records as one, as far as they can be read."""
    whole = Work()
    with suppress(FileNotFoundError, SnapshotError):
        for path in paths:
            record = Work.from_bytes(store.where(path), store.read(path, manifest.MAX_BYTES))
            if record.is_of_format_1:
                break
            whole.units += record.units
            whole.shared += record.shared
            whole.named += record.named
            whole.outputs += record.outputs
            whole.state, whole.token = record.state, record.token
    return whole


def in_full_batches(units: list[Unit], size: int) -> list[Unit]:
    """For a record that does not say which items were computed together."""
    placed, position = [], 0
    for unit in units:
        placed.append(
            unit._replace(batch=unit.batch or PlaceInBatch(position - position % size, position % size, size))
        )
        position += unit.items
    return placed


@dataclass
class Verdict:
    """On the inputs of earlier results."""

    kept: list[Input] = field(default_factory=list)
    changed: list[Input] = field(default_factory=list)  # Of the program's own.
    renewed: list[Input] = field(default_factory=list)  # What stands for those now.

    @property
    def inputs(self) -> list[Input]:
        return self.kept + self.renewed

    @property
    def differences(self) -> set[tuple[InputId, bytes]]:
        return {(item.identity, item.detail) for item in self.changed}


def judge(inputs: Iterable[Input], outputs: Collection[str], inspector: Inspector) -> Verdict | None:
    """None if the data has changed."""
    verdict = Verdict()
    for item in inputs:
        why, fresh = inspector.check(item, outputs)
        if not why:
            verdict.kept.append(fresh)
        elif renewal.is_of_the_program(item):
            verdict.changed.append(item)
            verdict.renewed += renewal.renewed(item, inspector)
        else:
            return None
    return verdict


def adopted_records(store: Store, work_key: str, token: str = "") -> list[Work]:
    """The id of each ends in its token."""
    builds = files_by_build(store, work_key, "work")
    records = (joined(store, paths) for build, paths in builds.items() if build.endswith(token))
    return [record for record in records if record.token and token in ("", record.token)]


def is_of_this_program(record: Work, inspector: Inspector) -> bool:
    return not any(inspector.check(item, ())[0] for item in record.shared if renewal.is_of_the_program(item))
