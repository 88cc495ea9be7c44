"""What runs in a worker: `preprocess` over some items, written straight to shards. Only metadata goes back."""

import importlib
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any, NamedTuple

from snapshot import _threads
from snapshot._process import held, learned
from snapshot.errors import SnapshotError, UsageError
from snapshot.formats.inputs import Input, InputId
from snapshot.formats.shard import Format
from snapshot.formats.values.limits import Refusal
from snapshot.inputs.findings import Findings
from snapshot.inputs.recorder import Recorder, Scope
from snapshot.inputs.reports import WorkerReport, WorkerReporter
from snapshot.inputs.stamps import Inspector
from snapshot.keys import randomness
from snapshot.keys.key import Fingerprint, Recipe
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.writers.pipeline.computer import Computer
from snapshot.writers.pipeline.drafts import Draft
from snapshot.writers.pipeline.items import Item
from snapshot.writers.shards.health import Health
from snapshot.writers.shards.writer import ShardWriter
from snapshot.writers.workers import shipping

_KEPT_SETUPS = 2  # A cluster's worker outlives its builds, and a setup may hold a model.


@dataclass
class Setup:
    """What all tasks of a build share. It is sent to each worker once."""

    preprocess: Callable[..., Any]
    batch: int | None
    generators: list[tuple[Any, str]]
    scope: Scope
    folders: list[str]  # Those that the pipeline names.
    store: Store
    home: str
    format: Format
    with_gradients: bool
    default_dtype: str | None  # torch's
    pid: int = field(default_factory=os.getpid)  # Of the driver; or negated, of the worker that has taken it up.
    reporters: dict[int, WorkerReporter] = field(default_factory=dict)  # By thread.
    # Threads share memory, so what one of them loads is an input of all.
    shared: dict[InputId, Input] = field(default_factory=dict)
    opened: dict[InputId, Input] | None = None

    @classmethod
    def of(
        cls, recipe: Recipe, fingerprint: Fingerprint, recorder: Recorder, store: Store, home: str, settings: Format
    ) -> "Setup":
        assert recipe.preprocess is not None
        torch, walker = sys.modules.get("torch"), fingerprint.preprocess
        return cls(
            recipe.preprocess,
            recipe.batch,
            walker.generators,
            recorder.scope._replace(caches=walker.caches),
            recorder.finder.folders,
            store,
            home,
            settings,
            with_gradients=torch is None or torch.is_grad_enabled(),
            default_dtype=str(torch.get_default_dtype()).removeprefix("torch.") if torch else None,
            opened=recorder.findings.opened,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reporters": {}, "shared": {}, "opened": None}


class Job(NamedTuple):
    token: str
    attempt: int  # Also keeps a scheduler from taking two jobs for one.
    items: Any  # Pickled, unless the executor runs threads.
    seconds: float  # After which it returns what it has.


@dataclass
class Failure:
    error: bytes
    text: str
    position: int
    row: int
    route: list[str] | None  # Of a value that cannot be stored.


@dataclass
class Outcome:
    drafts: list[Draft] = field(default_factory=list)
    inputs: WorkerReport | None = None
    drew: list[str] = field(default_factory=list)
    seconds: float = 0.0
    failure: Failure | None = None
    storage_error: str = ""


def prepare(token: str, payload: bytes, driver: int) -> None:
    """Starts a process of our own pool. Ctrl-C is the driver's to handle, and a worker does not outlive it."""

    def follow_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.25)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_driver, name=_threads.PREFIX + "orphan", daemon=True).start()
    learned.worker_setups[token] = payload  # Unpacked by the first job, so that a failure comes back as its error.


def _setup(token: str, payload: bytes | None) -> Setup | None:
    setups = learned.worker_setups
    with held.unpacking:
        if (found := setups.get(token, payload)) is None:
            return None
        if isinstance(found, bytes):
            found = setups[token] = shipping.unpack(found)
            found.pid = 0
            for old in [name for name, other in setups.items() if getattr(other, "pid", 1) <= 0][:-_KEPT_SETUPS]:
                del setups[old]
        setup: Setup = found
        if abs(setup.pid) != os.getpid():
            setup.pid = -os.getpid()
            _reseed()
            if setup.default_dtype and (setup.default_dtype != "float32" or "torch" in sys.modules):
                torch = importlib.import_module("torch")
                torch.set_default_dtype(getattr(torch, setup.default_dtype))
        return setup


def _reseed() -> None:
    """Workers that were forked, or whose imports set a seed, would all draw the same numbers."""
    random.seed()
    if (numpy := sys.modules.get("numpy.random")) is not None:
        numpy.seed()
    if (torch := sys.modules.get("torch")) is not None:
        torch.seed()


def _reporter(setup: Setup) -> WorkerReporter:
    if threading.get_ident() not in setup.reporters:
        if not setup.store.exists(f"{setup.home}/{layout.PROBE}"):
            raise UsageError(
                f"The workers cannot see {setup.store.at('..').where()}, which they must write to. Use a path on a "
                "file system that every machine mounts at the same place, or a bucket."
            )
        findings = Findings(shared=setup.shared, opened=setup.opened)
        recorder = Recorder(Inspector(setup.store.at("..").root), setup.scope, findings)
        recorder.finder.folders = setup.folders
        setup.reporters[threading.get_ident()] = WorkerReporter(recorder)
    return setup.reporters[threading.get_ident()]


def run(job: Job, payload: bytes | None) -> Outcome | None:
    """None asks for the payload."""
    setup = _setup(job.token, payload)
    if setup is None:
        return None
    reporter = _reporter(setup)
    recorder, health = reporter.recorder, Health(setup.store, carries_on=False)
    items: list[Item] = [
        Item(*fields) for fields in (pickle.loads(job.items) if isinstance(job.items, bytes) else job.items)
    ]
    writer = ShardWriter(setup.store, setup.home, setup.format, health)
    computer = Computer(setup.preprocess, bool(setup.batch), writer, recorder, setup.generators)
    outcome, marks, torch = Outcome(), randomness.global_marks(), sys.modules.get("torch")
    recorder.start(owns_thread=True)
    try:
        with torch.set_grad_enabled(setup.with_gradients) if torch else nullcontext():
            _compute(computer, setup.batch, items, job.seconds, outcome)
        recorder.stop()
        outcome.drew = randomness.drawn_since(marks) if setup.pid < 0 else []
        outcome.drafts = computer.drafts.take()
        writer.flush()
        writer.later(_locate, writer, outcome.drafts).result()
    finally:
        recorder.stop()
        writer.close()
    if health.error is not None:
        if not isinstance(health.error, OSError):
            raise health.error
        return Outcome(storage_error=str(health.error))
    for draft in outcome.drafts:
        draft.settled = draft.stored_inputs(recorder)
        draft.inputs = {item.identity: item for item in draft.settled}
    for other in list(setup.reporters.values()):
        other.recorder.share_unfinished()
    outcome.inputs = reporter.report()
    return outcome


def _locate(writer: ShardWriter, drafts: list[Draft]) -> None:
    for draft in drafts:
        draft.spans = writer.take(draft.start, draft.stop)


def _compute(computer: Computer, batch: int | None, items: list[Item], seconds: float, outcome: Outcome) -> None:
    started, index = time.perf_counter(), 0
    try:
        for index in range(0, len(items), batch or 1):
            if batch:
                computer.call_batch(items[index : index + batch])
            elif type(result := computer.call(items[index])) is GeneratorType:
                for _ in computer.expand(items[index], result):
                    pass
            if time.perf_counter() - started > seconds:
                break
    except Exception as error:
        route = error.route if isinstance(error, Refusal) else None
        outcome.failure = Failure(_portable(error), traceback.format_exc(), items[index].position, computer.rows, route)
    outcome.seconds = time.perf_counter() - started


def _portable(error: Exception) -> bytes:
    try:
        data = shipping.dumps(error, ())
        pickle.loads(data)
    except Exception:
        data = pickle.dumps(SnapshotError(f"{type(error).__qualname__}: {error}"))
    return data
