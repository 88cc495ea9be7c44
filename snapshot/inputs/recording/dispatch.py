"""Runs the observers while any pass computes, and passes each report to the recorders that it concerns."""

import atexit
import threading
from typing import Any

from snapshot import _extension
from snapshot._process import held
from snapshot.inputs import callers
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.stamps import Stamp
from snapshot.inputs.guessing.existence import ExistenceObserver
from snapshot.inputs.guessing.expanded_paths import ArrowObserver
from snapshot.inputs.guessing.stdin import StdinObserver
from snapshot.inputs.observers import APPEND, WRITE, Actor, Observer, calls, greenlets
from snapshot.inputs.observers.audit import AuditObserver, are_opens_seen
from snapshot.inputs.observers.environment import EnvironmentObserver
from snapshot.inputs.observers.fetching import FetchObserver
from snapshot.inputs.observers.importing import ImportObserver
from snapshot.inputs.observers.native import NativeObserver
from snapshot.inputs.observers.swapping import CallObserver
from snapshot.inputs.recording.threads import Standing

_NATIVE = NativeObserver()
_ALWAYS: list[Observer] = [
    AuditObserver(),
    ImportObserver(),
    CallObserver(calls.SURROUNDINGS + calls.IDLE_DRAWS + calls.THREADS),
]
_FOR_DISCOVERY: list[Observer] = [
    EnvironmentObserver(),
    FetchObserver(),
    CallObserver(calls.OTHER_PROCESSES + calls.FROM_MEMORY),
]
_WITHOUT_EXTENSION: list[Observer] = [ArrowObserver(), ExistenceObserver(), StdinObserver()]
# They run a program only to learn about the machine, or to clean up after others.
_ASK_THE_MACHINE = ("ctypes.util", "platform", "uuid", "cpuinfo", "loky.backend.context", "resource_tracker")


def _recorders(actor: Actor, least: Standing) -> list[Any]:
    return [recorder for recorder in held.recorders.copy() if recorder.threads.standing(*actor) >= least]


def _nearest(actor: Actor, least: Standing) -> list[Any]:
    """An upstream dataset judges its own blind spots, and passes on those that it does not trust."""
    found = _recorders(actor, least)
    return [recorder for recorder in found if not any(recorder in other.feeds for other in found)]


def _is_the_pipelines(actor: Actor) -> bool:
    """Not so what this library does for an upstream dataset, nor what another does as it is imported."""
    modules = callers.libraries(actor.frame)
    is_ours = any(module.startswith("snapshot.") and not module.startswith("snapshot.inputs.") for module in modules)
    return not is_ours and not callers.library_being_imported(actor.frame)


def collect() -> None:
    if _extension.unhandled[0]:
        _NATIVE.collect()


class _Dispatch:
    collect = staticmethod(collect)

    def is_interested(self, actor: Actor) -> bool:
        return bool(_recorders(actor, Standing.PERHAPS))

    def touched(self, actor: Actor, kind: int, name: str, stamp: Stamp | None = None) -> None:
        for recorder in held.recorders.copy():
            threads = recorder.threads
            if actor.thread == threads.stepping or _touches_count(threads, actor, kind):
                recorder.reads.note(kind, name, actor.frame, stamp)

    def got_code(self, actor: Actor, module: str, path: str, member: str = "") -> None:
        for recorder in _recorders(actor, Standing.PERHAPS):
            recorder.note_code(module, path, member, actor.frame)

    def ran(self, actor: Actor, deed: str, words: list[str], folder: str = "") -> None:
        recorders = _nearest(actor, Standing.LIKELY)
        if (
            recorders
            and _is_the_pipelines(actor)
            and not any(m.endswith(_ASK_THE_MACHINE) for m in callers.libraries(actor.frame))
        ):
            for recorder in recorders:
                recorder.note_process(deed, words, folder, actor.frame)

    def connected(self, actor: Actor, address: str, url: str = "") -> None:
        is_a_c_librarys = actor.frame is None and actor.thread not in vars(threading)["_active"]
        for recorder in _nearest(actor, Standing.PERHAPS if is_a_c_librarys else Standing.LIKELY):
            if (recorder.threads.stepping or not is_a_c_librarys) and _is_the_pipelines(actor):
                recorder.note_connection(address, url, actor.frame)

    def missed(self, actor: Actor, deed: str) -> None:
        for recorder in _recorders(actor, Standing.PERHAPS) if actor.thread else held.recorders.copy():
            recorder.note_blindness(deed)

    def fetching(self, actor: Actor, url: str) -> None:
        for recorder in _fetchers(actor):
            recorder.fetches.note_url(url, actor.frame)

    def reading_from(self, actor: Actor, system: Any, path: str) -> None:
        for recorder in _fetchers(actor):
            recorder.fetches.note_path(system, path, actor.frame)

    def logging_in(self, actor: Actor, cls: Any, arguments: tuple[Any, ...]) -> None:
        for recorder in _fetchers(actor):
            recorder.fetches.note_login(cls, arguments, actor.frame)

    def read_command_line(self, actor: Actor) -> None:
        for recorder in _recorders(actor, Standing.PERHAPS):
            recorder.imports.note_command_line()

    def read_stdin(self, actor: Actor) -> None:
        for recorder in _recorders(actor, Standing.LIKELY):
            recorder.reads.note_stdin(actor.frame)

    def failed(self, reason: str) -> None:
        for recorder in held.recorders.copy():
            recorder.reads.note_failure(reason)

    def drew_idly(self, before: list[bytes], after: list[bytes]) -> None:
        for recorder in held.recorders.copy():
            recorder.idle_draws.note(before, after)

    def thread_started(self, actor: Actor, thread: Any) -> None:
        for recorder in held.recorders.copy():
            recorder.threads.note_birth(thread, actor.frame)

    def import_began(self, actor: Actor, module: str) -> None:
        collect()
        for recorder in held.recorders.copy():
            is_the_teams = recorder.threads.standing(*actor) >= Standing.PERHAPS
            if recorder.scope.discovers and (is_the_teams or recorder.imports.awaits(module)):
                recorder.threads.importers.append(actor.thread)
                recorder.imports.begin(actor.thread, module, is_by_user=callers.is_import_by_user(actor.frame))

    def import_ended(self, actor: Actor, module: str) -> None:
        collect()
        recorders = [recorder for recorder in held.recorders.copy() if recorder.scope.discovers]
        for recorder in recorders:
            if recorder.imports.end(actor.thread, module):
                recorder.threads.importers.remove(actor.thread)
        for recorder in recorders:
            recorder.follow_imports()

    def modules_loaded(self) -> None:
        for observer in held.observers.copy():
            if isinstance(observer, CallObserver):
                observer.refresh()


_DISPATCH = _Dispatch()


def _fetchers(actor: Actor) -> list[Any]:
    holders = [recorder for recorder in held.recorders.copy() if recorder.fetches.has_urls]
    return [recorder for recorder in holders if recorder.threads.standing(*actor) >= Standing.PERHAPS]


def _touches_count(threads: Any, actor: Actor, kind: int) -> bool:
    """A file that a doubtful thread writes may be somebody adding data, so it is no product of the pipeline."""
    standing: Standing = threads.standing(*actor)
    if kind not in (WRITE, APPEND):
        return standing >= Standing.PERHAPS
    if standing == Standing.WORKING or not standing:
        return bool(standing)
    return callers.is_in_a_pool(actor.frame) or (actor.frame is None and bool(threads.stepping))


def connect(recorder: Any) -> None:
    wanted = list(_ALWAYS)
    if recorder.scope.discovers:
        wanted += _FOR_DISCOVERY + (_WITHOUT_EXTENSION if _extension.libc is None else [_NATIVE])
    with held.observing, paused():
        collect()
        greenlets.follow()
        held.recorders.append(recorder)
        for observer in wanted:
            if observer not in held.observers:
                held.observers.append(observer)
                observer.start(_DISPATCH)
    if recorder.scope.discovers and not are_opens_seen():
        recorder.reads.note_failure("something has replaced `open`")


def disconnect(recorder: Any) -> None:
    collect()
    with held.observing, paused():
        if recorder in held.recorders:
            held.recorders.remove(recorder)
        while held.observers and not held.recorders:
            held.observers.pop().stop()
        if not held.recorders:
            greenlets.leave()


@atexit.register
def _stop_all() -> None:
    """No hook may run while the interpreter takes the modules apart."""
    for recorder in held.recorders.copy():
        disconnect(recorder)
