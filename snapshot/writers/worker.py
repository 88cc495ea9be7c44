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
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any, NamedTuple

from snapshot import _threads
from snapshot.errors import SnapshotError, UsageError
from snapshot.fingerprint import randomness
from snapshot.fingerprint.stamps import Inspector
from snapshot.fingerprint.tracker import Tracker
from snapshot.formats.inputs import Input, InputId
from snapshot.formats.shard import Format
from snapshot.formats.values.limits import Refusal
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.writers import shipping
from snapshot.writers.compute import Computer
from snapshot.writers.drafts import Draft
from snapshot.writers.items import Item
from snapshot.writers.shards import ShardWriter
from snapshot.writers.watch import RECHECKED, Watch

_KEPT_SETUPS = 2


@dataclass
class Setup:
    """What all tasks of a run share. It is sent to each worker once."""

    preprocess: Callable[..., Any]
    batch: int | None
    generators: list[tuple[Any, str]]
    caches: list[Any]
    store: Store
    home: str
    format: Format
    discovers: bool
    ignored: list[str]
    folders: list[str]
    with_gradients: bool
    default_dtype: str | None  # torch's
    pid: int = field(default_factory=os.getpid)
    watches: dict[int, tuple[Watch, list[int]]] = field(default_factory=dict)  # By thread.
    # Threads share memory, so what one of them loads is an input of all.
    shared: dict[InputId, Input] = field(default_factory=dict)
    opened: dict[InputId, Input] | None = None
    computers: dict[int, Computer] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"watches": {}, "shared": {}, "opened": None, "computers": {}}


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
    shared: list[Input] = field(default_factory=list)
    outputs: set[str] = field(default_factory=set)
    scratch: set[str] = field(default_factory=set)
    drew: list[str] = field(default_factory=list)
    seconds: float = 0.0
    failure: Failure | None = None
    storage_error: str = ""


setups: OrderedDict[str, Setup] = OrderedDict()
_lock = threading.Lock()


def prepare(token: str, payload: bytes, driver: int) -> None:
    """Starts a process of our own pool. Ctrl-C is the driver's to handle, and a worker does not outlive it."""

    def follow_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.25)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_driver, name=_threads.PREFIX + "orphan", daemon=True).start()
    _payloads[token] = payload  # Unpacked by the first job, so that a failure comes back as its error.


_payloads: dict[str, bytes] = {}


def _setup(token: str, payload: bytes | None) -> Setup | None:
    with _lock:
        if token not in setups:
            if (payload := payload or _payloads.pop(token, None)) is None:
                return None
            setups[token] = shipping.unpack(payload)
            setups[token].pid = 0
            for old in [name for name, setup in setups.items() if setup.pid <= 0][:-_KEPT_SETUPS]:
                del setups[old]
        setup = setups[token]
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


def _watch(setup: Setup) -> tuple[Watch, list[int]]:
    if threading.get_ident() not in setup.watches:
        if not setup.store.exists(f"{setup.home}/{layout.PROBE}"):
            raise UsageError(
                f"The workers cannot see {setup.store.at('..').where()}, which they must write to. Use a path on a "
                "file system that every machine mounts at the same place, or a bucket."
            )
        tracker = Tracker(Inspector(setup.store.at("..").root), setup.ignored, setup.discovers, setup.caches)
        watch = Watch(tracker, setup.discovers)
        watch.finder.folders, watch.shared, watch.tracker.opened = setup.folders, setup.shared, setup.opened
        setup.watches[threading.get_ident()] = watch, [0]
    return setup.watches[threading.get_ident()]


def run(job: Job, payload: bytes | None) -> Outcome | None:
    """None asks for the payload."""
    setup = _setup(job.token, payload)
    if setup is None:
        return None
    watch, reported = _watch(setup)
    items: list[Item] = [
        Item(*fields) for fields in (pickle.loads(job.items) if isinstance(job.items, bytes) else job.items)
    ]
    writer = ShardWriter(setup.store, setup.home, setup.format)
    computer = Computer(setup.preprocess, bool(setup.batch), writer, watch, setup.generators)
    setup.computers[threading.get_ident()] = computer
    outcome, marks, torch = Outcome(), randomness.global_marks(), sys.modules.get("torch")
    watch.tracker.start(owns_thread=True)
    try:
        with torch.set_grad_enabled(setup.with_gradients) if torch else nullcontext():
            _compute(computer, setup.batch, items, job.seconds, outcome)
        watch.tracker.stop()
        outcome.drew = randomness.drawn_since(marks) if setup.pid < 0 else []
        outcome.drafts = computer.drafts.take()
        writer.flush()
        writer.later(_locate, writer, outcome.drafts).result()
    finally:
        watch.tracker.stop()
        writer.close()
    if writer.error is not None:
        if not isinstance(writer.error, OSError):
            raise writer.error
        return Outcome(storage_error=str(writer.error))
    for draft in outcome.drafts:
        draft.settled = draft.stored_inputs(watch)
        draft.inputs = {item.identity: item for item in draft.settled}
    for other in list(setup.computers.values()):
        other.share_reads()
    shared = list(watch.shared.values())
    # The first ones go with every result, also in case an earlier one was lost.
    outcome.shared = watch.settle(shared[:RECHECKED] + shared[max(reported[0], RECHECKED) :])
    reported[0] = len(shared)
    outcome.outputs, outcome.scratch = set(watch.tracker.outputs), set(watch.tracker.scratch)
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
