"""Lets a thread work for a call of a pipeline that another thread drives."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

from snapshot._process import held
from snapshot._running import here
from snapshot.inputs.activity import paused
from snapshot.inputs.code import settings as library_settings
from snapshot.inputs.files.calls import Call
from snapshot.inputs.recording import dispatch
from snapshot.inputs.recording.recorder import Recorder

Scope: TypeAlias = Callable[[], AbstractContextManager[None]]


@contextmanager
def helping(recorder: Recorder, call: Call) -> Iterator[None]:
    """What this thread reads meanwhile is that call's. It also has the settings that the driver's thread has."""
    running, by_thread = here(), recorder.threads.calls.by_thread
    dispatch.collect()  # Until then, the notes of C code say only which thread they are from.
    recorder.threads.forget_dismissed(running)
    by_thread[running.ident] = call
    try:
        with ExitStack() as contexts:
            if recorder.settings.of_driver:
                with paused():
                    contexts.enter_context(library_settings.applied(recorder.settings.of_driver))
            yield
    finally:
        dispatch.collect()
        by_thread.pop(running.ident, None)


def scopes_of_this_thread() -> list[Scope]:
    """Those in which another thread can carry on with what this one is doing."""
    ident = here().ident
    recorders = [each for each in held.recorders.copy() if each.threads.is_running_pipeline(ident)]
    return [partial(helping, recorder, recorder.threads.calls.current()) for recorder in recorders]
