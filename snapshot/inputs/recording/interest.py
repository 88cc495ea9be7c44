"""Decides for which pipelines a function that starts is working. The first question is asked at very many calls."""

import signal
from types import CodeType
from typing import Any

from snapshot import _threads, libraries
from snapshot._process import held
from snapshot._running import WATCHED, here
from snapshot.inputs import callers
from snapshot.inputs.observers import Actor, Interest
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.reach import Body

_NOT_NOW, _NOW, _NEVER_AGAIN = Interest.NOT_NOW, Interest.NOW, Interest.NEVER_AGAIN
_OF_A_NAMED_TUPLE = ("_tuple_new",)  # The names in the function that makes one.


def interest_in(code: CodeType) -> Interest:
    if code.co_filename.startswith(packages.OUR_FILES) or code.co_names == _OF_A_NAMED_TUPLE:
        return _NEVER_AGAIN
    running, identity, interest = here(), id(code), _NEVER_AGAIN
    for recorder in held.recorders:
        if (ran := recorder.code) is None or identity in ran.items.finished:
            continue
        interest, threads = _NOT_NOW, recorder.threads
        if running.attention != WATCHED or (identity in ran.source.finished and not recorder.is_in_item):
            continue
        if threads.is_running_pipeline(running.ident) or running.ident in threads.importers:
            return _NOW
        if running.ident in held.making:
            return _NOW
        if running.ident != threads.driver and (identity, threads.is_busy) not in threads.dismissed(running):
            return _NOW
    return interest


def note_start(actor: Actor, body: Body, watch_calls: Any) -> bool:
    """Returns whether no later start of that code is of interest."""
    code, is_users = body.code, definitions.is_users_code(body.code, body.namespace)
    recorders = [recorder for recorder in held.recorders.copy() if recorder.code is not None]
    working = [
        recorder for recorder in held.recorders.copy() if recorder.threads.runs_for_pipeline(actor, body, is_users)
    ]
    if not working or _is_aside(actor, body, is_users):
        return False
    for recorder in (each for each in working if each in recorders):
        if not is_users:
            recorder.code.note_library_code(body, recorder.is_in_item)
        elif any(recorder in other.feeds for other in working):
            recorder.code.note_upstream_code(code, recorder.is_in_item)
        else:
            _note_users_code(recorder, actor, body, watch_calls)
        if not recorder.threads.is_running_pipeline(actor.thread) and recorder.threads.is_older_helper(actor.thread):
            _note_callers(recorder, actor)
    return all(id(code) in recorder.code.items.finished for recorder in recorders)


def _note_users_code(recorder: Any, actor: Actor, body: Body, watch_calls: Any) -> None:
    ran, is_a_helpers = recorder.code, not recorder.threads.is_running_pipeline(actor.thread)
    if (offsets := ran.note_users_code(body, recorder.is_in_item, is_a_helpers)) and not watch_calls(
        body.code, offsets
    ):
        for offset in offsets:  # It cannot be seen whether they are made.
            ran.note_call(body.code, offset)


def _note_callers(recorder: Any, actor: Actor) -> None:
    """For a helper thread that was started before the pass. Its loop has been running all along."""
    for frame in callers.frames(actor.frame):
        if definitions.is_users_code(frame.f_code, frame.f_globals) and definitions.is_function(frame.f_code):
            body = Body(frame.f_code, frame.f_globals, {})
            _note_users_code(recorder, actor, body, lambda *_: False)


def _is_aside(actor: Actor, body: Body, is_users: bool) -> bool:
    """Whether it only happens to run inside the pipeline: for this library, a log, the collector or a signal."""
    if _threads.is_collecting_garbage():
        return True
    if not is_users:
        return packages.of_globals(body.namespace) != packages.PYTHON and callers.is_for_this_library(actor.frame)
    stack = list(callers.frames(actor.frame))
    if not libraries.LOGGERS.isdisjoint(str(frame.f_globals.get("__name__")).partition(".")[0] for frame in stack):
        return True
    codes = {body.code, *(frame.f_code for frame in stack)}
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(getattr(handler, "func", handler), "__code__", None) in codes for handler in handlers)
