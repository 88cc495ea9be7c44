"""Divides a source's items among the processes that want them. Advisory: ignoring a claim only repeats work.

A claim is an empty file that names a range of positions, and counts while its build's lease is alive. A process
writes its claim and then looks: if it sees a rival, it withdraws. Of two rivals at least one sees the other, on
any store that lists what was just written, so no exclusive create is needed.
"""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from snapshot._process import held, learned
from snapshot.storage import layout
from snapshot.storage.base import Entry, Store
from snapshot.storage.lease import Onlooker

EVERYTHING = 1 << 62  # As the size of a claim.


@dataclass(eq=False)
class Claim:
    path: str
    start: int
    stop: int
    issued: int = 0  # Items handed out to be computed. The claim stands until as many are recorded.
    recorded: int = 0
    is_open: bool = True


class Claims:
    def __init__(self, store: Store, folder: str, build: str, on_listing: Callable[[dict[str, Entry]], bool]) -> None:
        self._store, self._folder, self._build, self._on_listing = store, folder, build, on_listing
        self._onlooker = Onlooker(store)
        self._jitter = random.Random()  # The global generator is the user's.
        self._lock = threading.Lock()
        self._rivals: list[tuple[int, int]] = []
        self._held: list[Claim] = []
        self.stream = ""  # Positions mean the same only in sources that start alike.
        self.is_aloof = False  # Neither claims nor waits.
        self.has_company = False  # Whether another process is building with the same `preprocess`.
        self.is_remote = store.remote
        held.claimants[build] = threading.get_ident()

    def look(self) -> None:
        while True:
            entries = self._store.list(self._folder)
            files = [match for match in map(layout.work_file, entries) if match and not match["temporary"]]
            here = threading.get_ident()  # Another iterator of this thread cannot advance while we wait.
            alive = {
                match["build"]
                for match in files
                if match["kind"] == "lease" and match["build"] != self._build
                if held.claimants.get(match["build"]) != here
                if self._onlooker.is_alive(f"{self._folder}/{match[0]}", entries[match[0]])
            }
            learned.companions |= alive
            if self._on_listing(entries):
                break
        self.has_company = bool(alive)
        claims = [(m["fields"] or "").split(".") for m in files if m["kind"] == "claim" and m["build"] in alive]
        ours = [fields for fields in claims if len(fields) == 3 and fields[0] == self.stream and all(fields)]
        self._rivals = [(int(start, 16), int(stop, 16)) for _, start, stop in ours]

    def rival(self, position: int) -> int | None:
        """Where another's claim on `position` ends, as of the last look."""
        ends = [stop for start, stop in self._rivals if start <= position < stop]
        return max(ends) if ends and not self.is_aloof else None

    def take(self, start: int, size: int) -> Claim | None:
        stop = min([start + size, *(other for other, _ in self._rivals if other > start)])
        claim = Claim(f"{self._folder}/{self._build}.{self.stream}.{start:x}.{stop:x}.claim", start, stop)
        if self.is_aloof:
            self.look()
            return claim
        with self._lock:
            self._held.append(claim)
        self._store.write(claim.path, [], durable=False)
        self.look()
        if not any(other < stop and start < end for other, end in self._rivals):
            return claim
        self._drop([claim])
        self.pause()
        self.look()
        return None

    def pause(self) -> None:
        time.sleep(self._jitter.uniform(0.1, 0.4) if self.is_remote else self._jitter.uniform(0.005, 0.04))

    def recorded(self, ranges: list[tuple[int, int]]) -> None:
        """Releases the claims whose items have all been recorded."""
        bounds = np.array(ranges, np.int64).reshape(-1, 2)
        with self._lock:
            for claim in self._held:
                claim.recorded += int(np.diff(bounds.clip(claim.start, claim.stop)).sum())
        self._drop([claim for claim in list(self._held) if not claim.is_open and claim.recorded >= claim.issued])

    def release_all(self) -> None:
        self._drop(list(self._held))

    def _drop(self, claims: list[Claim]) -> None:
        with self._lock:
            self._held = [claim for claim in self._held if claim not in claims]
        for claim in claims:
            claim.is_open = False
            with suppress(OSError):
                self._store.remove(claim.path)

    def close(self) -> None:
        self.release_all()
        held.claimants.pop(self._build, None)
