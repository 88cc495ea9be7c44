"""Savers take turns in a folder, so that none removes or replaces what another is writing.

Each writes a lease and then lists the folder. Of two that do so at once, at least one sees the other and steps back.
That needs only fresh listings, which every store has.
"""

import os
import re
import threading
import time
from contextlib import suppress
from typing import Self

from snapshot import _threads
from snapshot._process import held
from snapshot.errors import CheckpointError
from snapshot.storage.base import Entry, Store
from snapshot.storage.lease import BEAT_SECONDS, Lease, Onlooker

PATIENCE_SECONDS = 30.0
_PAUSE_SECONDS = 0.05  # At most. Its length is random, so that two savers do not keep meeting.
_is_lease = re.compile(r"saving-[0-9a-f]{16}").fullmatch
_is_lease_or_its_draft = re.compile(r"saving-[0-9a-f]{16}").match


class SavingTurn:
    def __init__(self, store: Store) -> None:
        self._store, self._name = store, f"saving-{os.urandom(8).hex()}"
        self._onlooker = Onlooker(store)
        self._is_over = threading.Event()

    def _rivals(self, entries: dict[str, Entry]) -> list[str]:
        """A save that a signal handler has interrupted on this thread is none: it could not end while we wait."""
        own = threading.get_ident()
        others = (name for name in entries if _is_lease(name) and held.saving_turns.get(name) != own)
        return [name for name in others if self._onlooker.is_alive(name, entries[name])]

    def _try(self) -> Lease | None:
        try:
            lease = Lease(self._store, self._name)
        except FileNotFoundError:
            if not self._store.list():
                raise
            return None  # The saver whose turn it is has cleared the draft of ours away.
        try:
            if self._rivals(entries := self._store.list()):
                lease.close()
                return None
            for name in filter(_is_lease_or_its_draft, entries):
                if not name.startswith(self._name):
                    self._store.remove(name)
        except BaseException:
            lease.close()
            raise
        return lease

    def __enter__(self) -> Self:
        held.saving_turns[self._name] = threading.get_ident()
        deadline = time.monotonic() + PATIENCE_SECONDS
        lease = self._try()
        while lease is None:
            if time.monotonic() > deadline:
                raise CheckpointError(
                    f"Another Saver has been writing to {self._store.where()} for {PATIENCE_SECONDS:.0f} seconds, so "
                    "nothing was saved. Give each job a folder of its own. Of several ranks let only one save, or "
                    "pass collective=True."
                )
            time.sleep(_PAUSE_SECONDS * os.urandom(1)[0] / 255)
            lease = None if self._rivals(self._store.list()) else self._try()
        self._lease = lease
        self._renewing = _threads.start("lease", self._renew, daemon=True)
        return self

    def _renew(self) -> None:
        while not self._is_over.wait(BEAT_SECONDS):
            with suppress(OSError):
                if not self._store.exists(self._name):
                    return
                self._lease.renew()

    def check(self) -> None:
        """A saver that has stood still for long may have been taken for dead."""
        if not self._store.exists(self._name):
            raise CheckpointError(
                f"Another Saver took over {self._store.where()} while this one stood still, so nothing was saved. "
                "Give each job a folder of its own."
            )

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._renewing.join()
        self._lease.close()
        held.saving_turns.pop(self._name, None)
