"""Decides whether results with a blind spot may be used: the user vouches for them, or they are as fresh as our own.

They are that fresh if they were stored while this process was running, by itself or by one that builds beside it.
"""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import time_ns
from typing import Any

from xxhash import xxh3_64_digest

from snapshot._signals import tolerating
from snapshot.formats.inputs import BLIND_SPOT, FROM_UPSTREAM, Input
from snapshot.inputs import blind_spots


def _process(pid: int) -> bytes:
    """Empty where a process cannot be told from a later one with its number."""
    with tolerating(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        started = file.read().rpartition(b")")[2].split()[19]
        return xxh3_64_digest(b"%s %d %s" % (os.fsencode(os.uname().nodename), pid, started))
    return b""


def parent_process() -> Any:
    """None unless `multiprocessing` has started this process."""
    processes = sys.modules.get("multiprocessing.process")
    return processes and processes.parent_process()


def _employer() -> bytes:
    """The process that has started this one as its worker, or as another rank."""
    if (parent := parent_process()) is not None:
        return _process(parent.pid)
    return _process(os.getppid()) if os.environ.get("WORLD_SIZE", "1") != "1" else b""


@dataclass
class Vouching:
    trust: frozenset[str] = frozenset(blind_spots.KINDS)
    upstream_trust: frozenset[str] = frozenset()
    since: int = 0  # When this process started, or the one that it works for.
    replays_all: bool = False  # Then blind spots are only reported.
    refused: dict[str, None] = field(default_factory=dict)  # The notes that have kept results from being used.

    def is_trusted(self, spot: Input) -> bool:
        kind = blind_spots.kind_of(spot)
        return kind in self.trust or (spot.state == FROM_UPSTREAM and kind in self.upstream_trust)

    def untrusted(self, inputs: Iterable[Input]) -> tuple[str, ...]:
        return tuple(item.path for item in inputs if item.kind == BLIND_SPOT and not self.is_trusted(item))

    def _allows(self, spot: Input) -> bool:
        if self.replays_all or self.is_trusted(spot) or blind_spots.kind_of(spot) in blind_spots.HARMLESS_TO_REPLAY:
            return True
        return self.since <= spot.mtime <= time_ns() or (bool(spot.detail) and spot.detail == _employer())

    def objections(self, inputs: Iterable[Input]) -> list[str]:
        """The notes that keep results with these inputs from being used."""
        return [item.path for item in inputs if item.kind == BLIND_SPOT and not self._allows(item)]

    def refuses(self, inputs: Iterable[Input]) -> bool:
        """For results that nothing else speaks against."""
        notes = self.objections(inputs)
        self.refused.update(dict.fromkeys(notes))
        return bool(notes)

    def stamped(self, spot: Input) -> Input:
        """As it is stored. One that came with trusted results of an earlier process keeps its time."""
        if spot.mtime and self.is_trusted(spot):
            return spot
        return spot._replace(mtime=time_ns(), detail=_process(os.getpid()))
