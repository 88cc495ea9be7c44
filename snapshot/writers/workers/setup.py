"""What all tasks of a build share, and how a worker takes it up."""

import os
import signal
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from snapshot import libraries
from snapshot._process import held, learned
from snapshot.errors import UsageError
from snapshot.formats.shard import Format
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.code import settings as library_settings
from snapshot.inputs.code.ran import RanCode
from snapshot.inputs.files.findings import Findings, History, Inputs, history_of
from snapshot.inputs.recording.recorder import Handover, Recorder, Remit
from snapshot.inputs.recording.reports import WorkerReporter
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.workers import orphans, shipping

_KEPT_SETUPS = 2  # A cluster's worker outlives its builds, and a setup may hold a model.


@dataclass
class _Local:
    """What stays in one process. Its threads share memory, so what one of them loads is an input of all."""

    fingerprint: Fingerprint | None = None
    history: History | None = None
    code: RanCode | None = None
    state: CarriedState | None = None
    shared: Inputs = field(default_factory=dict)
    reporters: dict[int, WorkerReporter] = field(default_factory=dict)  # By thread.


@dataclass
class Setup:
    """It is sent to each worker once."""

    recipe: Recipe  # Without its source.
    scope: Remit
    handover: Handover
    options: dict[str, Any]  # For looking at URLs.
    store: Store
    paths: layout.BuildPaths
    format: Format
    local: _Local
    descriptions: dict[type, Any] = field(default_factory=dict)  # What `fingerprint_as` was given for its objects.
    driver: int = field(default_factory=os.getpid)
    taken_up_by: int = field(default_factory=os.getpid)
    was_sent: bool = False
    is_in_own_pool: bool = False
    has_records: bool = False  # As its source.

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        fingerprint: Fingerprint,
        recorder: Recorder,
        store: Store,
        paths: layout.BuildPaths,
        settings: Format,
    ) -> "Setup":
        return cls(
            recipe=recipe.preprocess_alone(fingerprint.preprocess.reach.ignored),
            scope=recorder.scope,
            handover=recorder.handover(),
            options=recorder.inspector.options,
            store=store,
            paths=paths,
            format=settings,
            local=_Local(fingerprint, recorder.findings.history, recorder.code),
            descriptions={
                cls: function
                for cls, function in learned.descriptions.copy().items()
                if any(isinstance(value, cls) for value in fingerprint.preprocess.reach.vouched)
            },
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"local": _Local(), "was_sent": True, "taken_up_by": 0}

    @property
    def is_in_driver(self) -> bool:
        return not self.was_sent and self.driver == os.getpid()

    @property
    def reporters(self) -> dict[int, WorkerReporter]:
        return self.local.reporters

    @property
    def probe(self) -> str:
        """A file that is there while the driver wants results. It also shows workers that they see its store."""
        return f"{self.paths.home}/{layout.PROBE}"

    def is_wanted(self) -> bool:
        return self.store.exists(self.probe)

    def settings(self) -> AbstractContextManager[None]:
        """Those that the driver has given to libraries, which a worker must compute under too."""
        return library_settings.applied(self.handover.settings)

    def _fingerprint(self) -> Fingerprint:
        """Of the function as it has arrived here. Only what it reaches is wanted, so a failure is no error."""
        if self.local.fingerprint is None:
            with paused():
                self.local.fingerprint = self.recipe.recompute() or replace(self.recipe, is_anonymous=True).compute()
        return self.local.fingerprint

    def state(self) -> CarriedState:
        with held.unpacking:
            if self.local.state is None:
                self.local.state = CarriedState(self.recipe, self._fingerprint())
            return self.local.state

    def reporter(self) -> WorkerReporter:
        """This thread's."""
        if threading.get_ident() not in self.reporters:
            root = self.store.at("..")
            if not self.is_wanted():
                raise UsageError(
                    f"The workers cannot see {root.where()}, which they must write to. Use a path on a "
                    "file system that every machine mounts at the same place, or a bucket."
                )
            with held.unpacking:
                fingerprint = self._fingerprint()
            history = self.local.history or history_of(self.store.root, "work", self.paths.work_key)
            inspector = Inspector(root.root, self.handover.urls, self.options, fingerprint)
            recorder = Recorder(inspector, self.scope, fingerprint, Findings(history, shared=self.local.shared))
            with held.unpacking:
                recorder.join(fingerprint.preprocess.mentions, self.handover, self.local.code)
                self.local.code = recorder.code
            if earlier := list(self.reporters.values()):
                recorder.caches.begin_with(earlier[0].recorder.caches)
            self.reporters[threading.get_ident()] = WorkerReporter(recorder, self.is_in_driver)
        return self.reporters[threading.get_ident()]


def prepare(token: str, payload: bytes, driver: int) -> None:
    """Starts a process of our own pool. Ctrl-C is the driver's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    orphans.end_with(driver)
    learned.worker_setups[token] = payload  # Unpacked by the first job, so that a failure comes back as its error.


def take_up(token: str, payload: bytes | None) -> Setup | None:
    """None if this worker has not been sent it."""
    setups = learned.worker_setups
    with held.unpacking:
        if (found := setups.get(token, payload)) is None:
            return None
        setup: Setup = shipping.unpack(found) if isinstance(found, bytes) else found
        setup.is_in_own_pool |= isinstance(setups.get(token), bytes)
        setups[token] = setup
        for old in [name for name, other in setups.items() if getattr(other, "was_sent", False)][:-_KEPT_SETUPS]:
            del setups[old]
        if setup.taken_up_by != os.getpid():
            if setup.taken_up_by:  # It has come through a fork, and the driver will not see what its copies note.
                setup.local.code = None
            setup.taken_up_by = os.getpid()
            learned.descriptions.update(setup.descriptions)
            _reseed()
        return setup


def _reseed() -> None:
    """Workers that were forked, or whose imports set a seed, would all draw the same numbers."""
    for library, module in libraries.loaded_randomness():
        library.reseed(module)
