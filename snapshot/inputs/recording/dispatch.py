"""Runs the observers while any pass computes, and passes each report to the recorders that it concerns."""

import atexit
import os
import sys
import threading
from types import CodeType
from typing import Any

from snapshot import _extension, libraries
from snapshot._process import held
from snapshot._running import here
from snapshot.inputs import callers
from snapshot.inputs.activity import paused
from snapshot.inputs.checking.stamps import Stamp
from snapshot.inputs.code.unwalked import MemberUse
from snapshot.inputs.guessing.existence import ExistenceObserver
from snapshot.inputs.guessing.expanded_paths import ExpansionObserver
from snapshot.inputs.guessing.stdin import StdinObserver
from snapshot.inputs.observers import APPEND, WRITE, Actor, Observer, calls, hooks
from snapshot.inputs.observers.audit import AuditObserver, are_opens_seen
from snapshot.inputs.observers.code import FrameObserver, MonitoringObserver, code_observer
from snapshot.inputs.observers.entropy import EntropyObserver
from snapshot.inputs.observers.environment import EnvironmentObserver
from snapshot.inputs.observers.fetching import FetchObserver
from snapshot.inputs.observers.importing import ImportObserver
from snapshot.inputs.observers.native import NativeObserver
from snapshot.inputs.observers.swapping import CallObserver, SwappedCall
from snapshot.inputs.recording import interest
from snapshot.inputs.recording.threads import Standing
from snapshot.keys.walk.reach import Body

_NATIVE, _CODE = NativeObserver(), code_observer()
_ALWAYS: list[Observer] = [AuditObserver(), ImportObserver(), CallObserver(hooks.ALWAYS + calls.THREADS)]
_FOR_DISCOVERY: list[Observer] = [
    EnvironmentObserver(),
    FetchObserver(),
    EntropyObserver(),
    CallObserver(hooks.FOR_DISCOVERY + calls.OTHER_PROCESSES + calls.FROM_MEMORY),
    _CODE,
]
_WITHOUT_EXTENSION: list[Observer] = [ExpansionObserver(), ExistenceObserver(), StdinObserver()]


def _recorders(actor: Actor, least: Standing) -> list[Any]:
    return [recorder for recorder in held.recorders.copy() if recorder.threads.standing(*actor) >= least]


def _nearest(actor: Actor, least: Standing) -> list[Any]:
    """An upstream dataset judges its own blind spots, and passes on those that it does not trust."""
    found = _recorders(actor, least)
    return [recorder for recorder in found if not any(recorder in other.feeds for other in found)]


def _discovering(recorders: list[Any]) -> list[Any]:
    return [recorder for recorder in recorders if recorder.scope.discovers]


def _watching_code(actor: Actor) -> list[Any]:
    recorders = [recorder for recorder in _nearest(actor, Standing.LIKELY) if recorder.code is not None]
    return recorders if recorders and _is_the_pipelines(actor) else []


def _is_the_pipelines(actor: Actor) -> bool:
    """Not so what this library does for an upstream dataset, nor what another does as it is imported."""
    return not callers.is_for_this_library(actor.frame) and not callers.library_being_imported(actor.frame)


def _is_machinery(actor: Actor) -> bool:
    return any(map(libraries.is_machinery, callers.libraries(actor.frame)))


def collect() -> None:
    if _extension.unhandled[0]:
        _NATIVE.collect()


class _Dispatch:
    collect = staticmethod(collect)
    interest_in = staticmethod(interest.interest_in)

    def is_interested(self, actor: Actor) -> bool:
        return bool(_recorders(actor, Standing.PERHAPS))

    def touched(self, actor: Actor, kind: int, name: str, stamp: Stamp | None = None) -> None:
        for recorder in held.recorders.copy():
            threads = recorder.threads
            if actor.thread == threads.stepping or _touches_count(threads, actor, kind):
                recorder.reads.note(kind, name, actor.frame, stamp)

    def code_started(self, actor: Actor, body: Body) -> bool:
        return interest.note_start(actor, body, _CODE.watch_calls)

    def call_made(self, actor: Actor, code: CodeType, offset: int) -> None:
        for recorder in _watching_code(actor):
            recorder.code.note_call(code, offset)

    def text_run(self, actor: Actor, code: CodeType) -> None:
        for recorder in _recorders(actor, Standing.LIKELY):
            if recorder.code is not None:
                recorder.code.note_text(code, recorder.is_in_item)

    def got_module(self, actor: Actor, module: str) -> None:
        for recorder in _watching_code(actor):
            recorder.code.note_module(module, recorder.is_in_item)

    def unpickled(self, actor: Actor, module: str, member: str) -> None:
        for recorder in _watching_code(actor):
            recorder.code.note_use(MemberUse(module, member), recorder.is_in_item)

    def asked(self, actor: Actor, fact: str) -> None:
        for recorder in _watching_code(actor):
            recorder.code.note_fact(fact, recorder.is_in_item)

    def read_annotations(self, actor: Actor, definition: Any) -> None:
        for recorder in _watching_code(actor):
            recorder.code.note_annotations_of(definition, recorder.is_in_item)

    def drew(self, actor: Actor, deed: str) -> None:
        packages = (module.partition(".")[0] for module in callers.libraries(actor.frame))
        if libraries.PLUMBING.isdisjoint(packages) and not _is_machinery(actor):
            for recorder in _watching_code(actor):
                recorder.note_blind_spot("random", deed, callers.site(actor.frame))

    def filling_cache(self, actor: Actor, is_over: bool) -> None:
        collect()
        for recorder in _recorders(actor, Standing.PERHAPS):
            recorder.deeds.connections.note_download(is_over)

    def looking_beside(self, actor: Actor, path: str, is_over: bool) -> None:
        collect()
        if is_over:
            _NATIVE.excused.pop(actor.thread, None)
            return
        _NATIVE.excused[actor.thread] = os.path.abspath(os.path.dirname(path))
        for recorder in _discovering(_recorders(actor, Standing.PERHAPS)):
            recorder.deeds.note_sidecars(path, actor.frame)

    def ran(self, actor: Actor, deed: str, words: list[str], folder: str = "") -> None:
        recorders = _discovering(_nearest(actor, Standing.LIKELY))
        if recorders and _is_the_pipelines(actor) and not _is_machinery(actor):
            for recorder in recorders:
                recorder.deeds.note_process(deed, words, folder, actor.frame)
                if not words:
                    recorder.code.note_other_process(recorder.is_in_item)

    def connected(self, actor: Actor, address: str, url: str = "") -> None:
        is_a_c_librarys = actor.frame is None and actor.thread not in vars(threading)["_active"]
        for recorder in _discovering(_nearest(actor, Standing.PERHAPS if is_a_c_librarys else Standing.LIKELY)):
            if (recorder.threads.is_busy or not is_a_c_librarys) and _is_the_pipelines(actor):
                recorder.deeds.note_connection(address, url, actor.frame)

    def missed(self, actor: Actor, deed: str) -> None:
        for recorder in _discovering(_recorders(actor, Standing.PERHAPS) if actor.thread else held.recorders.copy()):
            recorder.deeds.note_blindness(deed)

    def fetching(self, actor: Actor, url: str) -> None:
        for recorder in _fetchers(actor):
            recorder.fetches.note_url(url, actor.frame)

    def reading_from(self, actor: Actor, system: Any, path: str) -> None:
        for recorder in _watching_code(actor) if system.protocol == "memory" else ():
            recorder.fetches.note_memory_file(system, path, actor.frame)
        for recorder in _fetchers(actor):
            recorder.fetches.note_path(system, path, actor.frame)

    def logging_in(self, actor: Actor, cls: Any, arguments: tuple[Any, ...]) -> None:
        for recorder in _fetchers(actor):
            recorder.fetches.note_login(cls, arguments, actor.frame)

    def read_stdin(self, actor: Actor) -> None:
        for recorder in _recorders(actor, Standing.LIKELY):
            recorder.reads.note_stdin(actor.frame)

    def failed(self, reason: str) -> None:
        for recorder in held.recorders.copy():
            recorder.reads.note_failure(reason)

    def drew_idly(self, before: list[bytes], after: list[bytes]) -> None:
        for recorder in held.recorders.copy():
            recorder.excuse_draws(before, after)

    def thread_started(self, actor: Actor, thread: Any) -> None:
        for recorder in held.recorders.copy():
            recorder.threads.note_birth(thread, actor.frame)

    def task_submitted(self, actor: Actor, task: Any) -> None:
        for recorder in held.recorders.copy():
            recorder.threads.note_task(task, actor)

    def task_taken(self, actor: Actor, task: Any) -> None:
        collect()
        for recorder in held.recorders.copy():
            recorder.threads.note_task_taken(task)

    def import_began(self, actor: Actor, module: str, is_watched: bool) -> None:
        collect()
        for recorder in held.recorders.copy():
            is_its_own = recorder.threads.standing(*actor) >= Standing.PERHAPS
            if recorder.scope.discovers and (is_its_own or recorder.imports.awaits(module)):
                is_by_user = callers.is_import_by_user(actor.frame)
                recorder.threads.importers.append(actor.thread)
                recorder.imports.begin(actor.thread, module, is_by_user, counts_if_missing=is_by_user or is_watched)

    def import_ended(self, actor: Actor, module: str) -> None:
        collect()
        recorders = _discovering(held.recorders.copy())
        for recorder in recorders:
            if recorder.imports.end(actor.thread, module):
                recorder.threads.importers.remove(actor.thread)
        for recorder in recorders:
            recorder.follow_imports()

    def modules_loaded(self) -> None:
        for observer in held.observers.copy():
            if isinstance(observer, CallObserver | FrameObserver | MonitoringObserver):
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
    return callers.is_in_a_pool(actor.frame) or (actor.frame is None and threads.is_busy)


def _tell_who_runs() -> None:
    """The extension knows only threads, and not the coroutines that may share one."""
    running = here()
    running.attend(running.attention)


def _tell_of_passes() -> None:
    if _extension.libc is not None:
        _extension.libc.set_passes(tuple(recorder.threads for recorder in held.recorders))


def sees_all_code() -> bool:
    return _CODE.sees_all


def watch_makers(functions: list[Any]) -> None:
    if _CODE in held.observers:
        _CODE.watch_makers(functions)


def missing_calls(packages: set[str]) -> list[SwappedCall]:
    """The functions that should be observed, of these top-level modules and the standard ones, and that have moved."""
    observers = (observer for observer in held.observers.copy() if isinstance(observer, CallObserver))
    return [call for observer in observers for call in observer.missing(packages.union(sys.stdlib_module_names))]


def connect(recorder: Any) -> None:
    wanted = list(_ALWAYS)
    if recorder.scope.discovers:
        wanted += _FOR_DISCOVERY + (_WITHOUT_EXTENSION if _extension.libc is None else [_NATIVE])
    with held.observing, paused():
        collect()
        libraries.follow_switches(_tell_who_runs)
        is_new = recorder.code is not None and all(other.code is not recorder.code for other in held.recorders)
        held.recorders.append(recorder)
        _tell_of_passes()
        if is_new and _CODE in held.observers:
            _CODE.renew()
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
        _tell_of_passes()
        while held.observers and not held.recorders:
            held.observers.pop().stop()
        if not held.recorders:
            libraries.leave_switches()


@atexit.register
def _stop_all() -> None:
    """No hook may run while the interpreter takes the modules apart."""
    for recorder in held.recorders.copy():
        disconnect(recorder)
