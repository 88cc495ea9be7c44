"""What all tasks of a build share, and how a worker takes it up."""

import importlib
import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from snapshot._process import held, learned
from snapshot.errors import UsageError
from snapshot.formats.shard import Format
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.stamps import Inspector
from snapshot.inputs.files.findings import Findings, History, Inputs, history_of
from snapshot.inputs.recording.recorder import Handover, Recorder, Scope
from snapshot.inputs.recording.reports import WorkerReporter
from snapshot.keys import known
from snapshot.keys.key import Fingerprint, Recipe
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.writers.pipeline.carried import CarriedState
from snapshot.writers.workers import orphans, shipping

_KEPT_SETUPS = 2  # A cluster's worker outlives its builds, and a setup may hold a model.


class TorchModes(NamedTuple):
    """The driver's, which a worker must compute under too."""

    with_gradients: bool = True
    default_dtype: str = ""
    autocasts: tuple[tuple[str, str], ...] = ()

    @classmethod
    def present(cls) -> "TorchModes":
        if (torch := sys.modules.get("torch")) is None:
            return cls()
        casts = tuple((device, _name(dtype)) for device, dtype in known.autocasts(torch).items())
        return cls(torch.is_grad_enabled(), _name(torch.get_default_dtype()), casts)

    def set_default_dtype(self) -> None:
        if self.default_dtype and (self.default_dtype != "float32" or "torch" in sys.modules):
            torch = importlib.import_module("torch")
            torch.set_default_dtype(getattr(torch, self.default_dtype))

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as modes:
            if (torch := importlib.import_module("torch") if self.autocasts else sys.modules.get("torch")) is not None:
                modes.enter_context(torch.set_grad_enabled(self.with_gradients))
                for device, dtype in self.autocasts:
                    modes.enter_context(torch.autocast(device, getattr(torch, dtype)))
            yield


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass
class _Local:
    """What stays in one process. Its threads share memory, so what one of them loads is an input of all."""

    fingerprint: Fingerprint | None = None
    history: History | None = None
    state: CarriedState | None = None
    shared: Inputs = field(default_factory=dict)
    reporters: dict[int, WorkerReporter] = field(default_factory=dict)  # By thread.


@dataclass
class Setup:
    """It is sent to each worker once."""

    recipe: Recipe  # Without its source.
    scope: Scope
    handover: Handover
    options: dict[str, Any]  # For looking at URLs.
    store: Store
    paths: layout.BuildPaths
    format: Format
    torch: TorchModes
    local: _Local
    driver: int = field(default_factory=os.getpid)
    taken_up_by: int = field(default_factory=os.getpid)
    was_sent: bool = False
    is_in_own_pool: bool = False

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
            torch=TorchModes.present(),
            local=_Local(fingerprint, recorder.findings.history),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"local": _Local(), "was_sent": True, "taken_up_by": 0}

    @property
    def is_in_driver(self) -> bool:
        return not self.was_sent and self.driver == os.getpid()

    @property
    def reporters(self) -> dict[int, WorkerReporter]:
        return self.local.reporters

    def _fingerprint(self) -> Fingerprint:
        """Of the function as it has arrived here. Only what it reaches is wanted, so a failure is no error."""
        if self.local.fingerprint is None:
            with paused(), self.torch.applied():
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
            if not self.store.exists(f"{self.paths.home}/{layout.PROBE}"):
                raise UsageError(
                    f"The workers cannot see {root.where()}, which they must write to. Use a path on a "
                    "file system that every machine mounts at the same place, or a bucket."
                )
            with held.unpacking:
                fingerprint = self._fingerprint()
            history = self.local.history or history_of(self.store.root, "work", self.paths.work_key)
            inspector = Inspector(root.root, self.handover.urls, self.options, fingerprint)
            recorder = Recorder(inspector, self.scope, fingerprint, Findings(history, shared=self.local.shared))
            recorder.join(fingerprint.preprocess.mentions, self.handover)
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
            setup.taken_up_by = os.getpid()
            _reseed()
            setup.torch.set_default_dtype()
        return setup


def _reseed() -> None:
    """Workers that were forked, or whose imports set a seed, would all draw the same numbers."""
    random.seed()
    if (numpy := sys.modules.get("numpy.random")) is not None:
        numpy.seed()
    if (torch := sys.modules.get("torch")) is not None:
        torch.seed()
